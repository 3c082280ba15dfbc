"""What does a model lean on that it should not?"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from skanycbm._blackbox.head.heads import BlackBox
from skanycbm._blackbox.head.reliance import Reliance, narrowed
from skanycbm._data.concepts.kinds import deciles_of, low_and_high
from skanycbm._data.concepts.schema import Schema
from skanycbm._data.concepts.tables import as_table
from skanycbm._data.copies import independent_units
from skanycbm._data.examples import find_table, prepare_examples
from skanycbm._data.folds import make_rng
from skanycbm._data.rows import Rows, check_groups, check_pairs
from skanycbm._data.targets import Target, check_varies
from skanycbm._messages.arguments import FRACTION, check_value, whole_number
from skanycbm._messages.wording import listing, warn
from skanycbm._numerics.stats import intervals
from skanycbm._report.cautions import interval_cautions
from skanycbm._shortcuts.finding import discovery, edited, unedited
from skanycbm._shortcuts.finding.black_box import answers_of, find_black_box
from skanycbm._shortcuts.finding.result import Shortcuts

SLICE_COLUMNS = ["concept", "class", "value", "score", "low", "high", "n"]

CANDIDATE = "a model-labelled candidate, which was found from the mistakes and so gets no test"

NO_CANDIDATE = (
    "No candidate was found, as happens when the model makes no mistakes on these rows. Pass rows "
    "that it was not trained on."
)

COLUMNS = [
    *("concept", "association", "reliance", "low", "high", "p_value", "p_adjusted", "relied_on"),
    *("worst_slice", "worst_score", "n_worst", "note", "reliance_unheld"),
]


def find_shortcuts(
    head: Any,
    X: Any,
    y: Any = None,
    *,
    concepts: Any = None,
    pairs: Any = None,
    layer: str | None = None,
    task: str = "auto",
    classes: Any = None,
    head_output: str = "logits",
    concept_types: str | Mapping[str, str] | None = None,
    discover: int = 0,
    groups: Any = None,
    alpha: float = 0.05,
    random_state: Any = None,
) -> Shortcuts:
    """Find the concepts that a model's output goes with or, given edited inputs, that change it.

    Without `pairs`, a concept is `relied_on` if the output goes with it both among rows of the same
    true target and among all rows. That is a correlation: a concept that merely goes with one of
    the model's inputs passes too. With `pairs`, the change between versions of one input is
    measured, which shows what the edit causes. Each concept is studied on its own labelled rows.

    Parameters
    ----------
    head : estimator, torch module, callable, (weight, bias) or fitted AnyCBM
        The fitted map from the layer to the output, as an AnyCBM takes it. An AnyCBM stands for the
        black box that it was fitted around, and brings its layer, task, classes and types. It
        refuses rows from another checkpoint.
    X : LayerStack or array of shape (n_samples, n_features)
        Embeddings of rows that the model was not trained on.
    y : array of shape (n_samples,) or (n_samples, n_outputs), default=None
        The true classes or values. With `pairs`, only the slices and `association` need them.
    concepts : DataFrame or array of shape (n_samples, n_columns), default=None
        The suspects, aligned with X by position; by default the stack's table. A blank cell is not
        labelled. With `discover`, there need be none.
    pairs : array of shape (n_samples,), default=None
        An id for each row. Rows that share one are versions of one input, two or more in any order,
        which differ in the concepts.
    layer : str, default=None
        The layer of a stack that the head takes; by default its last.
    task : {"auto", "classification", "multilabel", "regression"}, default="auto"
        "auto" follows an estimator's kind, `classes` or `y`, where numbers with fractions are a
        quantity and several columns of 0 and 1 are labels. Rows of probabilities that sum to 1 are
        classes. If none of these tells, it must be given.
    classes, head_output, concept_types : as in `AnyCBMClassifier`
        The first two describe a classifier's head, and the last the concept table.
    discover : int, default=0
        Propose up to this many unnamed concepts from the model's mistakes. One may be proposed
        where there is no shortcut, and erasing it then does harm: judge its `examples` first.
    groups : array of shape (n_samples,), default=None
        Marks related rows, which then count as one unit in intervals and tests. Copies always do.
    alpha : float, default=0.05
        The level of the tests behind `relied_on`, adjusted by Benjamini–Hochberg, and of the
        intervals in `effects`.
    random_state : int, RandomState or Generator, default=None
        Seeds the resampling behind `reliance`, and `discover`.

    Returns
    -------
    Shortcuts
        With `table`, `effects`, `slices`, `discovered`, `examples`, `plot` and `to_html`.

    Examples
    --------
    >>> from skanycbm import find_shortcuts
    >>> from skanycbm.datasets import load_even_odd
    >>> data = load_even_odd(shortcut=0.95)
    >>> study = find_shortcuts(data.head, data.test, data.y_test, classes=data.classes)
    >>> study.table.query("relied_on").nlargest(1, "reliance")["concept"].item()
    'marked'
    """
    check_value("alpha", alpha, FRACTION)
    _check_arguments(y, pairs, discover)
    rng = make_rng(random_state)
    box = find_black_box(head, X, y, layer, task, classes, head_output, are_edits=pairs is not None)
    schema, labels = _concepts(box, X, concepts, concept_types, bool(discover))
    names, continuous = schema.names, schema.continuous
    target = None if box.y is None else Target.of(box.y, box.head.classifies)
    groups, log_odds = check_groups(groups, box.rows), labels[:, :0]
    known = [labels] if target is None else [labels, target.values]
    cautions: list[str] = []
    if pairs is None and target is not None:
        check_varies(target.values)
        units = independent_units(box.layer, known, groups)
        n_given = len(units) if groups is None else groups.max() + 1
        cautions += unedited.copy_cautions(n_given, units.max() + 1)
        answers, effects = answers_of(box), edited.no_effects()
        if discover:
            log_odds = discovery.discover(box, answers, target, int(discover), rng)
        candidates = _candidate_names(log_odds.shape[1], names)
        tests = unedited.dependence_tests(labels, continuous, target, answers, units)
        names, labels = [*names, *candidates], np.hstack([labels, expit(log_odds)])
        continuous = np.r_[continuous, np.zeros(len(candidates), dtype=bool)]
        narrow = narrowed(box.head, box.layer, box.n_outputs)
        reliance = Reliance(*narrow, target, units, box.n_outputs, answers.output_scale, rng)
        table = _reliances(reliance, labels, continuous).join(tests).fillna({"note": CANDIDATE})
        table = unedited.with_verdicts(table, alpha).assign(concept=names)
        if discover and not candidates:
            cautions.append(NO_CANDIDATE)
        cautions += unedited.cautions_of(table)
    else:
        edited.check_size(box)
        sets, _ = check_pairs(pairs, box.rows, groups)
        units = independent_units(box.layer, known, groups, sets)
        answers, candidates = answers_of(box), []
        table, effects = edited.Edits(box, answers, sets, units).tables(schema, labels, alpha)
        table["concept"] = names
    for caution in cautions:
        warn(caution)
    cautions += interval_cautions(table.rename(columns={"reliance": "score"}), len(units), units)
    sliced, strata, score = pd.DataFrame(columns=SLICE_COLUMNS), units, np.nan
    is_accuracy = box.head.gives_probabilities
    if box.y is not None and target is not None:
        strata, by_class = _classes(box.y, target)
        columns = zip(names, labels.T, continuous, strict=True)
        sliced = _slices(columns, strata, by_class, answers.errors, units)
        table = table.join(_worst_slices(sliced, is_accuracy), "concept")
        table["association"] = unedited.associations(labels, target)
        score = 1 - answers.errors.mean() if is_accuracy else np.sqrt(answers.errors.mean())
    index = X.index if isinstance(X, pd.DataFrame) else None
    return Shortcuts(
        table=table.reindex(columns=COLUMNS).astype({"n_worst": "Int64"}),
        slices=sliced,
        discovered=pd.DataFrame(expit(log_odds), index, candidates),
        examples=discovery.examples(log_odds, candidates, strata),
        metric="accuracy" if is_accuracy else "RMSE",
        score=float(score),
        alpha=float(alpha),
        cautions=tuple(cautions),
        effects=effects,
        n_sets=None if pairs is None else int(sets.max()) + 1,
    )


def _check_arguments(y: Any, pairs: Any, discover: Any) -> None:
    check_value("discover", discover, whole_number(0))
    if y is None and pairs is None:
        raise ValueError(
            "y is None. Pass each row's true class or value, which is held fixed; or, for edited "
            "inputs, pairs=."
        )
    if discover and pairs is not None:
        raise ValueError(
            "discover looks for concepts in unedited rows, but pairs was given. Leave one out."
        )


def _concepts(
    box: BlackBox, X: Any, concepts: Any, concept_types: Any, may_be_none: bool
) -> tuple[Schema, np.ndarray]:
    table = find_table(X, concepts)
    if table[0] is None:
        if not may_be_none:
            raise ValueError(
                "concepts is None, and X has no concept table. Pass the suspects as concepts=, or "
                "discover=1 to have one proposed."
            )
        return Schema([]), np.empty((len(box.layer), 0))
    frame, one_d = as_table(table[0], rows=box.rows)
    if concept_types is None and box.concept_types is not None:
        concept_types = {name: kind for name, kind in box.concept_types.items() if name in frame}
    table = frame.iloc[:, 0] if one_d else frame, table[1]
    data = prepare_examples(box.layer, Rows(len(frame)), table, concept_types)
    return data.schema, data.labels


def _candidate_names(count: int, names: list[str]) -> list[str]:
    candidates = [f"found{index}" for index in range(count)]
    if taken := sorted(set(candidates) & set(names)):
        raise ValueError(f"concepts has {listing(taken)}, the name of a candidate. Rename it.")
    return candidates


def _reliances(reliance: Reliance, labels: np.ndarray, continuous: np.ndarray) -> pd.DataFrame:
    contrasts = np.outer([0.0, 1.0], np.ones(len(continuous)))
    for index in np.flatnonzero(continuous):
        contrasts[:, index] = low_and_high(deciles_of(labels[:, index], None))
    held = np.reshape(reliance(labels, contrasts), (-1, 3))
    unheld = replace(reliance, target=Target.nothing(len(labels)))(labels, contrasts)
    table = pd.DataFrame(held, columns=["reliance", "low", "high"])
    return table.assign(reliance_unheld=np.array([estimate.score for estimate in unheld]))


def _classes(y: np.ndarray, target: Target) -> tuple[np.ndarray, list[Any]]:
    """What slices are cut by: the class, or the quartile of the first output."""
    if target.classifies:
        return target.values, np.unique(y).tolist()
    return _quartiles(target.values[:, 0])


def _quartiles(values: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Codes and names of a quantity's quarters, or of its values if it has at most four."""
    levels, codes = np.unique(values, return_inverse=True)
    if len(levels) <= 4:
        return codes, levels.tolist()
    # A cut lies just above its value, so one at the maximum has to move down.
    cuts = np.quantile(values, [0.25, 0.5, 0.75]).clip(max=levels[-2])
    codes = np.unique(np.searchsorted(cuts, values), return_inverse=True)[1]
    ranges = pd.Series(values, dtype=float).groupby(codes).agg(["min", "max"]).to_numpy()
    lows = ranges[:, 0]
    digits = next(d for d in range(3, 18) if len({f"{low:.{d}g}" for low in lows}) == len(lows))
    written = partial(np.format_float_positional, precision=digits, fractional=False, trim="-")
    ends = [(written(low), written(high)) for low, high in ranges]
    return codes, [low if low == high else f"{low} to {high}" for low, high in ends]


def _slices(
    concepts: Iterable[tuple[str, np.ndarray, bool]],
    strata: np.ndarray,
    classes: list[Any],
    errors: np.ndarray,
    units: np.ndarray,
) -> pd.DataFrame:
    """A line for each class and value of a concept. Squared `errors` give RMSEs, not accuracies."""
    lines = []
    for name, labels, continuous in concepts:
        rows = np.flatnonzero(~np.isnan(labels))
        if len(rows) == 0:
            continue
        codes, values = _quartiles(labels[rows]) if continuous else (labels[rows] >= 0.5, [0, 1])
        keys = strata[rows] * len(values) + codes
        for key, places in sorted(pd.Series(keys).groupby(keys).indices.items()):
            members, (stratum, code) = rows[places], divmod(key, len(values))
            related = np.unique(units[members], return_inverse=True)[1]
            if errors.dtype == bool:
                score: Any = intervals.share(~errors[members], None, related)
            else:
                score = np.sqrt(intervals.positive(errors[members], None, related))
            lines.append((name, classes[stratum], values[code], *score, len(members)))
    return pd.DataFrame(lines, columns=SLICE_COLUMNS, dtype=object).infer_objects()


def _worst_slices(slices: pd.DataFrame, is_accuracy: bool) -> pd.DataFrame:
    """Each concept's slice with the worst score, and of those the largest."""
    ordered = slices.sort_values(["score", "n"], ascending=[is_accuracy, False], kind="stable")
    worst = ordered.drop_duplicates("concept").set_index("concept")
    pairs = pd.Series(zip(worst["class"], worst["value"], strict=True), worst.index, dtype=object)
    return pd.DataFrame(
        {"worst_slice": pairs, "worst_score": worst["score"], "n_worst": worst["n"]}
    )
