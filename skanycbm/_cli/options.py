"""What several commands share: reading a table, and spelling a parameter as its flag."""

import argparse
from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from skanycbm._messages import Parameter, choices

SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
READER_OPTIONS = "sheet", "header_line", "sep", "encoding", "id_column"


def flags_of(names: Collection[str]) -> dict[str, str]:
    """The flags that are called as the library's parameters are."""
    return {name: f"--{name.replace('_', '-')}" for name in names}


def as_flag(flags: Mapping[str, str], parameter: Parameter) -> str:
    name, value, text = parameter
    if name not in flags:
        return text
    values = [] if value is ... else value if isinstance(value, list) else [value]
    return " ".join([flags[name], *map(repr, values)])


def add_reader_options(parser: argparse.ArgumentParser, table: str) -> Any:
    """Add `READER_OPTIONS`, but for the id column, and return the function that adds more."""
    add = parser.add_argument_group(f"if {table} is ambiguous").add_argument
    add("--sheet", metavar="NAME", help="the workbook's sheet")
    add("--header-line", type=int, metavar="N", help="the line of the column names, from 1")
    add("--sep", metavar="CHAR", help="the separator between cells")
    add("--encoding", default="utf-8", help="of a text file (default: utf-8)")
    return add


def reader_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in READER_OPTIONS}


def column_of(table: pd.DataFrame, name: str, flag: str) -> pd.Series:
    if name not in table:
        raise ValueError(f"{flag} {name!r} is not a column. {choices(name, table)}")
    return table[name]
