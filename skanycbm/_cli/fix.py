"""Tune a Hugging Face model to ignore some edits, save it, and exit with 3 unless that worked."""

import argparse

from skanycbm._blackbox.running.outputs import TASKS
from skanycbm._cli.check import NOT_PASSED
from skanycbm._cli.edit_options import add_edit_options, read_edits
from skanycbm._cli.inputs import (
    add_input_arguments,
    add_model_options,
    input_column,
    paired_values,
    read_inputs,
)
from skanycbm._cli.options import SEVERAL, add_out_options, user_path
from skanycbm._cli.truth import add_truth_options, model_and_truth
from skanycbm._editing.edits.files import as_edits
from skanycbm._editing.fixing.folder import REPORT
from skanycbm._editing.fixing.study import fix_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's name on the Hugging Face Hub, or its folder")
    add_input_arguments(parser)
    add_out_options(parser, "DIR", "the new model's folder")
    add_edit_options(parser)
    add(
        "--watch", type=user_path, metavar="FILE_OR_FOLDER", help="edits only to measure", **SEVERAL
    )
    add("--max-flips", type=float, default=0.05, metavar="SHARE", help="the limit (default: 0.05)")
    add("--unseen-words", type=float, default=0.2, metavar="SHARE", help="of a swap (default: 0.2)")
    add_truth_options(parser)
    add("--groups", metavar="COLUMN", help="marks related texts, which are held out together")
    add("--second-text-column", metavar="COLUMN", help="for a model that takes pairs of texts")
    add("--task", choices=TASKS, help="what the outputs are (default: as the model states)")
    add("--max-rows", type=int, default=3000, metavar="N", help="inputs per edit (default: 3000)")
    add("--tolerance", type=float, metavar="X", help="for quantities, a change that is no flip")
    add_model_options(parser)
    add("--seed", type=int, default=0, metavar="N", help="seeds every step (default: 0)")


def run(options: argparse.Namespace) -> int:
    edits, inputs = read_edits(options), read_inputs(options)
    watch = as_edits(options.watch, "--watch") if options.watch else None
    y, groups = (input_column(options, inputs, option) for option in ("y_column", "groups"))
    values = paired_values(options, inputs)
    print(f"Read {inputs.summary}", flush=True)
    model, y = model_and_truth(options, inputs, y, values[:1], merges=False)
    fix = fix_model(
        model,
        values,
        edits,
        y=y,
        groups=groups,
        watch=watch,
        max_flips=options.max_flips,
        path=options.out,
        overwrite=options.overwrite,
        unseen_words=options.unseen_words,
        max_rows=options.max_rows,
        tolerance=options.tolerance,
        batch_size=options.batch_size,
        random_state=options.seed,
    )
    print(*fix.sentences, *fix.cautions, sep="\n")
    print(f"Open {(options.out / REPORT).resolve()}")
    return 0 if fix.passed else NOT_PASSED
