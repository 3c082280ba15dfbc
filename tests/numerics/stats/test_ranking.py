import numpy as np
import pytest
from scipy.stats import somersd
from sklearn.metrics import roc_auc_score

from skanycbm._numerics.stats.ranking import concordance, pair_counts


@pytest.mark.parametrize("seed", range(3))
def test_auc_matches_scikit_learn_with_ties_weights_and_blanks(seed):
    rng = np.random.default_rng(seed)
    scores, weights = rng.integers(8, size=(4, 90)).astype(float), rng.random(90)
    labels = np.where(rng.random((4, 90)) < 0.2, np.nan, rng.random((4, 90)))
    aucs = concordance(scores, labels, np.zeros(4, bool), weights)
    for row, known in enumerate(~np.isnan(labels)):
        truth, given = labels[row, known] >= 0.5, scores[row, known]
        assert aucs[row] == pytest.approx(roc_auc_score(truth, given, sample_weight=weights[known]))


def test_concordance_is_somers_d_and_each_row_has_its_own_pairs():
    rng = np.random.default_rng(0)
    labels = rng.integers(13, size=70) - 5.5
    scores = np.round(labels + rng.normal(size=70) * 4)
    arguments = scores[None], labels[None], np.ones(1, bool)
    assert concordance(*arguments)[0] == pytest.approx((somersd(labels, scores).statistic + 1) / 2)
    wins, pairs = pair_counts(*arguments)
    order = np.sign(labels[:, None] - labels)
    won = np.abs(order) * (order * np.sign(scores[:, None] - scores) + 1) / 2
    np.testing.assert_allclose([wins[0], pairs[0]], [won.sum(axis=1), np.abs(order).sum(axis=1)])


def test_one_class_has_no_score():
    assert np.isnan(concordance(np.arange(5.0)[None], np.ones((1, 5)), np.zeros(1, bool))).all()
