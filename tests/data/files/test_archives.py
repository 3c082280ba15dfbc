import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_array_equal

from skanycbm import LayerStack
from skanycbm._data.files import archives

WRITERS = {
    ".npz": lambda layers, file: np.savez(file, **layers),
    ".safetensors": safetensors.torch.save_file,
    ".pt": torch.save,
}
LAYERS = {"block10": torch.arange(1200.0).reshape(300, 4), "block2": torch.ones(300, 3).half()}


@pytest.fixture(params=list(WRITERS))
def file(request, tmp_path):
    return write(LAYERS, tmp_path / f"layers{request.param}")


def write(layers, file):
    WRITERS[file.suffix](layers, file)
    return file


def assert_refused(file, message):
    with pytest.raises(ValueError, match=message) as caught:
        LayerStack.open(file)
    assert file.name in str(caught.value)


class Touch:
    """Creates a file when it is unpickled."""

    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def test_round_trip(file):
    stack = LayerStack.open(file)
    assert stack.names == (["block2", "block10"] if file.suffix == ".safetensors" else list(LAYERS))
    write({"other": torch.zeros(900, 9)}, file)
    assert_array_equal(stack["block10"], LAYERS["block10"])
    assert stack["block2"].dtype == np.float16


def test_compressed_and_fortran_order(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", a=np.asfortranarray(LAYERS["block10"]))
    assert_array_equal(LayerStack.open(tmp_path / "a.npz")["a"], LAYERS["block10"])


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_bfloat16_widens(tmp_path, suffix):
    layers = {"a": torch.tensor([[1.5, 1e30]]).bfloat16(), "b": torch.ones(1, 2).double()}
    stack = LayerStack.open(write(layers, tmp_path / f"a{suffix}"))
    assert (stack["a"].dtype, stack["b"].dtype) == (np.float32, np.float64)
    assert_array_equal(stack["a"], layers["a"].float())


def test_lone_arrays(file, tmp_path):
    cube = torch.arange(24.0).reshape(4, 3, 2)
    np.save(tmp_path / "cube.npy", cube)
    for path in (write({"cube": cube}, file), tmp_path / "cube.npy"):
        assert_array_equal(LayerStack.open(path)["layer2"], cube[:, 2])
    view = write(cube.clone().requires_grad_()[:, 0], tmp_path / "final.pt")
    assert_array_equal(LayerStack.open(view)["final"], cube[:, 0])


def test_pickle_holds_the_path_and_notices_replacement(file):
    pickled = pickle.dumps(LayerStack.open(file)[[7, 1]])
    assert len(pickled) < 1000
    assert_array_equal(pickle.loads(pickled)["block10"], LAYERS["block10"][[7, 1]])
    write(LAYERS | {"block10": -LAYERS["block10"]}, file)
    with pytest.raises(ValueError, match="was replaced"):
        pickle.loads(pickled)


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.99])
def test_truncated(file, kept):
    content = file.read_bytes()
    file.write_bytes(content[: int(kept * len(content))])
    assert_refused(file, "cut short")


def test_corrupt(file):
    content = bytearray(file.read_bytes())
    # safetensors has no checksum, so only damage to its header can be seen.
    content[9 if file.suffix == ".safetensors" else len(content) // 2] ^= 0xFF
    file.write_bytes(content)
    assert_refused(file, "corrupt")


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ({}, "no arrays"),
        ({"a": torch.ones(3, 2), "b": torch.ones(4, 2)}, "'a' has 3 and 'b' has 4"),
        ({"a": torch.ones(3, 2), "labels": torch.ones(3)}, r"'labels' has shape \(3,\)"),
        ({"a": torch.ones(3, 2), "b": torch.ones(3, 2, 2)}, "pooled"),
    ],
)
def test_wrong_shapes(file, layers, message):
    assert_refused(write(layers, file), message)


def test_pickled_objects_are_not_loaded(tmp_path):
    trap = Touch(tmp_path / "ran")
    np.savez(tmp_path / "a.npz", a=np.array([[trap]]))
    np.save(tmp_path / "a.npy", np.array([[trap]]))
    torch.save({"a": trap}, tmp_path / "a.pt")
    for name in ("plain.pt", "a.pkl"):
        (tmp_path / name).write_bytes(pickle.dumps(trap))
    for file in list(tmp_path.iterdir()):
        assert_refused(file, "[Pp]ickle")
    assert not trap.file.exists()


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (torch.nn.Linear(2, 2), "extract_layers"),
        (torch.nn.Linear(2, 2).state_dict(), "extract_layers"),
        ([torch.ones(2, 2), torch.ones(3, 2)], "is a list"),
        ({"a": torch.eye(2).to_sparse()}, "no dense tensor"),
        ({"a": torch.ones(2, 2, dtype=torch.cfloat)}, "real numbers"),
        ({1: torch.ones(2, 2), "1": torch.ones(2, 2)}, "not distinct"),
    ],
)
def test_other_torch_files(tmp_path, saved, message):
    assert_refused(write(saved, tmp_path / "a.pt"), message)


def test_size_limit(file, monkeypatch):
    monkeypatch.setattr(archives, "MAX_ARCHIVE_BYTES", 1000)
    assert_refused(file, "limit.*memory-mapped")


def test_small_files_that_declare_a_huge_size(tmp_path):
    assert_refused(write(torch.ones(1).expand(10**6, 10**6), tmp_path / "a.pt"), "limit.*16 GiB")
    header = io.BytesIO()
    declared = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(header, declared)
    for size, message in ((4 * 10**12, "limit.*16 GiB"), (len(header.getvalue()), "cut short")):
        with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.npy", header.getvalue())
            archive.getinfo("a.npy").file_size = size
        assert_refused(tmp_path / "a.npz", message)
