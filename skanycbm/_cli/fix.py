"""Tune a Hugging Face model to ignore some edits, save it, and exit with 3 unless that worked."""

import argparse

from skanycbm._cli.edit_options import NOT_PASSED, add_edit_options, read_edits, trial_options
from skanycbm._cli.options import SEVERAL, add_out_options, user_path
from skanycbm._cli.subject import add_subject_arguments, inputs_and_groups, model_and_truth
from skanycbm._editing.edits.files import as_edits
from skanycbm._editing.fixing.folder import REPORT
from skanycbm._editing.fixing.study import fix_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_subject_arguments(parser)
    add_out_options(parser, "DIR", "the new model's folder")
    add_edit_options(parser, max_rows=3000)
    add = parser.add_argument
    add(
        "--watch", type=user_path, metavar="FILE_OR_FOLDER", help="edits only to measure", **SEVERAL
    )
    add("--unseen-words", type=float, default=0.2, metavar="SHARE", help="of a swap (default: 0.2)")


def run(options: argparse.Namespace) -> int:
    edits = read_edits(options)
    watch = as_edits(options.watch, "--watch") if options.watch else None
    inputs, groups = inputs_and_groups(options)
    model, y = model_and_truth(options, inputs, merges=False)
    fix = fix_model(
        model,
        inputs.values,
        edits,
        y=y,
        groups=groups,
        watch=watch,
        path=options.out,
        overwrite=options.overwrite,
        unseen_words=options.unseen_words,
        **trial_options(options),
    )
    print(*fix.sentences, *fix.cautions, sep="\n")
    print(f"Open {(options.out / REPORT).resolve()}")
    return 0 if fix.passed else NOT_PASSED
