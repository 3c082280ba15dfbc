"""The fits of a probing study as joblib tasks, and what is kept of each layer's scores."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from scipy.special import ndtr

from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import Examples
from skanycbm._data.stack import LayerStack, bare_layer, layer_of
from skanycbm._fitting.encoder import constants
from skanycbm._messages.progress import progress
from skanycbm._numerics import blocks
from skanycbm._numerics.linear.problem import FEW_CONCEPTS
from skanycbm._numerics.stats import folded, intervals
from skanycbm._numerics.stats.folded import Fold, FoldedScore
from skanycbm._numerics.stats.significance import rank_statistic
from skanycbm._numerics.threads import ParallelMap, one_thread_each
from skanycbm._probing.sweep.plan import Plan
from skanycbm._probing.sweep.probes import FittedProbe, Probe, Training

CATEGORY_COLUMNS = [
    *("layer", "concept_group", "accuracy", "accuracy_low", "accuracy_high"),
    *("macro_f1", "macro_f1_low", "macro_f1_high", "n_labelled", "majority"),
]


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
    coef: np.ndarray | None
    """NaN for a concept that was not learnt, as is `C`."""
    C: np.ndarray


class Summary(NamedTuple):
    estimate: FoldedScore
    p_value: np.ndarray
    average_precision: np.ndarray
    r2: np.ndarray
    constant: bool
    C: np.ndarray
    directions: np.ndarray | None
    categories: list[tuple[Any, ...]]
    """`CATEGORY_COLUMNS` without the layer."""


def sweep(
    studies: Sequence[tuple[Plan, Layer]], name: str, n_jobs: int | None, verbose: bool | None
) -> Iterator[list[FoldScores]]:
    """Yield each study's folds as they finish, so that only a few layers' scores are ever held."""
    plan = studies[0][0]
    n_folds = len(plan.splits)
    together = plan.probe.shares_work and len(plan.schema.names) < FEW_CONCEPTS
    parts = [range(n_folds)] if together else [range(fold, fold + 1) for fold in range(n_folds)]
    tasks = [(*study, folds) for study in studies for folds in parts]
    widest = max(layer.embeddings().width for _, layer in studies)
    is_light = plan.probe.uses_our_threads and blocks.is_light(len(plan.rows), widest)
    on_threads = is_light and not together and effective_n_jobs(n_jobs) == 1
    with progress(name, verbose, total=len(studies) * n_folds, unit="fold") as bar:
        done: list[FoldScores] = []
        for result in _on_threads(tasks) if on_threads else _on_workers(tasks, n_jobs):
            bar.update(len(result))
            done += result
            if len(done) == n_folds:
                yield done
                done = []


def _on_threads(tasks: Sequence[tuple[Any, ...]]) -> Iterator[list[FoldScores]]:
    with one_thread_each() as parallel:
        yield from parallel(lambda task: fit_folds(*task), tasks)


def _on_workers(tasks: Sequence[tuple[Any, ...]], n_jobs: int | None) -> Iterable[list[FoldScores]]:
    # A lone task would have a process's share of the cores, where here it has them all.
    prefer = "threads" if len(tasks) == 1 else None
    workers = partial(Parallel, n_jobs=n_jobs, batch_size=1, prefer=prefer)
    try:
        parallel = workers(return_as="generator")
    except ValueError:  # Some backends cannot stream their results.
        parallel = workers()
    # Dask scatters bare array arguments, and loses them with a worker; inside objects it does not.
    return parallel(delayed(fit_folds)(*task) for task in tasks)


def fit_folds(plan: Plan, layer: Layer, folds: Sequence[int]) -> list[FoldScores]:
    data, tests = plan.examples(layer.embeddings()), [test for _, test in plan.splits]
    wanted = {}
    for fold in folds:
        train, rng = plan.splits[fold][0], np.random.default_rng(plan.seeds[fold])
        wanted[fold, "all"] = train, rng
        if fold and layer.argument == "X":
            earlier = np.intersect1d(train, np.hstack(tests[:fold]))
            if len(earlier) < len(train):
                wanted[fold, "earlier"] = earlier, rng
    probes = dict(zip(wanted, _fit(plan.probe, data, list(wanted.values())), strict=True))
    scores: dict[tuple[int, str, int], np.ndarray] = {}
    # One BLAS thread gives the same last bits, and so the same ties, for any n_jobs.
    with one_thread_each() if plan.probe.is_ours else nullcontext(map) as parallel:
        for tested, rows in enumerate(tests):
            keys = [(tested, "all"), (tested, "earlier"), ((tested - 1) % len(tests), "all")]
            if keys := [key for key in keys if key in probes]:
                ranked = _rank([probes[key] for key in keys], data, rows, parallel)
                scores |= {(*key, tested): part for key, part in zip(keys, ranked, strict=True)}
    results, constant = [], data.source.is_constant()
    for fold in folds:
        held_out, following = (scores[fold, "all", j] for j in (fold, (fold + 1) % len(tests)))
        forward = scores.get((fold, "earlier", fold), held_out)
        forward_scores = forward if fold and layer.argument == "X" else None
        _, coef, C = probes[fold, "all"]
        C = np.full(len(held_out), np.nan) if C is None else C
        results.append(FoldScores(held_out, following, forward_scores, constant, coef, C))
    return results


def _fit(
    probe: Probe, data: Examples, wanted: list[tuple[np.ndarray, np.random.Generator]]
) -> list[FittedProbe]:
    """Standardise, choose C and fit, each time on its own rows alone."""
    trainings = [Training(rows, data.take(rows), rng) for rows, rng in wanted]
    teaching = {
        place: training
        for place, training in enumerate(trainings)
        if len(train := training.data) and train.varies.any() and not train.source.is_constant()
    }
    fitted = dict(zip(teaching, probe.fit_all(data, [*teaching.values()]), strict=True))
    return [_where_learnt(fitted.get(place), part.data) for place, part in enumerate(trainings)]


def _where_learnt(fitted: FittedProbe | None, train: Examples) -> FittedProbe:
    """A concept that the rows could not teach scores a constant, and its `coef` and `C` are NaN."""
    usual = constants(train)
    if fitted is None:
        return FittedProbe(lambda block: np.tile(usual, (len(block), 1)))
    (rank, coef, C), learnt = fitted, train.varies
    return FittedProbe(
        lambda block: np.where(learnt, rank(block), usual),
        None if coef is None else np.where(learnt[:, None], coef, np.nan),
        None if C is None else np.where(learnt, C, np.nan),
    )


def _rank(
    probes: list[FittedProbe], data: Examples, test: np.ndarray, parallel: ParallelMap
) -> np.ndarray:
    """``(n_probes, n_concepts, n_samples)`` scores, from one reading of the `test` rows."""
    source = data.source.take(test)
    scores = np.empty((len(probes), data.labels.shape[1], len(test)))

    def fill(rows: slice) -> None:
        block = source[rows]
        for index, probe in enumerate(probes):
            scores[index, :, rows] = probe.rank(block).T

    width = max(source.width, scores.shape[1])
    list(parallel(fill, blocks.cuts(len(source), blocks.block_length(8 * width))))
    return scores


def summarise(plan: Plan, folds: list[Fold], scores: list[FoldScores]) -> Summary:
    held_out = [part.held_out for part in scores]
    other_scores = [scores[index - 1].following for index in range(len(scores))]
    estimate = folded.estimate(folds, held_out, other_scores)
    forward = [part.forward for part in scores if part.forward is not None]
    p_value = np.nan_to_num(ndtr(-rank_statistic(folds[1:], forward)), nan=1) if forward else np.nan
    unscored = np.isnan(estimate.score)
    coefs = [part.coef for part in scores if part.coef is not None]
    C = np.ma.median(np.ma.masked_invalid([part.C for part in scores]), axis=0).filled(np.nan)
    return Summary(
        estimate,
        np.where(unscored, np.nan, p_value),
        folded.average_precision(folds, held_out, estimate.fold_pairs),
        np.where(unscored, np.nan, folded.r_squared(folds, held_out)),
        scores[0].constant,
        C,
        folded.ratio(np.nansum(coefs, axis=0), np.isfinite(coefs).sum(axis=0)) if coefs else None,
        list(_categories(plan, held_out)),
    )


def _categories(plan: Plan, held_out: list[np.ndarray]) -> Iterator[tuple[Any, ...]]:
    rows = np.hstack([test for _, test in plan.splits])
    for name, levels in zip(plan.schema.categories, plan.schema.exclusive, strict=True):
        labels = plan.labels[rows, levels]
        if (known := ~np.isnan(labels[:, 0])).any():
            predicted = np.hstack([part[levels].argmax(axis=0) for part in held_out])
            units = None if plan.groups is None else plan.groups[rows][known]
            truth, predicted = labels[known].argmax(axis=1), predicted[known]
            accuracy = intervals.share(truth == predicted, None, units)
            scores = *accuracy, *intervals.macro_f1(truth, predicted, units)
            yield name, *scores, known.sum(), labels[known].mean(axis=0, dtype=float).max()
