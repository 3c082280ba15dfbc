"""The `head` argument of the study, and what it says of each row."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._blackbox.head import checks, heads
from skanycbm._blackbox.head.heads import BlackBox, ClassifierHead, Frozen, Head, WrapsBlackBox
from skanycbm._data.examples import find_layer
from skanycbm._data.rows import Rows, check_y
from skanycbm._data.stack import outputs_of, rows_of
from skanycbm._data.targets import TASKS, read_target
from skanycbm._fitting.base import best_of
from skanycbm._fitting.parameters import OPTIONS
from skanycbm._messages.arguments import check_option
from skanycbm._messages.wording import brief, counted, listing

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
    check_option("task", task, (*TASKS, "multilabel"))
    check_option("head_output", head_output, OPTIONS["head_output"])
    model = best_of(head)
    if isinstance(model, WrapsBlackBox):
        box = model.__black_box__(X, y, layer)
        _check_agrees(box.head, task, classes, head_output)
        return box
    heads.check_kind(head)
    target, name = find_layer(X, layer)
    frozen = Frozen(head, heads.columns_for(head, target.columns, from_stack=name is not None))
    rows = rows_of(X, len(target))
    names_classes = classes is not None or head_output == "proba"
    if task == "auto":
        task = _stated_task(frozen, target[: checks.FEWEST_ROWS], y, rows, names_classes)
    values = None
    if y is not None:
        values, _ = read_target(y, rows, "regression" if task == "multilabel" else task)
        values = values.ravel() if task == "classification" else values
    trial = checks.HeadTrial(frozen, target, values, are_edits=are_edits)
    checked: Head
    if task == "classification":
        checked = trial.classifier(classes, head_output)
    elif task == "multilabel":
        checked = trial.multilabel(classes, head_output)
    elif names_classes:
        raise ValueError(
            "classes and head_output='proba' describe classes, but task='regression'. Leave them "
            "out or, for labels that do not exclude each other, pass task='multilabel'."
        )
    else:
        checked = trial.regressor()
    if recorded := outputs_of(X, name):
        checks.check_is_the_model(checked, *recorded)
    return BlackBox(checked, target, values, rows, None)


def _stated_task(
    frozen: Frozen, sample: np.ndarray, y: Any, rows: Rows, names_classes: bool
) -> str:
    """What an estimator's kind, `classes` or `y` says. The number of outputs says nothing."""
    outputs = frozen(sample).reshape(len(sample), -1)
    n_outputs = outputs.shape[1]
    if heads.is_estimator(frozen.model):
        if not hasattr(frozen.model, "classes_"):
            return "classification" if names_classes else "regression"
        return "classification" if n_outputs == 1 else "multilabel"
    values = None if y is None else check_y(y, rows)
    if values is not None and values.size > len(values):
        if not np.isin(values, [0, 1]).all():
            return "regression"
        if (values.sum(axis=1) != 1).any():
            return "multilabel"
        raise ValueError(
            "y has a single 1 in each row, which is ambiguous. If the classes exclude each other, "
            "pass y.argmax(axis=1); otherwise pass task='multilabel'."
        )
    # One value per row can score several outputs only as their class.
    if names_classes or (n_outputs > 1 and (y is not None or heads.are_probabilities(outputs))):
        return "classification"
    if y is not None:
        return "classification" if read_target(y, rows, "auto")[1] else "regression"
    raise ValueError(
        f"Nothing says what the head's {counted(n_outputs, 'output')} should be taken for. Pass "
        "task='classification' for classes that exclude each other, task='multilabel' for labels "
        "that do not, or task='regression' for quantities."
    )


def _check_agrees(head: Head, task: str, classes: Any, head_output: str) -> None:
    """An AnyCBM has settled these in `fit`."""
    fitted_task = "classification" if head.classifies else "regression"
    fitted_classes = head.classes.tolist() if isinstance(head, ClassifierHead) else []
    if task not in ("auto", fitted_task):
        conflict = f"task={task!r}, but the AnyCBM was fitted for {fitted_task}"
    elif classes is not None and checks.named_classes(classes).tolist() != fitted_classes:
        conflict = f"classes={brief(classes)}, but the AnyCBM has {listing(fitted_classes) or None}"
    elif head_output not in ("logits", getattr(head, "head_output", None)):
        conflict = f"head_output={head_output!r}, but the AnyCBM was fitted without it"
    else:
        return
    raise ValueError(f"{conflict}. Leave that out, or pass the AnyCBM's .head in its place.")


class Answers(NamedTuple):
    """One entry per row. Those that need `y` are empty without it."""

    outputs: np.ndarray
    """What the tests look at: each class's log-odds or each output, or else mixtures of all."""
    output_scale: float
    predictions: np.ndarray
    errors: np.ndarray
    """Whether the class or any label is wrong, or the mean squared error."""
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
            errors = head.errors(outputs, truth)
            mean_errors = errors if head.gives_probabilities else errors / n_outputs
            judged.append((outputs[:, 0], mean_errors, tested[-1]))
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
