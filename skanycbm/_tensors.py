"""Torch's objects, recognised and converted without importing torch."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special

Array = Any
"""A NumPy array or a torch tensor."""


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
    return tensor.is_floating_point() and tensor.dtype not in (
        torch.half,
        torch.float,
        torch.double,
    )


def from_tensor(values: Any) -> Any:
    """Turn a tensor into an array that may share its memory, and pass anything else through."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(values, torch.Tensor):
        return values
    return (values.float() if is_widened(values) else values).numpy(force=True)
