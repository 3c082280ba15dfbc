"""What does a model lean on that it should not?"""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from skanycbm._concepts.kinds import low_and_high
from skanycbm._concepts.profile import deciles_of
from skanycbm._concepts.tables import as_table
from skanycbm._data.examples import prepare_examples
from skanycbm._data.folds import make_rng
from skanycbm._data.inputs import find_table
from skanycbm._data.targets import Target
from skanycbm._messages import brief, check_alpha, listing, warn
from skanycbm._rows import Rows, check_groups
from skanycbm._stats.dependence import centred_ranks, dependence_p_value
from skanycbm._stats.significance import adjust
from skanycbm._studies.cautions import interval_cautions
from skanycbm._studies.reliance import Reliance, is_determined, labelled_alike
from skanycbm._studies.shortcuts import discovery, slices
from skanycbm._studies.shortcuts.black_box import Answers, BlackBox, answers_of, find_black_box
from skanycbm._studies.shortcuts.result import Shortcuts

DETERMINED = "y determines it in the labelled rows, so its own effect cannot be told from y's"
CONSTANT = "it has at most one observed value"
CANDIDATE = "a model-labelled candidate, which was found from the mistakes and so gets no test"
NO_CANDIDATE = (
    "No candidate was found, as happens when the model makes no mistakes on these rows. Pass rows "
    "that it was not trained on."
)

COLUMNS = [
    *("concept", "association", "reliance", "low", "high", "p_value", "p_adjusted", "relied_on"),
    *("worst_slice", "worst_score", "n_worst", "note"),
]


def find_shortcuts(
    head: Any,
    X: Any,
    y: Any,
    *,
    concepts: Any = None,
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
    """Find the concepts that a model's output depends on, among rows with the same true target.

    A concept that only goes with the class looks influential whether or not the model uses it.
    Holding the class fixed tells the two apart. Each concept is studied on its own labelled rows,
    and carries along whatever else goes with it within a class.

    Parameters
    ----------
    head : estimator, torch module, callable, (weight, bias) or fitted AnyCBM
        The fitted map from the layer to the output, as an AnyCBM takes it. An AnyCBM stands for the
        black box that it was fitted around, and brings its layer, task, classes and types.
    X : LayerStack or array of shape (n_samples, n_features)
        Embeddings of rows that the model was not trained on.
    y : array of shape (n_samples,) or (n_samples, n_outputs)
        The true classes or values.
    concepts : DataFrame or array of shape (n_samples, n_columns), default=None
        The suspects, aligned with X by position; by default the stack's table. A blank cell is not
        labelled. With `discover`, there need be none.
    layer : str, default=None
        The layer of a stack that the head takes; by default its last.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" follows the head or `classes`, and else takes numbers with fractions for a quantity.
    classes : array of shape (n_classes,), default=None
        The label of each of the head's outputs; by default its `classes_`, else 0, 1, …
    head_output : {"logits", "proba"}, default="logits"
        What a classifier's head returns, if it is no scikit-learn estimator.
    concept_types : str or dict, default=None
        "binary", "categorical" or "continuous", for all columns or by column name.
    discover : int, default=0
        Propose up to this many unnamed concepts from the model's mistakes. One may be proposed
        where there is no shortcut, and erasing it then does harm: judge its `examples` first.
    groups : array of shape (n_samples,), default=None
        Marks related rows, which then count as one unit in intervals and tests.
    alpha : float, default=0.05
        A concept is `relied_on` where its p-value, adjusted by Benjamini–Hochberg, is below this.
    random_state : int, RandomState or Generator, default=None
        Seeds the resampling behind `reliance`, and `discover`.

    Returns
    -------
    Shortcuts
        With `table`, `slices`, `discovered`, `examples`, `plot` and `to_html`.

    Examples
    --------
    >>> from skanycbm import find_shortcuts
    >>> from skanycbm.datasets import load_even_odd
    >>> data = load_even_odd(shortcut=0.95)
    >>> study = find_shortcuts(data.head, data.test, data.y_test, classes=data.classes)
    >>> study.table.query("relied_on").nlargest(1, "reliance")["concept"].item()
    'marked'
    """
    check_alpha(alpha)
    if not isinstance(discover, Integral) or discover < 0:
        raise ValueError(f"discover={brief(discover)} is not valid. Pass a whole number from 0.")
    rng, box = make_rng(random_state), find_black_box(head, X, y, layer, task, classes, head_output)
    names, labels, continuous = _concepts(box, X, concepts, concept_types, bool(discover))
    units = check_groups(groups, box.rows)
    units = np.arange(len(box.y)) if units is None else units
    target, answers = Target.of(box.y, box.head.classifies), answers_of(box)
    found = (
        discovery.discover(box, answers, target, int(discover), rng) if discover else labels[:, :0]
    )
    candidates = [f"found{index}" for index in range(found.shape[1])]
    if taken := sorted(set(candidates) & set(names)):
        raise ValueError(f"concepts has {listing(taken)}, the name of a candidate. Rename it.")
    table = _tests(labels, target, answers, units, alpha)
    if candidates:
        proposed = _tests(expit(found), target, answers, units, alpha)
        untested = proposed.assign(
            p_value=np.nan, p_adjusted=np.nan, relied_on=False, note=CANDIDATE
        )
        table = pd.concat([table, untested], ignore_index=True) if names else untested
    names, labels = [*names, *candidates], np.hstack([labels, expit(found)])
    continuous = np.r_[continuous, np.zeros(len(candidates), dtype=bool)]

    contrasts = np.outer([0.0, 1.0], np.ones(len(names)))
    for index in np.flatnonzero(continuous):
        contrasts[:, index] = low_and_high(deciles_of(labels[:, index], None))
    reliance = Reliance(
        box.head, box.layer, target, units, box.n_outputs, answers.output_scale, rng
    )
    table[["reliance", "low", "high"]] = np.reshape(reliance(labels, contrasts), (-1, 3))
    by_class = _classes(box.y, target)
    lines = [
        line
        for name, column, is_continuous in zip(names, labels.T, continuous, strict=True)
        for line in slices.concept_slices(
            name, column, is_continuous, by_class, answers.errors, units
        )
    ]
    sliced = pd.DataFrame(lines, columns=slices.COLUMNS, dtype=object).infer_objects()
    table = table.assign(concept=names).join(
        slices.worst_slices(sliced, target.classifies), "concept"
    )
    cautions = interval_cautions(table.rename(columns={"reliance": "score"}), len(units), units)
    if discover and not candidates:
        warn(NO_CANDIDATE)
        cautions.append(NO_CANDIDATE)
    error = answers.errors.mean()
    return Shortcuts(
        table=table[COLUMNS].astype({"n_worst": "Int64"}),
        slices=sliced,
        discovered=pd.DataFrame(
            expit(found), X.index if isinstance(X, pd.DataFrame) else None, candidates
        ),
        examples=discovery.examples(found, candidates, by_class[0]),
        metric="accuracy" if target.classifies else "RMSE",
        score=float(1 - error if target.classifies else np.sqrt(error)),
        alpha=float(alpha),
        cautions=tuple(cautions),
    )


def _concepts(
    box: BlackBox, X: Any, concepts: Any, concept_types: Any, may_be_none: bool
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The names, the labels, and which are continuous."""
    table = find_table(X, concepts)
    if table[0] is None:
        if not may_be_none:
            raise ValueError(
                "concepts is None, and X has no concept table. Pass the suspects as concepts=, or "
                "discover=1 to have one proposed."
            )
        return [], np.empty((len(box.y), 0)), np.zeros(0, dtype=bool)
    frame, one_d = as_table(table[0], rows=box.rows)
    if concept_types is None and box.concept_types is not None:
        concept_types = {
            name: box.concept_types[name] for name in frame if name in box.concept_types
        }
    table = frame.iloc[:, 0] if one_d else frame, table[1]
    data = prepare_examples(box.layer, Rows(len(frame)), table, concept_types)
    return data.schema.names, data.labels, data.schema.continuous


def _classes(y: np.ndarray, target: Target) -> tuple[np.ndarray, list[Any]]:
    """What slices are cut by: the class, or the quartile of the first output."""
    if target.classifies:
        return target.values, np.unique(y).tolist()
    return slices.quartiles(target.values[:, 0])


def _tests(
    labels: np.ndarray, target: Target, answers: Answers, units: np.ndarray, alpha: float
) -> pd.DataFrame:
    association, p_value = np.full((2, labels.shape[1]), np.nan)
    notes = np.full(labels.shape[1], CONSTANT, dtype=object)
    for rows, concepts in labelled_alike(labels):
        held = target.held(rows)
        ranks = centred_ranks(answers.evidence[rows], held)
        for concept in concepts:
            values = labels[rows, concept].astype(float)
            if np.ptp(values) == 0:
                continue
            values = (values - values.mean()) / values.std()
            own = held.residuals(values[:, None])[:, 0]
            association[concept] = np.sqrt(max(1 - np.mean(own**2), 0))
            notes[concept] = DETERMINED if is_determined(values, own) else ""
            if not notes[concept]:
                p_value[concept] = dependence_p_value(own, ranks, held.strata, units[rows])
    adjusted = adjust(p_value, "fdr_bh")
    columns = {"association": association, "p_value": p_value, "p_adjusted": adjusted}
    return pd.DataFrame(columns | {"relied_on": adjusted < alpha, "note": notes})
