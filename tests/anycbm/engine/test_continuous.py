"""Quantities as an AnyCBM's concepts, alone and beside the other two kinds."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau
from sklearn.metrics import r2_score
from sklearn.utils import Bunch

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, audit, find_shortcuts, intervention_curve
from skanycbm._data.concepts.kinds import deciles_of

LINEAR = {"encoder_hidden_layer_sizes": (), "decoder_hidden_layer_sizes": ()}
TYPES = {"age": "continuous", "income": "continuous", "height": "continuous"}


def make_people(noise, n=2000):
    """Age goes with income and with being retired; height and region go with nothing.

    The layer has one feature per concept, with this `noise` in its standard deviations. The head
    gives 0.5 a year of age, and 4 for being retired.
    """
    rng = np.random.default_rng(0)
    age, height, region = rng.normal(size=n), rng.normal(size=n), rng.integers(3, size=n)
    income, retired = 0.9 * age + 0.436 * rng.normal(size=n), age + 0.3 * rng.normal(size=n) > 0.5
    table = pd.DataFrame(
        {
            "age": 50 + 12 * age,
            "income": 4e4 + 1e4 * income,
            "height": 1.7 + 0.1 * height,
            "retired": retired,
            "region": np.array(["east", "north", "west"])[region],
        }
    )
    causes = np.c_[age, income, height, retired, np.eye(3)[region]]
    X = causes + noise * causes.std(axis=0) * rng.normal(size=causes.shape)
    head = np.array([[6.0, 0, 0, 4, 0, 0, 0]]), np.zeros(1)
    return Bunch(X=X, table=table, head=head, y=causes @ head[0][0], causes=causes)


def fit(people, table=None, **parameters):
    model = AnyCBMRegressor(people.head, concept_types=TYPES, random_state=0, **LINEAR | parameters)
    return model.fit(people.X[:1500], concepts=(people.table if table is None else table)[:1500])


@pytest.fixture(scope="module")
def people():
    """Age is hard to read, and the other concepts are easier."""
    return make_people(np.array([2, 1.5, 0.2, 1, 0.05, 0.05, 0.05]))


@pytest.fixture(scope="module")
def model(people):
    return fit(people)


@pytest.fixture(scope="module")
def mirror(people):
    """Its predictions are the concepts themselves, as `causes` scales them."""
    model = AnyCBMRegressor(concept_types=TYPES, random_state=0, **LINEAR)
    return model.fit(people.X[:1500], people.causes[:1500], concepts=people.table[:1500])


@pytest.mark.parametrize(
    "parameters",
    [{}, *({"training": mode} for mode in ("independent", "sequential", "joint"))],
    ids=["linear", "independent", "sequential", "joint"],
)
def test_setting_a_quantity_moves_the_head_by_the_true_slope(parameters):
    people, sizes = make_people(0.05), dict.fromkeys(LINEAR, (256,)) if parameters else {}
    model, X, age = fit(people, **parameters, **sizes), people.X[1500:], people.table["age"][1500:]
    for residual in "drop", "keep":
        older, younger = (model.intervene(X, {"age": age + d}, residual=residual) for d in (5, -5))
        assert np.mean(older - younger) == pytest.approx(0.5 * 10, rel=0.1)


@pytest.mark.parametrize("hidden", [(), (32,)])
def test_units_change_nothing(people, hidden):
    seconds = people.table.assign(age=1.7e9 + people.table["age"])
    sizes = dict.fromkeys(LINEAR, hidden) | {"max_iter": 3 if hidden else "auto"}
    in_seconds = fit(people, table=seconds, **sizes).intervene(people.X, {"age": 1.7e9 + 60})
    expected = fit(people, **sizes).intervene(people.X, {"age": 60})
    np.testing.assert_allclose(in_seconds, expected, atol=0.02)


def test_every_form_takes_a_quantity_in_its_own_units(people, model):
    X, table = people.X[:5], people.table[:5]
    expected = model.intervene(X, {"age": table["age"]})
    read = pd.DataFrame(model.transform(X), columns=model.concept_names_)
    for mask, values in (
        (["age"], table),
        (["age"], [table["age"]]),
        (np.eye(7, dtype=bool)[0], table),
    ):
        np.testing.assert_allclose(model.intervene(X, mask, values), expected)
    decoded = model.decode(read.assign(age=table["age"]))
    np.testing.assert_allclose(decoded @ people.head[0].T, expected)


def test_a_value_far_outside_the_training_range_warns(people, model):
    model.intervene(people.X, {"age": 95})
    with pytest.warns(UserWarning, match=r"175 for 'height', far outside its training range of 1"):
        model.intervene(people.X, {"height": 175})
    with pytest.warns(UserWarning, match="concepts has -300 for 'age'"):
        model.decode(people.table.assign(age=-300))
    with pytest.raises(ValueError, match=r"inf for 'age'. Give a finite number"):
        model.intervene(people.X, {"age": np.inf})


def test_realignment_moves_what_goes_with_a_correction_and_little_else(people, mirror):
    X, table, truth = people.X[1500:], people.table[1500:], people.causes[1500:]

    def error_ratios(name):
        plain, realigned = (mirror.intervene(X, [name], table, realign=on) for on in (False, True))
        return np.square(realigned - truth).mean(axis=0) / np.square(plain - truth).mean(axis=0)

    _, income, height, retired, *_ = error_ratios("age")
    assert income < 0.55
    assert retired < 0.6
    assert height < 1.1
    assert error_ratios("retired")[0] < 0.9
    assert error_ratios("region")[:4].max() < 1.05


def test_trust_doubts_a_noisy_quantity_and_moves_it_part_of_the_way():
    people, rng = make_people(0.1), np.random.default_rng(1)
    table = people.table.assign(height=people.table["height"] + 0.2 * rng.normal(size=2000))
    model = fit(people, table=table)
    trust = pd.Series(model.concept_trust_, model.concept_names_)
    assert trust["height"] < 0.2 < 0.7 < trust.drop("height").min()
    X, told = people.X[:9], {"height": 2.0, "retired": 1, "region": "east"}
    read = model.transform(X)[:, 2]
    values = model.set_params(trust="auto").explain(X, corrections=told).set_index("concept_group")
    np.testing.assert_allclose(
        values.loc["height", "value"].astype(float), read + trust["height"] * (2 - read)
    )


def test_suggest_asks_for_what_is_in_doubt_or_matters(people, model):
    X = people.X[1500:]
    assert set(model.suggest(X, {"retired": None})) <= {"age", "income"}
    assert set(model.suggest(X)) >= {"retired"}
    asked = dict.fromkeys(["age", "income", "retired"])
    assert set(model.suggest(X, asked)) == {"height"}
    assert set(model.suggest(X, asked | {"height": 1.7})) == {"region"}
    assert set(model.suggest(X, {"retired": 0}, policy="expected_change")) == {"age"}


def test_explain_gives_the_closed_form_of_a_linear_head(people):
    people = make_people(0.05)
    model, told = fit(people), {"age": 70, "retired": 1, "region": "west"}
    table = model.explain(people.X[:1], corrections=told).set_index("concept_group")
    assert list(table["value"][["age", "retired", "region"]]) == [70, 1, "west"]
    assert table["value"]["height"] == pytest.approx(people.table["height"][0], abs=0.02)
    means = people.table[:1500][["age", "retired"]].mean()
    expected = [0.5 * (70 - means["age"]), 0, 0, 4 * (1 - means["retired"]), 0]
    np.testing.assert_allclose(table["effect"], expected, atol=0.1)


@pytest.mark.parametrize("policy", ["uncertainty", "expected_change", "random"])
def test_the_curve_ends_where_every_correction_leads(people, model, policy):
    X, table, y = people.X[1500:], people.table[1500:], people.y[1500:]
    scores = intervention_curve(model, X, table, y, policy=policy, realign=True).table["score"]
    assert scores[0] == pytest.approx(r2_score(y, model.predict(X)))
    assert scores[5] == pytest.approx(r2_score(y, model.intervene(X, dict(table))))
    assert scores[0] < 0.7 < 0.95 < scores[5]
    assert policy != "expected_change" or scores[1] > 0.9


@pytest.mark.parametrize("kind", [AnyCBMRegressor, AnyCBMClassifier])
def test_the_audit_scores_each_kind_in_its_own_way(people, kind, tmp_path):
    X, table = people.X[1500:], people.table[1500:]
    model = kind(people.head, concept_types=TYPES, random_state=0, **LINEAR)
    model.fit(people.X[:1500], concepts=people.table[:1500])
    result = audit(model, X, table, people.y[1500:] if kind is AnyCBMRegressor else None)
    scores, read = result.table.set_index(["check", "concept"])["score"], model.transform(X)[:, 0]
    assert scores.notna().all()
    assert list(scores["concept_r2"].index) == list(TYPES)
    assert list(scores["concept_brier"].index) == list(model.concept_names_[3:])
    assert scores["concept_r2", "age"] == pytest.approx(r2_score(table["age"], read), abs=0.01)
    assert scores["concept_auc", "age"] == pytest.approx(
        (kendalltau(table["age"], read).statistic + 1) / 2, abs=1e-9
    )
    steer = getattr(model, "intervene_proba", model.intervene)
    low, high = (
        steer(X, {"age": value}, residual="keep")
        for value in np.percentile(people.table["age"][:1500], [10, 90])
    )
    expected = np.abs(high - low)[:, 0].mean()
    if kind is AnyCBMRegressor:
        expected /= steer(X, {}, residual="keep").std()
    assert scores["influence", "age"] == pytest.approx(expected, rel=1e-4)
    result.to_html(tmp_path / "audit.html")
    assert "quantities read" in (tmp_path / "audit.html").read_text(encoding="utf-8")


def test_quantities_may_share_a_concept_group(people):
    table = people.table.rename(columns={"age": "life::age", "retired": "life::retired"})
    types = {"life::age": "continuous", "income": "continuous", "height": "continuous"}
    model = AnyCBMRegressor(people.head, concept_types=types, random_state=0, **LINEAR)
    X = people.X[:1]
    model.fit(people.X, concepts=table)
    told = {"life": {"age": 41, "retired": 0}}
    assert model.explain(X, corrections=told)["value"][0] == "age=41, retired=0"
    (change,) = model.counterfactual(X, (10, None), fixed=["income", "height", "region"])[
        "new_value"
    ]
    assert model.intervene(X, {"life": change}, residual="keep") >= 10
    with pytest.raises(ValueError, match="Name each member instead: 'life::age'"):
        model.intervene(X, {"life": {"retired"}})


def test_weighted_deciles_are_those_of_repeated_rows():
    rng = np.random.default_rng(0)
    values, counts = rng.normal(size=30), rng.integers(1, 5, size=30)
    expected = np.quantile(values.repeat(counts), np.linspace(0, 1, 11))
    np.testing.assert_allclose(deciles_of(np.r_[values, np.nan], np.r_[counts, 1.0]), expected)


def test_a_quantity_that_is_nearly_always_zero_still_has_other_values():
    rng = np.random.default_rng(0)
    dose = np.where(rng.random(1000) < 0.05, rng.uniform(5, 10, 1000), 0)
    X, head = dose[:, None] + 0.05 * rng.normal(size=(1000, 2)), (np.array([[1.0, 0]]), None)
    model = AnyCBMRegressor(head, concept_types="continuous", **LINEAR)
    model.fit(X, concepts={"dose": dose})
    assert audit(model, X).table.query("check == 'influence'")["score"].item() > 1
    assert 3.9 < model.counterfactual(X[dose == 0][:1], (4, 7))["new_value"].item() < 7.1
    y, known = X[:, 0] + 5 * rng.normal(size=1000), {"concept_types": "continuous"}
    assert find_shortcuts(head, X, y, concepts=dose, **known).table["reliance"].item() > 1
