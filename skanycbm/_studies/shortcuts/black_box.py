"""The `head` argument of the study, and what it says of each row."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._data.embeddings import Embeddings
from skanycbm._data.inputs import find_layer
from skanycbm._data.stack import outputs_of, rows_of
from skanycbm._data.targets import TASKS, HeadHints, read_target
from skanycbm._estimators.anycbm import AnyCBM, detour_of
from skanycbm._estimators.parameters import OPTIONS
from skanycbm._heads import checks
from skanycbm._heads.frozen import Frozen, check_kind, columns_for, is_estimator
from skanycbm._heads.heads import ClassifierHead, Head, RegressorHead
from skanycbm._messages import check_option
from skanycbm._rows import Rows


class BlackBox(NamedTuple):
    """A head with the layer that it takes, and the true targets of that layer's rows."""

    head: Head
    layer: Embeddings
    y: np.ndarray
    rows: Rows
    concept_types: Any
    """Those that an AnyCBM was fitted with."""

    @property
    def n_outputs(self) -> int:
        return self.head.outputs(self.layer[:1]).shape[1]


def find_black_box(
    head: Any, X: Any, y: Any, layer: str | None, task: str, classes: Any, head_output: str
) -> BlackBox:
    check_option("task", task, TASKS)
    check_option("head_output", head_output, OPTIONS["head_output"])
    if y is None:
        raise ValueError("y is None. Pass each row's true class or value, which is held fixed.")
    model = getattr(head, "best_estimator_", head)
    if isinstance(model, AnyCBM):
        return _of_anycbm(model, X, y, layer)
    check_kind(head)
    target, name = find_layer(X, layer)
    frozen = Frozen(head, columns_for(head, target.columns, from_stack=name is not None))
    rows = rows_of(X, len(target))
    hints = HeadHints(
        names_classes=classes is not None,
        is_estimator=is_estimator(head),
        has_classes=hasattr(head, "classes_"),
        n_outputs=frozen(target[:2])[:1].size,
    )
    values, classifies = read_target(y, rows, task, hints)
    if classifies:
        values = values.ravel()
        found: Head = checks.checked_classifier(frozen, classes, head_output, target, values)
    else:
        checks.check_regressor(frozen, target, values)
        found = RegressorHead(frozen, flat=False)
    if own := outputs_of(X, name):
        checks.check_is_the_model(found, *own)
    return BlackBox(found, target, values, rows, None)


def _of_anycbm(model: AnyCBM, X: Any, y: Any, layer: str | None) -> BlackBox:
    """The model that an AnyCBM was fitted around."""
    detour = detour_of(model)
    if layer not in (None, detour.layers.target_name):
        raise ValueError(
            f"layer={layer!r}, but the AnyCBM's head takes {detour.layers.target_name!r}. Leave "
            "layer=None."
        )
    inputs = detour.inputs(X)
    target = detour.layers.target(X, inputs.source, "find_shortcuts")
    task = "classification" if detour.head.classifies else "regression"
    values, _ = read_target(inputs.y(y), inputs.rows, task)
    types = {column["name"]: column["kind"] for column in detour.schema.columns}
    return BlackBox(detour.head, target, values, inputs.rows, types)


class Answers(NamedTuple):
    """One entry per row."""

    predictions: np.ndarray
    errors: np.ndarray
    """Whether the class is wrong, or the mean squared error."""
    evidence: np.ndarray
    """What the test looks at: the true class's log-odds, or a regressor's first outputs."""
    output_scale: float


TESTED_OUTPUTS = 10


def answers_of(box: BlackBox) -> Answers:
    head, n_outputs, parts = box.head, box.n_outputs, []
    total, squares, origin = 0.0, 0.0, head.outputs(box.layer[:1]).astype(float)
    for rows, block in box.layer.blocks(n_outputs):
        outputs, truth = head.outputs(block), box.y[rows]
        if isinstance(head, ClassifierHead):
            predictions = head.classes[head.positions(block, outputs)]
            own = np.arange(len(block)), pd.Index(head.classes).get_indexer(truth)
            chance, outputs[own] = outputs[own], 0
            evidence = (np.log(chance + 1e-300) - np.log(outputs.sum(axis=1) + 1e-300))[:, None]
            parts.append((predictions, predictions != truth, evidence))
        else:
            total += (outputs - origin).sum(axis=0)
            squares += np.square(outputs - origin).sum(axis=0)
            first = outputs[:, :TESTED_OUTPUTS].astype(float)
            parts.append((first, head.errors(outputs, truth) / n_outputs, first))
    variance = np.mean(squares / len(box.y) - np.square(total / len(box.y)))
    predictions, errors, evidence = map(np.concatenate, zip(*parts, strict=True))
    return Answers(predictions, errors, evidence, float(np.sqrt(max(variance, 1e-300))))
