"""Fitting an AnyCBM's parts: ψc and ψy in any training mode, and the model of corrections."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from skanycbm._data.examples import Examples, Map
from skanycbm._data.folds import Split, hold_out
from skanycbm._detour import encoder
from skanycbm._detour.encoder import EncoderFit
from skanycbm._detour.realignment import Cells, fit_cells
from skanycbm._nets.settings import Settings
from skanycbm._solvers.ridge import fit_ridge

SCOUT_ROWS = 12_000
"""Most rows that the model of corrections is fitted on."""


class Recipe(NamedTuple):
    """An AnyCBM's parameters of the same names."""

    training: str
    encoder_hidden_layer_sizes: Sequence[int]
    decoder_hidden_layer_sizes: Sequence[int]
    reconstruction_weight: float
    intervention_prob: float


def fit_detour(
    data: Examples,
    recipe: Recipe,
    C: float | list[Split],
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[EncoderFit, Map]:
    """Return ψc, with the history of both maps, and ψy."""
    hidden = recipe.encoder_hidden_layer_sizes, recipe.decoder_hidden_layer_sizes
    swap = 0.0 if recipe.training == "independent" else recipe.intervention_prob
    if recipe.training == "joint":
        from skanycbm._nets.fitting import fit_jointly

        weight = recipe.reconstruction_weight
        reader, writer, history = fit_jointly(data, hidden, weight, swap, settings, rng)
        finished = encoder.finish(reader, data, against_rest=False)
        return EncoderFit(finished, None, len(history), history), writer
    fit = encoder.fit_encoder(data, hidden[0], C, settings, rng)
    concepts = _decoder_inputs(data, fit.encoder, recipe.training)
    if hidden[1]:
        from skanycbm._nets.fitting import fit_decoder

        writer, history = fit_decoder(data, concepts, hidden[1], swap, settings, rng)
        return fit._replace(history=fit.history + history), writer
    if swap:
        drawn = rng.random((len(data), len(data.schema.groups)))[:, data.schema.group_index]
        concepts = np.where((drawn < swap) & ~np.isnan(data.labels), data.labels, concepts)
    mean, slopes, offsets = fit_ridge(concepts, data.target, data.weights)
    return fit, Map(mean=mean, weights=[slopes], biases=[offsets.astype(data.target.dtype)])


def _decoder_inputs(data: Examples, reader: encoder.Encoder, training: str) -> np.ndarray:
    """Predicted concepts or, for independent training, true ones with their blanks predicted."""
    replaced = np.isnan(data.labels) | (training == "sequential")
    concepts = np.array(data.labels, order="C")
    rows = np.flatnonzero(replaced.any(axis=1))
    for part, block in data.source.take(rows).blocks(width=concepts.shape[1]):
        predicted = encoder.read(reader, data.schema, block)
        concepts[rows[part]] = np.where(replaced[rows[part]], predicted, concepts[rows[part]])
    return concepts


def fit_realignment(
    data: Examples,
    hidden: Sequence[int],
    C: np.ndarray | None,
    settings: Settings,
    rng: np.random.Generator,
) -> Cells:
    """Fit the model of corrections, which has to see how ψc errs on new rows.

    The real ψc keeps every row. A scout of the same shape, trained briefly without a fifth of them,
    makes the errors in its place.
    """
    data = data.take(np.sort(rng.permutation(len(data))[:SCOUT_ROWS]))
    seen, held = hold_out(len(data), min(0.2, 1000 / len(data)), data.groups, rng)
    if len(held) == 0:
        warnings.warn(
            "No row can be held out, since the labelled rows form 1 sample or 1 group, so realign "
            "and trust='auto' will have no effect. Label rows of more groups.",
            stacklevel=3,
        )
    brief = replace(settings, callbacks=None, early_stopping=False, verbose=False, max_iter="auto")
    brief = replace(brief, max_iter=ceil(min(s.n_epochs(len(data)) for s in (settings, brief)) / 4))
    scout = encoder.fit_encoder(data.take(seen), hidden, 1.0 if C is None else C, brief, rng)
    blocks = data.source.blocks()
    predicted = np.vstack([encoder.read(scout.encoder, data.schema, block) for _, block in blocks])
    weights = np.ones(len(data)) if data.weights is None else data.weights
    return fit_cells(data.labels, predicted, weights, (seen, held), data.schema, rng)
