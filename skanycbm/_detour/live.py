"""The detour and the eraser in torch, as changes that an edit makes in a running network."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from skanycbm._concepts.corrections import count_rows, read_corrections
from skanycbm._detour.detour import Detour
from skanycbm._hooks.edit import Change, Edit
from skanycbm._hooks.places import FittedLayer, find_place, is_per_token
from skanycbm._hooks.sites import check_network
from skanycbm._maps.maps import ArrayMap, Map, ModuleMap
from skanycbm._messages import check_flag
from skanycbm._nets.erasing import Eraser
from skanycbm._rows import Rows
from skanycbm._solvers.threads import single_threaded_blas
from skanycbm._tensors import from_tensor

Module = TypeVar("Module", bound=nn.Module)


@dataclass(frozen=True)
class Options:
    """What every `attach` takes."""

    strength: Any
    per_token: Any
    layer: Any
    pool: Any
    channel_axis: Any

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
        return Edit(network, change, places[0], places[-1], per_token, self.strength)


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


class Erasing:
    n_values, is_idle, reads_concepts = 1, False, False

    def __init__(self, eraser: Eraser) -> None:
        self.eraser = Copies(eraser)

    def read(self, rows: Tensor) -> Tensor:
        return self.eraser.like(rows).read(rows)

    def move(self, read: Tensor, values: Tensor) -> Tensor:
        return -read @ self.eraser.like(read).directions


class Steering:
    """``ψy(corrected) − ψy(read)``, as `Block.embed` gives it when the residual is kept."""

    reads_concepts = True

    def __init__(self, detour: Detour, corrections: Any, realign: Any) -> None:
        check_flag("realign", realign)
        self.detour, self.realign = detour, realign
        self.given = _read(detour, corrections)
        self.n_values, self.is_idle = len(self.given), bool(np.isnan(self.given).all())
        self.parts = Copies(_Parts(detour, self.given, realign))

    def read(self, rows: Tensor) -> Tensor:
        return self.parts.like(rows).concepts(rows)

    def move(self, read: Tensor, values: Tensor) -> Tensor:
        parts, beliefs = self.parts.like(read), read
        given = parts.given[values].expand_as(read)
        if self.realign:
            predicted = from_tensor(read).astype(float)
            # BLAS's threads would go on spinning, and slow the blocks that follow.
            with single_threaded_blas():
                realigned = self.detour.realignment.realigned(
                    predicted, from_tensor(given).astype(float), self.detour.auto_trust
                )
            shift = torch.from_numpy(realigned - predicted).to(read)
            beliefs = read + shift.where(~given.isnan().all(1, keepdim=True), 0)
        return parts.decoder(parts.correct(beliefs, given)) - parts.decoder(read)


def _read(detour: Detour, corrections: Any) -> np.ndarray:
    corrections = dict(corrections) if isinstance(corrections, pd.DataFrame) else corrections
    if not isinstance(corrections, Mapping | None):
        raise TypeError(
            f"corrections is a {type(corrections).__name__}. Pass a mapping from concepts to their "
            "values, or a table like the training table."
        )
    corrections, argument = corrections or {}, "corrections"
    rows = Rows(count_rows(corrections, argument))
    given = read_corrections(detour.schema, rows, corrections, None, argument).given()
    detour.warn_if_extrapolating(given, argument)
    return given


class _Parts(nn.Module):
    """`Encoder.read`, `set_exactly` and the decoder, on tensors."""

    given: Tensor
    trust: Tensor
    continuous: Tensor

    def __init__(self, detour: Detour, given: np.ndarray, realign: bool) -> None:
        super().__init__()
        self.encoder, self.decoder = _TorchMap(detour.encoder.map), _TorchMap(detour.decoder)
        self.exclusive, self.against_rest = detour.schema.exclusive, detour.encoder.against_rest
        self.moved = [own for own in self.exclusive if realign or not np.isnan(given[:, own]).all()]
        self.auto_trust = detour.auto_trust
        self.register_buffer("given", torch.tensor(given))
        self.register_buffer("trust", torch.tensor(detour.realignment.clusters.trust))
        self.register_buffer("continuous", torch.tensor(detour.schema.continuous))

    def concepts(self, rows: Tensor) -> Tensor:
        scores = self.encoder(rows)
        concepts = scores.where(self.continuous, scores.sigmoid())
        for own in self.exclusive:
            logits = functional.logsigmoid(scores[:, own]) if self.against_rest else scores[:, own]
            concepts[:, own] = logits.softmax(1)
        return concepts

    def correct(self, beliefs: Tensor, given: Tensor) -> Tensor:
        known, given = ~given.isnan(), given.nan_to_num()
        if self.auto_trust:
            given = beliefs + self.trust * (given - beliefs)
        result = given.where(known, beliefs)
        for own in self.moved:
            fixed = known[:, own]
            left = (1 - (given[:, own] * fixed).sum(1, keepdim=True)).clamp(min=0)
            # The tiny term shares evenly among members that all had probability 0.
            free = (beliefs[:, own] + torch.finfo(beliefs.dtype).tiny ** 0.9).where(~fixed, 0)
            share = free / free.sum(1, keepdim=True).where(~fixed.all(1, keepdim=True), 1)
            shared = given[:, own].where(fixed, left * share)
            result[:, own] = shared.where(known.any(1, keepdim=True), beliefs[:, own])
        return result


class _TorchMap(nn.Module):
    """Either kind of `Map`, as ``net((inputs - mean) * gain) * scale + offset``."""

    mean: Tensor
    gain: Tensor
    scale: Tensor
    offset: Tensor

    def __init__(self, fitted: Map) -> None:
        super().__init__()
        arrays: dict[str, Any] = {"gain": 1.0, "scale": 1.0, "offset": 0.0} | fitted.stored()
        for name in "mean", "gain", "scale", "offset":
            self.register_buffer(name, torch.tensor(np.asarray(arrays[name], dtype=float)))
        if isinstance(fitted, ModuleMap):
            self.net = copy.deepcopy(fitted.net)
        elif isinstance(fitted, ArrayMap):
            layers = map(_linear, fitted.weights, fitted.biases)
            self.net = nn.Sequential(*[part for layer in layers for part in (nn.ReLU(), layer)][1:])

    def forward(self, inputs: Tensor) -> Tensor:
        return self.net((inputs - self.mean) * self.gain) * self.scale + self.offset


def _linear(weight: np.ndarray, bias: np.ndarray) -> nn.Linear:
    # On "meta" it draws no random numbers, which would change what a seeded network samples.
    layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight, layer.bias = (nn.Parameter(torch.tensor(array)) for array in (weight, bias))
    return layer
