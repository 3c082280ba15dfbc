"""Saving never costs data, and what is opened is one save."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal

from skanycbm import LayerStack, extract_layers, probe_layers
from skanycbm._cli.main import main
from skanycbm._data.files import layer_folder, receipts
from skanycbm._probing.layers.result import ProbingResult

A = np.arange(8.0).reshape(4, 2)


def files_in(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.is_file()}


@pytest.mark.parametrize(
    "others",
    [
        {"images.npy": np.zeros((4, 3, 2, 2))},
        {"a.npy": A, "labels.npy": np.arange(4)},
        {"a.npy": A, "test.npy": A[:3]},
        {"names.npy": np.array([["a"]])},
        {"a.npy": A, "concepts.npz": A},
        {"a.npy": A, "stack.json": A},
    ],
    ids=lambda others: "+".join(others),
)
def test_only_a_folder_that_opens_as_layers_is_replaced(tmp_path, others):
    for name, array in others.items():
        with (tmp_path / name).open("wb") as stream:
            np.save(stream, array)
    before = files_in(tmp_path)
    with pytest.raises(FileExistsError, match="would be lost"):
        LayerStack({"a": A}).save(tmp_path, overwrite=True)
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("origin", ["numpy", "layers-3"])
def test_layers_without_a_receipt_are_set_aside_and_not_deleted(tmp_path, origin):
    path = tmp_path / "layers"
    if origin == "numpy":
        path.mkdir()
        np.save(path / "old.npy", A)
    else:
        shutil.copytree(Path(__file__).parents[2] / "fixtures" / origin, path)
    before = files_in(path)
    with pytest.warns(UserWarning, match=r"is kept as .*\.previous"):
        LayerStack({"new": A}).save(path, overwrite=True)
    assert LayerStack.open(path).names == ["new"]
    (kept,) = tmp_path.glob("layers.*.previous")
    assert files_in(kept) == before


@pytest.mark.parametrize("most_hashed", [0, 1000])
def test_a_layer_that_was_saved_over_is_not_overwritten(tmp_path, monkeypatch, most_hashed):
    monkeypatch.setattr(receipts, "MOST_HASHED_BYTES", most_hashed)
    for _ in range(2):
        LayerStack({"a": A}).save(tmp_path / "layers", overwrite=True)
    np.save(tmp_path / "layers/a.npy", -A)
    os.utime(tmp_path / "layers/a.npy", (0, 0))
    with pytest.raises(FileExistsError, match=r"a\.npy' has changed"):
        LayerStack({"a": A}).save(tmp_path / "layers", overwrite=True)
    assert list(tmp_path.iterdir()) == [tmp_path / "layers"]


@pytest.mark.parametrize("refused", ["the last rename", "every rename"])
def test_a_refused_rename_keeps_the_old_and_names_the_new(tmp_path, monkeypatch, refused):
    path, rename = tmp_path / "layers", Path.rename
    LayerStack({"old": A}).save(path)

    def refusing(source, target):
        if refused == "every rename" or (target == path and source.suffix == ".partial"):
            raise PermissionError(13, "Access is denied")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", refusing)
    model = torch.nn.Sequential(torch.nn.Identity())
    with pytest.raises(PermissionError, match="Nothing is lost") as caught:
        extract_layers(model, [torch.tensor(A)], "0", path=path, overwrite=True)
    monkeypatch.undo()
    LayerStack({"later": A}).save(tmp_path / "other")
    assert_array_equal(LayerStack.open(str(caught.value).split("'")[-2])["0"], A)
    assert LayerStack.open(path).names == ["old"]


def test_the_working_directory_and_mount_points_are_refused_before_any_work(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    (tmp_path / "volume").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(os.path, "ismount", lambda path: path.name == "volume")
    model, batches = torch.nn.Sequential(torch.nn.Identity()), iter([torch.tensor(A)])
    for path in ".", "../volume":
        with pytest.raises(ValueError, match="Name a folder inside it"):
            extract_layers(model, batches, "0", path=path)
    assert len(list(batches)) == 1


def test_every_file_is_flushed_before_the_old_copy_moves(tmp_path, monkeypatch):
    path, flushed, fsync, rename = tmp_path / "layers", set(), os.fsync, Path.rename
    stack = LayerStack({"a": A, "b": A}, concepts=np.ones((4, 1)))
    stack.save(path)
    at_first_rename = []
    monkeypatch.setattr(os, "fsync", lambda fd: flushed.add(os.fstat(fd).st_ino) or fsync(fd))
    monkeypatch.setattr(Path, "rename", lambda *p: at_first_rename.append({*flushed}) or rename(*p))
    stack.save(path, overwrite=True)
    assert {file.stat().st_ino for file in path.iterdir() if file.is_file()} <= at_first_rename[0]


@pytest.mark.parametrize("plain", [False, True])
def test_opening_during_an_overwrite_gives_one_save(tmp_path, monkeypatch, plain):
    path, map_layer, overwrites = tmp_path / "layers", layer_folder.map_layer, [-A]
    LayerStack({"a": A, "b": A}).save(path)
    if plain:
        (path / "stack.json").unlink()

    def interrupted(file):
        if file.stem == "b" and overwrites:
            LayerStack(dict.fromkeys("ab", overwrites.pop())).save(path, overwrite=True)
        return map_layer(file)

    monkeypatch.setattr(layer_folder, "map_layer", interrupted)
    stack = LayerStack.open(path)
    assert_array_equal([stack["a"], stack["b"]], [-A, -A])


def test_file_names_are_legal_on_windows():
    names = ["con", "aux.0", "COM1", "nul:input", "a/b*?", "x" * 300, "auxiliary", "_con"]
    files = list(layer_folder.file_names(names).values())
    assert len({file.lower() for file in files}) == len(names)
    for file in files:
        assert file.partition(".")[0].upper() not in {"CON", "AUX", "COM1", "NUL"}
        assert PureWindowsPath(file).name == file
        assert len(file) < 130
        assert not set(file) & set('<>:"/\\|?*')


@pytest.mark.parametrize("dtype", ["Sparse[float64]", "double[pyarrow]", "bool[pyarrow]", "Int8"])
def test_extension_columns_survive_saving(tmp_path, dtype):
    if "arrow" in dtype:
        pytest.importorskip("pyarrow")
    column = pd.Series([1, 0, None, 1], dtype="Float64" if "Sparse" not in dtype else float)
    LayerStack({"a": A}, concepts={"on": column.astype(dtype)}).save(tmp_path / "layers")
    column = LayerStack.open(tmp_path / "layers").concepts["on"]
    assert_array_equal(column.to_numpy(float, na_value=np.nan), [1, 0, np.nan, 1])


def test_more_layers_than_open_files(tmp_path):
    pytest.importorskip("resource")
    LayerStack({f"layer{i}": A + i for i in range(300)}).save(tmp_path / "layers")
    code = """
import pickle, resource, skanycbm
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
stack = pickle.loads(pickle.dumps(skanycbm.LayerStack.open("layers")))
assert sum(stack[name][0, 0] for name in stack.names) == sum(range(300))
stack[::-1].save("copy")
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    stack = LayerStack.open(tmp_path / "copy")
    assert_array_equal(stack["layer299"], A[::-1] + 299)
    LayerStack({"layer0": A}).save(tmp_path / "copy", overwrite=True)
    with pytest.raises(ValueError, match="was replaced"):
        stack["layer0"]


def test_edits_to_an_archives_arrays_reach_workers(tmp_path):
    X = np.random.default_rng(0).normal(size=(100, 3))
    np.savez(tmp_path / "layers.npz", a=X, b=X)
    stack = LayerStack.open(tmp_path / "layers.npz")
    subset = stack[10:]
    stack["a"][:] = X[::-1]
    assert_array_equal(pickle.loads(pickle.dumps(subset))["a"], X[::-1][10:])
    scores = probe_layers(stack, X[::-1, 0] > 0, n_jobs=2, random_state=0).table["score"]
    assert scores[0] > 0.95 > 0.7 > scores[1]


def test_a_worker_reads_an_archive_once(tmp_path):
    np.savez(tmp_path / "layers.npz", a=A)
    stack = LayerStack.open(tmp_path / "layers.npz")

    def address(stack):
        return os.getpid(), stack["a"].__array_interface__["data"][0], stack["a"].flags.writeable

    seen = joblib.Parallel(2, batch_size=1)(joblib.delayed(address)(stack) for _ in range(8))
    assert len(set(seen)) == len({pid for pid, *_ in seen})
    assert not any(writeable for *_, writeable in seen)


@pytest.mark.parametrize("step", ["write", "rename"])
def test_the_command_lines_outputs_are_replaced_all_or_none(tmp_path, monkeypatch, reviews, step):
    monkeypatch.chdir(tmp_path)
    reviews.stack[:100].save("layers")
    reviews.table[:100].to_csv("labels.csv", index=False)
    command, rename = "probe layers labels.csv --out out --layers final --overwrite", Path.rename
    assert main(command.split()) == 0
    before = files_in(tmp_path / "out")

    def fail(*_):
        raise OSError("The disk is full.")

    def locked(source, target):
        return (
            fail()
            if source.name == "probing.png" and ".partial" in str(source)
            else rename(source, target)
        )

    if step == "write":
        monkeypatch.setattr(ProbingResult, "to_html", fail)
    else:
        monkeypatch.setattr(Path, "rename", locked)
    assert main(f"{command} --seed 1".split()) == 1
    assert files_in(tmp_path / "out") == before
