"""Causes among a table's columns."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

from skanycbm import check_model, class_rules, explain_model
from tests.explain.reading import marks_in, part_of, text_of


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    age = rng.normal(45, 12, 600)
    table = {"income": 1000 * age + rng.normal(0, 6000, 600), "age": age}
    return pd.DataFrame(table | {"children": rng.poisson(1.5, 600)})


def test_a_network_is_explained_by_the_column_that_it_uses_in_any_units(people, tmp_path):
    net = nn.Sequential(nn.Linear(3, 2))
    net[0].weight.data = torch.tensor([[0.0, 0, 0], [0, 0.3, 0]])
    net[0].bias.data = torch.tensor([0, -13.5])
    result = explain_model(net, people, path=tmp_path, random_state=0)
    verdicts = result.table.set_index("concept")["verdict"]
    assert list(result.edits) == ["age"]
    assert verdicts["income"] == verdicts["children"] == "rides along"
    assert "income" in part_of(result, "What only rides along")
    assert {mark.partition(":")[0] for mark in marks_in(part_of(result, "A few cases"))} == {"age"}
    assert check_model(net, people, tmp_path / "edits").table["flips"].item() == pytest.approx(0.6)


def test_a_pipelines_columns_of_any_type_are_ranked_by_their_effect(people):
    table = people.assign(
        town=np.resize(["North End", "Old Town"], 600),
        joined=pd.date_range("2020-01-01", periods=600),
        note=None,
    ).set_index(np.arange(600)[::-1])
    pay = table["age"] / 12 + 6 * (table["town"] == "Old Town")
    columns = (OneHotEncoder(), ["town"]), ("passthrough", ["age", "income"])
    pipeline = make_pipeline(make_column_transformer(*columns), LinearRegression()).fit(table, pay)
    result = explain_model(pipeline, table, y=pay, random_state=0)
    assert list(result.edits) == ["town", "age"]
    # The mean distance between two draws, in standard deviations of the output.
    expected = np.array([3, 2 / np.sqrt(np.pi)]) / pay.std()
    np.testing.assert_allclose(result.table["importance"][:2], expected, rtol=0.2)
    unused = result.edit(["income", "joined"])
    assert check_model(pipeline, table, unused).passed


def test_a_function_that_is_partly_random_has_no_cause_among_unused_columns(people):
    rng = np.random.default_rng(0)

    def noisy(rows):
        return rows[:, 1] + rng.normal(0, 3, len(rows))

    result = explain_model(noisy, people.to_numpy(), task="regression", random_state=0)
    assert list(result.edits) == ["x1"]


def test_coin_flips_go_with_nothing_and_are_in_no_rule():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 32, bias=False), nn.Tanh(), nn.Linear(32, 2, bias=False))
    rng = np.random.default_rng(1)
    rows, coins = rng.normal(size=(300, 8)), pd.DataFrame(rng.integers(2, size=(300, 8)))
    result = explain_model(net, rows, concepts=coins.add_prefix("coin"), random_state=0)
    assert set(result.table["verdict"]) == {"untested"}
    assert class_rules(result.model, result.stack).table.empty
    assert "no concept was found that its answers go with" in text_of(result)
    assert "A rule for each" not in text_of(result)
