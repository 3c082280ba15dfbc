"""Decide what one column of a sheet holds: yes and no, numbers, or text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from decimal import Decimal

import numpy as np

from skanycbm._data.concepts.tables import ONE_VALUE_PER_CELL, TRUTH_WORDS
from skanycbm._data.files.sheets.grids import Grid, SheetError
from skanycbm._messages.wording import brief, parameter

BLANK_WORDS = {"na", "n/a", "n.a.", "nan", "null", "none", "-", "--", "–", "—", "?", "."}
"""What people type for a blank. Among numbers these are asked about, never assumed."""

_SPREADSHEET_ERROR = re.compile(r"#(N/A|(DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC)!|NAME\?)|#{3,}")
# Two numbers in brackets may be a range, and one word a level.
_LIST = re.compile(r"""[\[{]\s*(["'\[{].*|[^,]*(,[^,]*){2,})[\]}]|\[\]""", re.DOTALL)
_FORMULA = re.compile(r"=.*\b\$?[A-Z]{1,3}\$?\d+\b.*")
# Leading zeros and more digits than a float holds both mark a code rather than a quantity.
_CODE = re.compile(r"0\d+|\d{16,}")
_NUMBERS = {
    mark: re.compile(
        rf"([+-]?)(\d*|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+)(?:[{mark}](\d*))?"  # noqa: RUF001
        r"([eE][+-]?\d{1,3})?( ?%)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


def readings(cell: str) -> dict[str, float]:
    """The number that a cell stands for under each decimal mark that fits it."""
    if cell.lower() in TRUTH_WORDS:
        return dict.fromkeys(_NUMBERS, TRUTH_WORDS[cell.lower()])
    cell = cell.replace("−", "-").replace("\xa0", " ").replace("\u202f", " ")
    numbers = {}
    for mark, pattern in _NUMBERS.items():
        if (match := pattern.fullmatch(cell)) and (match[2] or match[3]):
            sign, whole, fraction, exponent, percent = match.groups("")
            number = f"{sign}{re.sub('[^0-9]', '', whole)}.{fraction}{exponent}"
            numbers[mark] = float(Decimal(number).scaleb(-2) if percent else number)
    return numbers


def is_value(cell: str) -> bool:
    """Whether a cell is a number, yes or no."""
    return bool(readings(cell))


def as_text(cells: list[str], blanks: Collection[str]) -> np.ndarray:
    """A column as it was typed, with NaN for blanks."""
    return np.array([np.nan if cell in blanks else cell for cell in cells], dtype=object)


def convert_column(
    name: str,
    cells: list[str],
    lines: list[int],
    blanks: Collection[str],
    decimal: str | None,
    grid: Grid,
) -> np.ndarray:
    """A column as floats if it holds only numbers, yes and no, and as text otherwise."""

    def place(cell: str) -> str:
        return f"line {lines[cells.index(cell)]} has {brief(cell)} in column {name!r}"

    numeric_blanks = {readings(blank).get(".") for blank in blanks if not blank.isalpha()} - {None}
    if name in grid.floats:
        floats = np.array([cell or "nan" for cell in cells], dtype=float)
        return np.where(np.isin(floats, np.array(list(numeric_blanks))), np.nan, floats)
    if numeric_blanks:
        blanks = {*blanks, *(cell for cell in set(cells) if _number(cell) in numeric_blanks)}
    counts = Counter({cell: count for cell, count in Counter(cells).items() if cell not in blanks})
    as_typed = "If they are levels, pass " + parameter("text_columns", [name]) + "."
    if listed := next(filter(_LIST.fullmatch, counts), None):
        raise SheetError(f"{place(listed)}, which holds {ONE_VALUE_PER_CELL} " + as_typed)
    if len(counts) > 1 and all(map(_FORMULA.fullmatch, counts)):
        raise SheetError(
            f"{place(next(iter(counts)))}, one of many formulas that were never calculated. Export "
            "their results. " + as_typed
        )
    if failed := next(filter(_SPREADSHEET_ERROR.fullmatch, counts), None):
        raise SheetError(
            f"{place(failed)}, which is a spreadsheet's error. Mend the cell, or pass "
            + parameter("na_values", [failed])
            + " to leave it unlabelled."
        )
    if any(map(_CODE.fullmatch, counts)):
        return as_text(cells, blanks)
    by_cell = {cell: readings(cell) for cell in counts}
    if words := [cell for cell in counts if not by_cell[cell]]:
        n_numbers = sum(counts[cell] for cell in counts if by_cell[cell] and not cell.isalpha())
        stand_ins = all(word.lower() in BLANK_WORDS for word in words)
        if n_numbers and (stand_ins or 2 * n_numbers > sum(counts.values())):
            if_blank = parameter("na_values", words[:1]) + " if it means 'not labelled', or "
            if_level = parameter("text_columns", [name]) + " if it is a level."
            raise SheetError(
                f"{place(words[0])}, among numbers. Correct it, or pass " + if_blank + if_level
            )
        return _as_levels(cells, counts)
    shown = {mark for reading in by_cell.values() if len(reading) == 1 for mark in reading}
    numbers = {}
    for cell, reading in by_cell.items():
        marks = list(reading)[:1]
        if len(set(reading.values())) > 1:
            marks = _plausible_marks(cell, shown, decimal, grid)
        if len(marks) != 1:
            either = parameter("decimal", ".") + " or " + parameter("decimal", ",")
            raise SheetError(
                f"{place(cell)}, which is {reading['.']:g} with a decimal point and "
                f"{reading[',']:g} with a decimal comma. Pass " + either + "."
            )
        numbers[cell] = reading[marks[0]]
    kept = {c: value for c, value in numbers.items() if c.isalpha() or value not in numeric_blanks}
    return np.array([kept.get(cell, np.nan) for cell in cells], dtype=float)


def _number(cell: str) -> float | None:
    """The number that a cell is under any decimal mark; None for a word."""
    values = set() if cell.isalpha() else set(readings(cell).values())
    return values.pop() if len(values) == 1 else None


def _plausible_marks(cell: str, shown: set[str], decimal: str | None, grid: Grid) -> list[str]:
    """The decimal marks that 1.234 or 1,234 may have, given those shown by its column."""
    if cell in grid.exact:
        return ["."]
    if decimal is not None:
        return [decimal]
    # A point may well group thousands between semicolons, and in a workbook's text cells.
    return list(shown | {"."} if "." in cell and grid.separator not in (";", None) else shown)


def _as_levels(cells: list[str], filled: Collection[str]) -> np.ndarray:
    """Text in which spellings that differ invisibly, or as Yes and YES, are one level."""
    first: dict[str, str] = {}
    levels = {}
    for cell in filled:
        plain = unicodedata.normalize("NFC", cell.replace("\xa0", " "))
        levels[cell] = first.setdefault(plain.lower() if is_value(plain) else plain, plain)
    return np.array([levels.get(cell, np.nan) for cell in cells], dtype=object)
