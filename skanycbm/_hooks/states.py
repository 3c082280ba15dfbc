"""The module that holds each hidden state of a Hugging Face model, by comparing tensors."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from skanycbm._hooks import huggingface, modes, selection
from skanycbm._hooks.batches import to_device
from skanycbm._hooks.hook import unwrap
from skanycbm._hooks.sites import INPUT

N_COMPARED = 251
"""Entries of each tensor that are kept. A prime, so that they fall on many tokens and features."""


class Sighting(NamedTuple):
    name: str
    is_block: bool
    shape: torch.Size
    entries: Tensor


class Tracer:
    """Notes what each module receives and gives in one pass."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self._seen: list[Sighting] = []

    @contextmanager
    def attached(self, is_ours: Callable[[], bool]) -> Iterator[None]:
        def see(name: str, is_block: bool, _: Any, *values: Any) -> None:
            value = values if name.endswith(INPUT) else values[-1]
            if is_ours():
                with suppress(ValueError):  # Many modules give no tensor.
                    tensor = unwrap(name, value)[0].tensor
                    self._seen.append(Sighting(name, is_block, tensor.shape, _entries(tensor)))

        parts, self._seen = dict(self.network.named_modules()), []
        with ExitStack() as undo:
            for path, part in parts.items():
                if path and not isinstance(part, torch.jit.ScriptModule):
                    is_block = isinstance(parts[path.rpartition(".")[0]], nn.ModuleList)
                    before = partial(see, path + INPUT, is_block)
                    undo.enter_context(part.register_forward_pre_hook(before, with_kwargs=True))
                    undo.enter_context(part.register_forward_hook(partial(see, path, is_block)))
            yield

    def site_of(self, state: Tensor) -> str | None:
        """The name of a place through which `state` went once, and whole.

        A block's output or input is that. Failing those, the first output is where it was made.
        An input comes last, since a residual connection may go round it.
        """
        n_runs, entries = Counter(seen.name for seen in self._seen), _entries(state)
        holders = [
            seen
            for seen in self._seen
            if n_runs[seen.name] == 1 and seen.shape == state.shape
            if seen.entries.dtype == entries.dtype and seen.entries.equal(entries)
        ]
        holders.sort(key=lambda seen: (not seen.is_block, seen.name.endswith(INPUT)))
        return holders[0].name if holders else None


def _entries(tensor: Tensor) -> Tensor:
    if tensor.layout != torch.strided or tensor.numel() == 0:
        return torch.zeros(0)
    places = torch.arange(N_COMPARED, device=tensor.device) * tensor.numel() // N_COMPARED
    return tensor.detach().take(places).nan_to_num().cpu()


def site_by_trial(network: nn.Module, name: str, argument: str) -> str:
    """Where a hidden state is, if extraction did not see it in this network."""
    problem = f"{argument} is {name!r}, but"
    remedy = (
        "Pass the network or the part of it that the layer came from, or a name from "
        f"module.named_modules() as {argument}=."
    )
    model, tracer, thread = huggingface.only_model_in(network), Tracer(network), get_ident()
    if model is None:
        kind = type(network).__name__
        raise ValueError(f"{problem} this {kind} is no single Hugging Face model. {remedy}")
    with ExitStack() as undo:
        undo.enter_context(modes.without_capture_hooks(network))
        for context in modes.evaluating(network), modes.UNCOMPILED, selection.without_edits():
            undo.enter_context(context)
        undo.enter_context(tracer.attached(lambda: get_ident() == thread))
        try:
            inputs = to_device(huggingface.trial_inputs(model), model.device)
            output = model(**inputs, **huggingface.ASK_FOR_HIDDEN_STATES)
            states = huggingface.hidden_states_in(output, None)
        # The model may need other inputs, or more: anything can fail.
        except Exception as error:
            raise ValueError(f"{problem} a trial gave no hidden states. {remedy}") from error
    if name not in states:
        raise ValueError(f"{problem} the hidden states end at {len(states) - 1}. {remedy}")
    if (site := tracer.site_of(unwrap(name, states[name])[0].tensor)) is None:
        raise ValueError(f"{problem} no module that runs once gives or takes that state. {remedy}")
    return site
