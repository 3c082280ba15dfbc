"""The one hook: it takes a layer's tensor out of its wrapping, and puts any replacement back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils.hooks import RemovableHandle

from skanycbm._hooks.batches import map_tensors, tensors_in
from skanycbm._hooks.sites import Site


class Hidden(NamedTuple):
    """A layer's value as one dense tensor."""

    tensor: torch.Tensor
    real: torch.Tensor | None = None
    """Which tokens are not padding, if the value itself knew. Samples then come first."""


def hook(site: Site, see: Callable[[Hidden], torch.Tensor | None]) -> RemovableHandle:
    """Call `see` whenever the site is reached. A tensor that it returns takes the value's place."""

    def handle(value: Any) -> Any:
        hidden, rewrap = unwrap(site.name, value)
        replacement = see(hidden)
        return None if replacement is None else rewrap(replacement)

    if site.is_input:
        return site.module.register_forward_pre_hook(
            lambda _, args, kwargs: handle((args, kwargs)), with_kwargs=True
        )
    return site.module.register_forward_hook(lambda _, __, output: handle(output))


def unwrap(name: str, value: Any) -> tuple[Hidden, Callable[[torch.Tensor], Any]]:
    """The first tensor in a value, and the function that builds the value around another."""
    found = next(tensors_in(value), None)
    if found is None:
        raise ValueError(f"Layer {name!r} gave no tensor with rows. Choose another layer.")

    def rewrap(new: torch.Tensor) -> Any:
        return map_tensors(value, lambda tensor: new if tensor is found else tensor)

    if not found.is_nested:
        return Hidden(found), rewrap
    # In eval mode, torch's TransformerEncoder strips the padding between its layers.
    lengths = [len(row) for row in found.unbind()]

    def renest(new: torch.Tensor) -> Any:
        rows = [row[:length] for row, length in zip(new, lengths, strict=True)]
        return rewrap(torch.nested.as_nested_tensor(rows, layout=found.layout))

    padded = found.to_padded_tensor(0.0)
    return Hidden(padded, torch.arange(padded.shape[1]) < torch.tensor(lengths)[:, None]), renest
