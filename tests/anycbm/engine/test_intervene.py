"""Masks and values in every form. A regressor whose embedding is its concepts shows the result."""

import numpy as np
import pandas as pd
import pytest

from skanycbm import AnyCBMRegressor, LayerStack

NAN = np.nan


@pytest.fixture(scope="module")
def mirror(reviews, linear):
    stack = LayerStack({"final": reviews.X, "cells": reviews.cells}, concepts=reviews.table)
    return AnyCBMRegressor(layer="final", **linear | {"C": 0.01}).fit(stack)


@pytest.fixture(scope="module")
def X(reviews):
    return reviews.X[:4]


def check(mirror, X, mask, values, expected):
    """`expected` is NaN where a concept should stay as predicted."""
    expected = np.where(np.isnan(expected), mirror.transform(X), expected)
    np.testing.assert_allclose(mirror.intervene(X, mask, values), expected, atol=1e-6)


POSITIVE_AND_QUIET = [0, 1, 0, 0, NAN, NAN]
FIRST_FOUR = np.arange(6) < 4


@pytest.mark.parametrize(
    ("mask", "values"),
    [
        (["food", "loud"], ["Positive", 0]),
        (("loud", "food"), ("no", "food::Positive")),
        (np.array(["food", "loud"]), [["Positive"] * 4, np.zeros(4)]),
        (["food::Positive", "loud"], np.array([1, 0])),
        (["food", "loud"], {"loud": False, "food": "Positive"}),
        (["food", "loud"], pd.Series({"food": "Positive", "loud": 0, "view::sea": 1})),
        (["food", "loud"], pd.DataFrame({"loud": [0] * 4, "food": "Positive", "view::sea": "?"})),
        (["food", "loud"], np.array([[0, 1, 0, 0, 9, 9]] * 4)),
        (["food", "loud", "view"], ["Positive", 0, None]),
        (FIRST_FOUR, [0, 1, 0, 0, 9, 9]),
        (np.tile(FIRST_FOUR, (4, 1)), pd.DataFrame({"food": ["Positive"] * 4, "loud": 0})),
        (np.ones(6, bool), POSITIVE_AND_QUIET),
        (pd.DataFrame({"loud": [True] * 4, "food": True}), POSITIVE_AND_QUIET),
    ],
)
def test_equal_corrections_in_every_form(mirror, X, mask, values):
    check(mirror, X, mask, values, POSITIVE_AND_QUIET)


def test_a_level_switches_off_the_rest_of_any_concept_group(mirror, X):
    check(mirror, X, ["view"], ["park"], [NAN, NAN, NAN, NAN, 0, 1])
    check(mirror, X, "view::park", 0.3, [NAN, NAN, NAN, NAN, NAN, 0.3])


def test_the_rest_of_an_exclusive_concept_group_renormalises(mirror, X):
    others = mirror.transform(X)[:, 1:3]
    shares = 0.8 * others / others.sum(axis=1, keepdims=True)
    check(
        mirror, X, ["food::Negative"], [0.2], np.c_[np.full(4, 0.2), shares, np.full((4, 3), NAN)]
    )


def test_each_row_takes_its_own_value_and_blanks_stay(reviews, mirror, X):
    table, expected = reviews.table[:4].copy(), reviews.cells[:4].copy()
    table.loc[2, "food"], expected[2], expected[:, 3:] = None, NAN, NAN
    check(mirror, X, ["food"], table, expected)
    check(mirror, X, ["food"], table["food"], expected)


def test_a_mask_by_cell_ignores_what_it_leaves_out(mirror, X):
    mask = np.zeros((4, 6), bool)
    mask[1, :3] = True
    table = pd.DataFrame({"food": ["typo", "unknown", "typo", "typo"]})
    check(mirror, X, mask, table, np.where(mask, [0, 0, 1, 0, 0, 0], NAN))


@pytest.mark.parametrize("realign", [False, True])
@pytest.mark.parametrize("mask", [[], np.zeros(6, bool)])
def test_an_empty_mask_gives_predict_or_the_black_box(reviews, mirror, mask, realign):
    stack = LayerStack({"final": reviews.X, "cells": reviews.cells})
    dropped = mirror.intervene(stack, mask, 1, realign=realign)
    np.testing.assert_array_equal(dropped, mirror.predict(stack))
    kept = mirror.intervene(stack, mask, 1, residual="keep", realign=realign)
    np.testing.assert_array_equal(kept, reviews.cells)


def test_keeping_the_residual_adds_the_change_to_the_embedding(reviews, linear):
    model = AnyCBMRegressor(**linear).fit(reviews.stack)
    change = model.intervene(reviews.X, ["loud"], [1]) - model.predict(reviews.X)
    kept = model.intervene(reviews.X, ["loud"], [1], residual="keep")
    np.testing.assert_allclose(kept, reviews.X + change)


def test_decode_takes_probabilities_or_a_table_without_blanks(reviews, mirror):
    by_name = pd.DataFrame(reviews.cells, columns=mirror.concept_names_).iloc[:, ::-1]
    for concepts in reviews.table, reviews.cells, by_name:
        np.testing.assert_allclose(mirror.decode(concepts), reviews.cells, atol=1e-6)
    with pytest.raises(ValueError, match="has blanks"):
        mirror.decode(reviews.table.assign(loud=NAN))


def test_true_corrections_mend_the_classifier(reviews, model):
    test, y = reviews.stack[600:], reviews.y[600:]
    assert model.score(test, y) < 1
    np.testing.assert_array_equal(model.intervene(test, ["food", "loud"], test.concepts), y)


@pytest.mark.parametrize(
    ("mask", "values", "options", "message"),
    [
        ([0, 1, 0, 0, 0, 0], 1, {}, "concept_mask has dtype int.*ambiguous.*booleans"),
        ([True, False], 1, {}, r"concept_mask has shape \(2,\)"),
        (["fod"], ["Positive"], {}, "concept_mask names 'fod'.*Did you mean 'food'"),
        (["food", "food::Positive"], ["Positive", 1], {}, "twice"),
        (["food"], ["positive"], {}, "level 'positive' for 'food'.*Did you mean 'Positive'"),
        (["loud"], ["very"], {}, "'very' for the binary concept 'loud'"),
        (["loud"], [2], {}, "values has 2 for 'loud'.*from 0 to 1"),
        (["loud"], None, {}, "values is None"),
        (["loud"], [[0, 1]], {}, "one for each of the 4 rows"),
        (["loud", "food"], [1, "unknown", 0], {}, "2 names"),
        (["loud"], pd.DataFrame({"food": ["unknown"] * 4}), {}, "lacks the column 'loud'"),
        (["loud"], pd.DataFrame({"loud": [1, 0]}), {}, "values has 2 rows, but X has 4"),
        (FIRST_FOUR, [1, 0], {}, r"broadcast to \(4, 6\)"),
        ([], [], {"residual": "kept"}, "residual='kept'.*'keep'"),
        ([], [], {"realign": "no"}, "realign='no'"),
        ([], [], {"residual": "keep"}, "needs the target layer 'cells'.*LayerStack"),
    ],
)
def test_bad_corrections(mirror, X, mask, values, options, message):
    with pytest.raises(ValueError, match=message):
        mirror.intervene(X, mask, values, **options)


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [
        ({}, [NAN] * 6),
        ({"food": "Positive", "loud": False}, POSITIVE_AND_QUIET),
        ({"food": {"Positive"}, "loud": np.zeros(4), "view": None}, POSITIVE_AND_QUIET),
        ({"view": {"sea", "view::park"}}, [NAN] * 4 + [1, 1]),
        ({"view": frozenset()}, [NAN] * 4 + [0, 0]),
        ({"view": {"park": 0.25}}, [NAN] * 5 + [0.25]),
        (
            {"view": [{"sea", "park"}, "sea", set(), None]},
            np.c_[np.full((4, 4), NAN), [[1, 1], [1, 0], [0, 0], [NAN, NAN]]],
        ),
    ],
)
def test_a_mapping_needs_no_values(mirror, X, mapping, expected):
    check(mirror, X, mapping, None, expected)
    check(mirror, X, list(mapping), mapping, expected)


def test_a_mapping_works_wherever_a_mask_does(reviews, model):
    X, told, old = reviews.X[:50], {"loud": 1, "food": None}, (["loud", "food"], [1, None])
    np.testing.assert_array_equal(model.intervene_proba(X, told), model.intervene_proba(X, *old))
    assert list(model.suggest(X, told)) == list(model.suggest(X, *old)) == ["view"] * 50


def test_explain_speaks_of_the_corrected_prediction(reviews, model):
    X, told = reviews.X[:20], {"loud": 0, "food": "Positive"}
    table = model.explain(X, corrections=told, residual="keep").set_index("concept_group")
    assert set(table.loc["food", "value"]) == {"Positive"}
    corrected, typical = (
        model.intervene_proba(X, told | change, residual="keep")
        for change in ({}, {"loud": model.concept_means_[3]})
    )
    picked = np.arange(20), corrected.argmax(axis=1)
    np.testing.assert_allclose(
        table.loc["loud", "effect"], (corrected - typical)[picked], atol=1e-9
    )
    with pytest.raises(TypeError, match="corrections is a list"):
        model.explain(X, corrections=["loud"])
    with pytest.raises(ValueError, match="corrections names 'lout'"):
        model.explain(X, corrections={"lout": 1})


@pytest.mark.parametrize(
    ("mapping", "values", "message"),
    [
        ({"loud": 1}, [1], "is a mapping.*values=None"),
        ({"view": ["sea", "park"]}, None, "each of the 4 rows.*in a set"),
        ({"view": {"sea", "lake"}}, None, "level 'lake' for 'view'"),
        ({"food": {"Positive", "Negative"}}, None, "2 levels for 'food', which takes exactly one"),
        ({"loud": {1}}, None, "a set for 'loud'"),
        ({"loud": 3}, None, "concept_mask has 3 for 'loud'"),
        ({0: 1}, None, "concept_mask names 0"),
    ],
)
def test_bad_mappings(mirror, X, mapping, values, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mirror.intervene(X, mapping, values)


TABLE = pd.DataFrame({"loud": [0, 1, NAN, 1], "food": ["Positive", None, None, "Negative"]})


@pytest.mark.parametrize(
    "wrap",
    [
        lambda table: table,
        dict,
        lambda table: pytest.importorskip("polars").DataFrame(
            {"loud": [0, 1, None, 1], "food": ["Positive", None, None, "Negative"]}
        ),
        lambda table: np.array(
            [POSITIVE_AND_QUIET, [NAN, NAN, NAN, 1, NAN, NAN], [NAN] * 6, [1, 0, 0, 1, NAN, NAN]]
        ),
    ],
    ids=["pandas", "mapping", "polars", "array"],
)
def test_every_method_takes_corrections_as_values_alone(model, X, wrap):
    corrections, mask = wrap(TABLE), TABLE.notna()
    for method in model.intervene, model.intervene_proba, model.suggest:
        np.testing.assert_array_equal(method(X, corrections=corrections), method(X, mask, TABLE))
    told = model.explain(X, corrections=corrections).query("concept_group == 'loud'")["value"]
    np.testing.assert_allclose(
        told.astype(float), TABLE["loud"].fillna(pd.Series(model.transform(X)[:, 3]))
    )


@pytest.mark.parametrize("one_row", [TABLE[:1], TABLE.iloc[0]])
def test_one_row_of_corrections_holds_for_all(mirror, X, one_row):
    expected = mirror.intervene(X, {"food": "Positive", "loud": 0})
    np.testing.assert_array_equal(mirror.intervene(X, corrections=one_row), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"concept_mask": {"loud": 1}, "corrections": TABLE}, "Both concept_mask and corrections"),
        ({"values": TABLE}, "without concept_mask.*corrections="),
        ({"concept_mask": TABLE}, "table of values goes in corrections="),
        ({"corrections": TABLE[:3]}, r"corrections has shape \(3,\)"),
        ({"corrections": TABLE[["loud", "loud"]]}, "corrections repeats the column 'loud'"),
    ],
)
def test_corrections_that_are_ambiguous_are_refused(model, X, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.intervene(X, **arguments)
