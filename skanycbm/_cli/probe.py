"""Find which concepts of a spreadsheet each cached layer encodes, and write a report."""

import argparse
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._cli.options import (
    SEVERAL,
    add_out_options,
    add_reader_options,
    column_of,
    read_aligned,
    with_value,
)
from skanycbm._data.concepts.kinds import KINDS
from skanycbm._data.files import parquet
from skanycbm._data.files.archives import read_parquet
from skanycbm._data.files.sheets.formulas import to_csv
from skanycbm._data.files.sheets.headers import column_called
from skanycbm._data.files.sheets.reader import read_concepts
from skanycbm._data.files.staging import staged_files, write_text
from skanycbm._data.stack import LayerStack
from skanycbm._messages.wording import Parameter
from skanycbm._probing.layers.study import probe_layers
from skanycbm._probing.transfer.study import probe_transfer

SUFFIXES = ".csv", ".png", ".html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "stack",
        metavar="LAYERS",
        help="a folder of .npy files, or a .npz, .safetensors, .pt or Parquet file",
    )
    add(
        "concepts",
        metavar="CONCEPTS",
        nargs="?",
        help="a CSV, TSV, xlsx or Parquet file with a column per concept (default: LAYERS' own)",
    )
    add_out_options(parser, "DIR", "the folder of probing.csv, .png and .html")
    add("--id-column", metavar="COLUMN", help="match rows to the layers' ids, not by position")
    add("--groups", metavar="COLUMN", help="marks related rows, such as one patient's")
    add("--domains", metavar="COLUMN", help="names each row's data set; writes transfer.* instead")
    add("--layers", metavar="NAME", help="the layers to probe (default: all)", **SEVERAL)
    add("--continuous", metavar="COLUMN", help="columns that hold quantities", **SEVERAL)
    add("--categorical", metavar="COLUMN", help="columns whose values are levels", **SEVERAL)
    add("--binary", metavar="COLUMN", help="columns of -1 and 1, for no and yes", **SEVERAL)
    add("--ignore", metavar="COLUMN", help="columns that are no concepts", **SEVERAL)
    add("--baseline", metavar="LAYERS", help="other embeddings of the same rows to compare with")
    add("--folds", type=int, default=5, metavar="N", help="cross-validation folds (default: 5)")
    add("--jobs", type=int, metavar="N", help="worker processes; -1 takes all cores")
    add("--seed", type=int, default=0, metavar="N", help="seeds the folds (default: 0)")
    add = add_reader_options(parser, "CONCEPTS")
    add("--decimal", metavar="CHAR", help="the decimal mark: . or ,")
    add("--na-values", metavar="TEXT", help="cells that mean 'not labelled'", **SEVERAL)
    wordings = {
        "text_columns": _text_column_as_flag,
        "concept_types": _types_as_flags,
        "concepts": lambda *_: "skip it with --ignore (for ids, --id-column)",
    }
    parser.set_defaults(wordings=wordings)


def run(options: argparse.Namespace) -> None:
    stem = options.out / ("probing" if options.domains is None else "transfer")
    csv, figure, page = paths = [stem.with_suffix(suffix) for suffix in SUFFIXES]
    if options.out.exists() and not options.out.is_dir():
        raise NotADirectoryError(f"--out '{options.out}' is a file. Name a folder.")
    if options.domains is not None and options.baseline is not None:
        raise ValueError("--domains compares data sets, and takes no --baseline. Leave one out.")
    from skanycbm._report.style import report_axes

    with staged_files(paths, options.overwrite) as stage:
        result = _study(options)
        write_text(stage / csv.name, to_csv(result.table))
        drawing = result.plot(report_axes()).figure
        drawing.savefig(stage / figure.name, dpi=min(150, 30_000 / drawing.get_figheight()))
        result.to_html(stage / page.name)
    print(repr(result).replace("in .table", f"in {csv.name}"))
    print(f"\nWrote {csv}, {figure} and {page}")


def _study(options: argparse.Namespace) -> Any:
    stack = _open(options)
    table = _read_table(options, stack)
    roles = _roles_in(table, options)
    concepts = table.drop(columns=[*roles["--groups"], *roles["--domains"], *roles["--ignore"]])
    shared: dict[str, Any] = {
        "layers": options.layers or None,
        "concept_types": {column: kind for kind in KINDS for column in roles[f"--{kind}"]},
        "cv": options.folds,
        "groups": table[roles["--groups"][0]] if roles["--groups"] else None,
        "n_jobs": options.jobs,
        "random_state": options.seed,
        "verbose": None,
    }
    if options.domains is None:
        return probe_layers(stack, concepts, baseline=_read_baseline(options, stack), **shared)
    # A row that the table lacks has no domain, and no label to lose.
    domains, labelled = table[roles["--domains"][0]], concepts.notna().any(axis=1)
    domains = domains.where(labelled, next(iter(domains[labelled]), None))
    return probe_transfer(stack, concepts, domains=domains, **shared)


def _open(options: argparse.Namespace) -> LayerStack:
    """A Parquet file may call its ids what the concept table does."""
    stack, file = LayerStack.open(options.stack), Path(options.stack).expanduser()
    if options.id_column not in (None, parquet.ID) and file.suffix.lower() in parquet.SUFFIXES:
        _, rest = read_parquet(file)
        if (name := column_called(options.id_column, list(rest))) in rest:
            return LayerStack(stack, ids=rest[name].to_numpy())
    return stack


def _roles(options: argparse.Namespace) -> dict[str, list[str]]:
    """The columns that each flag names."""
    are_groups_ids = str(options.groups).casefold() == str(options.id_column).casefold()
    return {
        "--groups": [] if options.groups is None or are_groups_ids else [options.groups],
        "--domains": [] if options.domains is None else [options.domains],
        **{f"--{role}": getattr(options, role) for role in ("ignore", *KINDS)},
    }


def _roles_in(table: pd.DataFrame, options: argparse.Namespace) -> dict[str, list[str]]:
    """As the table spells them."""
    roles = {
        flag: [str(column_of(table, column, flag).name) for column in columns]
        for flag, columns in _roles(options).items()
    }
    counts = Counter(column for columns in roles.values() for column in columns)
    if twice := [column for column, count in counts.items() if count > 1]:
        raise ValueError(f"The column {twice[0]!r} is named twice. Give it one role.")
    return roles


def _read_table(options: argparse.Namespace, stack: LayerStack) -> pd.DataFrame:
    if options.concepts is None:
        if stack.concepts is None:
            raise ValueError("LAYERS was saved without a concept table. Pass CONCEPTS after it.")
        return stack.concepts
    roles = _roles(options)
    no_concepts = *roles["--groups"], *roles["--domains"], *options.ignore
    reader = partial(
        read_concepts,
        text_columns=[*no_concepts, *options.categorical],
        decimal=options.decimal,
        na_values=options.na_values,
        unescape=True,
    )
    return read_aligned(reader, options, "CONCEPTS", "LAYERS", stack.ids, len(stack))


def _read_baseline(options: argparse.Namespace, stack: LayerStack) -> Any:
    """A stack to match by layer name or, if it holds one layer of another name, that array."""
    if options.baseline is None:
        return None
    baseline = LayerStack.open(options.baseline)
    if len(baseline.names) > 1 or baseline.names == stack.names:
        return baseline
    if not (baseline.ids is None or stack.ids is None or np.array_equal(baseline.ids, stack.ids)):
        raise ValueError(
            "--baseline has other ids than LAYERS. Extract the same rows in one order."
        )
    return baseline[baseline.names[0]]


def _types_as_flags(options: argparse.Namespace, types: Parameter) -> str:
    if not isinstance(types.value, dict):
        return types.text
    return " ".join(with_value(f"--{kind}", column) for column, kind in types.value.items())


def _text_column_as_flag(options: argparse.Namespace, column: Parameter) -> str:
    """The flag that already names the column, and else the one that makes it text."""
    roles = (flag for flag, columns in _roles(options).items() if column.value in columns)
    return with_value(next(roles, "--categorical"), column.value)
