"""The fits of a probing study, one joblib task per layer and fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from tqdm.auto import tqdm

from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import Examples
from skanycbm._data.folds import Split
from skanycbm._data.stack import LayerStack
from skanycbm._detour import encoder
from skanycbm._estimators.base import gather
from skanycbm._estimators.parameters import layer_sizes
from skanycbm._estimators.probe import ConceptProbe
from skanycbm._solvers.threads import one_thread_each
from skanycbm._studies.probing.plan import Plan


@dataclass(frozen=True)
class Layer:
    """A stack of one layer, and the argument that it came by."""

    stack: LayerStack
    argument: str

    @classmethod
    def of(cls, stack: LayerStack, name: str, argument: str) -> "Layer":
        narrow = LayerStack(stack, names=[name])
        # The plan has the labels already, so the table need not travel with every task.
        narrow._concepts, narrow._ids, narrow._stored = None, None, frozenset()
        return cls(narrow, argument)

    def embeddings(self) -> Embeddings:
        (name,) = self.stack.names
        label = name if name == self.argument else f"Layer {name!r} of {self.argument}"
        return replace(self.stack._embeddings(name), label=label)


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
    source = layer.embeddings().take(plan.rows)
    data = Examples(source, source, plan.labels, plan.schema, None, plan.groups)
    (train, test), (_, following) = plan.splits[fold], plan.splits[(fold + 1) % len(plan.splits)]
    rng = np.random.default_rng(plan.seeds[fold])
    fitted = _fit(plan.probe, data, train, rng)
    held_out, forward = _rank(fitted, data, test), None
    if fold and layer.argument == "X":
        earlier = np.intersect1d(train, np.hstack([rows for _, rows in plan.splits[:fold]]))
        same = len(earlier) == len(train)
        forward = held_out if same else _rank(_fit(plan.probe, data, earlier, rng), data, test)
    return FoldScores(held_out, _rank(fitted, data, following), forward, _is_constant(source))


class _Fitted(NamedTuple):
    """Concepts that are not `learnt` are predicted as their training `rates`."""

    encoder: encoder.Encoder | None
    learnt: np.ndarray
    rates: np.ndarray


def _fit(
    probe: ConceptProbe, data: Examples, rows: np.ndarray, rng: np.random.Generator
) -> _Fitted:
    """Standardise, choose C and fit, on these rows alone."""
    nothing = np.zeros(len(data.schema.names), dtype=bool)
    if len(rows) == 0:
        return _Fitted(None, nothing, np.zeros(len(nothing)))
    train, hidden = data.take(rows), layer_sizes(probe.hidden_layer_sizes)
    if not train.varies.any() or _is_constant(train.source):
        return _Fitted(None, nothing, train.rates)
    C = 1.0 if hidden else _strength(probe, train, rng)
    fit = encoder.fit_encoder(train, hidden, C, probe._settings(), rng)
    return _Fitted(fit.encoder, train.varies, train.rates)


def _strength(
    probe: ConceptProbe, train: Examples, rng: np.random.Generator
) -> float | list[Split]:
    if probe.C == "auto" and train.groups is not None and np.ptp(train.groups) == 0:
        # The forward test may begin with one group, which leaves nothing to hold out.
        return 1.0
    try:
        return probe._strength(train, np.arange(len(train)), rng)
    except ValueError as error:
        raise ValueError(
            f"probe.cv cannot split {len(train)} training rows to choose C; the forward test "
            "starts from a single fold. Give the probe a number as cv, or a number as C. "
            f"The cause: {error.__cause__ or error}"
        ) from error


def _rank(fitted: _Fitted, data: Examples, rows: np.ndarray) -> np.ndarray:
    source, schema = data.source.take(rows), data.schema
    if fitted.encoder is None:
        return np.repeat(fitted.rates[:, None], len(rows), axis=1)
    # One BLAS thread gives the same last bits, and so the same ties, for any n_jobs.
    with one_thread_each():
        blocks = source.blocks(width=len(schema.names))
        parts = ((cut, encoder.rank(fitted.encoder, schema, block)) for cut, block in blocks)
        scores = gather(parts, len(rows))
    scores[:, ~fitted.learnt] = fitted.rates[~fitted.learnt]
    return np.ascontiguousarray(scores.T)


def _is_constant(source: Embeddings) -> bool:
    first = source.read(slice(1))
    if (source.read(slice(64)) != first).any():
        return False
    return all((block == first).all() for _, block in source.blocks())
