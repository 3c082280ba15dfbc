"""Which concepts does each layer encode?"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._messages.wording import warn
from skanycbm._numerics.stats import folded
from skanycbm._numerics.stats.folded import FoldedScore
from skanycbm._numerics.stats.significance import adjust
from skanycbm._probing.layers.result import ProbingResult
from skanycbm._probing.sweep.cautions import empty_comparisons, repeated_rows, too_few_groups
from skanycbm._probing.sweep.fits import CATEGORY_COLUMNS, Layer, Summary, summarise, sweep
from skanycbm._probing.sweep.plan import (
    Plan,
    check_baseline,
    check_options,
    choose_layers,
    make_plan,
)


def probe_layers(
    X: Any,
    concepts: Any = None,
    *,
    layers: Sequence[str] | str | None = None,
    probe: Any = None,
    concept_types: str | Mapping[str, str] | None = None,
    baseline: Any = None,
    cv: Any = 5,
    groups: Any = None,
    alpha: float = 0.05,
    correction: str | None = "fdr_bh",
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: bool | None = False,
) -> ProbingResult:
    """Find which concepts can be read from each layer, with intervals and corrected p-values.

    A score is the ROC AUC (for a continuous concept, the concordance) within each test fold,
    averaged with the folds' numbers of comparable pairs as weights. A p-value comes from a forward
    rank test, in which each fold is ranked by a probe fitted on the folds before it. Everything is
    standardised, tuned and fitted on training rows only.

    Parameters
    ----------
    X : LayerStack or array of shape (n_samples, n_features)
        Embeddings. An array is one layer, named "X".
    concepts : DataFrame or array of shape (n_samples, n_columns), default=None
        The concept table, aligned with X by position; by default the stack's. A blank cell is not
        labelled.
    layers : str or list of str, default=None
        The layers to probe, in this order; by default all.
    probe : ConceptProbe or scikit-learn classifier or regressor, default=None
        By default ``ConceptProbe()``, whose `layer` does not apply. Any other estimator is cloned
        for each concept, and gets the embeddings as they are. It is never modified.
    concept_types : str or dict, default=None
        "binary", "categorical" or "continuous", for all columns or by column name. It wins over
        the probe's own.
    baseline : LayerStack or array of shape (n_samples, n_features), default=None
        Other embeddings of the same rows, probed on the same folds: an untrained copy, input
        features or a second model. A stack is matched by layer name; an array serves all layers.
    cv : int, splitter or list of splits, default=5
        Folds whose test rows partition the rows. A number shuffles, keeps `groups` and copies of
        a row together, and spreads rare labels evenly. A splitter gets the first column as y.
    groups : array of shape (n_samples,), default=None
        Marks related rows (one patient, one species). They stay in one fold, and count as one
        observation in intervals and tests.
    alpha : float, default=0.05
        A concept is `encoded` where its adjusted p-value is below this. Intervals are always 95%.
    correction : {"fdr_bh", "fdr_by", "holm", "bonferroni"} or None, default="fdr_bh"
        The correction over the whole table. The first two bound the expected share of false
        findings, and the next two the chance of any.
    n_jobs : int, default=None
        joblib workers, each taking a layer, or one fold of it, at a time. The result is the same.
    random_state : int, RandomState or Generator, default=None
        Seeds the folds and the probes; by default the probe's own does.
    verbose : bool or None, default=False
        Show a progress bar. None shows it only in a terminal or a notebook.

    Returns
    -------
    ProbingResult
        With `table`, `best_layer`, `directions`, `category_scores`, `plot`, `to_html` and more.

    Warns
    -----
    UserWarning
        Of related rows that are not kept together, of groups too few for a test, and once for all
        constant layers and concepts that do not vary in some fold. `cautions` keeps the texts.

    Examples
    --------
    >>> import numpy as np
    >>> from skanycbm import LayerStack
    >>> early, late = np.random.default_rng(0).normal(size=(2, 300, 8))
    >>> stack = LayerStack({"early": early, "late": late})
    >>> result = probe_layers(stack, {"round": late[:, 0] > 0}, random_state=0)
    >>> result.best_layer
    {'round': 'late'}
    >>> result.table[["layer", "concept", "encoded"]]
       layer concept  encoded
    0  early   round    False
    1   late   round     True
    """
    check_options(alpha, correction, n_jobs, verbose)
    stack = choose_layers(X, layers)
    sources = [Layer.of(stack, name, "X") for name in stack.names]
    if baseline is not None:
        baseline = check_baseline(baseline, stack)
        sources += [Layer.of(baseline, name, "baseline") for name in baseline.names]
    plan = make_plan(stack, concepts, probe, concept_types, cv, groups, random_state)
    cautions: list[str] = []

    def note(caution: str | None) -> None:
        if caution:
            cautions.append(str(caution))
            warn(caution)

    note(plan.caution)
    note(repeated_rows(plan.labels, plan.schema) if plan.n_groups is None else None)
    folds = [
        folded.make_fold(plan.test_labels(fold), plan.schema.continuous, plan.units[test])
        for fold, (_, test) in enumerate(plan.splits)
    ]
    fitted = sweep([(plan, source) for source in sources], "probe_layers", n_jobs, verbose)
    summaries = [summarise(plan, folds, scores) for scores in fitted]
    by_layer = dict(zip(stack.names, summaries, strict=False))
    baselines = summaries[len(by_layer) :]
    constant = [name for name, summary in by_layer.items() if summary.constant]
    note(empty_comparisons(plan.schema.names, summaries[0].estimate.fold_pairs, constant))
    table, best_layer = _tabulate(plan, by_layer, alpha, correction)
    note(None if plan.n_groups is None else too_few_groups(table, plan.units))
    if baseline is not None:
        table = table.assign(**_gains(by_layer.values(), baselines))
    table["C"] = np.hstack([summary.C for summary in by_layer.values()])
    return ProbingResult(
        table=table,
        best_layer=best_layer,
        fold_scores=_fold_table(table, by_layer.values()),
        alpha=float(alpha),
        correction=correction,
        n_samples=len(plan.rows),
        n_groups=plan.n_groups,
        cautions=tuple(cautions),
        directions={name: summary.directions for name, summary in by_layer.items()},
        category_scores=_category_table(by_layer, baselines),
    )


def _tabulate(
    plan: Plan, by_layer: dict[str, Summary], alpha: float, correction: str | None
) -> tuple[pd.DataFrame, dict[str, str | None]]:
    """The table, layer by layer, and each concept's best layer."""
    layers, concepts, continuous = list(by_layer), plan.schema.names, plan.schema.continuous
    estimates = [summary.estimate for summary in by_layer.values()]
    score = np.array([estimate.score for estimate in estimates])
    p_value = np.array([summary.p_value for summary in by_layer.values()])
    p_adjusted = adjust(p_value, correction)
    encoded = p_adjusted < alpha
    best = np.where(encoded.any(axis=0), np.where(encoded, score, -1).argmax(axis=0), -1)
    low, high = np.hstack([folded.interval(estimate) for estimate in estimates])
    n_positive = np.where(continuous, np.nan, (plan.labels >= 0.5).sum(axis=0))
    table = pd.DataFrame(
        {
            "layer": [layer for layer in layers for _ in concepts],
            "concept": concepts * len(layers),
            "metric": np.where(continuous, "concordance", "roc_auc").tolist() * len(layers),
            "score": score.ravel(),
            "low": low,
            "high": high,
            "p_value": p_value.ravel(),
            "p_adjusted": p_adjusted.ravel(),
            "encoded": encoded.ravel(),
            "tied_with_best": _ties(estimates, best).ravel(),
            "average_precision": np.hstack([part.average_precision for part in by_layer.values()]),
            "r2": np.hstack([summary.r2 for summary in by_layer.values()]),
            "n_labelled": np.tile((~np.isnan(plan.labels)).sum(axis=0), len(layers)),
            "n_positive": pd.array(np.tile(n_positive, len(layers)), dtype="Int64"),
        }
    )
    names = [layers[index] if index >= 0 else None for index in best]
    return table, dict(zip(concepts, names, strict=True))


def _ties(estimates: list[FoldedScore], best: np.ndarray) -> np.ndarray:
    tied = np.zeros((len(estimates), len(best)), dtype=bool)
    for winner in np.unique(best[best >= 0]):
        won = best == winner
        leader = FoldedScore(*(part[won] for part in estimates[winner]))
        for index, estimate in enumerate(estimates):
            _, low, high = folded.difference(leader, FoldedScore(*(part[won] for part in estimate)))
            tied[index, won] = (low <= 0) & (high >= 0)
    return tied


def _gains(layers: Iterable[Summary], baselines: list[Summary]) -> dict[str, np.ndarray]:
    """There is a baseline for each layer, or one for all."""
    pairs = [(layer.estimate, other.estimate) for layer, other in zip(layers, cycle(baselines))]
    gain, low, high = np.hstack([folded.difference(*pair) for pair in pairs])
    baseline = np.hstack([other.score for _, other in pairs])
    return {"baseline": baseline, "gain": gain, "gain_low": low, "gain_high": high}


def _category_table(by_layer: dict[str, Summary], baselines: list[Summary]) -> pd.DataFrame:
    def table_of(summaries: Iterable[Summary]) -> pd.DataFrame:
        layers = zip(by_layer, summaries, strict=False)
        lines = [(name, *line) for name, summary in layers for line in summary.categories]
        return pd.DataFrame(lines, columns=CATEGORY_COLUMNS)

    table = table_of(by_layer.values())
    if not baselines:
        return table
    return table.join(table_of(cycle(baselines))[["accuracy", "macro_f1"]].add_prefix("baseline_"))


def _fold_table(table: pd.DataFrame, layers: Collection[Summary]) -> pd.DataFrame:
    scores = np.vstack([summary.estimate.fold_scores for summary in layers])
    pairs = np.vstack([summary.estimate.fold_pairs for summary in layers])
    n_rows, n_folds = scores.shape
    keys = table.loc[table.index.repeat(n_folds), ["layer", "concept"]].reset_index(drop=True)
    return keys.assign(
        fold=np.tile(np.arange(n_folds), n_rows),
        score=scores.ravel(),
        n_pairs=pairs.ravel().round().astype(np.int64),
    )
