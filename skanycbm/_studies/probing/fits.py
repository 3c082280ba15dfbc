"""The fits of a probing study, one joblib task per layer and fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from tqdm.auto import tqdm

from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import Examples
from skanycbm._data.stack import LayerStack, bare_layer, layer_of
from skanycbm._detour.encoder import Encoder, EncoderSpec, Penalty
from skanycbm._solvers.threads import one_thread_each
from skanycbm._studies.probing.plan import Plan


@dataclass(frozen=True)
class Layer:
    """A stack of one layer, and the argument that it came by."""

    stack: LayerStack
    argument: str

    @classmethod
    def of(cls, stack: LayerStack, name: str, argument: str) -> "Layer":
        # The plan has the labels already, so the table need not travel with every task.
        return cls(bare_layer(stack, name), argument)

    def embeddings(self) -> Embeddings:
        (name,) = self.stack.names
        label = name if name == self.argument else f"Layer {name!r} of {self.argument}"
        return replace(layer_of(self.stack, name), label=label)


class FoldScores(NamedTuple):
    """Scores of shape ``(n_concepts, n_samples)`` from one task."""

    held_out: np.ndarray
    following: np.ndarray
    """The same probe's scores for the next fold."""
    forward: np.ndarray | None
    """This fold's scores from a probe of earlier folds; None for the first, and for a baseline."""
    constant: bool


def sweep(
    plan: Plan, layers: Sequence[Layer], n_jobs: int | None, verbose: bool
) -> Iterator[list[FoldScores]]:
    """Yield each layer's folds as they finish, so that only a few layers' scores are ever held."""
    n_folds = len(plan.splits)
    # Dask scatters bare array arguments, and loses them with a worker; inside objects it does not.
    tasks = (delayed(fit_fold)(plan, layer, fold) for layer in layers for fold in range(n_folds))
    try:
        parallel = Parallel(n_jobs=n_jobs, batch_size=1, return_as="generator")
    except ValueError:  # Some backends cannot stream their results.
        parallel = Parallel(n_jobs=n_jobs, batch_size=1)
    total = len(layers) * n_folds
    with tqdm(total=total, desc="probe_layers", unit="fold", disable=not verbose) as bar:
        done = []
        for result in parallel(tasks):
            bar.update()
            done.append(result)
            if len(done) == n_folds:
                yield done
                done = []


def fit_fold(plan: Plan, layer: Layer, fold: int) -> FoldScores:
    data = plan.examples(layer.embeddings())
    (train, test), (_, following) = plan.splits[fold], plan.splits[(fold + 1) % len(plan.splits)]
    rng = np.random.default_rng(plan.seeds[fold])
    fitted = fit_probe(plan.probe, data, train, rng)
    held_out, forward = fitted.rank(data.source.take(test)), None
    if fold and layer.argument == "X":
        earlier = np.intersect1d(train, np.hstack([rows for _, rows in plan.splits[:fold]]))
        forward = held_out
        if len(earlier) < len(train):
            forward = fit_probe(plan.probe, data, earlier, rng).rank(data.source.take(test))
    next_scores = fitted.rank(data.source.take(following))
    return FoldScores(held_out, next_scores, forward, data.source.is_constant())


class FittedProbe(NamedTuple):
    """Concepts that are not `learnt` are predicted as their training `means`."""

    encoder: Encoder | None
    learnt: np.ndarray
    means: np.ndarray

    def rank(self, source: Embeddings) -> np.ndarray:
        """``(n_concepts, n_samples)`` scores."""
        if self.encoder is None:
            return np.repeat(self.means[:, None], len(source), axis=1)
        # One BLAS thread gives the same last bits, and so the same ties, for any n_jobs.
        with one_thread_each():
            scores = self.encoder.over(source, self.encoder.rank)
        scores[:, ~self.learnt] = self.means[~self.learnt]
        return np.ascontiguousarray(scores.T)


def fit_probe(
    probe: EncoderSpec, data: Examples, rows: np.ndarray, rng: np.random.Generator
) -> FittedProbe:
    """Standardise, choose C and fit, on these rows alone."""
    nothing = np.zeros(len(data.schema.names), dtype=bool)
    if len(rows) == 0:
        return FittedProbe(None, nothing, np.zeros(len(nothing)))
    train = data.take(rows)
    if not train.varies.any() or train.source.is_constant():
        return FittedProbe(None, nothing, train.means)
    fit = probe.fit(train, _penalty(probe, train, rng), rng)
    return FittedProbe(fit.encoder, train.varies, train.means)


def _penalty(probe: EncoderSpec, train: Examples, rng: np.random.Generator) -> Penalty:
    if probe.C == "auto" and train.groups is not None and np.ptp(train.groups) == 0:
        # The forward test may begin with one group, which leaves nothing to hold out.
        return 1.0
    try:
        return probe.penalty(train, rng)
    except ValueError as error:
        raise ValueError(
            f"probe.cv cannot split {len(train)} training rows to choose C; the forward test "
            "starts from a single fold. Give the probe a number as cv, or a number as C. "
            f"The cause: {error.__cause__ or error}"
        ) from error
