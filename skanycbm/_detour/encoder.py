"""ψc, whether linear or a net: fitting it and reading concepts with it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from scipy.special import logit
from tqdm.auto import tqdm

from skanycbm._concepts.schema import Schema
from skanycbm._data.examples import Examples, Map
from skanycbm._data.folds import Split
from skanycbm._detour import maps
from skanycbm._nets.settings import Settings
from skanycbm._solvers.backend import Backend
from skanycbm._solvers.linear import fit_linear

CERTAIN = 1000.0
"""A logit whose probability is exactly 1 in double precision."""


class Encoder(TypedDict):
    """A fitted ψc. `against_rest` says that a category's levels were each fitted alone."""

    map: Map
    against_rest: bool


class EncoderFit(NamedTuple):
    encoder: Encoder
    C: np.ndarray | None
    n_iter: int
    history: list[dict[str, Any]]


def fit_encoder(
    data: Examples,
    hidden: Sequence[int],
    C: float | np.ndarray | list[Split],
    settings: Settings,
    rng: np.random.Generator,
) -> EncoderFit:
    """Fit a net with these `hidden` layers or, without any, a linear map with this `C`."""
    if hidden:
        from skanycbm._nets import fitting

        net, history = fitting.fit_encoder(data, hidden, settings, rng)
        return EncoderFit(finish(net, data, against_rest=False), None, len(history), history)
    backend, n_concepts = Backend.on(settings.device), len(data.schema.names)
    with tqdm(
        total=n_concepts, desc="encoder", unit="concept", disable=not settings.verbose
    ) as bar:
        fit = fit_linear(
            data.source, data.labels, data.weights, data.schema.continuous, C, backend, bar.update
        )
    linear = Map(mean=fit.mean, weights=[fit.slopes], biases=[fit.offsets])
    return EncoderFit(finish(linear, data, against_rest=True), fit.C, max(fit.n_iter, 1), [])


def finish(fitted: Map, data: Examples, *, against_rest: bool) -> Encoder:
    """Make each concept that has one observed value predict exactly that value."""
    fitted["biases"][-1] = fitted["biases"][-1].astype(float)
    if not data.varies.all():
        scores = np.where(
            data.schema.continuous, data.rates, logit(data.rates).clip(-CERTAIN, CERTAIN)
        )
        fitted["weights"][-1][~data.varies] = 0
        fitted["biases"][-1][~data.varies] = scores[~data.varies]
    return Encoder(map=fitted, against_rest=against_rest)


def read(encoder: Encoder, schema: Schema, block: np.ndarray) -> np.ndarray:
    """Concept probabilities for a block of rows; continuous concepts keep their own units."""
    scores = maps.forward(encoder["map"], block)
    values = maps.probabilities(scores, schema.exclusive, against_rest=encoder["against_rest"])
    values[:, schema.continuous] = scores[:, schema.continuous]
    return values


def rank(encoder: Encoder, schema: Schema, block: np.ndarray) -> np.ndarray:
    """Scores in the order of `read`'s, but without the ties of probabilities that round to 1."""
    scores = maps.forward(encoder["map"], block)
    return maps.log_odds(scores, schema.exclusive, against_rest=encoder["against_rest"])
