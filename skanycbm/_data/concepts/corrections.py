"""Every form of `concept_mask`, `values` and `corrections`, read into two arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._data.concepts.answers import encode_answers
from skanycbm._data.concepts.kinds import SEPARATOR, encode_column
from skanycbm._data.concepts.schema import Schema
from skanycbm._data.concepts.tables import as_table
from skanycbm._data.containers import column_names, has_index, plain
from skanycbm._data.rows import Rows
from skanycbm._messages.wording import listing


class Corrections(NamedTuple):
    """Both are ``(n_samples, n_concepts)``, perhaps broadcast. Read values through `given`."""

    mask: np.ndarray
    values: np.ndarray

    def given(self, rows: slice = slice(None)) -> np.ndarray:
        """The values of some rows, NaN where a concept stays as predicted."""
        return np.where(self.mask[rows], self.values[rows], np.nan)


def read_corrections(
    schema: Schema, rows: Rows, concept_mask: Any, values: Any, argument: str = "concept_mask"
) -> Corrections:
    """`argument` names `concept_mask` in messages."""
    shape = len(rows), len(schema.names)
    if isinstance(concept_mask, Mapping):
        if values is not None:
            raise TypeError(f"{argument} is a mapping, which has the values. Leave values=None.")
        answers = _flattened(concept_mask, argument)
        mask = _named_mask(schema, list(answers), argument)
        numbers = _from_mapping(schema, rows, answers, argument)
    else:
        mask_rows, concept_mask = rows.for_values(concept_mask), plain(concept_mask)
        names, argument = _as_names(concept_mask), "values"
        mask = (
            _mask(schema, mask_rows, concept_mask) if names is None else _named_mask(schema, names)
        )
        numbers = _from_values(schema, rows, names, mask, values)
    given = np.atleast_2d(np.where(mask, numbers, np.nan))
    if invalid := schema.find_invalid(given):
        name, value = invalid
        valid = "a finite number" if np.isinf(value) else "a probability from 0 to 1"
        raise ValueError(
            f"{argument} has {value:g} for {name!r}. Give {valid}, or NaN to leave the concept as "
            "predicted."
        )
    for members in schema.exclusive:
        # Given levels that sum to more than 1 are scaled down: two 1s become halves.
        given[:, members] /= np.nansum(given[:, members], axis=1, keepdims=True).clip(min=1)
    return Corrections(np.broadcast_to(mask, shape), np.broadcast_to(given, shape))


def as_mapping(schema: Schema, corrections: Any) -> Mapping[Any, Any]:
    """The argument `corrections`, which holds values alone, by the concepts' names."""
    if isinstance(corrections, Mapping | None):
        return corrections or {}
    values, is_labelled = plain(corrections), has_index(corrections)
    if _is_by_name(values, schema):
        return dict(values)
    if getattr(values, "ndim", None) != 2:
        raise TypeError(
            f"corrections is a {type(corrections).__name__}. Pass a mapping from concepts to their "
            "values, or a table like the training table."
        )
    if column_names(values) is None:
        values = pd.DataFrame(schema.read(values, "corrections"), columns=schema.names)
        is_labelled = False
    table, _ = as_table(values, "corrections")
    if len(table) == 1:
        return {name: column.iloc[0] for name, column in table.items()}
    if not is_labelled:
        return {name: column.to_numpy() for name, column in table.items()}
    return dict(table.items())


def count_rows(mapping: Mapping[Any, Any], argument: str) -> int:
    """The number of rows that a mapping has values for; 1 if they hold for any row."""
    answers = _flattened(mapping, argument).values()
    shapes = [np.asarray(plain(answer), dtype=object).shape for answer in answers]
    return max([1, *(shape[0] for shape in shapes if shape)])


def _flattened(mapping: Mapping[Any, Any], argument: str) -> dict[Any, Any]:
    """One answer per name: a concept group's own mapping becomes answers for its members."""
    answers: dict[Any, Any] = {}
    for name, answer in mapping.items():
        if isinstance(answer, Mapping):
            pairs = [(f"{name}{SEPARATOR}{member}", value) for member, value in answer.items()]
        else:
            # `counterfactual` has None for both where nothing needs to change.
            pairs = [] if name is None and answer is None else [(name, answer)]
        for concept, value in pairs:
            if concept in answers:
                raise ValueError(f"{argument} covers {concept!r} twice. Give it one value.")
            answers[concept] = value
    return answers


def _from_mapping(
    schema: Schema, rows: Rows, answers: Mapping[str, Any], argument: str
) -> np.ndarray:
    for name, answer in answers.items():
        if np.shape(np.asarray(plain(answer), dtype=object)) == (1,) and len(rows) > 1:
            raise ValueError(
                f"{argument} has a list of one value for {name!r}, but X has {rows}. Give the "
                "value itself for every row, or a list with one for each."
            )
    rows = rows.for_values(answers)
    return _from_answers(schema, rows, rows.join(answers, argument), argument)


def _from_values(
    schema: Schema, rows: Rows, names: list[str] | None, mask: np.ndarray, values: Any
) -> np.ndarray:
    if not mask.any():
        return np.array(np.nan)
    if values is None:
        raise ValueError(
            "values is None. Give the value of each concept in concept_mask, or pass a mapping "
            "or a table of values as corrections=."
        )
    if isinstance(values, Mapping) and names is not None and set(names) <= set(values):
        answers = _flattened({name: values[name] for name in names}, "values")
        return _from_mapping(schema, rows, answers, "values")
    if isinstance(values, list | tuple) and names is not None and len(values) == len(names):
        # Series side by side are checked as layers are, so 0, 1, 2, … in one counts as labels.
        for place, entry in enumerate(values):
            rows.check(entry, f"values[{place}]", is_layer=True)
    rows, values = rows.for_values(values), plain(values)
    if isinstance(values, Mapping):
        per_row = any(np.ndim(entry) for entry in values.values())
        values = pd.DataFrame(rows.join(values, "values"), index=None if per_row else [0])
    elif _is_by_name(values, schema):
        values = values.to_frame().T.reset_index(drop=True)
    if isinstance(values, pd.DataFrame):
        return _from_table(schema, rows, mask, values)
    rows.check(values, "values")
    shape = len(rows), len(schema.names)
    if names is not None and (entries := _per_name(schema, shape, names, values)) is not None:
        return _from_answers(schema, rows, dict(zip(names, entries, strict=True)), "values")
    return _from_array(shape, values)


def _as_names(concept_mask: Any) -> list[str] | None:
    if isinstance(concept_mask, str):
        return [concept_mask]
    if isinstance(concept_mask, pd.DataFrame) or not np.iterable(concept_mask):
        return None
    return list(concept_mask) if all(isinstance(name, str) for name in concept_mask) else None


def _is_by_name(values: Any, schema: Schema) -> bool:
    return (
        isinstance(values, pd.Series) and values.index.isin([*schema.names, *schema.groups]).any()
    )


def _named_mask(schema: Schema, names: list[str], argument: str = "concept_mask") -> np.ndarray:
    mask = np.zeros(len(schema.names), dtype=bool)
    for name in names:
        if mask[members := schema.members(name, argument)].any():
            raise ValueError(
                f"{argument} covers {name!r} twice. Each name applies to every row; for one name "
                "per row, as suggest gives, pass pd.get_dummies(names) as concept_mask."
            )
        mask[members] = True
    return mask


def _mask(schema: Schema, rows: Rows, concept_mask: Any) -> np.ndarray:
    shape = len(rows), len(schema.names)
    if isinstance(concept_mask, pd.DataFrame):
        rows.check(concept_mask, "concept_mask")
    if _is_by_name(concept_mask, schema):
        concept_mask = concept_mask.to_frame().T
    if isinstance(concept_mask, pd.DataFrame) and {t.kind for t in concept_mask.dtypes} == {"b"}:
        concept_mask = concept_mask.fillna(False).astype(bool)
    mask = np.asarray(concept_mask)
    if mask.dtype != bool:
        raise ValueError(
            f"concept_mask has dtype {mask.dtype}, and numbers are ambiguous: they could be "
            "positions or flags. Pass booleans, as with mask.astype(bool), or a list of names. A "
            "table of values goes in corrections=."
        )
    is_table = isinstance(concept_mask, pd.DataFrame)
    if is_table and not isinstance(concept_mask.columns, pd.RangeIndex):
        by_column, mask = mask, np.zeros((len(mask), shape[1]), dtype=bool)
        for index, name in enumerate(concept_mask.columns):
            mask[:, schema.members(str(name), "concept_mask")] |= by_column[:, [index]]
    mask = rows.spread(mask) if mask.ndim == 2 else mask
    if mask.shape not in (shape, shape[1:], (1, shape[1])):
        raise ValueError(
            f"concept_mask has shape {mask.shape}. Pass {shape[1:]} or {shape}, with one column "
            "for each of concept_names_, or a list of names."
        )
    return mask


def _from_table(schema: Schema, rows: Rows, mask: np.ndarray, values: pd.DataFrame) -> np.ndarray:
    table, _ = as_table(values, "values")
    if len(table) != 1:
        table = rows.table(table, "values")
    if isinstance(values.columns, pd.RangeIndex):
        return rows.spread(schema.read(values, "values"))
    mask, numbers = np.atleast_2d(mask), np.full((len(table), len(schema.names)), np.nan)
    for column, span in zip(schema.columns, schema.spans, strict=True):
        asked = mask[:, span].any(axis=1)
        if not asked.any():
            continue
        parts = [(column, span)]
        if column["name"] not in table and table.columns.isin(schema.names[span]).any():
            wanted = span.start + np.flatnonzero(mask[:, span].any(axis=0))
            parts = [
                (schema.by_concept.columns[index], slice(index, index + 1)) for index in wanted
            ]
        for part, members in parts:
            if part["name"] not in table:
                raise ValueError(
                    f"values lacks the column {part['name']!r}, which concept_mask selects. Its "
                    f"columns are {listing(table.columns)}; lay it out like the training table."
                )
            entries = table[part["name"]]
            entries = entries.where(asked) if len(mask) == len(table) else entries
            numbers[:, members] = encode_column(part, entries, "values")
    return numbers


def _per_name(schema: Schema, shape: tuple[int, int], names: list[str], values: Any) -> Any:
    """One entry per name, or None if `values` is an array laid out by concept."""
    is_list = isinstance(values, list | tuple)
    if is_list and len(values) == len(names):
        return values
    array = np.asarray(values, dtype=object if is_list else None)
    if array.ndim == 0:
        return [values] * len(names)
    if array.shape == (len(names),):
        return list(array)
    by_concept = array.shape in (shape, shape[1:], (1, shape[1])) and array.dtype.kind != "U"
    by_row = array.shape == shape[:1] and len(names) == 1
    # A nested list is never read row by row: its meaning would turn on the number of rows.
    by_name = not is_list and array.shape in ((shape[0], len(names)), (1, len(names)))
    two_readings = by_row or (array.shape[-1] == len(names) and names != schema.names)
    if by_concept and two_readings and not any(isinstance(entry, str) for entry in array.flat):
        raise ValueError(
            f"values of shape {array.shape} could follow the names in concept_mask or all of "
            "concept_names_. Pass a DataFrame, or a list with one entry per name."
        )
    if by_row or by_name:
        return [array] if by_row else list(array.T)
    if by_concept:
        return None
    raise ValueError(
        f"values has shape {array.shape}, but concept_mask has {len(names)} names and X has "
        f"{shape[0]} rows. Give a list with one value per name, or a DataFrame like the training "
        "table."
    )


def _from_answers(
    schema: Schema, rows: Rows, answers: Mapping[str, Any], argument: str
) -> np.ndarray:
    n_samples = len(rows)
    arrays = {name: rows.array(answer, argument, object) for name, answer in answers.items()}
    per_row = any(array.ndim for array in arrays.values())
    numbers = np.full((n_samples if per_row else 1, len(schema.names)), np.nan)
    for name, array in arrays.items():
        if array.shape not in ((), (1,), (n_samples,)):
            raise ValueError(
                f"{argument} has shape {array.shape} for {name!r}. Give one value, or one for each "
                f"of the {n_samples} rows. Several members of a concept group go in a set."
            )
        members = schema.members(name, argument)
        numbers[:, members] = encode_answers(schema, name, array.ravel(), argument)
    return numbers


def _from_array(shape: tuple[int, int], values: Any) -> np.ndarray:
    try:
        numbers = np.asarray(values, dtype=float)
        np.broadcast_to(numbers, shape)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"values must be numbers that broadcast to {shape}, one column for each of "
            "concept_names_. To give levels, name their concept groups in concept_mask or pass a "
            "DataFrame like the training table."
        ) from error
    return numbers
