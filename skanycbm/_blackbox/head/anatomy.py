"""Finding a classifier's head, and a late layer with tokens, from a trial on a few inputs."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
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

N_TRIAL_INPUTS = 3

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


def find_anatomy(extractor: Extractor, inputs: Any, layer: str | None) -> Anatomy:
    """`inputs` are as the extractor takes them. Without tokens, the layer is the head's input."""
    if extractor.reader is None:
        trial = [inputs[0][:N_TRIAL_INPUTS]]
    elif extractor.processor is not None:
        # Pictures that are processed to different sizes would not share a batch.
        trial = [inputs[0]]
    else:
        trial = inputs[: min(N_TRIAL_INPUTS, extractor.batch_size)]
    # The pass over all inputs gives any warning again, with the right counts.
    with warnings.catch_warnings(action="ignore"):
        return _anatomy(replace(extractor, check=False, verbose=False), trial, layer)


def _anatomy(extractor: Extractor, trial: Any, layer: str | None) -> Anatomy:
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
    bias = np.zeros_like(weight[:, 0]) if bias is None else from_tensor(bias.float()).copy()
    # A head that runs on every token is read where it reproduces the network.
    pools = ("last", "first", "mean") if len(linear.shape) > 2 else ("mean",)
    readings = [Wanted(linear.name + INPUT, pool) for pool in pools]
    stacks = extractor.run(trial, readings)
    errors = [_mismatch(stack[linear.name + INPUT] @ weight.T + bias, outputs) for stack in stacks]
    if not min(errors) <= TOLERANCE:
        raise ValueError(
            f"The last linear layer of this {type(net).__name__}, {linear.name!r}, does not give "
            f"its outputs, so it is no classifier's head. {BY_HAND}"
        )
    head, head_input = (weight, bias), readings[errors.index(min(errors))]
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
        shape = tuple(first.shape) if is_tensor and not first.is_nested else ()
        calls.append(_Call(name, module, shape))

    batch = batches.to_device(batch, modes.device_of(net) or torch.device("cpu"))
    with modes.observing(net), ExitStack() as undo:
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
        parent, _, last_part = call.name.rpartition(".")
        if last_part.isdigit():
            siblings[parent, type(call.module)].append(call)
    if is_text and siblings:
        blocks = max(siblings.values(), key=_n_weights)
        return blocks[math.ceil(TEXT_DEPTH * len(blocks)) - 1].name
    return calls[-1].name if calls else None


def _n_places(shape: tuple[int, ...]) -> int:
    """With the channels first or last, whichever leaves fewer."""
    if len(shape) not in (3, 4):
        return 0
    return min(math.prod(shape[1:-1]), math.prod(shape[2:]))


def _n_weights(calls: list[_Call]) -> int:
    return sum(weight.numel() for call in calls for weight in call.module.parameters())
