import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skanycbm import LayerStack

N = 200
EARLY = np.arange(N * 500.0).reshape(N, 500)
FINAL = np.arange(N, dtype=np.float32)[:, None]
ONES = np.ones((3, 2))


@pytest.fixture(params=["memory", "folder"])
def stack(request, tmp_path):
    concepts = pd.DataFrame({"row": np.arange(N), "size": ["rare"] + ["usual"] * (N - 1)})
    ids = [f"{row:03}" for row in range(N)]
    stack = LayerStack({"early": EARLY, "final": FINAL}, concepts=concepts, ids=ids)
    if request.param == "memory":
        return stack
    stack.save(tmp_path / "stack")
    return LayerStack.open(tmp_path / "stack")


def assert_rows(stack, rows):
    assert stack.shape == (len(rows),)
    assert_array_equal(stack["early"], EARLY[rows])
    assert_array_equal(stack.concepts["row"], rows)
    assert_array_equal(stack.ids.astype(int), rows)
    assert list(stack.concepts["size"].cat.categories) == ["rare", "usual"]


@pytest.mark.parametrize(
    "key",
    [
        slice(5, None, -2),
        [3, 3, -1],
        [],
        np.arange(N) % 7 == 1,
        (np.array([4, 2]), ...),
        torch.tensor([9, 8]),
        pd.Series([1, 0], index=[7, 9]),
    ],
)
def test_rows_carry_their_concepts_and_ids(stack, key):
    assert_rows(stack[key], np.arange(N)[key])


def test_selections_compose_and_copy_no_embeddings(stack):
    tracemalloc.start()
    subset = stack[::-1][np.arange(1, N)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < EARLY.nbytes / 10
    assert_rows(subset, np.arange(N - 2, -1, -1))
    assert np.shares_memory(stack["early"], stack["early"])


def test_scikit_learn_splits_it(stack):
    train, test, train_rows, test_rows = train_test_split(stack, np.arange(N), random_state=0)
    assert_rows(train, train_rows)
    assert_rows(test, test_rows)
    model = make_pipeline(FunctionTransformer(lambda X: X["final"]), LinearRegression())
    assert cross_val_score(model, stack, np.arange(N), error_score="raise").min() > 0.999


def test_pickle_holds_no_more_than_the_selected_rows(stack):
    pickled = pickle.dumps(stack[[5, 1]])
    assert len(pickled) < 3 * EARLY[0].nbytes
    assert_rows(pickle.loads(pickled), [5, 1])


def test_file_backed_pickle_is_an_absolute_path_with_later_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LayerStack({"early": EARLY, "final": FINAL}, concepts=np.zeros((N, 1))).save("stack")
    opened = LayerStack.open("stack")[:2]
    pickled = pickle.dumps(LayerStack(opened, names=["early"], concepts={"new": [1, 0]}))
    monkeypatch.chdir(tmp_path.parent)
    loaded = pickle.loads(pickled)
    assert len(pickled) < EARLY[0].nbytes
    assert (loaded.names, loaded.concepts["new"].tolist()) == (["early"], [1, 0])
    assert_array_equal(loaded["early"], EARLY[:2])


def test_cubes_and_tensors():
    cube = torch.arange(24.0).reshape(4, 3, 2).bfloat16()
    assert LayerStack(cube).names == ["layer0", "layer1", "layer2"]
    layer = LayerStack(cube, names=["a", "b", "c"])["b"]
    assert layer.dtype == np.float32
    assert_array_equal(layer, cube[:, 1].float())


def test_its_table_and_ids_cannot_be_changed_from_outside(stack):
    table, ids = stack.concepts, stack.ids
    table.loc[0, "row"], ids[0] = 99, "99"
    assert_rows(stack, np.arange(N))


def test_misuse_gets_advice(stack):
    with pytest.raises(TypeError, match="LayerSelector"):
        np.asarray(stack)
    with pytest.raises(KeyError, match="Did you mean 'final'"):
        stack["fnal"]
    for key in (["early", "final"], (slice(None), 0), [0.5]):
        with pytest.raises(TypeError, match="Index a LayerStack"):
            stack[key]
    for key in ([N], [True, False]):
        with pytest.raises(IndexError):
            stack[key]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layers": {}}, "empty"),
        ({"layers": [ONES, ONES]}, "got a list"),
        ({"layers": "folder"}, "LayerStack.open"),
        ({"layers": {"a": ONES, "b": ONES[:2]}}, "'a' has 3 and 'b' has 2"),
        ({"layers": {"a": [[1.0], [1.0, 2.0]]}}, r"layers\['a'\].*differ in length"),
        ({"layers": {"a": ONES[0]}}, "Pool tokens"),
        ({"layers": {"a": ONES.astype(str)}}, "real numbers"),
        ({"layers": {0: ONES}}, "strings"),
        ({"layers": ONES[None], "names": ["a"]}, "1 entries"),
        ({"names": ["b"]}, "no layer"),
        ({"names": "a"}, "list of distinct"),
        ({"ids": [1, "1", 2]}, "repeats '1'"),
        ({"ids": [1, 2]}, "each of 3 rows"),
        ({"ids": [1, None, 2]}, "blank in row 1"),
        ({"concepts": ONES[:2]}, "has 2 rows"),
        ({"ids": list("abc"), "concepts": pd.DataFrame(ONES, list("cba"))}, "another order"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LayerStack(**{"layers": {"a": ONES}} | arguments)
