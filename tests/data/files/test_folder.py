import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from skanycbm import LayerStack
from skanycbm._data.files import layer_folder

A = np.arange(8.0).reshape(4, 2)


@pytest.fixture
def saved(tmp_path):
    LayerStack({"a": A}, concepts=np.ones((4, 1))).save(tmp_path / "stack")
    return tmp_path / "stack"


def test_round_trip(tmp_path):
    layers = {"z": A.astype(np.float16), "Z": np.asfortranarray(-A), "../é:input": A.astype(">f4")}
    concepts = pd.DataFrame(
        {
            "soft": [0.25, np.nan, 1, 0],
            "flag": [True, False, True, True],
            "nullable": pd.array([True, None, False, True]),
            "level": ["None", "NA", None, "é"],
            "ordered": pd.Categorical(["low", "high", None, "low"], ["low", "mid", "high"], True),
        }
    )
    stack = LayerStack(layers, concepts=concepts, ids=["007", "7", "NA", "é"])[[3, 1, 2]]
    stack.save(tmp_path / "new" / "stack")
    opened = LayerStack.open(tmp_path / "new" / "stack")
    assert opened.names == list(layers)
    for name, layer in layers.items():
        assert isinstance(opened[name], np.memmap)
        assert not opened[name].flags.writeable
        assert opened[name].dtype == layer.dtype
        assert_array_equal(opened[name], layer[[3, 1, 2]])
    assert list(opened.ids) == ["é", "7", "NA"]
    pd.testing.assert_frame_equal(opened.concepts, stack.concepts)


def test_plain_folder_sorts_naturally(tmp_path):
    for name in ("block10", "block2", "block1"):
        np.save(tmp_path / f"{name}.npy", A)
    for other in ("notes.txt", "._block1.npy"):
        (tmp_path / other).write_text("no layer")
    assert LayerStack.open(tmp_path).names == ["block1", "block2", "block10"]


def test_overwriting(saved):
    opened = LayerStack.open(saved)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        opened.save(saved)
    opened[::-1].save(saved, overwrite=True)
    assert_array_equal(LayerStack.open(saved)["a"], A[::-1])
    with pytest.raises(FileExistsError, match="is a file"):
        opened.save(saved / "a.npy", overwrite=True)


@pytest.mark.parametrize("name", ["notes.txt", "labels.npy"])
def test_files_that_are_no_part_of_a_stack_are_never_lost(saved, name):
    (saved / name).write_text("mine")
    with pytest.raises(FileExistsError, match=name):
        LayerStack({"a": A}).save(saved, overwrite=True)
    assert (saved / name).read_text() == "mine"


@pytest.mark.parametrize(
    ("step", "error"),
    [("write", OSError), ("write", KeyboardInterrupt), ("swap", KeyboardInterrupt)],
)
def test_failed_save_leaves_the_old_folder_whole(saved, monkeypatch, step, error):
    def fail(*_):
        raise error

    rename = Path.rename
    if step == "write":
        monkeypatch.setattr(layer_folder, "write_manifest", fail)
    else:
        monkeypatch.setattr(
            Path,
            "rename",
            lambda old, new: fail() if old.suffix == ".partial" else rename(old, new),
        )
    with pytest.raises(error):
        LayerStack({"b": -A}).save(saved, overwrite=True)
    assert list(saved.parent.iterdir()) == [saved]
    assert_array_equal(LayerStack.open(saved)["a"], A)


@pytest.mark.parametrize("plain", [False, True])
def test_pickle_notices_a_replaced_folder(saved, plain):
    if plain:
        (saved / "stack.json").unlink()
        os.utime(saved / "a.npy", (0, 0))
    pickled = pickle.dumps(LayerStack.open(saved))
    if plain:
        np.save(saved / "a.npy", -A)
    else:
        LayerStack({"a": -A}).save(saved, overwrite=True)
    with pytest.raises(ValueError, match="was replaced"):
        pickle.loads(pickled)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99, "layers": "unheard of"}, "version 99.*Upgrade"),
        ({"layers": []}, "incomplete"),
        ({"layers": [{"name": "a", "file": "a.npy", "shape": [5, 2]}]}, r"not \[5, 2\]"),
        ({"ids": ["a"]}, "ids has shape"),
    ],
)
def test_manifest_that_does_not_fit(saved, change, message):
    manifest = saved / "stack.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        LayerStack.open(saved)


@pytest.mark.parametrize("name", ["a.npy", "stack.json", "concepts.npz"])
@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda b: b[:-9], lambda b: b[:20] + b"'" * 99 + b[119:]]
)
def test_damaged_files(saved, name, damage):
    (saved / name).write_bytes(damage((saved / name).read_bytes()))
    with pytest.raises(ValueError, match="incomplete") as caught:
        LayerStack.open(saved)
    assert str(saved) in str(caught.value)


def test_oversized_concepts_are_not_unpacked(saved):
    np.savez_compressed(saved / "concepts.npz", np.zeros(10**5))
    with pytest.raises(ValueError, match="too large for 4 rows"):
        LayerStack.open(saved)


def test_bad_plain_folders(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        LayerStack.open(tmp_path / "missing")
    with pytest.raises(ValueError, match=r"no \.npy file"):
        LayerStack.open(tmp_path)
    np.save(tmp_path / "a.npy", A)
    for other, message in ((A[:3], "'b' has 3"), (A.astype(object), r"b\.npy.*Pickled")):
        np.save(tmp_path / "b.npy", other)
        with pytest.raises(ValueError, match=message):
            LayerStack.open(tmp_path)


def test_a_token_folder_without_its_manifest_is_refused(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "fixtures/tokens-2", tmp_path / "rows")
    (tmp_path / "rows/stack.json").unlink()
    with pytest.raises(ValueError, match=r"has lost its stack\.json"):
        LayerStack.open(tmp_path / "rows")
    (tmp_path / "rows/tokens.npy").unlink()
    assert LayerStack.open(tmp_path / "rows").names == ["body"]


def test_a_kill_between_an_overwrites_renames_leaves_a_folder_that_is_named(saved, monkeypatch):
    rename = os.rename

    def rename_and_open(source, target):
        if not saved.exists():
            with pytest.raises(FileNotFoundError, match=r"\.previous") as caught:
                LayerStack.open(saved)
            (aside,) = (path for path in saved.parent.iterdir() if path.name in str(caught.value))
            recovered.append(np.array(LayerStack.open(aside)["a"]))
        rename(source, target)

    recovered = []
    monkeypatch.setattr(os, "rename", rename_and_open)
    LayerStack({"a": -A}).save(saved, overwrite=True)
    assert_array_equal(recovered, [A])


def test_a_folder_with_macos_sidecar_files_can_be_overwritten(saved):
    (saved / "._a.npy").write_bytes(bytes.fromhex("00051607"))
    LayerStack({"a": -A}).save(saved, overwrite=True)
    assert_array_equal(LayerStack.open(saved)["a"], -A)
