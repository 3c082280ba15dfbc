"""What explain, check and fix all study: a classifier, its inputs and their true answers."""

import argparse
from collections.abc import Collection
from typing import Any

import pandas as pd

from skanycbm._blackbox.model import Model, as_model, load_model
from skanycbm._blackbox.running.outputs import CLASSES, TASKS
from skanycbm._cli.inputs import (
    CommandInputs,
    add_input_arguments,
    add_model_options,
    input_column,
    read_inputs,
)
from skanycbm._cli.truth import add_truth_options, true_classes


def add_subject_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a classifier's name on the Hugging Face Hub, or its folder")
    add_input_arguments(parser)
    add_truth_options(parser)
    add("--groups", metavar="COLUMN", help="marks related texts, which count as one")
    add("--second-text-column", metavar="COLUMN", help="for a model that takes pairs of texts")
    add("--task", choices=TASKS, help="what the outputs are (default: as the model states)")
    add_model_options(parser)
    add("--seed", type=int, default=0, metavar="N", help="seeds every step (default: 0)")


def inputs_and_groups(
    options: argparse.Namespace, for_table: Collection[str] = ()
) -> tuple[CommandInputs, list[Any] | None]:
    """Each text comes with its second, if a column of those was named."""
    inputs = read_inputs(options, for_table)
    if (second := input_column(options, inputs, "second_text_column")) is not None:
        if "" in second:
            number = second.index("") + 1
            raise ValueError(f"Second text {number} is blank. Fill it in, or delete its row.")
        inputs = inputs._replace(values=list(zip(inputs.values, second, strict=True)))
    return inputs, input_column(options, inputs, "groups")


def model_and_truth(
    options: argparse.Namespace, inputs: CommandInputs, *, merges: bool = True
) -> tuple[Model, Any]:
    """MODEL, and `y` in its terms. Running one input shows what its outputs are."""
    y = input_column(options, inputs, "y_column")
    print(f"Read {inputs.summary}", flush=True)
    how = {"for_pictures": inputs.are_pictures, "merges": merges}
    model = load_model(options.model, "MODEL", options.device, **how)
    model = as_model(model, task=options.task, y=y, max_length=options.max_length)
    first = as_model(model, verbose=False).run(inputs.values[:1])
    if first.task == CLASSES:
        return model, true_classes(options, inputs, pd.Index(first.names).to_numpy())
    if options.true_classes is not None:
        raise ValueError("--true-classes is for a model that picks one class. Leave it out.")
    return model, y
