"""Degenerate data gives one warning and no finding; bad arguments give an error with a remedy."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit
from sklearn.preprocessing import StandardScaler

from skanycbm import ConceptProbe, LayerStack, probe_layers

X = np.random.default_rng(0).normal(size=(100, 3))
Y = X[:, 0] > 0
STACK = LayerStack({"early": X, "final": X}, ids=range(100))
ROWS = np.arange(100)


def warned(*args, **kwargs):
    with pytest.warns(UserWarning, match="at most one|same in every row") as caught:
        result = probe_layers(*args, random_state=0, **kwargs)
    assert [str(warning.message) for warning in caught] == list(result.cautions)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    return result


@pytest.mark.parametrize("hidden", [(), (4,)])
def test_constant_layers_and_concepts(hidden):
    concepts = {
        "real": Y,
        "ones": np.ones(100),
        "blank": np.full(100, np.nan),
        "flat": ROWS * 0 + 7,
    }
    net = {"hidden_layer_sizes": hidden, "max_iter": 10} if hidden else {}
    probe = ConceptProbe(concept_types={"flat": "continuous"}, **net)
    stack = LayerStack({"cls": np.full((100, 3), 0.1), "final": X})
    result = warned(stack, concepts, probe=probe, baseline=stack["cls"])
    assert all(name in result.cautions[0] for name in ("'cls'", "'ones'", "'blank'", "'flat'"))
    assert result.best_layer == {"real": "final", "ones": None, "blank": None, "flat": None}
    table = result.table.set_index(["concept", "layer"]).sort_index()
    assert tuple(table.loc[("real", "cls"), ["score", "p_value", "encoded"]]) == (0.5, 1, False)
    numbers = table.drop("real").drop(columns=["metric", "n_labelled", "n_positive"])
    assert not numbers[["encoded", "tied_with_best"]].any(axis=None)
    assert numbers.drop(columns=["encoded", "tied_with_best"]).isna().all(axis=None)


def test_folds_with_one_class_are_left_out():
    concepts = {"sorted": ROWS >= 60, "one fold": ROWS >= 90, "learnable": ROWS >= 70}
    result = warned(ROWS[:, None] * 1.0, concepts, cv=KFold(5))
    np.testing.assert_array_equal(result.table["score"], [np.nan, np.nan, 1])
    assert not result.table["encoded"][:2].any()
    assert result.fold_scores["score"].notna().sum() == 1


def test_a_level_seen_once_is_in_every_fold_and_not_detected():
    levels = np.where(ROWS == 3, "rare", np.where(Y, "up", "down"))
    table = warned(X, pd.Series(levels, name="way")).table
    assert list(table["concept"]) == ["way::down", "way::rare", "way::up"]
    assert list(table["encoded"]) == [True, False, True]


def test_as_many_groups_as_folds_is_enough_to_run():
    result = probe_layers(X, Y, groups=ROWS % 5, random_state=0)
    assert result.table["score"][0] > 0.9
    assert result.n_groups == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"X": X[:, 0]}, "X must be numbers"),
        ({"X": {"a": X}}, "LayerStack"),
        ({"X": np.where(ROWS[:, None] == 7, np.nan, X)}, "X contains NaN.*row 7"),
        ({"concepts": None}, "concepts is None"),
        ({"concepts": Y[:50]}, "concepts has 50 rows"),
        ({"concepts": np.full(100, np.nan)}, "blank in every row"),
        ({"concepts": X}, "concept_types"),
        ({"layers": ["finale"]}, "layers='finale'.*Did you mean 'final'"),
        ({"layers": 1}, "layers=1"),
        ({"layers": []}, "is empty"),
        ({"layers": ["final", "final"]}, "repeats"),
        ({"probe": ConceptProbe(C=-1)}, "C=-1"),
        ({"probe": ConceptProbe(cv=[(ROWS[:50], ROWS[50:])])}, "probe.cv lists fixed splits"),
        ({"probe": ConceptProbe(cv=KFold(30))}, "probe.cv cannot split 20"),
        ({"baseline": X[:50]}, "baseline has 50 rows"),
        ({"baseline": X * np.nan}, "baseline contains NaN"),
        ({"baseline": LayerStack({"final": X})}, "baseline lacks the layer 'early'"),
        ({"baseline": STACK[::-1]}, "different ids"),
        ({"cv": 1}, "cv=1"),
        ({"cv": "five"}, "cv='five'"),
        ({"cv": 60}, "120 labelled rows.*Pass cv=50"),
        ({"groups": ROWS % 3}, "groups has 3. Pass cv=3"),
        ({"groups": ROWS * 0}, "groups has 1. Label"),
        ({"groups": ROWS[:9]}, "groups has shape"),
        ({"cv": ShuffleSplit()}, "exactly once"),
        ({"cv": TimeSeriesSplit()}, "exactly once"),
        ({"cv": []}, "exactly once"),
        ({"cv": LeaveOneOut()}, "one row at a time"),
        ({"cv": GroupKFold()}, "cv cannot split"),
        ({"cv": [(ROWS, ROWS[:50]), (ROWS, ROWS[50:])]}, "trains on rows that it tests"),
        ({"cv": list(KFold().split(X)), "groups": ROWS % 10}, "keeps groups whole"),
        ({"alpha": 5}, "alpha=5"),
        ({"alpha": "0.05"}, "alpha='0.05'"),
        ({"correction": "fdr"}, "correction='fdr'.*'fdr_bh'"),
        ({"n_jobs": 0}, "n_jobs=0"),
        ({"random_state": -1}, "random_state=-1"),
        ({"verbose": "yes"}, "verbose='yes'"),
    ],
)
def test_bad_values_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        probe_layers(**{"X": STACK, "concepts": Y} | options)


@pytest.mark.parametrize("probe", [LogisticRegression, StandardScaler(), "linear"])
def test_what_cannot_predict_is_no_probe(probe):
    with pytest.raises(TypeError, match="not a ConceptProbe, nor a scikit-learn classifier"):
        probe_layers(X, Y, probe=probe)
