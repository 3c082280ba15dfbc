"""Finding a network's head, and a late layer with tokens, from a trial on one input."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit, softmax
from torch import nn

from skanycbm._blackbox.extraction.extractor import Extractor, Wanted
from skanycbm._blackbox.network import batches, huggingface, layout, modes
from skanycbm._blackbox.network.batching import Batcher, rounding_of
from skanycbm._blackbox.network.sites import INPUT, find_site, is_plain
from skanycbm._numerics.backend import from_tensor

TEXT_DEPTH = 2 / 3
"""Of a text model's blocks. In the last ones, every token carries the answer for the whole text."""

HALVED = 3
"""A grid of half the side, rounded up, has at most a third of the places."""


class Head(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    input: Wanted
    tolerance: float
    """Of the outputs' size."""

    def gives(self, outputs: np.ndarray, rows: np.ndarray, *, has_link: bool) -> bool:
        """With a link, the network may also give probabilities, or the logarithms of those."""
        logits = rows @ self.weight.T + self.bias
        if logits.shape != outputs.shape:
            return False
        forms = [logits]
        if has_link:
            shares = expit(logits), softmax(logits, axis=1)
            forms += [*shares, *(np.log(share.clip(min=1e-38)) for share in shares)]
        error = min(np.abs(form - outputs).max() for form in forms)
        return error <= self.tolerance * (np.abs(outputs).max() or 1)


class Anatomy(NamedTuple):
    head: Head | None
    """None unless the last linear layer gives the outputs."""
    layer: str
    has_tokens: bool
    channel_axis: int | None


class _Call(NamedTuple):
    name: str
    module: nn.Module
    shape: tuple[int, ...]
    """Of the first tensor that it gave, or empty if that has no row for each input."""
    channel_axis: int | None


class _Trace(NamedTuple):
    calls: list[_Call]
    """The modules that ran once, as they finished."""
    outputs: np.ndarray
    n_tokens: int | None


def find_anatomy(
    extractor: Extractor, trial: Any, layer: str | None, *, has_outputs: bool = True
) -> Anatomy:
    """`trial` is one input twice, so that nothing is padded and no ``squeeze()`` drops an axis.

    Without tokens, the layer is the last linear layer's input. An encoder alone has no outputs.
    """
    # The pass over all inputs gives any warning again, with the right counts.
    with warnings.catch_warnings(action="ignore"):
        return _anatomy(replace(extractor, check=False, verbose=False), trial, layer, has_outputs)


def _anatomy(extractor: Extractor, trial: Any, layer: str | None, has_outputs: bool) -> Anatomy:
    net, source = extractor.module, extractor.source(trial, [])
    batcher = Batcher(
        net, source.feed, source.n_samples, partial(_traced, net, has_outputs), checks=False
    )
    _, (calls, outputs, n_tokens) = next(batcher.run(next(iter(source))))
    linears = [call for call in calls if has_outputs and isinstance(call.module, nn.Linear)]
    linear = linears[-1] if linears else None
    head = None if linear is None else _head(extractor, trial, linear, outputs[:1])
    if layer is not None:
        find_site(net, layer, "layer")
        axis = next((call.channel_axis for call in calls if call.name == layer), None)
        return Anatomy(head, layer, _has_tokens(extractor, trial, layer), axis)
    before = calls if linear is None else calls[: calls.index(linear)]
    if (late := _late_layer(net, before, n_tokens)) is not None:
        return Anatomy(head, late.name, True, late.channel_axis)
    if linear is not None:
        return Anatomy(head, linear.name + INPUT, False, None)
    if not (rows := [call for call in calls if call.shape]):
        raise ValueError(
            f"This {type(net).__name__} has no part that runs once and gives each input a vector. "
            "Put it in a torch.nn.Sequential, or name such a part as layer=."
        )
    # The last of them is usually the one that gives the outputs.
    return Anatomy(None, rows[-1 - has_outputs :][0].name, False, None)


def _head(extractor: Extractor, trial: Any, linear: _Call, outputs: np.ndarray) -> Head | None:
    weight, bias = (getattr(linear.module, name) for name in ("weight", "bias"))
    if not is_plain(weight):
        return None
    weight = from_tensor(weight.float()).copy()
    bias = np.zeros_like(weight[:, 0]) if bias is None else from_tensor(bias.float()).copy()
    # A head that runs on every token is read where it reproduces the network.
    pools = ("last", "first", "mean") if len(linear.shape) > 2 else ("mean",)
    readings = [Wanted(linear.name + INPUT, pool) for pool in pools]
    tolerance = max(rounding_of(extractor.module), 1e-3)
    # Its input may have no row for each sample.
    with suppress(ValueError):
        for reading, stack in zip(readings, extractor.run(trial, readings), strict=True):
            head = Head(weight, bias, reading, tolerance)
            if head.gives(outputs, stack[reading.layers][:1], has_link=True):
                return head
    return None


def _traced(net: nn.Module, has_outputs: bool, batch: Any) -> _Trace:
    n_rows = batches.count_rows(batch) or 1
    seen: list[tuple[str, nn.Module, Any]] = []

    def see(name: str, module: nn.Module, _: Any, output: Any) -> None:
        seen.append((name, module, output))

    batch = batches.to_device(batch, modes.device_of(net) or torch.device("cpu"))
    with modes.observing(net), ExitStack() as undo:
        for name, module in net.named_modules():
            if name:
                undo.enter_context(module.register_forward_hook(partial(see, name)))
        output = batches.call(net, batch)
    outputs = huggingface.scores_in(output, n_rows, net) if has_outputs else np.empty(0)
    ids = huggingface.token_ids_in(batch) if isinstance(batch, Mapping) else None
    return _Trace(_calls(seen, n_rows), outputs, None if ids is None else ids.shape[1])


def _calls(seen: list[tuple[str, nn.Module, Any]], n_rows: int) -> list[_Call]:
    n_runs, calls, named = Counter(name for name, _, _ in seen), [], set()
    declared = None
    for name, module, output in seen:
        tensor = next(batches.tensors_in(output), torch.empty(0))
        has_rows = tensor.is_floating_point() and not tensor.is_nested
        shape = tuple(tensor.shape) if has_rows and len(tensor) == n_rows else ()
        if shape[1:] and (axis := layout.declared_channel_axis(module)) is not None:
            declared = axis, shape[axis]
        # A whole encoder counts where it alone holds its output, as when its blocks are shared.
        if n_runs[name] == 1 and not (isinstance(output, Mapping) and id(tensor) in named):
            calls.append(_Call(name, module, shape, _unusual_axis(shape, declared)))
            named.add(id(tensor))
    return calls


def _unusual_axis(shape: tuple[int, ...], declared: tuple[int, int] | None) -> int | None:
    """An activation keeps the axis and number of channels that the last layer with weights gave."""
    if declared is None or len(shape) < 3:
        return None
    axis, n_channels = declared
    return axis if shape[axis] == n_channels and axis != (-1 if len(shape) == 3 else 1) else None


def _has_tokens(extractor: Extractor, trial: Any, layer: str) -> bool:
    n_axes = []

    def pool(hidden: torch.Tensor, _: Any) -> torch.Tensor:
        n_axes.append(hidden.ndim)
        return hidden.reshape(len(hidden), -1)

    extractor.run(trial, [Wanted(layer, pool)])
    return n_axes[0] > 2


def _late_layer(net: nn.Module, calls: list[_Call], n_tokens: int | None) -> _Call | None:
    """A block of a text model's stack of blocks, or else a late module with several places."""
    calls = [call for call in calls if _n_places(call) > 1]
    if n_tokens is None:
        return _late_stage(calls) if calls else None
    # A decoder has each token one place later than the text does.
    decoders = tuple(huggingface.decoders_of(dict(net.named_modules())))
    calls = [c for c in calls if c.shape[1:-1] == (n_tokens,) and c.channel_axis is None]
    calls = [call for call in calls if not call.name.startswith(decoders)]
    siblings = defaultdict(list)
    for call in calls:
        parent, _, last_part = call.name.rpartition(".")
        if last_part.isdigit():
            siblings[parent, type(call.module)].append(call)
    if siblings:
        blocks = max(siblings.values(), key=_n_weights)
        return blocks[math.ceil(TEXT_DEPTH * len(blocks)) - 1]
    return calls[-1] if calls else None


def _late_stage(calls: list[_Call]) -> _Call:
    """The last, or the last stage but one of a network that halves its grid again and again.

    Each place of such a network's last stage sees the whole picture, and carries the answer for it.
    """
    sizes = np.array([_n_places(call) for call in calls])
    if sizes.max() < HALVED**3 * sizes[-1]:
        return calls[-1]
    finer = sizes[sizes >= HALVED * sizes[-1]][-1]
    stage = [call for call, size in zip(calls, sizes, strict=True) if size == finer]
    return min(reversed(stage), key=lambda call: call.name.count("."))


def _n_places(call: _Call) -> int:
    """With the channels first or last, whichever leaves fewer."""
    if len(call.shape) not in (3, 4):
        return 0
    return min(math.prod(call.shape[1:-1]), math.prod(call.shape[2:]))


def _n_weights(calls: list[_Call]) -> int:
    return sum(weight.numel() for call in calls for weight in call.module.parameters())
