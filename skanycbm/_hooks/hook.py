"""The one hook: it takes a layer's tensor out of its wrapping, and puts any replacement back."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from torch.utils.hooks import RemovableHandle

from skanycbm._hooks.batches import is_token_ids, map_tensors, tensors_in
from skanycbm._hooks.huggingface import NEWEST_FIRST
from skanycbm._hooks.sites import Site


class Hidden(NamedTuple):
    """A layer's value as one dense tensor."""

    tensor: torch.Tensor
    real: torch.Tensor | None = None
    """Which tokens are not padding, if the value itself knew. Samples then come first."""


def hook(
    site: Site,
    see: Callable[[Hidden], torch.Tensor | None],
    is_ours: Callable[[], bool] = lambda: True,
) -> RemovableHandle:
    """Call `see` whenever the site is reached in a pass that `is_ours`.

    A tensor that `see` returns takes the value's place.
    """

    def handle(value: Any) -> Any:
        if not is_ours():
            return None
        hidden, rewrap = unwrap(site.name, value)
        replacement = see(hidden)
        return None if replacement is None else rewrap(replacement)

    if site.is_input:
        # Another thread's pass may call a hook that is half removed, and then gives no kwargs.
        return site.module.register_forward_pre_hook(
            lambda _, args, kwargs=None: handle((args, kwargs)), with_kwargs=True
        )
    return site.module.register_forward_hook(lambda _, __, output: handle(output))


def on_call(module: torch.nn.Module, see: Callable[[dict[str, Any]], None]) -> RemovableHandle:
    """Show `see` the arguments of each call of the module, by name."""
    names = parameter_names(module)
    return module.register_forward_pre_hook(
        lambda _, args, kwargs=None: see(dict(zip(names, args, strict=False)) | (kwargs or {})),
        with_kwargs=True,
    )


def parameter_names(module: torch.nn.Module) -> list[str]:
    try:
        return list(inspect.signature(module.forward).parameters)
    except (TypeError, ValueError):
        return []


def unwrap(name: str, value: Any) -> tuple[Hidden, Callable[[torch.Tensor], Any]]:
    """A value's main tensor, and the function that builds the value around another."""
    found = _main_part(value)
    if found is None:
        raise ValueError(f"Layer {name!r} gave no tensor with rows. Choose another layer.")
    packed = found if isinstance(found, PackedSequence) else None
    inner = found.data if packed else found

    def rewrap(new: torch.Tensor) -> Any:
        return map_tensors(value, lambda tensor: new if tensor is inner else tensor)

    if packed:
        padded, lengths = pad_packed_sequence(packed, batch_first=True)
        order = slice(None) if packed.sorted_indices is None else packed.sorted_indices.cpu()

        def repack(new: torch.Tensor) -> Any:
            return rewrap(pack_padded_sequence(new[order], lengths[order], batch_first=True).data)

    elif inner.is_nested:
        # In eval mode, torch's TransformerEncoder strips the padding between its layers.
        padded, lengths = inner.to_padded_tensor(0.0), torch.tensor([*map(len, inner.unbind())])

        def repack(new: torch.Tensor) -> Any:
            rows = [row[:length] for row, length in zip(new, lengths, strict=True)]
            return rewrap(torch.nested.as_nested_tensor(rows, layout=inner.layout))

    else:
        return Hidden(inner), rewrap
    return Hidden(padded, torch.arange(padded.shape[1]) < lengths[:, None]), repack


def _main_part(value: Any) -> Any:
    """The first tensor or, if that is token ids, the first that holds a vector for each."""
    parts = _parts(value)
    first = next(parts, None)
    if first is None or not is_token_ids(first):
        return first
    vectors = (p for p in tensors_in(value) if p.is_floating_point() and p.ndim > first.ndim)
    return next(vectors, first)


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = [*(value[key] for key in NEWEST_FIRST if key in value), *value.values()]
    if isinstance(value, PackedSequence) or (isinstance(value, torch.Tensor) and value.ndim):
        yield value
    elif isinstance(value, tuple | list):
        for part in value:
            yield from _parts(part)
