"""NumPy's arrays and torch's tensors behind one interface. It imports torch only if it must."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.special

from skanycbm._numerics import blocks
from skanycbm._numerics.threads import ProcessSetting

Array = Any
"""A NumPy array or a torch tensor."""

HELD = 3
"""The linear solver passes over its features so often that it holds this many `MEMORY_SIZE`."""


class Library(NamedTuple):
    """NumPy or torch as `xp`, with the functions that the two spell differently."""

    xp: Any
    sigmoid: Callable[[Array], Array]
    log_sigmoid: Callable[[Array], Array]
    softmax: Callable[[Array, int], Array]


def library_of(values: Array) -> Library:
    """For a formula that is written once, and serves both arrays and tensors."""
    if isinstance(values, np.ndarray):
        return Library(np, scipy.special.expit, scipy.special.log_expit, scipy.special.softmax)
    torch = sys.modules["torch"]
    return Library(torch, torch.sigmoid, torch.nn.functional.logsigmoid, torch.softmax)


def is_module(thing: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(thing, torch.nn.Module)


def is_widened(tensor: Any) -> bool:
    """Whether NumPy lacks this tensor's kind of float, as it does bfloat16 and float8."""
    torch = sys.modules["torch"]
    in_numpy = torch.half, torch.float, torch.double
    return tensor.is_floating_point() and tensor.dtype not in in_numpy


def from_tensor(values: Any) -> Any:
    """Turn a tensor into an array that may share its memory, and pass anything else through."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(values, torch.Tensor):
        return values
    return (values.float() if is_widened(values) else values).numpy(force=True)


@contextmanager
def _exact_products() -> Iterator[None]:
    """From 2.9, torch also has a setting for each library, and then may refuse to give the old."""
    import torch

    backends: Any = torch.backends
    libraries = [backends.cuda.matmul, backends.mkldnn.matmul] if torch.__version__ >= "2.9" else []
    precisions = [(part, part.fp32_precision) for part in libraries]
    try:
        general = torch.get_float32_matmul_precision()
    except RuntimeError:
        general = "highest"
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(general)
        for part, precision in precisions:
            part.fp32_precision = precision


_EXACT_PRODUCTS = ProcessSetting(_exact_products)


@dataclass(frozen=True)
class Backend:
    """NumPy when `device` is None, else torch on that device."""

    device: Any = None

    @classmethod
    def on(cls, device: Any) -> "Backend":
        """The backend for an estimator's `device`. Only the string "cpu" means NumPy."""
        if isinstance(device, str) and device == "cpu":
            return cls()
        import torch

        try:
            return cls(torch.zeros(1, device=torch.device(device)).cpu().to(device).device)
        # torch reports a missing device through any of these, depending on its build.
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:
            raise ValueError(
                f"device={device!r} is not available ({str(error).splitlines()[0]}). Use "
                "device='cpu', or run on a machine with that device and a torch built for it."
            ) from error

    @property
    def xp(self) -> Any:
        if self.device is None:
            return np
        import torch

        return torch

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        """Switches off the caller's autocast, and their leave to multiply in TF32."""
        if self.device is None:
            yield
            return
        with self.xp.autocast(self.device.type, enabled=False), _EXACT_PRODUCTS:
            yield

    def precision(self, wanted: Any, *, is_needed: bool) -> Any:
        """Apple's GPUs have no double precision."""
        if self.device is None or self.device.type != "mps":
            return wanted
        if is_needed:
            raise ValueError(
                "device='mps' has no double precision, which so large a C or sample_weight needs. "
                "Use device='cpu', or a smaller C."
            )
        return np.float32

    def can_hold(self, shape: tuple[int, ...], dtype: Any) -> bool:
        """On a GPU, half of the free memory is left for the solver's own arrays."""
        size = shape[0] * shape[1]
        if self.device is None or self.device.type != "cuda":
            return size <= HELD * blocks.MEMORY_SIZE
        cuda = self.xp.cuda
        free = cuda.mem_get_info(self.device)[0]
        cached = cuda.memory_reserved(self.device) - cuda.memory_allocated(self.device)
        return size * np.dtype(dtype).itemsize <= (free + cached) // 2

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        if self.device is None:
            return np.zeros(shape, dtype)
        torch_dtype = getattr(self.xp, np.dtype(dtype).name)
        return self.xp.zeros(shape, dtype=torch_dtype, device=self.device)

    def put(self, array: np.ndarray, dtype: Any = None) -> Array:
        """Move an array to the device; it may share memory with the original."""
        array = np.ascontiguousarray(array, dtype=dtype)
        if self.device is None:
            return array
        return self.xp.as_tensor(np.require(array, requirements="W"), device=self.device)

    def get(self, array: Array) -> np.ndarray:
        return array if self.device is None else array.cpu().numpy()

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        """Ascending eigenvalues and their vectors. NumPy's own would widen to double precision."""
        if self.device is None:
            # The fast driver fails on a single number in SciPy 1.12.
            driver = "evd" if len(matrix) > 1 else "ev"
            return scipy.linalg.eigh(matrix.T, driver=driver, overwrite_a=True, check_finite=False)
        if self.device.type == "mps":
            values, vectors = Backend().eigh(self.get(matrix))
            return self.put(values), self.put(vectors)
        return self.xp.linalg.eigh(matrix)


def row_dot(left: Array, right: Array) -> Array:
    """The dot product of each pair of rows, through BLAS and without a temporary."""
    return (left[:, None, :] @ right[:, :, None])[:, 0, 0]
