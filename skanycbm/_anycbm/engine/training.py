"""Fitting a detour's parts: the encoder and decoder in any training mode, and realignment."""

from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from skanycbm._anycbm.engine.realignment import Realignment, fit_clusters
from skanycbm._anycbm.engine.tempering import decoder_slope, fit_reliability
from skanycbm._anycbm.parameters import Parameters
from skanycbm._data.concepts.kinds import DECILES, Profile, deciles_of
from skanycbm._data.examples import Examples
from skanycbm._data.folds import Split, hold_out
from skanycbm._fitting.encoder import Encoder, EncoderFit, EncoderSpec, Penalty
from skanycbm._fitting.maps import ArrayMap, Map
from skanycbm._fitting.nets.settings import Architecture, encoder_epochs
from skanycbm._fitting.parameters import architecture
from skanycbm._messages.wording import listing, warn
from skanycbm._numerics.solvers.closed_forms import NoisyRows, fit_ridge
from skanycbm._numerics.stats.folded import correlations

REALIGNMENT_ROWS = 12_000
"""Most rows that realignment is fitted on."""

COMPARED_ROWS = 500

COPY, RELATED = 0.9999, 0.3
"""The correlations from which a column is a concept's copy, and from which it goes with it."""


class Trial(NamedTuple):
    """A sample of the rows, as an encoder reads it that was fitted without ``split[1]``."""

    sample: Examples
    predicted: np.ndarray
    weights: np.ndarray
    split: Split


def fit_detour(
    data: Examples, model: Parameters, spec: EncoderSpec, penalty: Penalty, rng: np.random.Generator
) -> tuple[EncoderFit, Map, Realignment, np.ndarray]:
    """Return the encoder with both maps' history, the decoder, realignment and reliability."""
    swap = 0.0 if model.training == "independent" else model.intervention_prob
    fit, decoder = _fit_encoder_and_nets(data, model, spec, penalty, swap, rng)
    trial = _try_on_new_rows(data, spec, fit.C, rng)
    if decoder is None:
        concepts = _decoder_inputs(data, fit.encoder, model.training)
        decoder = _fit_linear_decoder(data, concepts, swap, trial, rng)
    (sample, predicted, weights, split), held = trial, trial.split[1]
    profile = _profile(data, predicted[held] - sample.labels[held], weights[held])
    realignment = fit_clusters(data.schema, profile, sample.labels, predicted, weights, split, rng)
    slope = 1.0
    if model.training != "independent" and len(held):
        compared = sample.take(held)
        decoded = decoder(_decoder_inputs(compared, fit.encoder, "independent"))
        slope = decoder_slope(decoded, compared.target[:], weights[held])
    reliability = fit_reliability(data.schema, realignment.clusters.trust, slope)
    return fit, decoder, realignment, reliability


def _fit_encoder_and_nets(
    data: Examples,
    model: Parameters,
    spec: EncoderSpec,
    penalty: Penalty,
    swap: float,
    rng: np.random.Generator,
) -> tuple[EncoderFit, Map | None]:
    """The encoder, and the decoder if it is trained as a net."""
    shape, settings = architecture(model.decoder_hidden_layer_sizes, model.decoder), spec.settings
    if model.training == "joint":
        from skanycbm._fitting.nets.fitting import fit_jointly

        shapes, weight = (spec.architecture, shape), model.reconstruction_weight
        net, decoder, history = fit_jointly(data, shapes, weight, swap, settings, rng)
        encoder = Encoder.fitted(data, net, against_rest=False)
        return EncoderFit(encoder, history, len(history)), decoder
    fit = spec.fit(data, penalty, rng)
    if shape.is_linear:
        return fit, None
    from skanycbm._fitting.nets.fitting import fit_decoder

    concepts = _decoder_inputs(data, fit.encoder, model.training)
    decoder, history = fit_decoder(data, concepts, shape, swap, settings, rng)
    return fit._replace(history=fit.history + history), decoder


def _fit_linear_decoder(
    data: Examples, concepts: np.ndarray, swap: float, trial: Trial, rng: np.random.Generator
) -> Map:
    """A ridge regression that is penalised enough not to magnify the errors of new readings."""
    if swap:
        drawn = rng.random((len(data), len(data.schema.groups)))[:, data.schema.group_index]
        concepts = np.where((drawn < swap) & ~np.isnan(data.labels), data.labels, concepts)
    # One penalty serves all inputs, so quantities must not come in units of their own.
    concepts /= data.scales
    held = trial.split[1]
    readings = trial.predicted[held] / data.scales
    noisy = NoisyRows(readings, trial.sample.target.take(held)[:], trial.weights[held])
    mean, slopes, offsets = fit_ridge(concepts, data.target, data.weights, noisy)
    offsets = offsets.astype(data.target.dtype)
    return ArrayMap(mean * data.scales, [slopes / data.scales], [offsets])


def _decoder_inputs(data: Examples, encoder: Encoder, training: str) -> np.ndarray:
    """Predicted concepts or, for independent training, true ones with their blanks predicted."""
    replaced = np.isnan(data.labels) | (training == "sequential")
    concepts = np.array(data.labels, order="C")
    rows = np.flatnonzero(replaced.any(axis=1))
    for part, block in data.source.take(rows).blocks(width=concepts.shape[1]):
        predicted = encoder.read(block)
        concepts[rows[part]] = np.where(replaced[rows[part]], predicted, concepts[rows[part]])
    return concepts


def _try_on_new_rows(
    data: Examples, spec: EncoderSpec, C: np.ndarray | None, rng: np.random.Generator
) -> Trial:
    """See how the encoder errs on new rows, as a linear decoder and realignment have to.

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
    stand_in = _stand_in(spec, *sample.source.shape)
    encoder = stand_in.fit(sample.take(seen), 1.0 if C is None else C, rng).encoder
    predicted = encoder.over(sample.source, encoder.read)
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    return Trial(sample, predicted, weights, (seen, held))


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


def warn_of_copied_columns(data: Examples) -> None:
    """A correction to a concept that is a column of X reads as an edit of that column alone."""
    rows = np.linspace(0, len(data) - 1, min(len(data), COMPARED_ROWS)).astype(int)
    labels, target = data.labels[rows], data.target[rows]
    with_target = abs(correlations(target, labels)).T
    is_copy = with_target > COPY
    is_copied = is_copy.any(axis=1)
    if data.source is not data.target:
        is_copied |= (abs(correlations(data.source[rows], labels)) > COPY).any(axis=0)
    # Columns that are concepts themselves stay where those are set.
    with_others = with_target[:, ~is_copy.any(axis=0)].max(axis=1, initial=0)
    n_labelled = (~np.isnan(labels)).sum(axis=0).clip(min=1)
    if (carries := is_copied & (with_others > np.maximum(RELATED, 4 / n_labelled**0.5))).any():
        warn(
            f"{listing(np.array(data.schema.names, dtype=object)[carries], 4)} is a copy of a "
            "column of X, and goes with other columns. The decoder moves those along with it, so "
            "intervene, explain and counterfactual do not show what changing that column alone "
            "does. For that, edit the column and pass both versions to find_shortcuts with pairs=."
        )
