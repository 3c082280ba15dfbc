"""Cosines with a planted signal become values in [0, 1]."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest
from sklearn.metrics import roc_auc_score

from skanycbm._discovery.phrases.presence import RIVALS, presence, standard_scores


def test_what_a_groups_phrases_share_is_taken_away_whatever_their_scales():
    rng = np.random.default_rng(0)
    present = np.eye(4)[rng.integers(4, size=500)]
    cosines = (present + 5 * rng.normal(size=(500, 1))) * [0.001, 0.002, 0.004, 0.008] + 0.1
    assert roc_auc_score(present, standard_scores(cosines, [[0], [1], [2], [3]])) < 0.6
    assert roc_auc_score(present, standard_scores(cosines, [[0, 1, 2, 3]])) > 0.99


def test_normal_cosines_get_standard_normal_scores():
    cosines = np.random.default_rng(0).normal(0.1, 0.01, size=(2000, 4))
    for column in standard_scores(cosines, [[0], [1, 2, 3]]).T:
        assert kstest(column, "norm").pvalue > 0.05


def test_phrases_that_say_the_same_leave_no_magnified_rounding():
    rng = np.random.default_rng(0)
    cosines = rng.normal(0.1, 0.01, size=(100, 1)) + rng.normal(0, 1e-7, size=(100, 3))
    assert_allclose(standard_scores(cosines, [[0, 1, 2]]), 0, atol=0.05)


@pytest.mark.parametrize(("level", "scale"), [(0, 0.1), (0.2, 0.08)], ids=["SigLIP", "CLIP"])
def test_a_phrase_is_present_in_the_pictures_that_show_it(level, scale):
    """Every picture is of a bird. Some are red, some are on water, and none is in a cage."""
    rng, n_rivals = np.random.default_rng(0), len(RIVALS)
    *rivals, red, water, cage, zebra, common = np.eye(n_rivals + 5)
    bird = rivals[RIVALS.index("a photo of a bird.")]
    is_red, is_on_water = rng.random((2, 300)) < [[0.1], [0.7]]
    pictures = bird + np.outer(is_red, red) + 0.6 * np.outer(is_on_water, water)
    pictures += rng.normal(0, 0.02, pictures.shape)
    planted = {
        "a zebra": (zebra, False),
        "a bird in a cage": ((bird + cage) / 2**0.5, False),
        "a picture of a bird": (bird, True),
        "a red bird": ((bird + red) / 2**0.5, is_red),
        "water": (water, is_on_water),
    }
    directions = np.array([*(direction for direction, _ in planted.values()), *rivals])
    cosines = level + scale * pictures @ directions.T
    values = presence(cosines, directions + common, list(planted), [])
    for column, (_, is_shown) in enumerate(planted.values()):
        assert_array_equal(values[:, column] >= 0.5, is_shown)
        assert_array_equal(values[:, column].argsort(), cosines[:, column].argsort())
