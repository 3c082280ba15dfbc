"""The map from embeddings to concepts, ψc in the paper: fitting it, and reading with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import logit

from skanycbm._data.concepts.schema import Schema
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import Examples
from skanycbm._data.folds import make_splits
from skanycbm._fitting.maps import ArrayMap, Map, load_map
from skanycbm._fitting.nets.settings import Architecture, Settings
from skanycbm._messages.progress import progress
from skanycbm._numerics.backend import Backend
from skanycbm._numerics.linear.fit import fit_linear
from skanycbm._numerics.linear.problem import Data, Fit, Penalty
from skanycbm._numerics.linear.search import SMALL_SAMPLE
from skanycbm._numerics.solvers.closed_forms import fit_mean_difference

MOST_ROUNDS = 3
"""A small sample is shuffled into folds up to this many times, to steady the choice of C."""

CERTAIN = 1000.0
"""A logit whose probability is exactly 1 in double precision."""

ENCODER_PARAMETERS = """\
    C : float or "auto", default="auto"
        Inverse strength of a linear encoder's penalty, as in `LogisticRegression`. "auto" gives
        each concept the power of ten from 1e-4 to 100 with the least held-out loss. On up to 500
        rows, and fewer than two for each feature, it goes higher where that clearly ranks better.
    cv : int, splitter or list of splits, default=3
        The folds for ``C="auto"``. A number shuffles the rows, up to three times for such a small
        sample, and keeps `groups` together.
    concept_types : str or dict, default=None
        "binary", "categorical" or "continuous", for all columns or by column name. Otherwise
        values in [0, 1], booleans and yes/no are binary, and text is categorical."""


def constants(data: Examples) -> np.ndarray:
    """The score of each concept for an encoder that has learnt nothing."""
    log_odds = logit(data.means).clip(-CERTAIN, CERTAIN)
    return np.where(data.schema.continuous, data.means, log_odds)


@dataclass(frozen=True)
class Encoder:
    """`against_rest` says that a category's levels were each fitted alone."""

    schema: Schema
    map: Map
    against_rest: bool

    @classmethod
    def fitted(cls, data: Examples, fitted: Map, *, against_rest: bool) -> Self:
        """Each concept that has one observed value is made to predict exactly that value."""
        return cls(data.schema, fitted.with_constants(~data.varies, constants(data)), against_rest)

    @classmethod
    def load(cls, schema: Schema, stored: dict[str, Any]) -> Self:
        return cls(schema, load_map(stored["map"]), stored["against_rest"])

    def stored(self) -> dict[str, Any]:
        return {"map": self.map.stored(), "against_rest": self.against_rest}

    def read(self, block: np.ndarray) -> np.ndarray:
        """Concept probabilities for a block of rows; continuous concepts keep their own units."""
        return self.schema.link(self.map(block), self.against_rest)

    def rank(self, block: np.ndarray) -> np.ndarray:
        """Scores in the order of `read`'s, without the ties of probabilities that round to 1."""
        scores = self.map(block)
        return self.schema.by_kind(
            lambda kind, members: kind.log_odds(scores[:, members], self.against_rest)
        )

    def over(self, source: Embeddings, method: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`read`, `rank` or `map`, for every row of a layer."""
        return source.map(method, len(self.schema.names))


class EncoderFit(NamedTuple):
    encoder: Encoder
    history: list[dict[str, Any]]
    n_iter: int
    C: np.ndarray | None = None
    scales: np.ndarray | float = 1.0
    """From the map's scores to those of `coef_`."""


@dataclass(frozen=True)
class EncoderSpec:
    """How to fit an encoder. `C` and `cv` apply to a linear one, and `settings` to a net."""

    architecture: Architecture
    C: float | str
    cv: Any
    settings: Settings
    method: str = "logistic"

    @property
    def is_penalised(self) -> bool:
        """Whether it is fitted by the linear solver."""
        return self.architecture.is_linear and self.method == "logistic"

    def penalty(self, data: Examples, rng: np.random.Generator) -> Penalty:
        """`C`, or splits of the usable rows. A splitter sees all of `data`, as the user does."""
        if not self.is_penalised:
            return 1.0
        if not isinstance(self.C, str):
            return float(self.C)
        strata = data.schema.strata(data.labels)
        rows, n_rounds = data.usable_rows, 1
        if isinstance(self.cv, Integral) and len(rows) < 2 * data.source.width:
            n_rounds = min(SMALL_SAMPLE // len(rows) + 1, MOST_ROUNDS)
        rounds = (make_splits(self.cv, rows, strata, data.groups, rng) for _ in range(n_rounds))
        if not (splits := [split for splits in rounds for split in splits]):
            raise ValueError(
                "C='auto' needs labelled rows on both sides of a split, but cv gives none: X may "
                "have only 1 sample or 1 group with labels, or cv is a generator that was used up. "
                "Add rows, pass cv as a list, or pass a number as C."
            )
        return splits

    def fit(self, data: Examples, penalty: Penalty, rng: np.random.Generator) -> EncoderFit:
        """Fit on rows that are all usable."""
        if self.is_penalised:
            return self.fit_linear(data, [Fit(np.arange(len(data)), penalty)])[0]
        if self.architecture.is_linear:
            mean, slopes, offsets, scales = fit_mean_difference(
                data.source, data.labels, data.schema.continuous, data.weights
            )
            encoder = Encoder.fitted(data, ArrayMap(mean, [slopes], [offsets]), against_rest=True)
            return EncoderFit(encoder, [], n_iter=1, scales=scales)
        from skanycbm._fitting.nets.fitting import fit_encoder

        net, history = fit_encoder(data, self.architecture, self.settings, rng)
        return EncoderFit(Encoder.fitted(data, net, against_rest=False), history, len(history))

    def fit_linear(self, data: Examples, fits: Sequence[Fit]) -> list[EncoderFit]:
        """Linear fits on several sets of usable rows, which share what work they can."""
        arrays = Data(data.source, data.labels.T, data.schema.continuous, data.weights)
        total = len(data.schema.names) * len(fits)
        backend = Backend.on(self.settings.device)
        with progress("encoder", self.settings.verbose, total=total, unit="concept") as bar:
            solved = fit_linear(arrays, fits, backend, bar.update)
        encoders = []
        for (rows, _), fit in zip(fits, solved, strict=True):
            linear = ArrayMap(fit.mean, [fit.slopes], [fit.offsets])
            encoder = Encoder.fitted(data.take(rows), linear, against_rest=True)
            encoders.append(EncoderFit(encoder, [], int(fit.n_iter.max(initial=1)), fit.C))
        return encoders
