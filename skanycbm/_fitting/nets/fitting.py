"""Train the encoder, the decoder or both as nets, on standardised inputs and outputs."""

import numpy as np
import torch
from scipy.special import entr, logit

from skanycbm._data.examples import Examples
from skanycbm._fitting.maps import ArrayMap, Map, ModuleMap
from skanycbm._fitting.nets.modules import DecoderNet, EncoderNet, JointNet, Perceptron, build
from skanycbm._fitting.nets.settings import (
    DECODER_EPOCHS,
    JOINT_EPOCHS,
    WIDE_LAYER,
    Architecture,
    Settings,
    encoder_epochs,
)
from skanycbm._fitting.nets.training import Arrays, History, seeded, train
from skanycbm._numerics.backend import from_tensor
from skanycbm._numerics.scaling import Damping, Scaling, fit_scaling

FEW_LABELS, MOST_NOISE_WEIGHT = 40_000, 3.0
"""Below this many rows × concepts, noisy labels get more weight decay, up to three times as much.

Both were chosen on validation rows of CEBaB and CUB. `benchmarks.anycbm.small_samples` checks them.
"""

FAINT = 0.1
"""The least standard deviation of any target as the decoder sees it; their mean variance is 1."""


def fit_encoder(
    data: Examples, architecture: Architecture, settings: Settings, rng: np.random.Generator
) -> tuple[Map, History]:
    with seeded(rng, settings.device):
        task = _EncoderTask(data, architecture, settings)
        epochs = encoder_epochs(*data.source.shape)
        history = train("encoder", task.module, [task.load], data, epochs, settings, rng)
    return task.result(), history


def fit_decoder(
    data: Examples,
    concepts: np.ndarray,
    architecture: Architecture,
    intervention_prob: float,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Map, History]:
    """Train the decoder alone, from the given concept values."""
    with seeded(rng, settings.device):
        task = _DecoderTask(data, architecture, intervention_prob)
        loads = [lambda rows: {"inputs": _standardised(data, concepts[rows])}, task.load]
        history = train("decoder", task.module, loads, data, DECODER_EPOCHS, settings, rng)
    return task.result(), history


def fit_jointly(
    data: Examples,
    architectures: tuple[Architecture, Architecture],
    reconstruction_weight: float,
    intervention_prob: float,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[Map, Map, History]:
    """Train the encoder and the decoder as one net."""
    with seeded(rng, settings.device):
        encoder = _EncoderTask(data, architectures[0], settings)
        decoder = _DecoderTask(data, architectures[1], intervention_prob)
        module = JointNet(encoder.module, decoder.module, reconstruction_weight)
        loads = [encoder.load, decoder.load]
        history = train("joint", module, loads, data, JOINT_EPOCHS, settings, rng)
    return encoder.result(), decoder.result(), history


def _standardised(data: Examples, concepts: np.ndarray) -> np.ndarray:
    """Continuous concepts with mean 0 and variance 1, and probabilities as they are."""
    return (concepts - data.means * data.schema.continuous) / data.scales


def _noise_weight(data: Examples) -> float:
    """How much more weight decay noisy labels get, for being few in a layer that can fit any."""
    scarcity = min(FEW_LABELS / data.labels.size, MOST_NOISE_WEIGHT)
    return max(scarcity * min(data.source.width / WIDE_LAYER, 1), 1.0)


class _EncoderTask:
    """The encoder's module, its batches and the way back to the data's own units."""

    def __init__(self, data: Examples, architecture: Architecture, settings: Settings) -> None:
        self.data, self.scaling = data, fit_scaling(data.source, data.weights)
        continuous, n_concepts = data.schema.continuous, data.labels.shape[1]
        net = build(architecture, data.source.width, n_concepts, "encoder")
        self.damping: Damping | None = None
        if isinstance(net, Perceptron):
            self.damping = Damping.of(data.source, self.scaling)
            # Starting from the base rates spares rare concepts the first epochs.
            bias = np.where(continuous, 0, logit(data.means.clip(0.01, 0.99)))
            net.layers[-1].load_state_dict({"bias": torch.tensor(bias)}, strict=False)
        sample = data.labels[:: len(data) // 2000 + 1, ~continuous]
        floor = float(np.nansum(entr(sample) + entr(1 - sample))) / len(sample) / n_concepts
        dropout = settings.dropout_rate(data.source.width)
        self.module = EncoderNet(net, data.schema, dropout, floor, _noise_weight(data))

    def load(self, rows: np.ndarray) -> Arrays:
        labels = _standardised(self.data, self.data.labels[rows])
        known = ~np.isnan(labels)
        inputs = self.scaling.apply(self.data.source[rows])
        if self.damping is not None:
            inputs = self.damping(inputs)
        return {"inputs": inputs, "labels": np.where(known, labels, 0), "known": known}

    def result(self) -> Map:
        data, scaling, net = self.data, self.scaling, self.module.net
        if self.damping is not None:
            # The map is symmetric, so damping the first layer's weights does what it did to inputs.
            weight = from_tensor(next(net.parameters()))
            weight[:] = self.damping(weight)
        offset = data.means * data.schema.continuous
        return _without_torch(ModuleMap(net, scaling.mean, scaling.gain, data.scales, offset))


class _DecoderTask:
    """The same for the decoder, whose loss is the share of the target's variance unexplained."""

    def __init__(
        self, data: Examples, architecture: Architecture, intervention_prob: float
    ) -> None:
        self.data, scaling = data, fit_scaling(data.target, data.weights)
        scale = _output_scales(scaling)
        # Adam's steps have one size for all outputs, and would drown a faint feature in noise. Such
        # a feature is magnified for the net, and shrunk again in the loss.
        faintness = np.where(scaling.gain > 0, np.sqrt(scaling.variance) / scale / FAINT, 1)
        shrink = faintness.clip(max=1)
        self.offset, self.scale = scaling.mean, scale * shrink
        net = build(architecture, data.labels.shape[1], data.target.width, "decoder")
        centre = torch.tensor(_standardised(data, data.means))
        self.module = DecoderNet(net, data.schema, centre, torch.tensor(shrink), intervention_prob)

    def load(self, rows: np.ndarray) -> Arrays:
        targets = self.data.target[rows]
        targets -= self.offset
        targets /= self.scale
        if not self.module.intervention_prob:
            return {"targets": targets}
        return {"targets": targets, "truth": _standardised(self.data, self.data.labels[rows])}

    def result(self) -> Map:
        # A concept that never varied gets gain 0, since its weights are still random.
        gain = self.data.varies / self.data.scales
        trained = ModuleMap(self.module.net, self.data.means, gain, self.scale, self.offset)
        return _without_torch(trained)


def _output_scales(scaling: Scaling) -> np.ndarray:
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


def _without_torch(trained: ModuleMap) -> Map:
    """A built-in net as arrays. A user's stays a module."""
    if not isinstance(trained.net, Perceptron):
        return trained
    arrays = [from_tensor(parameter).copy() for parameter in trained.net.parameters()]
    weights, biases = arrays[::2], arrays[1::2]
    weights[0] *= trained.gain
    weights[-1] *= trained.scale[:, None]
    biases[-1] *= trained.scale
    biases[-1] = biases[-1] + trained.offset
    return ArrayMap(trained.mean, weights, biases)
