"""How concept tables are read, before and after fitting."""

import numpy as np
import pandas as pd
import pytest
import torch

from skanycbm import ConceptProbe, LayerStack

X = np.random.default_rng(0).normal(size=(120, 5))
HIGH = X[:, 0] > 0
THIRDS = np.digitize(X[:, 1], [-0.5, 0.5])


def fit(table, **parameters):
    return ConceptProbe(**{"C": 100} | parameters).fit(X, table)


@pytest.mark.parametrize(
    "column",
    [
        HIGH,
        HIGH.astype(int),
        np.where(HIGH, "Yes", "no"),
        np.where(HIGH, "TRUE", "FALSE"),
        pd.array(HIGH, dtype="boolean"),
        pd.array(HIGH.astype(int), dtype="Int64"),
        pd.Categorical(np.where(HIGH, "yes", "no")),
    ],
)
def test_every_spelling_of_a_binary_concept_is_one_concept_with_its_own_labels(column):
    probe = fit(pd.DataFrame({"high": column}))
    assert list(probe.concept_names_) == ["high"]
    assert np.mean(probe.predict(X)[:, 0] == np.asarray(column)) > 0.98
    np.testing.assert_allclose(probe.transform(X), fit(HIGH[:, None]).transform(X))


def test_a_category_keeps_its_order_and_sums_to_one():
    probe = fit(pd.DataFrame({"size": pd.Categorical.from_codes(THIRDS, ["S", "M", "L"])}))
    assert probe.concept_groups_ == {"size": ["size::S", "size::M", "size::L"]}
    np.testing.assert_allclose(probe.transform(X).sum(axis=1), 1)
    assert np.mean(probe.predict(X)[:, 0] == np.array(["S", "M", "L"])[THIRDS]) > 0.9


def test_named_members_form_a_concept_group_that_is_not_exclusive():
    probe = fit(pd.DataFrame({"wing::red": HIGH, "tail": ~HIGH, "wing::blue": HIGH}))
    assert probe.concept_groups_ == {"wing": ["wing::red", "wing::blue"], "tail": ["tail"]}
    assert probe.transform(X)[:, [0, 2]].sum(axis=1).max() > 1.9


def test_shapes_follow_a_one_dimensional_y():
    binary, classes = fit(HIGH), fit(THIRDS + 7)
    shapes = [getattr(binary, m)(X).shape for m in ("transform", "predict_proba", "predict")]
    assert shapes == [(120, 1), (120, 2), (120,)]
    np.testing.assert_allclose(binary.decision_function(X), X @ binary.coef_[0] + binary.intercept_)
    assert classes.predict_proba(X).shape == (120, 3)
    assert set(classes.predict(X)) == {7, 8, 9}


@pytest.mark.parametrize("blank", [None, np.nan, "", "  ", pd.NA])
def test_a_blank_cell_drops_out(blank):
    words = np.array(["low", "None", "high"], dtype=object)[THIRDS]
    words[::3] = blank
    probe, kept = fit(pd.DataFrame({"level": words})), np.arange(120) % 3 > 0
    expected = ConceptProbe(C=100).fit(X[kept], pd.DataFrame({"level": words[kept]}))
    assert "level::None" in probe.concept_names_
    np.testing.assert_allclose(probe.transform(X), expected.transform(X))


def test_unlabelled_rows_are_never_read():
    spoilt, labels = X.copy(), HIGH.astype(float)
    spoilt[60:], labels[60:] = np.nan, np.nan
    probe = ConceptProbe(random_state=0).fit(spoilt, labels)
    np.testing.assert_allclose(
        probe.coef_, ConceptProbe(random_state=0).fit(X[:60], HIGH[:60]).coef_
    )


@pytest.mark.parametrize("hidden", [(), (8,)])
def test_a_concept_with_one_value_is_constant_and_unscored(hidden):
    unused = pd.Categorical.from_codes(HIGH.astype(int), ["a", "b", "never"])
    table = pd.DataFrame({"real": HIGH, "slip": np.where(HIGH, 1, np.nan), "kind": unused})
    settings = {"max_iter": 30, "C": "auto"} if hidden else {}
    with pytest.warns(UserWarning, match="'slip', 'kind::never'.*write 0") as caught:
        probe = fit(table, hidden_layer_sizes=hidden, random_state=0, **settings)
    assert len(caught) == 1
    assert (probe.transform(X)[:, [1, 4]] == [1, 0]).all()
    assert probe.score(X, table.assign(slip=~HIGH)) > 0.98


def test_columns_are_matched_by_name_after_fit():
    table = pd.DataFrame({"a": HIGH, "b": X[:, 1] > 0})
    probe = fit(table)
    assert probe.score(X, table[["b", "a"]]) == probe.score(X, table.to_numpy()) == 1
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        probe.score(X, table[["a"]])
    with pytest.raises(ValueError, match=r"column 'c'.*Choose from 'a', 'b'"):
        probe.score(X, table.assign(c=1))


def test_a_continuous_concept_keeps_its_units():
    table = pd.DataFrame({"length": 100 + 30 * X[:, 2], "high": HIGH})
    for form in {"C": 100}, {"hidden_layer_sizes": (16,)}:
        types = {"length": "continuous"}
        probe = ConceptProbe(concept_types=types, random_state=0, **form).fit(X, table)
        assert np.abs(probe.transform(X)[:, 0] - table["length"]).mean() < 3
        assert probe.score(X, table) > 0.97
    with pytest.raises(ValueError, match="no probability: 'length'"):
        probe.predict_proba(X)


def test_a_stack_fixes_its_levels_and_prediction_ignores_its_table():
    words = np.where(HIGH, "high", "low").astype(object)
    words[-1] = "rare"
    stack = LayerStack({"only": X}, concepts=pd.DataFrame({"word": words}))
    with pytest.warns(UserWarning, match="word::rare"):
        probe = ConceptProbe(C=1).fit(stack[:100])
    assert probe.score(stack[100:]) > 0.9
    np.testing.assert_array_equal(probe.transform(stack), probe.transform(X))


def test_tensors_are_arrays():
    probe = ConceptProbe(C=100).fit(torch.tensor(X, requires_grad=True), torch.tensor(HIGH))
    np.testing.assert_allclose(probe.coef_, fit(HIGH).coef_)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (THIRDS, r"value 2 in column 'c'.*concept_types=\{'c': 'categorical'\}"),
        (np.where(HIGH, 1, -1), "value -1 in column 'c'.*NaN for no label"),
        (np.where(HIGH, np.inf, 0), "value inf in column 'c'"),
        ([f"img{i}" for i in range(120)], "column 'c', which looks like ids"),
        (np.array(["0", "1", "?"])[THIRDS], "mixes numbers and text in column 'c'"),
        (np.array(["Good", "good", "bad"])[THIRDS], "differ only in case in column 'c'"),
        (np.full(120, np.nan), "blank in every row"),
    ],
)
def test_doubtful_columns_are_refused(column, message):
    table = pd.DataFrame({"c": column})
    with pytest.raises(ValueError, match=message):
        fit(table)
    with pytest.raises(ValueError, match=message):
        ConceptProbe().fit(LayerStack({"only": X}, concepts=table))


def test_declared_types_are_used_and_checked():
    table = pd.DataFrame({"c": THIRDS})
    assert list(fit(table, concept_types="categorical").concept_names_) == ["c::0", "c::1", "c::2"]
    with pytest.raises(ValueError, match="concept_types names 'd'"):
        fit(table, concept_types={"d": "binary"})
    with pytest.raises(ValueError, match="Did you mean 'continuous'"):
        fit(table, concept_types="continous")


def test_an_ambiguous_name_is_refused():
    with pytest.raises(ValueError, match="both the column 'wing' and"):
        fit(pd.DataFrame({"wing": HIGH, "wing::red": HIGH}))
