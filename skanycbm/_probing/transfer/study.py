"""Does a probe that is fitted on one data set hold on another?"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from skanycbm._data.containers import plain
from skanycbm._data.stack import LayerStack, rows_of
from skanycbm._messages.wording import brief, listing, parameter, warn
from skanycbm._numerics.stats import folded
from skanycbm._numerics.stats.folded import Fold
from skanycbm._numerics.stats.significance import adjust, rank_statistic
from skanycbm._probing.sweep.cautions import repeated_rows
from skanycbm._probing.sweep.fits import FoldScores, Layer, sweep
from skanycbm._probing.sweep.plan import Plan, check_options, choose_layers, make_plan
from skanycbm._probing.transfer.result import TransferResult

MOST_DOMAINS = 100

COLUMNS = [
    *("layer", "concept", "source", "target", "metric", "score", "low", "high"),
    *("p_value", "p_adjusted", "verdict", "n_labelled", "accuracy"),
]


def probe_transfer(
    X: Any,
    concepts: Any = None,
    *,
    domains: Any,
    layers: Sequence[str] | str | None = None,
    probe: Any = None,
    concept_types: str | Mapping[str, str] | None = None,
    cv: Any = 5,
    groups: Any = None,
    alpha: float = 0.05,
    correction: str | None = "fdr_bh",
    n_jobs: int | None = None,
    random_state: Any = None,
    verbose: bool | None = False,
) -> TransferResult:
    """Fit a probe on each data set, and score it on every other, with a verdict for each pair.

    One set of folds covers all rows. A fold's probe is fitted on one domain's other folds, and
    scores that fold in every domain. So no row or group is ever on both sides, and more targets
    cost no more fits. Scores and intervals are those of `probe_layers`, and the test is two-sided.

    Parameters
    ----------
    X : LayerStack or array of shape (n_samples, n_features)
        The embeddings of all data sets together. An array is one layer, named "X".
    concepts, layers, probe, concept_types, correction, random_state, verbose : as in `probe_layers`
        They have the same defaults.
    domains : array of shape (n_samples,)
        The name of each row's data set. There may be 2 to 100 of them.
    cv : int, splitter or list of splits, default=5
        Folds whose test rows partition the rows. A number spreads each domain's labels evenly.
    groups : array of shape (n_samples,), default=None
        Marks related rows, such as a text and its rewrite. A group may span domains.
    alpha : float, default=0.05
        A verdict needs an adjusted p-value below this. Intervals are always 95%.
    n_jobs : int, default=None
        joblib workers, each taking one layer and source at a time. The result is the same.

    Returns
    -------
    TransferResult
        With `table`, `plot`, `to_html` and `to_latex`.

    Examples
    --------
    >>> import numpy as np
    >>> from skanycbm import probe_transfer
    >>> X = np.random.default_rng(0).normal(size=(400, 8))
    >>> domains = np.repeat(["plain", "negated"], 200)
    >>> true = (X[:, 0] > 0) == (domains == "plain")
    >>> study = probe_transfer(X, {"true": true}, domains=domains, random_state=0)
    >>> study.table[["source", "target", "verdict"]]
        source   target    verdict
    0    plain    plain  transfers
    1    plain  negated   inverted
    2  negated    plain   inverted
    3  negated  negated  transfers
    """
    check_options(alpha, correction, n_jobs, verbose)
    stack = choose_layers(X, layers)
    codes, names = _read_domains(domains, stack)
    plan = make_plan(stack, concepts, probe, concept_types, cv, groups, random_state, codes)
    if empty := [name for code, name in enumerate(names) if code not in plan.domains]:
        raise ValueError(
            f"The domain {listing(empty)} has no labelled row. Label some, or leave its rows out."
        )
    cautions = [plan.caution, None if plan.n_groups else repeated_rows(plan.labels, plan.schema)]
    sources = [plan.trained_on(code) for code in range(len(names))]
    studies = [(source, Layer.of(stack, layer, "X")) for layer in stack.names for source in sources]
    fitted, cells = sweep(studies, "probe_transfer", n_jobs, verbose), []
    for (layer, code), scores in zip(np.ndindex(len(stack.names), len(names)), fitted, strict=True):
        by_target = _cells(sources[code], code, len(names), scores)
        cells += [cell.assign(layer=layer, source=code) for cell in by_target]
    keys = {"layer": stack.names, "concept": plan.schema.names, "source": names, "target": names}
    table = _tabulate(pd.concat(cells), keys, plan, alpha, correction)
    is_backwards = _is_backwards_at_home(table)
    table.loc[is_backwards & (table["source"] != table["target"]), "verdict"] = "not detected"
    cautions += [_unscored(table), _backwards(table[is_backwards])]
    told = [caution for caution in cautions if caution]
    for caution in told:
        warn(caution)
    return TransferResult(
        table=table,
        alpha=float(alpha),
        correction=correction,
        n_samples=dict(zip(names, np.bincount(codes[plan.rows]).tolist(), strict=True)),
        cautions=tuple(map(str, told)),
    )


def _read_domains(domains: Any, stack: LayerStack) -> tuple[np.ndarray, list[Any]]:
    """Each row's code, and the names in a Categorical's order or else as they first appear."""
    rows = rows_of(stack, len(stack))
    values, argument = rows.array(domains, "domains", object), parameter("domains", text="domains")
    if values.shape != (len(stack),):
        raise ValueError(
            f"domains is {brief(domains, 40)}, of shape {values.shape}, but X has {rows}. Give the "
            "name of each row's data set, such as table['source']."
        )
    codes, names = pd.factorize(values)
    if (blank := np.isin(codes, [-1, *np.flatnonzero(names == "")])).any():
        raise ValueError(argument + f" is blank in row {blank.argmax()}. Name each row's data set.")
    if not 2 <= len(names) <= MOST_DOMAINS:
        raise ValueError(
            argument + f" names {len(names)} data sets: {listing(names, 3)}. Transfer needs from 2 "
            f"to {MOST_DOMAINS}. Related rows are marked with " + parameter("groups") + "."
        )
    if isinstance(kind := getattr(plain(domains), "dtype", None), pd.CategoricalDtype):
        names = kind.categories[kind.categories.isin(names)]
        codes = names.get_indexer(values)
    return codes, names.tolist()


class _Tested(NamedTuple):
    """One domain's part of one fold."""

    fold: Fold
    units: np.ndarray
    held_out: np.ndarray
    other: np.ndarray
    forward: np.ndarray | None


def _parts(plan: Plan, target: int, scores: list[FoldScores]) -> Iterator[_Tested]:
    for fold, ((_, test), scored) in enumerate(zip(plan.splits, scores, strict=True)):
        if (in_target := plan.domains[test] == target).any():
            units, labels = plan.units[test][in_target], plan.test_labels(fold)[:, in_target]
            made = folded.make_fold(labels, plan.schema.continuous, units)
            forward = None if scored.forward is None else scored.forward[:, in_target]
            other = scores[fold - 1].following[:, in_target]
            yield _Tested(made, units[made.starts], scored.held_out[:, in_target], other, forward)


def _cells(
    plan: Plan, source: int, n_domains: int, scores: list[FoldScores]
) -> Iterator[pd.DataFrame]:
    """One source's results, target by target."""
    at_home = list(_parts(plan, source, scores))
    trained = np.hstack([part.units for part in at_home])
    for target in range(n_domains):
        parts = at_home if target == source else list(_parts(plan, target, scores))
        folds, units, held_out, other, _ = zip(*parts, strict=True)
        estimate, dependence = folded.estimate(folds, held_out, other), np.zeros(1)
        tested = list(zip(folds, held_out, strict=True))
        if np.isin(np.hstack(units), trained).any():
            # Then one fold's labels shape another's scores, as they do within a domain.
            tested = [(part.fold, part.forward) for part in parts if part.forward is not None]
            dependence = _likeness(at_home, parts, plan.units.max() + 1) ** 2
        z = rank_statistic(*zip(*tested, strict=True)) if tested else np.nan
        low, high = folded.interval(estimate._replace(covariance=estimate.covariance * dependence))
        counts = np.sum([(~np.isnan(fold.labels)).sum(axis=1) for fold in folds], axis=0)
        columns = {"score": estimate.score, "low": low, "high": high, "z": z, "n_labelled": counts}
        right = np.zeros_like(counts)
        for fold, fold_scores in zip(folds, held_out, strict=True):
            right += ((fold_scores > plan.probe.threshold) == fold.labels).sum(axis=1)
        columns["accuracy"] = np.where(plan.schema.continuous, np.nan, folded.ratio(right, counts))
        yield pd.DataFrame(columns).assign(concept=range(len(counts)), target=target)


def _likeness(first: list[_Tested], second: list[_Tested], n_units: int) -> np.ndarray:
    """The correlation, over groups, of what each adds to one probe's score in two domains.

    A chance likeness of two groups is scored once with each in the source. The two terms agree as
    far as both groups' rows do across the domains, so the folds' covariance shrinks by its square.
    """
    shares = np.zeros((2, len(first[0].held_out), n_units))
    for domain_shares, parts in zip(shares, (first, second), strict=True):
        for fold, units, held_out, *_ in parts:
            observed = ~np.isnan(fold.labels)
            terms = folded.centred_ranks(held_out, observed) * fold.centred
            mean = folded.ratio(terms.sum(axis=1), observed.sum(axis=1), 0.0)
            domain_shares[:, units] = fold.by_unit(terms - mean[:, None] * observed)
    spread = np.sqrt((shares**2).sum(axis=2).prod(axis=0))
    return folded.ratio(shares.prod(axis=0).sum(axis=1), spread, 1.0)


def _tabulate(
    cells: pd.DataFrame, keys: dict[str, Any], plan: Plan, alpha: float, correction: str | None
) -> pd.DataFrame:
    """`keys` has the names for each of the columns in which `cells` have positions."""
    cells = cells.sort_values(list(keys), ignore_index=True)
    z, score = cells["z"].fillna(0).to_numpy(), cells["score"].to_numpy()
    p_value = np.where(np.isnan(score), np.nan, 2 * ndtr(-np.abs(z)))
    p_adjusted = adjust(p_value, correction)
    above, below = (z > 0) & (score > 0.5), (z < 0) & (score < 0.5)
    verdict = np.select([above, below], ["transfers", "inverted"], "not detected")
    return cells.assign(
        **{key: [names[place] for place in cells[key]] for key, names in keys.items()},
        metric=np.where(plan.schema.continuous[cells["concept"]], "concordance", "roc_auc"),
        p_value=p_value,
        p_adjusted=p_adjusted,
        verdict=np.where(p_adjusted < alpha, verdict, "not detected"),
    ).reindex(columns=COLUMNS)


def _is_backwards_at_home(table: pd.DataFrame) -> pd.Series:
    """Whether each line's probe is below chance in its own domain."""
    is_below = (table["high"] < 0.5) | (table["verdict"] == "inverted")
    at_home = is_below & (table["source"] == table["target"])
    probes = [table[name] for name in ("layer", "concept", "source")]
    return at_home.groupby(probes, sort=False).transform("any")


def _backwards(lines: pd.DataFrame) -> str | None:
    if lines.empty:
        return None
    probes = dict.fromkeys(f"{row.concept}: {row.source}" for row in lines.itertuples())
    return (
        f"The probes of {listing(probes, 4)} are below chance in their own domain, in some layer, "
        "so they have read no concept and get no verdict elsewhere. That happens when rows with "
        "opposite labels share a part, such as a word: keep those together with groups."
    )


def _unscored(table: pd.DataFrame) -> str | None:
    empty = table[table["score"].isna()].drop_duplicates(["concept", "source", "target"])
    if empty.empty:
        return None
    cells = [f"{row.concept}: {row.source} to {row.target}" for row in empty.itertuples()]
    return (
        f"{len(cells)} pairs score NaN, since in every fold the concept has at most one observed "
        f"value in the source or in the target: {listing(cells, 4)}. Each domain needs rows with "
        "and without a concept, in several folds."
    )
