"""What every estimator's `attach` shares."""

import copy
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from skanycbm._hooks.edit import Change, Edit
from skanycbm._hooks.places import FittedLayer, find_place, is_per_token
from skanycbm._hooks.positions import chooser_of
from skanycbm._hooks.sites import check_network

Module = TypeVar("Module", bound=nn.Module)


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
