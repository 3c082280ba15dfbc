"""Counterfactuals, checked by giving them back to `intervene` and by exhaustive search."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.utils import Bunch

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, LayerStack
from skanycbm._anycbm.engine import counterfactual

SETS = [set(), {"black"}, {"black", "white"}, {"red"}]
LINEAR_DECODER = {"decoder_hidden_layer_sizes": (), "max_iter": "auto"}


@pytest.fixture(scope="module")
def birds():
    """All kinds of concept group, and a head with four classes that none of them decides alone."""
    rng, n = np.random.default_rng(0), 700
    wing, size = rng.integers(4, size=n), rng.integers(3, size=n)
    table = pd.DataFrame({"size": pd.Categorical(size), "length": rng.normal(20, 4, n)})
    for colour in "black", "white", "red":
        table[f"wing::{colour}"] = [colour in SETS[index] for index in wing]
    for name in "crest", "swims", "sings":
        table[name] = rng.random(n) < 0.3 + 0.2 * size
    causes = np.c_[np.eye(3)[size], table["length"] / 8, table.iloc[:, 2:]].astype(float)
    X = causes + 0.15 * rng.normal(size=causes.shape)
    weight = rng.normal(size=(4, 10))
    options = {"size": [0, 1, 2], "wing": SETS} | {name: [0, 1] for name in table.columns[5:]}
    options["length"] = np.percentile(table["length"], range(10, 100, 10))
    head = weight, -weight @ X.mean(axis=0)
    return Bunch(X=X, table=table, head=head, options=options)


def fit(birds, kind=AnyCBMClassifier, head=None, **parameters):
    sizes = {"encoder_hidden_layer_sizes": (), "decoder_hidden_layer_sizes": (16,), "max_iter": 10}
    model = kind(
        head or birds.head, concept_types={"length": "continuous"}, random_state=0, **sizes
    )
    return model.set_params(**parameters).fit(birds.X, concepts=birds.table)


@pytest.fixture(scope="module")
def model(birds):
    return fit(birds, classes=list("abcd"))


def mappings(table):
    return {
        row: dict(zip(lines["concept_group"], lines["new_value"], strict=True))
        for row, lines in table.groupby("row")
    }


def fewest_changes(model, X, options, succeeds, **settings):
    """By exhaustive search through `intervene`; 4 stands for more than three."""
    fewest = np.full(len(X), 4)
    for size in 3, 2, 1, 0:
        for names in combinations(options, size):
            cases = list(product(*(options[name] for name in names)))
            told = {name: [case[i] for case in cases] * len(X) for i, name in enumerate(names)}
            predicted = model.intervene(X.repeat(len(cases), axis=0), told, **settings)
            fewest[succeeds(predicted).reshape(len(X), -1).any(axis=1)] = size
    return fewest


def lengths(table, n_rows):
    return table.groupby("row")["concept_group"].count().reindex(range(n_rows), fill_value=4)


@pytest.mark.parametrize(
    ("residual", "realign"), [("keep", False), ("keep", True), ("drop", False)]
)
def test_answers_reach_the_target_and_are_as_short_as_can_be(
    birds, model, residual, realign, monkeypatch
):
    X, settings = birds.X[:80], {"residual": residual, "realign": realign}
    table = model.counterfactual(X, "c", fixed=["size"], **settings)
    assert "size" not in set(table["concept_group"])
    for row, mapping in mappings(table).items():
        assert model.intervene(X[[row]], mapping, **settings) == ["c"]
    options = {name: values for name, values in birds.options.items() if name != "size"}
    fewest = fewest_changes(model, X, options, lambda predicted: predicted == "c", **settings)
    assert set(fewest) >= {0, 1, 2}
    np.testing.assert_array_equal(lengths(table, 80), fewest)
    # A beam of a few combinations, as a large table would get.
    monkeypatch.setattr(counterfactual, "TRIALS", 1)
    narrow = model.counterfactual(X, "c", fixed="size", **settings)
    assert np.mean(lengths(narrow, 80) == fewest) >= 0.95


@pytest.mark.parametrize("trust", ["full", "auto"])
def test_by_default_any_other_class_will_do(birds, trust):
    model, X = fit(birds, trust=trust), birds.X[:30]
    before, answers = model.intervene(X, {}, residual="keep"), mappings(model.counterfactual(X))
    assert len(answers) == 30
    for row, mapping in answers.items():
        assert model.intervene(X[[row]], mapping, residual="keep") != before[row]


def test_each_row_may_have_its_own_target_and_the_heads_threshold_counts(birds):
    y = birds.X[:, 4:].sum(axis=1) > 2.5
    head = FixedThresholdClassifier(LogisticRegression(C=0.05), threshold=0.7).fit(birds.X, y)
    model, X, targets = fit(birds, head=head), birds.X[:20], np.arange(20) % 2 == 0
    answers = mappings(model.counterfactual(X, targets))
    assert len(answers) >= 18
    for row, mapping in answers.items():
        assert model.intervene(X[[row]], mapping, residual="keep") == targets[row]


def test_a_regressor_reaches_a_range(birds):
    model, X = fit(birds, AnyCBMRegressor), birds.X[:40]
    table = model.counterfactual(X, (2, 2.3), output=1)
    for row, mapping in mappings(table).items():
        assert 2 <= model.intervene(X[[row]], mapping, residual="keep")[0, 1] <= 2.3
    fewest = fewest_changes(
        model,
        X,
        birds.options,
        lambda predicted: abs(predicted[:, 1] - 2.15) <= 0.15,
        residual="keep",
    )
    np.testing.assert_array_equal(lengths(table, 40), fewest)
    assert model.counterfactual(X, (100, None), output=1).shape == (0, 4)


def test_a_quantity_moves_no_further_than_it_must(birds):
    head = np.eye(10)[[3]] * 8, None
    model, X = fit(birds, AnyCBMRegressor, head, **LINEAR_DECODER), birds.X[:50]
    X, deciles = X[X[:, 3] * 8 < 18], birds.options["length"]
    table = model.counterfactual(X, (deciles[5] - 0.5, None), residual="drop")
    assert set(table["concept_group"]) == {"length"}
    np.testing.assert_allclose(table["new_value"].astype(float), deciles[5])


def test_the_table_has_plain_values_and_ids(birds, model):
    ids = [f"bird{row}" for row in range(60)]
    stack, frame = LayerStack({"final": birds.X[:60]}, ids=ids), pd.DataFrame(birds.X[:60], ids)
    table = model.counterfactual(stack, "a")
    assert list(table.columns) == ["row", "concept_group", "value", "new_value", "id"]
    pd.testing.assert_frame_equal(model.counterfactual(frame, "a"), table)
    for lines in table, model.explain(stack), model.explain(frame):
        assert list(lines["id"]) == [ids[row] for row in lines["row"]]
    assert "id" not in model.explain(birds.X[:2])
    already = table[[group is None for group in table["concept_group"]]]
    assert list(already["row"]) == list(
        np.flatnonzero(model.intervene(stack, {}, residual="keep") == "a")
    )
    for _, line in table.dropna(subset="concept_group").iterrows():
        assert line["new_value"] in list(birds.options[line["concept_group"]]) or (
            np.isclose(line["new_value"], birds.options["length"]).any()
        )


def test_fixing_everything_leaves_no_answer(birds, model):
    assert model.counterfactual(birds.X[:3], fixed=[*birds.table.columns]).empty


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (AnyCBMClassifier, {"target": 7}, "target=7 is not a class"),
        (AnyCBMClassifier, {"target": [0, 1]}, "one for each of the 3 rows"),
        (AnyCBMClassifier, {"output": 0}, "Name a class with target"),
        (AnyCBMClassifier, {"fixed": ["wings"]}, "fixed names 'wings'.*Did you mean 'wing'"),
        (AnyCBMClassifier, {"max_changes": 0}, "max_changes=0"),
        (AnyCBMClassifier, {"realign": "no"}, "realign='no'"),
        (AnyCBMRegressor, {}, r"target=None is no range.*\(low, high\)"),
        (AnyCBMRegressor, {"target": (2, 1), "output": 0}, "low < high"),
        (AnyCBMRegressor, {"target": (1, 2)}, "one of the model's 4 outputs"),
    ],
)
def test_bad_input(birds, kind, arguments, message):
    model = fit(birds, kind, **LINEAR_DECODER)
    with pytest.raises(ValueError, match=message):
        model.counterfactual(birds.X[:3], **arguments)
