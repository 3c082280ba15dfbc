"""Finding a classifier's head, and a late layer with tokens, from a trial on a few inputs."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit, softmax
from torch import nn

from skanycbm._blackbox.extraction.extractor import Extractor, Wanted
from skanycbm._blackbox.network import batches, huggingface, modes
from skanycbm._blackbox.network.sites import INPUT, find_site, is_plain
from skanycbm._messages.wording import shortened
from skanycbm._numerics.backend import from_tensor

BY_HAND = (
    "Take the steps apart instead: extract_layers, ConceptDictionary, and an AnyCBM with your own "
    "head, as in the manual's page on explaining a model."
)

TEXT_DEPTH = 2 / 3
"""Of a text model's blocks. In the last ones, every token carries the answer for the whole text."""

TOLERANCE = 0.02
"""Of the outputs' size, which half precision stays within."""


class Anatomy(NamedTuple):
    head: tuple[np.ndarray, np.ndarray]
    """Its weight and bias."""
    head_input: Wanted
    layer: str
    has_tokens: bool


class _Call(NamedTuple):
    name: str
    module: nn.Module
    shape: tuple[int, ...]
    """Of the first tensor that it gave."""


def find_anatomy(extractor: Extractor, trial: Any, layer: str | None) -> Anatomy:
    """`trial` is one batch of inputs. Without tokens, the layer is the head's input."""
    net = extractor.module
    calls, outputs = _traced(net, next(iter(extractor.source(trial, []))).inputs)
    linear = next((call for call in reversed(calls) if isinstance(call.module, nn.Linear)), None)
    if outputs is None or linear is None or not is_plain(linear.module.weight):  # type: ignore[arg-type]
        raise ValueError(
            f"This {type(net).__name__} does not end in a linear layer that gives each input a "
            f"score for each class. Load the model together with its classifier. {BY_HAND}"
        )
    weight, bias = (getattr(linear.module, name) for name in ("weight", "bias"))
    weight = from_tensor(weight.float()).copy()
    head = weight, np.zeros_like(weight[:, 0]) if bias is None else from_tensor(bias.float()).copy()
    head_input = _head_input(extractor, trial, linear, head, outputs)
    if layer is not None:
        find_site(net, layer, "layer")
        return Anatomy(head, head_input, layer, _has_tokens(extractor, trial, layer))
    before = calls[: calls.index(linear)]
    if (layer := _late_layer(before, is_text=extractor.tokenizer is not None)) is None:
        return Anatomy(head, head_input, head_input.layers, has_tokens=False)
    return Anatomy(head, head_input, layer, has_tokens=True)


def _traced(net: nn.Module, batch: Any) -> tuple[list[_Call], np.ndarray | None]:
    """The modules that ran once, as they finished, and the network's ``(n, n_outputs)`` outputs."""
    calls: list[_Call] = []

    def see(name: str, module: nn.Module, _: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple) and output else output
        is_tensor = isinstance(first, torch.Tensor) and first.is_floating_point()
        calls.append(
            _Call(name, module, tuple(first.shape) if is_tensor and not first.is_nested else ())
        )

    batch = batches.to_device(batch, modes.device_of(net) or torch.device("cpu"))
    with ExitStack() as undo:
        undo.enter_context(modes.without_capture_hooks(net))
        undo.enter_context(modes.evaluating(net))
        undo.enter_context(modes.UNCOMPILED)
        for name, module in net.named_modules():
            if name:
                undo.enter_context(module.register_forward_hook(partial(see, name)))
        try:
            output = net(**batch) if isinstance(batch, Mapping) else net(batch)
        except (RuntimeError, TypeError) as error:
            raise ValueError(
                f"net fails on the first inputs: {shortened(error)} Pass what it takes: texts with "
                "tokenizer=, pictures with processor=, or one array that is ready for it."
            ) from error
    counts = Counter(call.name for call in calls)
    once = [call for call in calls if counts[call.name] == 1]
    scores = next(batches.tensors_in(huggingface.logits_in(output)), None)
    if scores is None or scores.ndim not in (1, 2):
        return once, None
    return once, from_tensor(scores.float()).reshape(len(scores), -1)


def _head_input(
    extractor: Extractor,
    trial: Any,
    linear: _Call,
    head: tuple[np.ndarray, np.ndarray],
    outputs: np.ndarray,
) -> Wanted:
    """A head that runs on every token is read where it reproduces the network."""
    errors = {}
    for pool in ("last", "first", "mean") if len(linear.shape) > 2 else ("mean",):
        (stack,) = extractor.run(trial, [Wanted(linear.name + INPUT, pool)])
        errors[pool] = _mismatch(stack[linear.name + INPUT] @ head[0].T + head[1], outputs)
    if not errors[pool := min(errors, key=errors.__getitem__)] <= TOLERANCE:
        raise ValueError(
            f"The last linear layer of this {type(extractor.module).__name__}, {linear.name!r}, "
            f"does not give its outputs, so it is no classifier's head. {BY_HAND}"
        )
    return Wanted(linear.name + INPUT, pool)


def _mismatch(logits: np.ndarray, outputs: np.ndarray) -> float:
    """The network may give the logits, their probabilities, or the logarithms of those."""
    if logits.shape != outputs.shape:
        return np.inf
    probabilities = expit(logits) if logits.shape[1] == 1 else softmax(logits, axis=1)
    forms = logits, probabilities, np.log(probabilities.clip(min=1e-38))
    return min(np.abs(form - outputs).max() for form in forms) / (np.abs(outputs).max() or 1)


def _has_tokens(extractor: Extractor, trial: Any, layer: str) -> bool:
    n_axes = []

    def pool(hidden: torch.Tensor, _: Any) -> torch.Tensor:
        n_axes.append(hidden.ndim)
        return hidden.reshape(len(hidden), -1)

    extractor.run(trial, [Wanted(layer, pool)])
    return n_axes[0] > 2


def _late_layer(calls: list[_Call], *, is_text: bool) -> str | None:
    """A block of a text model's stack of blocks, or else the last module with several places."""
    calls = [call for call in calls if _n_places(call.shape) > 1]
    siblings = defaultdict(list)
    for call in calls:
        parent, _, own = call.name.rpartition(".")
        if own.isdigit():
            siblings[parent, type(call.module)].append(call)
    if is_text and siblings:
        blocks = max(siblings.values(), key=lambda own: sum(_n_weights(c.module) for c in own))
        return blocks[math.ceil(TEXT_DEPTH * len(blocks)) - 1].name
    return calls[-1].name if calls else None


def _n_places(shape: tuple[int, ...]) -> int:
    """With the channels first or last, whichever leaves fewer."""
    if len(shape) not in (3, 4):
        return 0
    return min(math.prod(shape[1:-1]), math.prod(shape[2:]))


def _n_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
