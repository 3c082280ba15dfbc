import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal

from skanycbm import ConceptEraser, ConceptProbe, LayerStack, extract_layers

X = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
NET = torch.nn.Sequential(torch.nn.Linear(3, 4))


def test_rows_ids_and_concepts_follow_each_other(tmp_path):
    table = {"size": pd.Categorical([3, 1] * 20, [3, 1]), "flag": X[:40, 0] > 0}
    LayerStack({"a": X[:40]}, concepts=table, ids=range(40)).save(tmp_path / "first")
    first = LayerStack.open(tmp_path / "first")[::-1]
    second = LayerStack({"a": X[40:50]}, concepts={"size": [2, None] * 5}, ids=range(40, 50))
    joined = LayerStack.concat([first, second, LayerStack({"a": X[50:]}, ids=range(50, 60))])
    rows = np.r_[39:-1:-1, 40:60]
    assert_array_equal(joined["a"], X[rows], strict=True)
    assert_array_equal(joined.ids, rows.astype(str))
    assert_array_equal(joined.concepts["flag"], np.where(rows < 40, X[rows, 0] > 0, np.nan))
    sizes = [1, 3] * 20 + [2, np.nan] * 5 + [np.nan] * 10
    assert_array_equal(joined.concepts["size"].astype(float), sizes)
    names = ConceptProbe(C=1).fit(joined).concept_names_
    assert names.tolist() == ["size::3", "size::1", "size::2", "flag"]


@pytest.mark.filterwarnings("ignore:On held-out rows")  # The flag is random.
def test_joined_tokens_keep_their_samples_apart_and_can_be_attached(tmp_path):
    inputs, flag = torch.tensor(X).reshape(12, 5, 3), {"flag": np.arange(6) % 2}
    halves = [
        extract_layers(NET, [half], "0", pool="tokens", concepts=flag, ids=[*letters])
        for half, letters in zip(inputs.split(6), ("abcdef", "ghijkl"), strict=True)
    ]
    LayerStack.concat(halves).save(tmp_path / "joined")
    joined = LayerStack.open(tmp_path / "joined")
    assert_array_equal(joined.groups, np.arange(12).repeat(5))
    assert_array_equal(joined.ids, np.repeat([*"abcdefghijkl"], 5))
    eraser = ConceptEraser(keep_task=False, shrinkage=0.1).fit(joined)
    with eraser.attach(NET), torch.no_grad():
        np.testing.assert_allclose(NET(inputs).reshape(60, 4), eraser.transform(joined), atol=1e-5)


def test_stacks_that_differ_are_refused():
    stack, inputs = LayerStack({"a": X}), [torch.tensor(X).reshape(12, 5, 3)]
    named, framed = (
        LayerStack(stack, ids=range(60)),
        LayerStack({"a": pd.DataFrame(X, None, [*"xyz"])}),
    )
    for stacks, message in [
        ([stack, LayerStack({"a": X[:, :2]})], "layers and widths"),
        ([stack, named], "differ in their ids"),
        ([stack, framed], "column names"),
        ([named, named], "ids repeats"),
        ([extract_layers(NET, inputs, "0", pool=p) for p in ("mean", "last")], "network or pool"),
    ]:
        with pytest.raises(ValueError, match=message):
            LayerStack.concat(stacks)
    for stacks in stack, [], [X]:
        with pytest.raises(TypeError, match="list of one or more"):
            LayerStack.concat(stacks)


def test_levels_that_differ_only_in_case_are_refused_as_in_one_table():
    halves = [
        LayerStack({"a": X[:4]}, concepts={"colour": levels * 2})
        for levels in (["Red", "Blue"], ["red", "blue"])
    ]
    with pytest.raises(ValueError, match=r"'Blue'.*'blue'|'Red'.*'red'"):
        ConceptProbe().fit(LayerStack.concat(halves))
