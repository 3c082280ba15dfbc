"""What a model gives, as named outputs of a known task."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from skanycbm._data.containers import plain
from skanycbm._messages.wording import Message, brief, choices, counted, listing, parameter

CLASSES, LABELS, QUANTITIES = TASKS = "classification", "multilabel", "regression"

ROUNDING = 0.02
"""Probabilities in half precision, or of two decimals, sum to 1 within this."""

WHAT_TO_RETURN = (
    "For each input, return a number, a row of numbers, a class name, or a dict from names to "
    "scores, and always the same kind."
)


class Run(NamedTuple):
    outputs: np.ndarray
    """``(n_inputs, n_outputs)``: probabilities of classes or of labels, or quantities."""
    names: list[Any]
    task: str
    keys: np.ndarray
    """A digest of what the model read of each input."""

    @property
    def is_bare(self) -> bool:
        """Whether the model gives answers without probabilities."""
        return bool(np.isin(self.outputs, (0, 1)).all())


class RowsError(ValueError):
    """The model failed on the inputs at the positions `rows`. `problem` is the rest of the text."""

    def __init__(self, rows: Any, problem: str) -> None:
        self.rows, self.problem = np.asarray(rows, dtype=int).tolist(), problem
        noun = "row" if len(self.rows) == 1 else "rows"
        super().__init__(Message.of(f"On {noun} {listing(self.rows, 5)}, ", problem))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.rows, str(self.problem))


class Hints(NamedTuple):
    """What is known of the outputs before the model runs. The first three are the user's."""

    task: str | None = None
    classes: list[Any] | None = None
    of_y: str | None = None
    stated: str | None = None
    """The task of a model's configuration, or of an estimator's kind."""
    names: list[Any] | None = None
    is_network: bool = False
    is_checkpoint: bool = False
    is_classifier: bool = False
    """An estimator that has classes or labels, and does not say which."""


class Scores(NamedTuple):
    """As the model gave them: ``(n_inputs, n_outputs)`` numbers, or one column of class names."""

    values: np.ndarray
    names: list[Any] | None = None
    link: str | None = None
    """Either "logits" or "sigmoid" where that is known. Otherwise the values tell."""

    @property
    def are_names(self) -> bool:
        return self.values.dtype == object

    @property
    def are_shares(self) -> bool:
        return self.link != "logits" and 0 <= self.values.min() <= self.values.max() <= 1

    @property
    def sum_to_one(self) -> bool:
        is_row = self.values.shape[1] > 1 and self.link is None and self.are_shares
        return is_row and bool(np.abs(self.values.sum(axis=1) - 1).max() <= ROUNDING)

    def like(self, first: "Scores", rows: Any) -> "Scores":
        """These scores of `rows`, with their columns in the order of the `first` ones'."""
        forms = [(s.are_names, s.values.shape[1], set(s.names or ())) for s in (first, self)]
        if forms[0] != forms[1]:
            now, before = (brief(s.names or s.values[0].tolist(), 60) for s in (self, first))
            raise RowsError(rows, f"the model gave {now}, after {before} before. {WHAT_TO_RETURN}")
        if first.names is None or self.names is None:
            return self
        return Scores(self.values[:, [self.names.index(name) for name in first.names]], first.names)


def joined(parts: Sequence[tuple[Scores, np.ndarray]]) -> tuple[Scores, np.ndarray]:
    """The scores and keys of several calls, so that all are read in one way."""
    first, values, start = parts[0][0], [], 0
    for scores, keys in parts:
        values.append(scores.like(first, range(start, start + len(keys))).values)
        start += len(keys)
    link = "logits" if any(scores.link == "logits" for scores, _ in parts) else first.link
    return Scores(np.vstack(values), first.names, link), np.hstack([keys for _, keys in parts])


def task_of(y: Any) -> str | None:
    """The task that true answers show. Three or more whole numbers may be either."""
    if y is None:
        return None
    table = pd.DataFrame(np.asarray(plain(y), dtype=object)).replace("", None).dropna()
    if table.empty:
        return None
    try:
        values = table.to_numpy(float)
    except (TypeError, ValueError):
        return CLASSES if np.isscalar(table.iloc[0, 0]) else LABELS
    if values.shape[1] > 1:
        if not np.isin(values, (0, 1)).all():
            return QUANTITIES
        return None if (values.sum(axis=1) == 1).all() else LABELS
    if (values % 1).any():
        return QUANTITIES
    return CLASSES if np.isin(values, (0, 1)).all() else None


def read_outputs(scores: Scores, keys: np.ndarray, hints: Hints) -> Run:
    if not scores.are_names and not (is_finite := np.isfinite(scores.values).all(axis=1)).all():
        raise RowsError(
            np.flatnonzero(~is_finite),
            "the model gave NaN or infinity. Check those inputs, or run it in single precision.",
        )
    task = find_task(scores, hints)
    is_one_column, classes = scores.values.shape[1] == 1, hints.classes or hints.names
    if task == CLASSES and is_one_column and not hints.is_network:
        answers = scores.values[:, 0]
        if answers.dtype.kind != "f" or set(answers) <= set(classes or ()):
            return Run(*_one_hot(answers, classes), task, keys)
    values = scores.values.astype(float)
    if task == CLASSES and not is_one_column:
        values = _normalised(values) if scores.are_shares else softmax(values, axis=1)
    elif task != QUANTITIES:
        values = values if scores.are_shares else expit(values)
        values = np.hstack([1 - values, values]) if task == CLASSES else values
    return Run(values, _names(scores, hints, task, values.shape[1]), task, keys)


def find_task(scores: Scores, hints: Hints) -> str:
    """By what the user or the model says, then by what its outputs or `y` can only be."""
    is_one_column, kind = scores.values.shape[1] == 1, scores.values.dtype.kind
    if scores.are_names:
        if hints.task not in (None, CLASSES):
            raise ValueError(
                parameter("task", hints.task) + " needs numbers, but the model answers with names "
                f"such as {brief(scores.values[0, 0], 40)}. Leave it out."
            )
        return CLASSES
    if task := hints.task or hints.stated:
        return task
    if kind == "b" or scores.link == "sigmoid" or hints.is_classifier:
        return CLASSES if is_one_column or scores.sum_to_one else LABELS
    if is_one_column:
        # One name may be that of a quantity, but several are those of classes.
        if hints.of_y == CLASSES or len(hints.classes or ()) > 1:
            return CLASSES
        if hints.is_checkpoint or hints.of_y == QUANTITIES:
            return QUANTITIES
    elif scores.sum_to_one:
        return CLASSES
    elif hints.of_y is not None:
        return hints.of_y
    elif hints.is_network or (hints.classes and not scores.are_shares):
        return CLASSES
    raise ValueError(
        f"The model gives {counted(scores.values.shape[1], 'number')} for each input, such as "
        f"{brief(scores.values[0].round(3).tolist(), 60)}, and nothing says what they are. Pass "
        + parameter("task", CLASSES)
        + " if it picks one class, "
        + parameter("task", LABELS)
        + " if each label holds or not by itself, or "
        + parameter("task", QUANTITIES)
        + " for quantities."
    )


def _normalised(shares: np.ndarray) -> np.ndarray:
    """A chat model's yes and no leave some probability to other words."""
    totals = shares.sum(axis=1, keepdims=True)
    if not totals.all():
        raise RowsError(np.flatnonzero(totals == 0), "the model gave 0 for every class.")
    return shares / totals


def _one_hot(answers: np.ndarray, classes: Sequence[Any] | None) -> tuple[np.ndarray, list[Any]]:
    """An answer is a class, or a whole number for its position among the `classes`."""
    seen = sorted(set(answers.tolist()), key=lambda name: (isinstance(name, str), name))
    if classes is None:
        classes = [False, True] if answers.dtype == bool else seen
        classes = classes if len(classes) > 1 else [*classes, f"not {classes[0]}"]
    places = {name: place for place, name in enumerate(classes)}
    if answers.dtype != object and not places.keys() >= set(seen):
        places = {place: place for place in range(len(classes))}
    if unknown := [name for name in seen if name not in places]:
        raise RowsError(
            np.flatnonzero(answers == unknown[0]),
            f"the model answered {brief(unknown[0], 60)}, which is none of its classes. "
            + choices(unknown[0], classes),
        )
    outputs = np.zeros((len(answers), len(classes)))
    outputs[np.arange(len(answers)), [places[name] for name in answers.tolist()]] = 1
    return outputs, list(classes)


def _names(scores: Scores, hints: Hints, task: str, n_outputs: int) -> list[Any]:
    """The user's, else the model's own, else numbers."""
    if (names := hints.classes) is not None:
        if len(names) != n_outputs or len(set(names)) < n_outputs:
            raise ValueError(
                parameter("classes", names) + f" does not fit the model's {n_outputs} outputs. "
                "Give each its own name, in their order."
            )
        # An estimator's names are certain, while a network's configuration may need correcting.
        certain = scores.names or (None if hints.is_network else hints.names)
        return certain if certain and set(names) == set(certain) else names
    names = scores.names or hints.names or []
    if task == CLASSES and len(names) == 1 and n_outputs == 2:
        names = [f"not {names[0]}", names[0]]
    if len(names) == n_outputs:
        return names
    return ["score"] if n_outputs == 1 else list(range(n_outputs))
