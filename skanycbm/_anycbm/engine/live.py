"""The detour in torch, as a change that an edit makes in a running network."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from skanycbm._anycbm.engine.detour import Detour
from skanycbm._anycbm.engine.realignment import set_given
from skanycbm._anycbm.engine.tempering import tempered
from skanycbm._blackbox.live.edit import Copies
from skanycbm._data.concepts.corrections import as_mapping, count_rows, read_corrections
from skanycbm._data.rows import Rows
from skanycbm._numerics.backend import from_tensor
from skanycbm._numerics.threads import single_threaded_blas


class Steering:
    """``ψy(corrected) − ψy(read)``, as `Block.embed` gives it when the residual is kept."""

    reads_concepts = True

    def __init__(self, detour: Detour, corrections: Any) -> None:
        corrections, argument = as_mapping(detour.schema, corrections), "corrections"
        rows = Rows(count_rows(corrections, argument))
        checked = read_corrections(detour.schema, rows, corrections, None, argument)
        self.detour, self.given = detour, checked.given()
        detour.warn_if_extrapolating(self.given, argument)
        self.n_values, self.is_idle = len(self.given), bool(np.isnan(self.given).all())
        self.parts = Copies(_Parts(detour, self.given))
        self.moved_categories = [
            members
            for members in detour.schema.exclusive
            if detour.realign or not np.isnan(self.given[:, members]).all()
        ]

    def read(self, rows: Tensor) -> Tensor:
        scores = self.parts.like(rows).encoder(rows)
        return self.detour.schema.link(scores, self.detour.encoder.against_rest)

    def move(self, read: Tensor, values: Tensor) -> Tensor:
        parts, beliefs = self.parts.like(read), read
        given = parts.given[values].expand_as(read)
        if self.detour.realign:
            predicted = from_tensor(read).astype(float)
            # BLAS's threads would go on spinning, and slow the blocks that follow.
            with single_threaded_blas():
                realigned = self.detour.realignment.realigned(
                    predicted, from_tensor(given).astype(float), self.detour.auto_trust
                )
            shift = torch.from_numpy(realigned - predicted).to(read)
            beliefs = read + shift.where(~given.isnan().all(1, keepdim=True), 0)
        believed = set_given(beliefs, given, self.moved_categories, parts.trust)
        corrected = tempered(read, believed, parts.reliability, self.moved_categories)
        return parts.decoder(corrected) - parts.decoder(read)


class _Parts(nn.Module):
    """The detour's arrays and maps as one module, which can move to the network's device."""

    def __init__(self, detour: Detour, given: np.ndarray) -> None:
        super().__init__()
        self.encoder, self.decoder = detour.encoder.map.to_torch(), detour.decoder.to_torch()
        self.given = nn.Buffer(torch.tensor(given))
        self.reliability = nn.Buffer(torch.tensor(detour.tempering))
        trust = detour.realignment.clusters.trust
        self.trust = nn.Buffer(torch.tensor(trust)) if detour.auto_trust else None
