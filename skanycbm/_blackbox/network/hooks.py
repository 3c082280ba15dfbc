"""The one hook on a layer's tensor, and finding with it the module that holds each hidden state."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from torch.utils.hooks import RemovableHandle

from skanycbm._blackbox.network import huggingface, modes, row_order
from skanycbm._blackbox.network.batches import is_token_ids, map_tensors, tensors_in, to_device
from skanycbm._blackbox.network.huggingface import NEWEST_FIRST
from skanycbm._blackbox.network.sites import INPUT, Site

N_COMPARED = 251
"""Entries of each tensor that are kept. A prime, so that they fall on many tokens and features."""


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

    if site.name.endswith(INPUT):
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
    main = _main_part(value)
    if main is None:
        raise ValueError(f"Layer {name!r} gave no tensor with rows. Choose another layer.")
    packed = main if isinstance(main, PackedSequence) else None
    inner = main.data if packed else main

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
    tracing = tracer.attached(lambda: get_ident() == thread)
    with modes.observing(network), row_order.without_edits(), tracing:
        try:
            inputs = to_device(huggingface.trial_inputs(model), model.device)
            output = model(**inputs, output_hidden_states=True)
            states = huggingface.hidden_states_in(output, None)
        # The model may need other inputs, or more: anything can fail.
        except Exception as error:
            raise ValueError(f"{problem} a trial gave no hidden states. {remedy}") from error
    if name not in states:
        raise ValueError(f"{problem} the hidden states end at {len(states) - 1}. {remedy}")
    if (site := tracer.site_of(unwrap(name, states[name])[0].tensor)) is None:
        raise ValueError(f"{problem} no module that runs once gives or takes that state. {remedy}")
    return site
