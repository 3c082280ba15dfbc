"""Torch's objects, recognised and converted without importing torch."""

import sys
from typing import Any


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
