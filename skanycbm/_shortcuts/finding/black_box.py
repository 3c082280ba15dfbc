"""The `head` argument of the study, and what it says of each row."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._blackbox.head import checks
from skanycbm._blackbox.head.heads import (
    BlackBox,
    ClassifierHead,
    Frozen,
    Head,
    RegressorHead,
    WrapsBlackBox,
    check_kind,
    columns_for,
    is_estimator,
)
from skanycbm._data.examples import find_layer
from skanycbm._data.stack import outputs_of, rows_of
from skanycbm._data.targets import TASKS, HeadHints, guess_task, read_target
from skanycbm._fitting.base import best_of
from skanycbm._fitting.parameters import OPTIONS
from skanycbm._messages.arguments import check_option

MOST_TESTED = 32
"""More outputs than this are tested through as many random mixtures of them all."""


def find_black_box(
    head: Any,
    X: Any,
    y: Any,
    layer: str | None,
    task: str,
    classes: Any,
    head_output: str,
    are_edits: bool,
) -> BlackBox:
    check_option("task", task, TASKS)
    check_option("head_output", head_output, OPTIONS["head_output"])
    model = best_of(head)
    if isinstance(model, WrapsBlackBox):
        return model.__black_box__(X, y, layer)
    check_kind(head)
    target, name = find_layer(X, layer)
    frozen = Frozen(head, columns_for(head, target.columns, from_stack=name is not None))
    rows = rows_of(X, len(target))
    hints = HeadHints(
        names_classes=classes is not None or head_output == "proba",
        is_estimator=is_estimator(head),
        has_classes=hasattr(head, "classes_"),
        n_outputs=frozen(target[:2])[:1].size,
    )
    if y is None:
        values = None
        classifies = (guess_task(None, hints) if task == "auto" else task) == "classification"
    else:
        values, classifies = read_target(y, rows, task, hints)
    if classifies:
        values = None if values is None else values.ravel()
        checked: Head = checks.checked_classifier(
            frozen, classes, head_output, target, values, are_edits=are_edits
        )
    else:
        checks.check_regressor(frozen, target, values)
        checked = RegressorHead(frozen, flat=False)
    if recorded := outputs_of(X, name):
        checks.check_is_the_model(checked, *recorded)
    return BlackBox(checked, target, values, rows, None)


class Answers(NamedTuple):
    """One entry per row. Those that need `y` are empty without it."""

    outputs: np.ndarray
    """What the tests look at: each class's log-odds or each output, or else mixtures of all."""
    output_scale: float
    predictions: np.ndarray
    errors: np.ndarray
    """Whether the class is wrong, or the mean squared error."""
    evidence: np.ndarray
    """What the test with `y` held looks at: the true class's log-odds, or else `outputs`."""


def answers_of(box: BlackBox) -> Answers:
    head, n_outputs = box.head, box.n_outputs
    mixing = np.eye(min(n_outputs, MOST_TESTED))
    if n_outputs > MOST_TESTED:
        mixing = np.random.default_rng(0).standard_normal((n_outputs, MOST_TESTED))
    elif head.classifies and n_outputs == 2:
        mixing = mixing[:, 1:]
    total, squares, origin = 0.0, 0.0, head.outputs(box.layer[:1]).astype(float)
    tested, judged = [], []
    for rows, block in box.layer.blocks(n_outputs):
        outputs = head.outputs(block)
        total += (outputs - origin).sum(axis=0)
        squares += np.square(outputs - origin).sum(axis=0)
        scores = _log_odds(outputs) if head.classifies else outputs
        tested.append(scores @ mixing)
        if box.y is None:
            continue
        truth = box.y[rows]
        if isinstance(head, ClassifierHead):
            predictions = head.classes[head.positions(block, outputs)]
            evidence = scores[np.arange(len(block)), pd.Index(head.classes).get_indexer(truth)]
            judged.append((predictions, predictions != truth, evidence[:, None]))
        else:
            judged.append((outputs[:, 0], head.errors(outputs, truth) / n_outputs, tested[-1]))
    variance = np.mean(squares / len(box.layer) - np.square(total / len(box.layer)))
    with_y = map(np.concatenate, zip(*judged, strict=True)) if judged else np.empty((3, 0))
    return Answers(np.vstack(tested), float(np.sqrt(max(variance, 1e-300))), *with_y)


def _log_odds(probabilities: np.ndarray) -> np.ndarray:
    """The likeliest class's odds come from the others' sum, since 1 - p may round to 0."""
    likeliest = np.arange(len(probabilities)), probabilities.argmax(axis=1)
    others = probabilities.copy()
    others[likeliest] = 0
    rest = 1 - others
    rest[likeliest] = others.sum(axis=1)
    return np.log(probabilities + 1e-300) - np.log(rest + 1e-300)
