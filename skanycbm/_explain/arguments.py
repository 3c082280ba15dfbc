"""The arguments of `explain_model`, all checked before the network runs over the inputs."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._anycbm.rules.study import split_rows
from skanycbm._blackbox.extraction.extractor import Extractor
from skanycbm._blackbox.head.anatomy import Anatomy, find_anatomy
from skanycbm._blackbox.network import huggingface
from skanycbm._blackbox.network.sites import check_network
from skanycbm._data.concepts.detection import infer_schema
from skanycbm._data.concepts.tables import as_table, with_fixed_levels
from skanycbm._data.folds import make_rng
from skanycbm._data.rows import Rows, check_groups, check_ids
from skanycbm._explain.folder import input_records
from skanycbm._explain.model_inputs import ModelInputs, read_classes, read_model_inputs, read_truth
from skanycbm._messages.arguments import COUNT, check_value
from skanycbm._messages.wording import warn
from skanycbm._numerics.linear.problem import Split

N_TRIAL_INPUTS = 3


@dataclass(frozen=True)
class ExplanationPlan:
    extractor: Extractor
    inputs: ModelInputs
    anatomy: Anatomy
    classes: np.ndarray
    truth: np.ndarray
    """Positions in `classes`, and −1 where unknown."""
    groups: np.ndarray | None
    ids: np.ndarray | None
    table: pd.DataFrame | None
    concept_types: Any
    n_concepts: int | str
    candidates: pd.DataFrame | None
    seed: int
    split: Split
    """The one that `class_rules` makes with the same seed."""

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """The lines of the folder's file of inputs."""
        classes = self.classes.tolist()
        truth = [classes[place] if place >= 0 else None for place in self.truth]
        return input_records(self.inputs.exhibits, truth if self.truth.max() >= 0 else None)


def make_plan(
    extractor: Extractor,
    inputs: Any,
    *,
    y: Any,
    concepts: Any,
    layer: str | None,
    n_concepts: Any,
    groups: Any,
    random_state: Any,
    classes: Any,
    candidates: Any,
    concept_types: Any,
    ids: Any,
) -> ExplanationPlan:
    net = extractor.module
    check_network(net, None)
    check_value("batch_size", extractor.batch_size, COUNT)
    if not (is_auto := isinstance(n_concepts, str) and n_concepts == "auto"):
        check_value("n_concepts", n_concepts, COUNT)
    huggingface.check_is_classifier(net)
    given = read_model_inputs(inputs, net, extractor.tokenizer, extractor.processor)
    rows, seed = Rows(len(given)), int(make_rng(random_state).integers(2**31))
    rows.check(inputs, "inputs", is_layer=True)
    groups = check_groups(groups, rows)
    split = split_rows(len(given), groups, make_rng(seed), "inputs")
    table = _table(concepts, "concepts", concept_types, rows)
    if table is not None and (candidates is not None or not is_auto):
        warn("n_concepts and candidates are for a dictionary, and have no effect with concepts=.")
    if huggingface.cannot_batch(net):
        extractor = replace(extractor, batch_size=1)
    anatomy = _anatomy(extractor, given, layer)
    classes = read_classes(classes, net, len(anatomy.head[0]))
    return ExplanationPlan(
        extractor=extractor,
        inputs=given,
        anatomy=anatomy,
        classes=classes,
        truth=np.full(len(given), -1) if y is None else read_truth(y, classes, rows),
        groups=groups,
        ids=None if ids is None else check_ids(ids, rows),
        table=table,
        concept_types=concept_types,
        n_concepts=n_concepts,
        candidates=_table(candidates, "candidates", None, rows),
        seed=seed,
        split=split,
    )


def _table(values: Any, argument: str, types: Any, rows: Rows) -> pd.DataFrame | None:
    if values is None:
        return None
    table = with_fixed_levels(*as_table(values, argument, rows.for_values(values)))
    infer_schema(table, False, types, argument).encode(table, argument)
    return table


def _anatomy(extractor: Extractor, inputs: ModelInputs, layer: str | None) -> Anatomy:
    trial = inputs.batches(N_TRIAL_INPUTS, min(N_TRIAL_INPUTS, extractor.batch_size))
    if extractor.processor is not None:
        # Pictures that are processed to different sizes would not share a batch.
        trial = trial[:1]
    # The pass over all inputs gives any warning again, with the right counts.
    with warnings.catch_warnings(action="ignore"):
        return find_anatomy(replace(extractor, check=False, verbose=False), trial, layer)
