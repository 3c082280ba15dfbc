"""What other devices and other builds of BLAS need, imitated on the CPU."""

import threading
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from skanycbm import ConceptEraser, ConceptProbe, extract_layers
from skanycbm._numerics import threads


def with_ten_bits(tensor):
    """Round a float32 tensor's 23 bits of mantissa to 10."""
    bits = tensor.contiguous().view(torch.int32)
    return ((bits + 0x1000) & ~0x1FFF).view(torch.float32)


class TensorFloat32(TorchDispatchMode):
    """Rounds a matrix product's inputs, as NVIDIA's GPUs do once they are allowed to."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        is_product = op is torch.ops.aten.mm.default and args[0].dtype == torch.float32
        if is_product and torch.get_float32_matmul_precision() != "highest":
            args = [with_ten_bits(factor) for factor in args]
        return op(*args, **kwargs or {})


def test_the_solver_ignores_the_callers_tf32_on_any_torch_device():
    """Training scripts often allow TF32 for the whole process. The setting must survive a fit."""
    rng = np.random.default_rng(0)
    steep = (rng.normal(size=(120, 200)) / np.arange(1, 201) ** 1.5) @ rng.normal(size=(200, 200))
    labels = np.linalg.svd(steep, full_matrices=False)[0][:, 3:30].sum(axis=1) > 0
    train, test = np.split(steep.astype(np.float32), 2)
    probe = ConceptProbe(C=100.0, device=torch.device("cpu"))
    expected = probe.fit(train, labels[:60]).transform(test)
    torch.set_float32_matmul_precision("high")
    try:
        with TensorFloat32():
            probe.fit(train, labels[:60])
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_allclose(probe.transform(test), expected, atol=0.02)


@pytest.mark.filterwarnings("ignore:On held-out rows")  # The rows are few.
def test_the_eraser_of_single_precision_rows_can_move_to_apples_gpu():
    """That device has no float64, so `.to("mps")` fails on such a buffer."""
    X = np.random.default_rng(0).normal(size=(48, 16)).astype(np.float32)
    module = ConceptEraser(keep_task=False).fit(X, concepts={"c": X[:, 0] > 0}).to_torch()
    assert torch.float64 not in {buffer.dtype for buffer in module.buffers()}


def test_an_own_pool_gets_its_mask_on_the_layers_device():
    """A packed sequence keeps its lengths on the CPU, wherever its data is."""
    data, devices = torch.zeros(5, 4, device="meta"), []
    packed = nn.utils.rnn.PackedSequence(data, torch.tensor([2, 2, 1]))

    def pool(hidden, mask):
        devices.append((hidden.device.type, mask.device.type))
        return torch.zeros(2, 4)

    def forward(module, batch):
        return module(batch)

    net = nn.Sequential(nn.Identity())
    extract_layers(net, [packed], "0", pool=pool, forward=forward, check=False)
    assert devices == [("meta", "meta")]


class BlasWithALimitPerThread(threading.local):
    """MKL, or OpenBLAS on OpenMP, as threadpoolctl 3.8 drives them."""

    n_threads = 2

    def info(self):
        return [{"num_threads": self.n_threads}]

    def limit(self, limits, **_):
        undo = ExitStack()
        undo.callback(setattr, self, "n_threads", self.n_threads)
        self.n_threads = limits
        return undo


def test_the_solvers_workers_hold_a_blas_with_a_limit_per_thread_to_one(monkeypatch):
    blas = BlasWithALimitPerThread()
    monkeypatch.setattr(threads, "_blas", lambda: blas)
    with threads.one_thread_each() as parallel:
        assert list(parallel(lambda _: blas.n_threads, range(2))) == [1, 1]
    assert blas.n_threads == 2
