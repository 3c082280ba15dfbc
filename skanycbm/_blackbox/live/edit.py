"""The edit that `attach` makes in a running network: read a layer, and move it or a later one."""

import copy
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from threading import local
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from skanycbm._blackbox.live.passes import LivePass, Passes, Played, Replays
from skanycbm._blackbox.live.places import (
    Chooser,
    FittedLayer,
    Place,
    chooser_of,
    chosen_tokens,
    find_place,
    is_per_token,
)
from skanycbm._blackbox.network import huggingface, modes, row_order
from skanycbm._blackbox.network.hooks import Hidden, hook
from skanycbm._blackbox.network.layout import POOLS, RowLayout, pool_rows, spread
from skanycbm._blackbox.network.masks import LayoutFinder
from skanycbm._blackbox.network.row_order import telling_order
from skanycbm._blackbox.network.sites import check_network
from skanycbm._messages.arguments import NUMBER, check_value
from skanycbm._numerics.backend import from_tensor

Module = TypeVar("Module", bound=nn.Module)


class Change(Protocol):
    """What an edit does to rows of shape ``(n_rows, n_features)``, on their own device."""

    n_values: int
    """The number of rows that it has values for; 1 if they hold for any."""
    is_idle: bool
    reads_concepts: bool

    def read(self, rows: Tensor) -> Tensor: ...

    def move(self, read: Tensor, values: Tensor) -> Tensor:
        """How far each row moves at the target. `values` says which of the values are its own."""


class Reading(NamedTuple):
    read: Tensor
    n_samples: int
    real: Tensor | None
    """For token rows, which ``(n_samples, n_positions)`` they are."""


class Edit:
    """A change to a running network, until `remove` or the end of a ``with`` block.

    Attributes
    ----------
    concepts : ndarray of shape (n_rows, n_concepts) or None
        What an AnyCBM read in the last pass, before any correction: a row for each sample or, per
        token, for each real token. None before the first pass, and for an eraser.
    """

    def __init__(
        self,
        network: torch.nn.Module,
        change: Change,
        source: Place,
        target: Place,
        per_token: bool,
        strength: Any,
        chooser: Chooser | None,
    ) -> None:
        check_value("strength", strength, NUMBER)
        self._change, self._source, self._target = change, source, target
        self._per_token, self._strength = per_token, float(strength)
        self._chooser, self._replays, self._awaits_replay = chooser, Replays(), False
        self._last: Tensor | None = None
        self._unreached, self._thread = dict.fromkeys([source.name, target.name]), local()
        self._passes = Passes(network, [source.site, target.site], self._begin, self._end)
        places = [source] if source.site.name == target.site.name else [source, target]
        sites = (hook(place.site, partial(self._see, place)) for place in places)
        with ExitStack() as undo:
            undo.enter_context(modes.UNCOMPILED)
            if change.reads_concepts:
                undo.enter_context(telling_order(network))
            for handle in chain(self._passes.entries(), sites, self._passes.exits()):
                undo.enter_context(handle)
            huggingface.capture_last(target.site.module)
            self._undo: ExitStack | None = undo.pop_all()

    @property
    def concepts(self) -> np.ndarray | None:
        return None if self._last is None else from_tensor(self._last).copy()

    def remove(self) -> None:
        """Take the edit out of the network. Doing so again does nothing."""
        undo, self._undo = self._undo, None
        if undo is not None:
            undo.close()
            if self._awaits_replay:
                raise RuntimeError(
                    "The edit is in a checkpointed block, which a later backward would run again "
                    "without it, and give wrong gradients. Call backward before removing the edit, "
                    "or run the network under torch.no_grad()."
                )

    def __enter__(self) -> Self:
        if self._undo is None:
            raise ValueError("This edit has been removed. Call attach again.")
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        layers = " to ".join(map(repr, dict.fromkeys([self._source.name, self._target.name])))
        how = "per token" if self._per_token else "pooled"
        removed = "" if self._undo else ", removed"
        return f"Edit({layers}, {how}, strength {self._strength:g}{removed})"

    def _begin(self) -> None:
        self._thread.reading = None

    def _end(self) -> None:
        if unreached := list(self._unreached):
            raise ValueError(
                f"The network never called layer {unreached[0]!r}, so the edit did nothing. For a "
                "container such as a ModuleList, name one of its members."
            )

    def _see(self, place: Place, hidden: Hidden) -> Tensor | None:
        running, tensor = self._passes.current, hidden.tensor
        if tensor.ndim == 1:
            tensor = tensor[None] if len(tensor) == place.width else tensor[:, None]
        is_target = place.site.name == self._target.site.name
        if modes.is_replaying():
            played = self._replay(tensor)
        elif running is None:
            return None  # A trial, or another thread's pass that began before we were attached.
        else:
            played = self._play(place, hidden._replace(tensor=tensor), running, is_target)
        with torch.autocast(tensor.device.type, enabled=False):
            if place is self._source:
                self._thread.reading = self._read(tensor, played.layout)
            change = self._move(tensor, played.layout) if is_target else None
        if change is None:
            return None
        if played.chosen is not None:
            positions = played.layout.positions(change).where(played.chosen[..., None], 0)
            change = played.layout.restore(positions, tensor)
        return (tensor + change).to(tensor.dtype).view_as(hidden.tensor)

    def _play(self, place: Place, hidden: Hidden, running: LivePass, is_target: bool) -> Played:
        if place.name in running.reached:
            raise ValueError(
                f"Layer {place.name!r} ran twice in one pass, so it has no single value. Name the "
                "block that holds it, or attach to the part of the network that runs once."
            )
        running.reached.add(place.name)
        self._unreached.pop(place.name, None)
        self._awaits_replay |= running.needs_gradients and modes.is_unrecorded()
        played = Played(self._layout(place, hidden, running), None)
        if not is_target:
            return played
        self._unreached.pop(self._target.name, None)
        if self._chooser is not None:
            _check_has_tokens(place, hidden.tensor)
            chosen = chosen_tokens(self._chooser, hidden.tensor, played.layout, running)
            played = played._replace(chosen=chosen)
        if not torch.is_inference_mode_enabled():
            self._replays.add(hidden.tensor, played)
        return played

    def _replay(self, tensor: Tensor) -> Played:
        self._awaits_replay = False
        if self._source.site.name != self._target.site.name:
            raise ValueError(
                f"Gradient checkpointing runs layer {self._source.name!r} and target_layer "
                f"{self._target.name!r} again apart, so no gradient can pass between them. Switch "
                "it off, or fit the model with one layer for both."
            )
        return self._replays.find(tensor)

    def _layout(self, place: Place, hidden: Hidden, running: LivePass) -> RowLayout:
        """The layer's axes and padding, once it is known to be one that this edit can take."""
        tensor, pool, in_decoder = hidden.tensor, self._pool(place), running.masks.in_decoder
        options = place.channel_axis, pool == "flatten"
        finder = LayoutFinder(running.masks, place.site, hidden, in_decoder, *options)
        layout = finder.axes()
        if tensor.ndim > 2 and not self._per_token:
            _check_poolable(place, tensor, layout, running)
        width = tensor.shape[layout.channel_axis]
        if pool == "flatten":
            width = tensor.numel() // max(tensor.shape[layout.sample_axis], 1)
        if width != place.width or not tensor.is_floating_point():
            raise ValueError(
                f"Layer {place.name!r} gave {tensor.dtype} of shape {tuple(tensor.shape)}, with "
                f"{width} features, but the model was fitted on a width of {place.width}. Attach "
                "it to the network and layer that it came from, with the same pool and "
                "channel_axis."
            )
        if tensor.ndim != 3:
            return layout
        if self._per_token:
            # With a key-value cache the mask covers earlier tokens too, and the new ones are real.
            mask = finder.fitting_mask()
            return layout if mask is None else replace(layout, real=mask != 0)
        layout = layout.with_mask(place.name, tensor, finder.mask())
        if finder.may_change():
            running.checks.append(partial(_check_mask, finder, place, layout))
        return layout

    def _pool(self, place: Place) -> str:
        """A model of token rows that is not applied per token reads their mean."""
        return place.pool if place.pool in POOLS and not self._per_token else "mean"

    def _read(self, tensor: Tensor, layout: RowLayout) -> Reading:
        n_samples, real = tensor.shape[layout.sample_axis], None
        if self._per_token:
            positions = layout.positions(tensor)
            real = torch.ones(positions.shape[:2]) if layout.real is None else layout.real
            real = real.to(tensor.device, torch.bool)
            rows = positions.flatten(0, 1) if layout.real is None else positions[real]
        else:
            rows = pool_rows(tensor, layout, self._pool(self._source))
        read = self._change.read(rows.to(torch.promote_types(rows.dtype, torch.float32)))
        chosen = row_order.current.get()
        reading, is_again = Reading(read, n_samples, real), chosen and chosen.is_rerun
        if self._change.reads_concepts and not is_again and not modes.is_replaying():
            self._last = _in_users_order(reading, chosen)
        return reading

    def _move(self, tensor: Tensor, layout: RowLayout) -> Tensor | None:
        """What to add to the target layer, if anything."""
        source, target = self._source.name, self._target.name
        reading, self._thread.reading = getattr(self._thread, "reading", None), None
        if reading is None:
            raise ValueError(
                f"target_layer {target!r} runs before layer {source!r}, whose concepts it needs. "
                "Choose a target that runs at or after the source."
            )
        n_samples, n_positions = layout.positions(tensor).shape[:2]
        rows = (n_samples, n_positions) if self._per_token else (n_samples,)
        read_from = tuple(reading.real.shape) if self._per_token else (reading.n_samples,)
        if rows != read_from:
            raise ValueError(
                f"Layer {source!r} has rows of shape {read_from} and target_layer {target!r} of "
                f"shape {rows}, so they cannot be matched. Per token, both need the same tokens."
            )
        values = _values_of_rows(reading, self._change.n_values)
        if self._change.is_idle or self._strength == 0:
            return None
        change = self._strength * self._change.move(reading.read, values).to(tensor.device)
        if reading.real is None:
            return spread(change, tensor, layout, self._pool(self._target))
        if len(change) < n_samples * n_positions:
            blank = change.new_zeros(*rows, change.shape[1])
            change = blank.index_put((reading.real.to(tensor.device),), change)
        return layout.restore(change, tensor)


def _in_users_order(reading: Reading, chosen: row_order.SelectedRows | None) -> Tensor:
    read = reading.read.detach()
    if chosen is None or len(chosen.rows) != reading.n_samples:
        return read
    rows = torch.tensor(chosen.rows, device=read.device)
    if reading.real is not None:
        rows = rows[reading.real.nonzero()[:, 0]]
    return read[rows.argsort(stable=True)]


def _values_of_rows(reading: Reading, n_values: int) -> Tensor:
    """Which of the values belong to each row that was read."""
    chosen, n_samples, device = row_order.current.get(), reading.n_samples, reading.read.device
    if n_values == 1:
        return torch.zeros(1, dtype=torch.long, device=device)
    if chosen is not None and n_values == chosen.total and len(chosen.rows) == n_samples:
        values = torch.tensor(chosen.rows, device=device)
    elif chosen is None and n_values in (n_samples, len(reading.read)):
        values = torch.arange(n_values, device=device)
    else:
        raise ValueError(
            f"corrections has values for {n_values} rows, but the network was given "
            f"{n_samples if chosen is None else chosen.total}. Give one value for all, or one for "
            "each row of the batch; beam search repeats each row."
        )
    if reading.real is None or len(values) != n_samples:
        return values
    return values[reading.real.nonzero()[:, 0]]


def _check_has_tokens(place: Place, tensor: Tensor) -> None:
    if tensor.ndim <= 2:
        raise ValueError(
            f"positions was given, but layer {place.name!r} has shape {tuple(tensor.shape)}, with "
            "no axis of tokens. Leave positions=None, or choose an earlier layer."
        )


def _check_poolable(place: Place, tensor: Tensor, layout: RowLayout, running: LivePass) -> None:
    n_positions = layout.positions(tensor).shape[1]
    if n_positions < (running.n_given or 0) and place.pool != "last":
        raise ValueError(
            f"The edit pools layer {place.name!r}, but the network passes it only {n_positions} of "
            f"{running.n_given} tokens. Pass per_token=True to attach, or choose an earlier layer."
        )
    if running.n_past != 0:
        raise ValueError(
            f"The edit pools layer {place.name!r}, but a key-value cache holds the earlier tokens, "
            "which it can neither read nor move. Pass per_token=True to attach."
        )
    if place.pool is None:
        raise ValueError(
            f"Layer {place.name!r} has shape {tuple(tensor.shape)}, and the model does not know "
            "how it was pooled. Pass attach the pool= that was used, or per_token=True."
        )


def _check_mask(finder: LayoutFinder, place: Place, used: RowLayout) -> None:
    """Recording can wait for a mask that comes after its layer, and an edit cannot."""
    mask = finder.fitting_mask()
    if mask is not None and (mask != 0).ne(True if used.real is None else used.real).any():
        raise ValueError(
            f"Layer {place.name!r} ran before the network was told of its padding, so the edit "
            "pooled over that too. Pass the network an attention_mask, choose a later layer, or "
            "pass per_token=True."
        )


@dataclass(frozen=True)
class Options:
    """What every `attach` takes."""

    strength: Any
    per_token: Any
    layer: Any
    pool: Any
    channel_axis: Any
    positions: Any

    def attach(
        self,
        network: Any,
        change: Change,
        source: FittedLayer,
        target: FittedLayer | None = None,
        target_layer: Any = None,
    ) -> Edit:
        """Without a `target`, the source is moved."""
        check_network(network, self.channel_axis)
        how = self.pool, self.channel_axis
        places = [find_place(network, source, "layer", self.layer, *how)]
        if target is not None:
            places.append(find_place(network, target, "target_layer", target_layer, *how))
        per_token = is_per_token(self.per_token, places)
        chooser = chooser_of(self.positions)
        return Edit(network, change, places[0], places[-1], per_token, self.strength, chooser)


class Copies(Generic[Module]):
    """A module of ours, wherever and in whichever precision the network turns out to run."""

    def __init__(self, module: Module) -> None:
        self.module = module.requires_grad_(False)
        self.copies: dict[tuple[torch.device, torch.dtype], Module] = {}

    def like(self, rows: Tensor) -> Module:
        if (key := (rows.device, rows.dtype)) not in self.copies:
            # A tensor made in inference mode would fail in a later pass that needs gradients.
            with torch.inference_mode(False):
                self.copies[key] = copy.deepcopy(self.module).to(*key)
        return self.copies[key]
