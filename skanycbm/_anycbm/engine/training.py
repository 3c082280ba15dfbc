"""Fitting a detour's parts: the encoder and decoder in any training mode, and realignment."""

from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from skanycbm._anycbm.engine.realignment import Realignment, fit_clusters
from skanycbm._data.concepts.kinds import DECILES, Profile, deciles_of
from skanycbm._data.examples import Examples
from skanycbm._data.folds import hold_out
from skanycbm._fitting.encoder import Encoder, EncoderFit, EncoderSpec, Penalty
from skanycbm._fitting.maps import ArrayMap, Map, map_of
from skanycbm._fitting.nets.settings import Architecture, encoder_epochs
from skanycbm._messages.wording import warn
from skanycbm._numerics.solvers.closed_forms import fit_ridge

REALIGNMENT_ROWS = 12_000
"""Most rows that realignment is fitted on."""


class DetourSpec(NamedTuple):
    """How to fit both maps. The last three are an AnyCBM's parameters of the same names."""

    encoder: EncoderSpec
    decoder: Architecture
    training: str
    reconstruction_weight: float
    intervention_prob: float


def fit_maps(
    data: Examples, spec: DetourSpec, penalty: Penalty, rng: np.random.Generator
) -> tuple[EncoderFit, Map]:
    """Return the encoder, with the history of both maps, and the decoder."""
    settings = spec.encoder.settings
    swap = 0.0 if spec.training == "independent" else spec.intervention_prob
    if spec.training == "joint":
        from skanycbm._fitting.nets.fitting import fit_jointly

        architectures, weight = (
            (spec.encoder.architecture, spec.decoder),
            spec.reconstruction_weight,
        )
        first, second, history = fit_jointly(data, architectures, weight, swap, settings, rng)
        encoder = Encoder.fitted(data, map_of(first), against_rest=False)
        return EncoderFit(encoder, None, len(history), history), map_of(second)
    fit = spec.encoder.fit(data, penalty, rng)
    concepts = _decoder_inputs(data, fit.encoder, spec.training)
    if not spec.decoder.is_linear:
        from skanycbm._fitting.nets.fitting import fit_decoder

        net, history = fit_decoder(data, concepts, spec.decoder, swap, settings, rng)
        return fit._replace(history=fit.history + history), map_of(net)
    if swap:
        drawn = rng.random((len(data), len(data.schema.groups)))[:, data.schema.group_index]
        concepts = np.where((drawn < swap) & ~np.isnan(data.labels), data.labels, concepts)
    # One penalty serves all inputs, so quantities must not come in units of their own.
    concepts /= data.scales
    mean, slopes, offsets = fit_ridge(concepts, data.target, data.weights)
    offsets = offsets.astype(data.target.dtype)
    return fit, ArrayMap(mean * data.scales, [slopes / data.scales], [offsets])


def _decoder_inputs(data: Examples, encoder: Encoder, training: str) -> np.ndarray:
    """Predicted concepts or, for independent training, true ones with their blanks predicted."""
    replaced = np.isnan(data.labels) | (training == "sequential")
    concepts = np.array(data.labels, order="C")
    rows = np.flatnonzero(replaced.any(axis=1))
    for part, block in data.source.take(rows).blocks(width=concepts.shape[1]):
        predicted = encoder.read(block)
        concepts[rows[part]] = np.where(replaced[rows[part]], predicted, concepts[rows[part]])
    return concepts


def fit_realignment(
    data: Examples, spec: EncoderSpec, C: np.ndarray | None, rng: np.random.Generator
) -> Realignment:
    """Fit the model of corrections, which has to see how the encoder errs on new rows.

    The real encoder keeps every row. A built-in stand-in with its hidden sizes, trained briefly
    without a fifth of the rows, makes the errors in its place, so a user's net is trained once.
    """
    sample = data.take(np.sort(rng.permutation(len(data))[:REALIGNMENT_ROWS]))
    seen, held = hold_out(len(sample), min(0.2, 1000 / len(sample)), sample.groups, rng)
    if len(held) == 0:
        warn(
            "No row can be held out, since the labelled rows form 1 sample or 1 group, so realign "
            "and trust='auto' will have no effect. Label rows of more groups."
        )
    stand_in = _stand_in(spec, *sample.source.shape).fit(
        sample.take(seen), 1.0 if C is None else C, rng
    )
    predicted = stand_in.encoder.over(sample.source, stand_in.encoder.read)
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    profile = _profile(data, predicted[held] - sample.labels[held], weights[held])
    return fit_clusters(data.schema, profile, sample.labels, predicted, weights, (seen, held), rng)


def _stand_in(spec: EncoderSpec, n_samples: int, n_features: int) -> EncoderSpec:
    brief = replace(spec.settings, callbacks=None, early_stopping=False, verbose=False)
    usual = encoder_epochs(n_samples, n_features)
    automatic = replace(brief, max_iter="auto").n_epochs(n_samples, usual)
    epochs = min(brief.n_epochs(n_samples, usual), automatic)
    settings = replace(brief, max_iter=ceil(epochs / 4))
    return replace(spec, architecture=Architecture(spec.architecture.hidden), settings=settings)


def _profile(data: Examples, errors: np.ndarray, weights: np.ndarray) -> Profile:
    """`errors` are those on held-out rows, NaN where a label is blank."""
    deciles = np.zeros((len(DECILES), len(data.means)))
    for index in np.flatnonzero(data.schema.continuous):
        deciles[:, index] = deciles_of(data.labels[:, index], data.weights)
    total, mass = weights @ np.nan_to_num(errors / data.scales) ** 2, weights @ ~np.isnan(errors)
    error = np.sqrt(np.divide(total, mass, out=np.ones(len(mass)), where=mass > 0))
    return Profile(data.means, data.scales, deciles, data.varies, error)
