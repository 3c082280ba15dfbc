"""What the studies do when the data cannot carry the usual claim."""

import numpy as np
import pytest
from sklearn.model_selection import KFold

from skanycbm import (
    AnyCBMClassifier,
    ConceptProbe,
    LayerStack,
    audit,
    intervention_curve,
    probe_layers,
)
from skanycbm._data.copies import find_copies
from skanycbm._data.embeddings import Embeddings

QUICK = {"probe": ConceptProbe(C=1.0), "random_state": 0}


@pytest.fixture(scope="module")
def duplicated():
    """Coin flips on noise, with a tenth of the rows in it twice."""
    rng, rows = np.random.default_rng(0), np.r_[np.arange(600), np.arange(60)]
    return rng.normal(size=(600, 256))[rows], rng.integers(2, size=(600, 20))[rows]


@pytest.mark.parametrize("groups", [None, np.arange(660) // 3])
def test_copies_share_a_fold(duplicated, groups):
    result = probe_layers(*duplicated, groups=groups, **QUICK)
    assert not result.table["encoded"].any()
    assert result.table["score"].mean() == pytest.approx(0.5, abs=0.015)
    assert result.n_groups == (None if groups is None else 220)


def test_a_users_own_folds_must_not_part_copies(duplicated):
    with pytest.raises(ValueError, match="copies of one row in different folds"):
        probe_layers(*duplicated, cv=KFold(5, shuffle=True, random_state=0), **QUICK)


def test_a_copy_must_be_one_in_every_layer():
    first = np.array([[0.0, 1], [-0.0, 1], [0, 1], [1, 0], [0, 2], [0, 4]])
    second = np.array([[1], [1], [2], [1], [1], [1]], dtype=np.float16)
    assert list(find_copies([Embeddings(first), Embeddings(second)])) == [0, 0, 1, 2, 3, 4]
    signs = np.array(np.meshgrid(*[[-1.0, 1.0]] * 8)).reshape(8, -1).T
    assert find_copies([Embeddings(signs)]).max() == 255


@pytest.mark.parametrize("case", ["few distinct rows", "one common row"])
def test_rows_that_are_equal_by_nature_are_split_as_usual(case):
    X = np.random.default_rng(0).normal(size=(400, 3))
    X = np.sign(X) if case == "few distinct rows" else X * (np.arange(400) > 150)[:, None]
    with pytest.warns(UserWarning, match="split between folds") as caught:
        result = probe_layers(X, X[:, 0] > 0, **QUICK)
    assert result.table["encoded"].all()
    assert result.table["score"].item() > 0.98
    assert result.cautions == (str(caught[0].message),)


@pytest.mark.parametrize("n_groups", [5, 10])
def test_a_perfect_concept_in_few_groups_is_not_missed_in_silence(n_groups):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 8))
    table = {"clear": X[:, 0] > 0} | {f"coin{i}": rng.random(1000) < 0.5 for i in range(5)}
    with pytest.warns(UserWarning, match=f"not detected: 'clear'.*{n_groups} groups"):
        probe_layers(X, table, groups=np.arange(1000) % n_groups, **QUICK)
    assert probe_layers(X, table, groups=np.arange(1000) % 50, **QUICK).best_layer["clear"]


def test_what_no_fold_can_teach_scores_nan_and_steers_no_plot():
    rng = np.random.default_rng(0)
    levels = np.r_[9, rng.integers(9, size=499)]
    X = 3 * np.eye(10)[levels] + rng.normal(size=(500, 10))
    with pytest.warns(UserWarning, match="score NaN: 'tag::t9'"):
        result = probe_layers(
            LayerStack({"a": X, "b": -X}), {"tag": [f"t{v}" for v in levels]}, **QUICK
        )
    rows = result.table.set_index("concept")
    assert rows.loc["tag::t9", ["score", "low", "p_value"]].isna().all(axis=None)
    assert rows["score"].drop("tag::t9").min() > 0.9
    legend = [text.get_text() for text in result.plot(kind="lines").get_legend().get_texts()]
    assert "tag::t9" not in legend


def test_a_concept_that_never_varied_has_no_scores_in_the_audit(reviews, linear):
    with pytest.warns(UserWarning, match="at most one observed value"):
        model = AnyCBMClassifier(reviews.head, **linear).fit(
            reviews.X, concepts=reviews.table.assign(on=0)
        )
    table = audit(model, reviews.X, reviews.table.assign(on=reviews.y == 0)).table
    assert list(table["score"].isna()) == list(table["concept"] == "on")


def test_one_dominant_group_is_cautioned_about(reviews, model, tmp_path):
    groups = np.maximum(np.arange(900), 700)
    for study, arguments in (audit, ()), (intervention_curve, (None, reviews.y)):
        with pytest.warns(UserWarning, match="One group holds 78% of the data"):
            result = study(model, reviews.stack, *arguments, groups=groups)
        result.to_html(tmp_path / "report.html")
        assert result.cautions[0][:30] in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("scoring", ["f1_macro", "balanced_accuracy", "roc_auc_ovr"])
def test_a_perfect_score_on_few_rows_has_a_wide_interval(reviews, model, scoring):
    rows = np.concatenate([np.flatnonzero(reviews.y == label)[:4] for label in range(3)])
    curve = intervention_curve(model, reviews.stack[rows], None, reviews.y[rows], scoring=scoring)
    score, low = curve.table.iloc[-1][["score", "low"]]
    assert score == 1
    assert low < 0.9
