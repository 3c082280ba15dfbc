"""Run a Hugging Face model on edited inputs, and exit with 3 unless its answers hold."""

import argparse
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from skanycbm._blackbox.model import load_model
from skanycbm._cli.edit_options import NOT_PASSED, add_edit_options, read_edits, trial_options
from skanycbm._cli.options import user_path
from skanycbm._cli.subject import add_subject_arguments, inputs_and_groups, model_and_truth
from skanycbm._data.files.sheets.formulas import to_csv
from skanycbm._data.files.staging import staged_files, write_text
from skanycbm._data.files.workspace import check_writable
from skanycbm._editing.checking.result import Check
from skanycbm._editing.checking.study import check_model
from skanycbm._messages.wording import printable
from skanycbm._report.page import check_replaceable

REPORT = "report.html"
TABLES = {"check.csv": "table", "effects.csv": "effects", "versions.csv": "versions"}
JUNIT_SIGNATURE = b'<testsuites name="skanycbm">'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_subject_arguments(parser)
    add_edit_options(parser, max_rows=1000)
    add = parser.add_argument
    add("--against", metavar="MODEL", help="a model to compare with, which need not pass")
    add("--out", type=user_path, metavar="PATH", help="an .html report, or a folder with tables")
    add("--junit", type=user_path, metavar="FILE", help="write the verdicts as JUnit XML")
    add("--overwrite", action="store_true", help="replace an earlier run's folder")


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
    if options.against == options.model:
        raise ValueError("--against is MODEL itself. Name another model, or leave it out.")
    inputs, groups = inputs_and_groups(options)
    model, y = model_and_truth(options, inputs)
    models = {options.model: model}
    if options.against is not None:
        other = load_model(options.against, "--against", options.device)
        models = {options.against: other} | models
    how = trial_options(options) | {"task": options.task, "max_length": options.max_length}
    check = check_model(models, inputs.values, edits, y=y, groups=groups, **how)
    print(*check.sentences, *check.comparisons, *check.cautions, sep="\n")
    return check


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
