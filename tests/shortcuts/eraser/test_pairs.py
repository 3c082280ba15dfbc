"""Erasing from edited inputs."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import Bunch

from skanycbm import ConceptEraser

EFFECTS = 3 * np.eye(12)[:3]


@pytest.fixture(scope="module")
def data():
    """Each input gets two of three levels. Which two goes with its class, as feature 5 shows it."""
    rng, sets = np.random.default_rng(0), np.arange(150).repeat(2)
    y = rng.integers(2, size=150)[sets]
    level = np.where(np.arange(300) % 2, 1 + y, 0)
    X = rng.normal(size=(150, 12))[sets] + EFFECTS[level] + 4 * np.outer(y, np.eye(12)[5])
    return Bunch(X=X, y=y, sets=sets, table=pd.DataFrame({"level": np.array(list("abc"))[level]}))


def test_the_directions_are_the_edits_own_and_not_what_goes_with_them(data):
    eraser = ConceptEraser(random_state=0).fit(data.X, concepts=data.table, pairs=data.sets)
    np.testing.assert_allclose(eraser.transform(EFFECTS).std(axis=0), 0, atol=1e-9)
    np.testing.assert_allclose(eraser.directions_[:, 3:], 0, atol=1e-9)
    assert max(eraser.remaining_.values()) < 1e-6
    unpaired = ConceptEraser(keep_task=False, shrinkage=0.1).fit(data.X, concepts=data.table)
    assert abs(unpaired.directions_[:, 5]).max() > 1


@pytest.mark.parametrize(("n_pairs", "n_copies"), [(100, 1), (8, 20)])
def test_what_remains_is_the_share_of_each_new_pairs_change(n_pairs, n_copies):
    """The edit moves all inputs one way, and each as far in a way of its own."""
    rng, inputs = np.random.default_rng(0), np.tile(np.arange(n_pairs), n_copies)
    plain, changes = rng.normal(size=(2, 400, 50)) + np.array([0, 1])[:, None, None]
    X, edited = np.r_[plain[inputs], (plain + changes)[inputs]], np.repeat([0, 1], len(inputs))
    with pytest.warns(UserWarning, match="remains after erasing. The edit moves each input"):
        eraser = ConceptEraser(random_state=0).fit(
            X, concepts={"edit": edited}, pairs=np.tile(np.arange(len(inputs)), 2)
        )
    left = (eraser.transform(plain + changes) - eraser.transform(plain))[n_pairs:]
    share = np.linalg.norm(left) / np.linalg.norm(changes[n_pairs:])
    assert eraser.remaining_["edit"] == pytest.approx(share, abs=0.06)


def test_y_only_measures_the_loss_and_pairs_are_routed(data):
    alone = ConceptEraser(random_state=0).fit(data.X, concepts=data.table, pairs=data.sets)
    pipeline = make_pipeline(ConceptEraser(random_state=0), LogisticRegression())
    with config_context(enable_metadata_routing=True):
        pipeline.fit(data.X, data.y, concepts=data.table, pairs=data.sets)
    np.testing.assert_array_equal(pipeline[0].reader_, alone.reader_)
    assert np.isnan(alone.task_loss_)
    assert 0 <= pipeline[0].task_loss_ < 0.2


def test_a_kept_column_stays_although_no_set_varies_it(data):
    """Its effect overlaps the edit's, so erasing alone would take part of it."""
    kind, edited = data.sets % 2, np.arange(300) % 2
    X = data.X[::2].repeat(2, axis=0) + np.outer(edited, EFFECTS[0])
    X += np.outer(kind, EFFECTS[0] + EFFECTS[1])
    table = {"edited": edited, "kind": kind}
    eraser = ConceptEraser("edited", random_state=0).fit(X, concepts=table, pairs=data.sets)
    before, after = (
        rows[kind == 1].mean(axis=0) - rows[kind == 0].mean(axis=0)
        for rows in (X, eraser.transform(X))
    )
    np.testing.assert_allclose(after, before, atol=0.05)


def test_a_concept_that_no_set_varies_is_refused(data):
    with pytest.raises(ValueError, match="'kind' cannot be erased, since within the sets of pairs"):
        ConceptEraser().fit(data.X, concepts={"kind": data.y}, pairs=data.sets)
