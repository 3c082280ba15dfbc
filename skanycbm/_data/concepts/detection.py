"""Deciding what type of concept each column of a training table holds."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from skanycbm._data.concepts import tables
from skanycbm._data.concepts.kinds import DROP_IDS, KINDS, SEPARATOR, Column
from skanycbm._data.concepts.schema import Schema
from skanycbm._messages.arguments import check_option
from skanycbm._messages.wording import choices, listing, parameter


def infer_schema(
    table: pd.DataFrame, one_d: bool, concept_types: Any, argument: str = "concepts"
) -> Schema:
    """Give each column its declared type, or else the first that fits it."""
    if not isinstance(concept_types, Mapping):
        concept_types = {} if concept_types is None else dict.fromkeys(table.columns, concept_types)
    declared = {str(name): kind for name, kind in concept_types.items()}
    for name, kind in declared.items():
        check_option("concept_types", kind, list(KINDS))
        if name not in table.columns:
            raise ValueError(
                f"concept_types names {name!r}, which is no column. {choices(name, table.columns)}"
            )
    columns = []
    for name, dtype in table.dtypes.items():
        kind = declared.get(name)
        if kind == "continuous":
            columns.append(Column(name=name, kind=kind, labels=[]))
        elif kind == "binary" and (labels := _signs(table[name])):
            columns.append(Column(name=name, kind=kind, labels=labels))
        elif tables.is_numeric(dtype) and kind != "categorical" and not (one_d and kind is None):
            labels = [False, True] if dtype.kind == "b" else [0, 1]
            columns.append(Column(name=name, kind="binary", labels=labels))
        else:
            columns.append(_infer_column(table[name], kind, one_d, argument))
    schema = Schema(columns, one_d)
    check_names(schema, argument)
    return schema


def _signs(entries: pd.Series) -> list[Any]:
    """A column's own spellings of -1 and 1, if it has the first and nothing else."""
    if tables.is_numeric(entries.dtype) and not (entries == -1).any():
        return []
    spellings = {tables.as_number(level): level for level in tables.factorize(entries)[1]}
    return [spellings[-1], spellings.get(1, 1)] if {-1} <= set(spellings) <= {-1, 1} else []


def _infer_column(entries: pd.Series, kind: str | None, one_d: bool, argument: str) -> Column:
    name, (codes, levels) = str(entries.name), tables.factorize(entries)
    numbers = [tables.as_number(level) for level in levels]
    fixed = kind == "categorical" or isinstance(entries.dtype, pd.CategoricalDtype)
    declare = "pass " + parameter("concept_types", {name: "categorical"})
    if not levels or (kind != "categorical" and set(numbers) <= {0, 1}):
        spellings = dict(zip(numbers, levels, strict=True))
        labels = [spellings[0], spellings[1]] if len(spellings) == 2 else [0, 1]
        return Column(name=name, kind="binary", labels=labels)
    if "nan" in levels and kind != "categorical":
        raise ValueError(
            f"{argument} has the text 'nan' in column {name!r}, as NumPy writes a blank among "
            f"strings. Use None for no label, or " + declare + " if it is a level."
        )
    if len(levels) > tables.MAX_LEVELS and (fixed or None in numbers):
        raise ValueError(
            f"{argument} has {len(levels)} levels in column {name!r}; the limit is "
            f"{tables.MAX_LEVELS}. Drop the column if it holds ids, or merge rare levels."
        )
    if kind != "binary" and (fixed or (one_d and tables.is_class_vector(levels))):
        return Column(name=name, kind="categorical", labels=levels)
    if kind == "binary" or None not in numbers:
        return Column(name=name, kind="binary", labels=[0, 1])
    if tables.looks_like_ids(codes, levels):
        raise ValueError(
            f"{argument} has {len(levels)} distinct values in column {name!r}, which looks like "
            "ids or free text. Either " + DROP_IDS + ", or " + declare + "."
        )
    if any(n is not None and not str(v).isalpha() for v, n in zip(levels, numbers, strict=True)):
        raise ValueError(
            f"{argument} mixes numbers and text in column {name!r}: {listing(levels)}. Leave "
            f"unlabelled cells blank, or " + declare + "."
        )
    if len({str(level).casefold() for level in levels}) < len(levels):
        raise ValueError(
            f"{argument} has levels that differ only in case in column {name!r}: "
            f"{listing(levels)}. Spell them alike, or " + declare + "."
        )
    return Column(name=name, kind="categorical", labels=levels)


def check_names(schema: Schema, argument: str) -> None:
    """A name must mean one thing: one concept, or one concept group."""
    for column, span in zip(schema.columns, schema.spans, strict=True):
        if len(schema.groups.get(column["name"], [])) > span.stop - span.start:
            raise ValueError(
                f"{argument} has both the column {column['name']!r} and columns named "
                f"'{column['name']}{SEPARATOR}…', so the name is ambiguous. Rename one of them."
            )
    names = pd.Index(schema.names)
    if names.has_duplicates:
        raise ValueError(
            f"{argument} gives two concepts the name {listing(names[names.duplicated()])}. Rename "
            "one column or level."
        )
