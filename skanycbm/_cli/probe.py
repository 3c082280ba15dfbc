"""Find which concepts of a spreadsheet each cached layer encodes, and write a report."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._concepts.kinds import KINDS
from skanycbm._data.stack import LayerStack
from skanycbm._estimators.probe import ConceptProbe
from skanycbm._io.sheets.reader import read_concepts
from skanycbm._io.staging import staged_files
from skanycbm._messages import Parameter, choices, warn
from skanycbm._studies.probing.study import probe_layers

OUTPUTS = "probing.csv", "probing.png", "probing.html"
READER_OPTIONS = "sheet", "header_line", "sep", "decimal", "encoding", "na_values", "id_column"
FLAGS = {name: f"--{name.replace('_', '-')}" for name in (*READER_OPTIONS, "groups", "layers")} | {
    "cv": "--folds",
    "n_jobs": "--jobs",
    "random_state": "--seed",
    "text_columns": "--categorical",
}
"""The flag that sets each of the library's parameters."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add(
        "stack",
        metavar="LAYERS",
        help="a folder of .npy files, or a .npz, .safetensors or .pt file",
    )
    add(
        "concepts",
        metavar="CONCEPTS",
        help="a CSV, TSV, xlsx or Parquet file with a column per concept",
    )
    add("--out", type=Path, required=True, metavar="DIR", help=f"gets {', '.join(OUTPUTS)}")
    add("--overwrite", action="store_true", help="replace those files if they exist")
    add("--id-column", metavar="COLUMN", help="match rows to the layers' ids, not by position")
    add("--groups", metavar="COLUMN", help="marks related rows, such as one patient's")
    add("--layers", metavar="NAME", help="the layers to probe (default: all)", **several)
    add("--continuous", metavar="COLUMN", help="columns that hold quantities", **several)
    add("--categorical", metavar="COLUMN", help="columns whose values are levels", **several)
    add("--binary", metavar="COLUMN", help="columns of -1 and 1, for no and yes", **several)
    add("--ignore", metavar="COLUMN", help="columns that are no concepts", **several)
    add("--baseline", metavar="LAYERS", help="other embeddings of the same rows to compare with")
    add("--folds", type=int, default=5, metavar="N", help="cross-validation folds (default: 5)")
    add("--jobs", type=int, metavar="N", help="worker processes; -1 takes all cores")
    add("--seed", type=int, default=0, metavar="N", help="seeds the folds (default: 0)")
    add = parser.add_argument_group("if CONCEPTS is ambiguous").add_argument
    add("--sheet", metavar="NAME", help="the workbook's sheet")
    add("--header-line", type=int, metavar="N", help="the line of the column names, from 1")
    add("--sep", metavar="CHAR", help="the separator between cells")
    add("--decimal", metavar="CHAR", help="the decimal mark: . or ,")
    add("--encoding", default="utf-8", help="of a text file (default: utf-8)")
    add("--na-values", metavar="TEXT", help="cells that mean 'not labelled'", **several)


def spell(options: argparse.Namespace, parameter: Parameter) -> str:
    """A parameter in one of the library's messages, as this command takes it."""
    name, value, text = parameter
    if name == "concept_types" and isinstance(value, dict):
        return " ".join(f"--{kind} {column!r}" for column, kind in value.items())
    if name == "concepts":
        return "skip it with --ignore or name it with --id-column"
    if name not in FLAGS:
        return text
    roles = (flag for flag, columns in _roles(options).items() if value in columns)
    flag = next(roles, FLAGS[name]) if name == "text_columns" else FLAGS[name]
    values = [] if value is ... else value if isinstance(value, list) else [value]
    return " ".join([flag, *map(repr, values)])


def run(options: argparse.Namespace) -> None:
    csv, figure, page = paths = [options.out / name for name in OUTPUTS]
    if options.out.exists() and not options.out.is_dir():
        raise NotADirectoryError(f"--out '{options.out}' is a file. Name a folder.")
    if not options.overwrite and (taken := [path for path in paths if path.exists()]):
        raise FileExistsError(f"'{taken[0]}' exists. Choose another --out, or pass --overwrite.")
    stack = LayerStack.open(options.stack)
    table, groups = _read_table(options, stack)
    types = {column: kind for kind in KINDS for column in getattr(options, kind)}
    result = probe_layers(
        stack,
        table,
        layers=options.layers or None,
        probe=ConceptProbe(concept_types=types),
        baseline=_read_baseline(options.baseline, stack),
        cv=options.folds,
        groups=groups,
        n_jobs=options.jobs,
        random_state=options.seed,
        verbose=sys.stderr.isatty(),
    )
    from skanycbm._display.probing import heatmap_size
    from skanycbm._display.style import report_axes

    with staged_files(options.out) as stage:
        result.table.map(_as_text).to_csv(stage / csv.name, index=False)
        drawing: Any = result.plot(report_axes(heatmap_size(result.table))).figure
        drawing.savefig(stage / figure.name, dpi=min(150, 30_000 / drawing.get_figheight()))
        result.to_html(stage / page.name)
    print(repr(result).replace("in .table", f"in {csv.name}"))
    print(f"\nWrote {csv}, {figure} and {page}")


def _roles(options: argparse.Namespace) -> dict[str, list[str]]:
    """The columns that each flag names."""
    groups = [] if options.groups in (None, options.id_column) else [options.groups]
    flags = "ignore", *KINDS
    return {"--groups": groups} | {f"--{flag}": getattr(options, flag) for flag in flags}


def _read_table(
    options: argparse.Namespace, stack: LayerStack
) -> tuple[pd.DataFrame, pd.Series | None]:
    by_id, roles = options.id_column is not None, _roles(options)
    others = [*roles["--groups"], *options.ignore]
    named = [column for columns in roles.values() for column in columns]
    if twice := [column for column in named if named.count(column) > 1]:
        raise ValueError(f"The column {twice[0]!r} is named twice. Give it one role.")
    table = read_concepts(
        options.concepts,
        ids=pd.unique(stack.ids) if by_id and stack.ids is not None else None,
        text_columns=[*others, *options.categorical],
        **{name: getattr(options, name) for name in READER_OPTIONS},
    )
    for flag in "--continuous", "--binary":
        if unknown := [column for column in roles[flag] if column not in table]:
            raise ValueError(f"{flag} {unknown[0]!r} is not a column. {choices(unknown[0], table)}")
    if by_id and stack.ids is None:
        warn("LAYERS has no ids, so rows are matched by position.")
    return table.drop(columns=others), table[options.groups] if roles["--groups"] else None


def _read_baseline(path: str | None, stack: LayerStack) -> Any:
    """A stack to match by layer name or, if it holds one layer of another name, that array."""
    if path is None:
        return None
    baseline = LayerStack.open(path)
    if len(baseline.names) > 1 or baseline.names == stack.names:
        return baseline
    if not (baseline.ids is None or stack.ids is None or np.array_equal(baseline.ids, stack.ids)):
        raise ValueError(
            "--baseline has other ids than LAYERS. Extract the same rows in one order."
        )
    return baseline[baseline.names[0]]


def _as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell
