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
from tests.reading import marks_in, part_of, text_of


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    age = rng.normal(45, 12, 600)
    table = {"income": 1000 * age + rng.normal(0, 6000, 600), "age": age}
    return pd.DataFrame(table | {"children": rng.poisson(1.5, 600)})


@pytest.mark.usefixtures("few_epochs")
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


def test_a_far_column_is_shown_in_its_examples_and_swapped_for_round_numbers():
    rows = np.random.default_rng(0).normal(size=(60, 40))
    result = explain_model(lambda batch: batch[:, 30] > 0, rows, max_passes=800, random_state=0)
    numbers, marks = result.edits["x30"].words, marks_in(part_of(result, "Causes"))
    assert max(len(str(abs(number))) for number in numbers) <= 4
    np.testing.assert_allclose(numbers, np.quantile(rows[:, 30], np.r_[1:10:2] / 10), atol=0.1)
    assert {float(mark) for mark in marks[:2]} <= set(numbers)
    assert marks[2] == f"x30 {rows[:, 30].max():.4g}"


@pytest.mark.parametrize("dtype", [float, "Int64"])
def test_a_column_that_matters_by_being_blank_is_swapped_for_a_blank(people, dtype, tmp_path):
    table = people[:120].assign(
        age=people["age"].round().astype(dtype).mask(people["children"] > 1)
    )

    def model(rows):
        return rows["age"].isna().to_numpy()

    result = explain_model(model, table, max_passes=600, path=tmp_path, random_state=0)
    assert list(result.edits) == ["age"]
    check = check_model(model, table, tmp_path / "edits")
    assert check.table["flips"].item() == pytest.approx(1 / 3)


@pytest.mark.usefixtures("few_epochs")
def test_a_cause_stands_where_no_pass_is_left_to_check_it(people):
    net = nn.Sequential(nn.Linear(1, 1))
    how = {"task": "regression", "n_concepts": 2, "max_passes": 34, "random_state": 0}
    result = explain_model(net, people[["age"]][:60], **how)
    assert list(result.edits) == ["age"]
    assert result.table["flips"].isna().all()
    assert "another row's value moved the outputs" in text_of(result).partition("The evidence")[0]


@pytest.mark.filterwarnings("ignore:.*(for every fitted row|rows in only)")
@pytest.mark.usefixtures("few_epochs")
def test_a_network_that_makes_tokens_of_its_columns_has_them_edited():
    net = nn.Sequential(nn.Embedding.from_pretrained(torch.eye(4)), nn.Flatten(), nn.Linear(20, 2))
    net[2].weight.data, net[2].bias.data = 9 * torch.eye(20)[[8, 9]], torch.zeros(2)
    rows = np.random.default_rng(0).integers(4, size=(80, 5))
    assert list(explain_model(net, rows, max_passes=400, random_state=0).edits) == ["x2"]


def test_of_very_many_columns_those_that_go_with_the_answers_are_edited():
    rows = np.random.default_rng(0).normal(size=(60, 1100))
    result = explain_model(lambda batch: batch[:, 1050] > 0, rows, max_passes=200, random_state=0)
    assert list(result.edits) == ["x1050"]
    assert "Shown are 300 of the 1,000 concepts" in text_of(result)
