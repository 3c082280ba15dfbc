"""Fit ψc, ψy or both as nets, and hand them back as plain arrays in the data's own units."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import entr

from skanycbm._data.examples import Examples, Map
from skanycbm._nets.modules import Bottleneck, Decoder, Encoder, Perceptron
from skanycbm._nets.settings import Settings
from skanycbm._nets.training import seeded, train
from skanycbm._solvers.scaling import Scaling, fit_scaling

History = list[dict[str, Any]]
Arrays = dict[str, np.ndarray]


class _Reading:
    """ψc's side of training: its data, its module and the way back to original units."""

    def __init__(self, data: Examples, hidden: Sequence[int], settings: Settings) -> None:
        self.data, self.scaling = data, fit_scaling(data.source, data.weights)
        self.centre, self.spread = np.zeros((2, data.labels.shape[1]))
        for index in np.flatnonzero(data.schema.continuous & data.varies):
            self.centre[index] = np.nanmean(data.labels[:, index])
            self.spread[index] = np.nanstd(data.labels[:, index])
        self.spread[self.spread == 0] = 1
        sizes = [data.source.width, *hidden, data.labels.shape[1]]
        self.module = Encoder(sizes, data.schema, settings.dropout_rate(sizes[0]))
        sample = data.labels[:: len(data) // 2000 + 1, ~data.schema.continuous]
        entropy = np.nansum(entr(sample) + entr(1 - sample))
        self.module.floor = float(entropy) / len(sample) / sizes[-1]
        # Starting from the base rates spares rare concepts the first epochs.
        rates = data.rates.clip(0.01, 0.99)
        bias = np.where(data.schema.continuous, 0, np.log(rates / (1 - rates)))
        self.module.net.layers[-1].load_state_dict({"bias": torch.tensor(bias)}, strict=False)

    def load(self, rows: np.ndarray) -> Arrays:
        labels = (self.data.labels[rows] - self.centre) / self.spread
        known = ~np.isnan(labels)
        inputs = self.scaling.apply(self.data.source.read(rows))
        return {"inputs": inputs, "labels": np.where(known, labels, 0), "known": known}

    def export(self) -> Map:
        mean, gain = self.scaling.mean, self.scaling.gain
        return _export(self.module.net, mean, gain, self.centre, self.spread)


class _Writing:
    """ψy's side of training. Its loss is the share of the target's variance left unexplained."""

    def __init__(self, data: Examples, hidden: Sequence[int], intervention_prob: float) -> None:
        self.data, scaling = data, fit_scaling(data.target, data.weights)
        self.centre, self.spread = scaling.mean, _spreads(scaling)
        sizes = [data.labels.shape[1], *hidden, data.target.width]
        self.module = Decoder(sizes, data.schema, torch.tensor(data.rates), intervention_prob)

    def load(self, rows: np.ndarray) -> Arrays:
        targets = self.data.target.read(rows)
        targets -= self.centre
        targets /= self.spread
        truth = {"truth": self.data.labels[rows]} if self.module.intervention_prob else {}
        return {"targets": targets} | truth

    def export(self) -> Map:
        # A concept that never varied gets gain 0, since its weights are still random.
        return _export(self.module.net, self.data.rates, self.data.varies, self.centre, self.spread)


def _spreads(scaling: Scaling) -> np.ndarray:
    """What to divide each output by: one number, except for features on a scale far from the rest.

    An embedding's features share a unit, but a table's do not, and a column of incomes would
    otherwise leave nothing of the loss to a column of ratios.
    """
    deviations, varies = np.sqrt(scaling.variance), scaling.gain > 0
    if not varies.any():
        return np.ones(len(varies))
    top = min(deviations.max(), 10 * np.median(deviations[varies]))
    counted = deviations.clip(top / 1000, top)
    return np.where(varies, deviations / counted, 1e-3) * np.sqrt(np.mean(counted**2))


def _weights(data: Examples) -> Callable[[np.ndarray], Arrays]:
    weights = np.ones(len(data)) if data.weights is None else data.weights / data.weights.mean()
    return lambda rows: {"weights": weights[rows, None]}


def _export(
    net: Perceptron, mean: np.ndarray, gain: np.ndarray, centre: np.ndarray, spread: np.ndarray
) -> Map:
    """Fold the inputs' `gain` into the first layer and the outputs' units into the last."""
    arrays = [parameter.detach().cpu().numpy().copy() for parameter in net.parameters()]
    weights, biases = arrays[::2], arrays[1::2]
    weights[0] *= gain
    weights[-1] *= np.reshape(spread, (-1, 1))
    biases[-1] *= spread
    biases[-1] = biases[-1] + centre
    return Map(mean=mean, weights=weights, biases=biases)


def _merged(*loaders: Callable[[np.ndarray], Arrays]) -> Callable[[np.ndarray], Arrays]:
    return lambda rows: {name: cells for load in loaders for name, cells in load(rows).items()}


def fit_encoder(
    data: Examples, hidden: Sequence[int], settings: Settings, rng: np.random.Generator
) -> tuple[Map, History]:
    """Train ψc alone."""
    with seeded(rng, settings.device):
        reading = _Reading(data, hidden, settings)
        load = _merged(reading.load, _weights(data))
        history = train("encoder", reading.module, load, len(data), data.groups, settings, rng)
    return reading.export(), history


def fit_decoder(
    data: Examples,
    concepts: np.ndarray,
    hidden: Sequence[int],
    intervention_prob: float,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Map, History]:
    """Train ψy alone, from the given concept values."""
    with seeded(rng, settings.device):
        writing = _Writing(data, hidden, intervention_prob)
        load = _merged(lambda rows: {"inputs": concepts[rows]}, writing.load, _weights(data))
        history = train("decoder", writing.module, load, len(data), data.groups, settings, rng)
    return writing.export(), history


def fit_jointly(
    data: Examples,
    hidden: tuple[Sequence[int], Sequence[int]],
    reconstruction_weight: float,
    intervention_prob: float,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Map, Map, History]:
    """Train ψc and ψy as one net."""
    with seeded(rng, settings.device):
        reading = _Reading(data, hidden[0], settings)
        writing = _Writing(data, hidden[1], intervention_prob)
        module = Bottleneck(reading.module, writing.module, reconstruction_weight)
        load = _merged(reading.load, writing.load, _weights(data))
        history = train("joint", module, load, len(data), data.groups, settings, rng)
    return reading.export(), writing.export(), history
