"""Run a Hugging Face model on edited inputs, and exit with 3 unless its answers hold."""

import argparse
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from skanycbm._blackbox.model import Model, as_model
from skanycbm._blackbox.running.outputs import TASKS
from skanycbm._cli.edit_options import add_edit_options, read_edits
from skanycbm._cli.inputs import (
    add_input_arguments,
    add_model_options,
    input_column,
    paired_values,
    read_inputs,
)
from skanycbm._cli.options import user_path
from skanycbm._cli.truth import add_truth_options, true_classes
from skanycbm._data.files.sheets.formulas import to_csv
from skanycbm._data.files.staging import staged_files, write_text
from skanycbm._data.files.workspace import check_writable
from skanycbm._editing.checking.result import Check
from skanycbm._editing.checking.study import check_model
from skanycbm._messages.wording import printable
from skanycbm._report.page import check_replaceable

NOT_PASSED = 3
REPORT, TABLES = (
    "report.html",
    {"check.csv": "table", "effects.csv": "effects", "versions.csv": "versions"},
)
JUNIT_SIGNATURE = b'<testsuites name="skanycbm">'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's name on the Hugging Face Hub, or its folder")
    add_input_arguments(parser)
    add_edit_options(parser)
    add("--max-flips", type=float, default=0.05, metavar="SHARE", help="the limit (default: 0.05)")
    add("--against", metavar="MODEL", help="a model to compare with, which need not pass")
    add_truth_options(parser)
    add("--groups", metavar="COLUMN", help="marks related texts, which count once")
    add("--second-text-column", metavar="COLUMN", help="for a model that takes pairs of texts")
    add(
        "--out",
        type=user_path,
        metavar="PATH",
        help="an .html report, or a folder that adds tables",
    )
    add("--junit", type=user_path, metavar="FILE", help="write the verdicts as JUnit XML")
    add("--overwrite", action="store_true", help="replace an earlier run's folder")
    add("--max-rows", type=int, default=1000, metavar="N", help="inputs per edit (default: 1000)")
    add("--tolerance", type=float, metavar="X", help="for quantities, a change that is no flip")
    add("--task", choices=TASKS, help="what the outputs are (default: as the model states)")
    add_model_options(parser)
    add("--seed", type=int, default=0, metavar="N", help="seeds the sample and edits (default: 0)")


def run(options: argparse.Namespace) -> int:
    edits, out = read_edits(options), options.out
    if options.junit is not None:
        _check_junit(options.junit)
    if out is None:
        check = _check(options, edits)
    elif out.suffix.lower() == ".html":
        check_replaceable(out, options.overwrite)
        check_writable(out)
        check = _check(options, edits)
        check.to_html(out, overwrite=options.overwrite)
    else:
        with staged_files([out / name for name in (REPORT, *TABLES)], options.overwrite) as stage:
            check = _check(options, edits)
            check.to_html(stage / REPORT)
            for name, table in TABLES.items():
                write_text(stage / name, to_csv(getattr(check, table)))
        out /= REPORT
    lines = check.table.assign(sentence=check.sentences).tail(len(edits))
    if options.junit is not None:
        write_text(options.junit, _junit(lines))
    if out is not None:
        print(f"Open {out.resolve()}")
    return 0 if (lines["verdict"] == "passed").all() else NOT_PASSED


def _check(options: argparse.Namespace, edits: Any) -> Check:
    """MODEL comes last, so that it is compared with the other."""
    inputs = read_inputs(options)
    # A misspelt column is named before the model is loaded.
    input_column(options, inputs, "y_column")
    values, groups = paired_values(options, inputs), input_column(options, inputs, "groups")
    if options.against == options.model:
        raise ValueError("--against is MODEL itself. Name another model, or leave it out.")
    print(f"Read {inputs.summary}", flush=True)
    names = {"--against": options.against, "MODEL": options.model}
    models = {name: _load(name, flag, options) for flag, name in names.items() if name is not None}
    check = check_model(
        models,
        values,
        edits,
        y=true_classes(options, inputs, np.asarray(models[options.model].hints.names)),
        groups=groups,
        task=options.task,
        max_flips=options.max_flips,
        max_rows=options.max_rows,
        tolerance=options.tolerance,
        batch_size=options.batch_size,
        max_length=options.max_length,
        random_state=options.seed,
    )
    print(*check.sentences, *check.cautions, sep="\n")
    return check


def _load(name: str, flag: str, options: argparse.Namespace) -> Model:
    # Imported here so that the other commands do not load torch.
    from skanycbm._blackbox.network.hub import load_classifier
    from skanycbm._blackbox.running.networks import on_device

    network, reader = load_classifier(name, flag)
    return as_model((on_device(network, options.device, in_place=True), reader))


def _check_junit(file: Path) -> None:
    """Only an earlier run's is replaced."""
    check_writable(file)
    if file.exists() and file.stat().st_size:
        with file.open("rb") as stream:
            if JUNIT_SIGNATURE not in stream.read(100):
                raise FileExistsError(
                    f"--junit '{file}' exists and is not ours. Name another file."
                )


def _junit(lines: pd.DataFrame) -> str:
    """A test case for each edit. An undecided one fails, as it does the command."""
    failures = str((lines["verdict"] != "passed").sum())
    suites = ElementTree.Element("testsuites", name="skanycbm")
    counts = {"tests": str(len(lines)), "failures": failures, "errors": "0"}
    suite = ElementTree.SubElement(suites, "testsuite", counts, name="skanycbm check")
    for line in lines.to_dict("records"):
        model, edit, sentence = (printable(line[name]) for name in ("model", "edit", "sentence"))
        case = ElementTree.SubElement(suite, "testcase", classname=model, name=edit)
        if line["verdict"] != "passed":
            ElementTree.SubElement(case, "failure", type=line["verdict"], message=sentence)
        ElementTree.SubElement(case, "system-out").text = sentence
    ElementTree.indent(suites)
    return ElementTree.tostring(suites, "utf-8", xml_declaration=True).decode() + "\n"
