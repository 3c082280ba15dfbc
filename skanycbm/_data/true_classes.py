"""The true answers that a user gives, matched to a model's classes or outputs."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._data.rows import Rows
from skanycbm._messages.wording import brief, choices, listing, parameter

BLANKS = "", "na", "n/a", "nan", "<na>"
"""How people, pandas and R write a missing value as text."""

BOOLEANS = {"false": "0", "true": "1"}


def read_truth(y: Any, classes: np.ndarray, rows: Rows, argument: str = "y") -> np.ndarray:
    """Each input's true class as a position in `classes`; −1 for a blank.

    The whole of `y` holds names, or the whole of it holds positions.
    """
    subject, values = parameter(argument, text=argument), rows.array(y, argument, object)
    if values.shape != (len(rows),):
        raise ValueError(
            subject + f" has shape {values.shape}, but there are {len(rows)} inputs. Give each its "
            "true class, or None."
        )
    by_name, by_position = match_names(values, classes), _match_positions(values, len(classes))
    is_given = (by_name >= 0) | ~(pd.isna(values) | np.isin(list(map(_key, values)), BLANKS))
    are_names, are_positions = (by_name[is_given] >= 0).all(), (by_position[is_given] >= 0).all()
    if are_names and are_positions and (by_name != by_position).any():
        # Every class must show, or be a category, before numbers are taken for names.
        possible = getattr(getattr(y, "dtype", None), "categories", values[is_given])
        are_names = set(match_names(possible, classes)) >= set(range(len(classes)))
        are_positions = not are_names and (match_names(possible, classes) < 0).any()
        if not are_names and not are_positions:
            raise ValueError(
                subject + f" has only {listing(pd.unique(values[is_given]))}, which may be names "
                f"of the classes {listing(classes)} or their positions from 0. List all classes, "
                "with " + parameter("true_classes", text="y=pd.Categorical(names, classes)") + "."
            )
    if are_names or are_positions:
        return by_name if are_names else by_position
    if len(unknown := values[is_given & (by_name < 0) & (by_position < 0)]):
        raise ValueError(
            subject + f" has {brief(unknown[0])}, which is none of the model's classes, nor a "
            f"position from 0 to {len(classes) - 1}. {choices(unknown[0], classes)}"
        )
    name, position = values[is_given & (by_position < 0)][0], values[is_given & (by_name < 0)][0]
    raise ValueError(
        subject + f" has {brief(name)}, which is a class's name, and {brief(position)}, which can "
        f"only be a position. Give names throughout: {listing(classes)}."
    )


def read_numbers(y: Any, names: np.ndarray, rows: Rows, *, are_labels: bool) -> np.ndarray:
    """A column for each of the outputs with these `names`, and NaN for a blank.

    A table's columns go by name. They go by position only if none is called as an output.
    """
    subject = parameter("y", text="y")
    if isinstance(y, pd.DataFrame) and (places := match_names(y.columns, names)).max() >= 0:
        if sorted(places) != list(range(len(names))):
            raise ValueError(
                subject + f" has the columns {listing(y.columns)}, but the model's outputs are "
                f"{listing(names)}. Give it one column for each, under its name."
            )
        y = y.iloc[:, np.argsort(places)]
    cells = pd.DataFrame(rows.array(y, "y", object)).replace("", None)
    values = cells.map(pd.to_numeric, errors="coerce", na_action="ignore")
    values = values.astype("Float64").to_numpy(float, na_value=np.nan)
    is_valid = np.isin(values, (0, 1)) if are_labels else np.isfinite(values)
    if cells.shape != (len(rows), len(names)) or not (is_valid | cells.isna()).all(axis=None):
        raise ValueError(
            subject + f" does not fit the model's outputs, {listing(names, 3)}. Give "
            f"{'0 or 1' if are_labels else 'a number'} for each of them and each of the "
            f"{len(rows)} inputs, or a blank. If the model picks one class, pass "
            + parameter("task", "classification")
            + "."
        )
    return values


def match_names(values: Iterable[Any], classes: np.ndarray) -> np.ndarray:
    """The position of the class that each value names, or −1.

    Any of a class's comma-separated names counts, as ImageNet has them, unless two classes share
    it. Case, underscores and hyphens matter only where they tell two classes apart.
    """
    exact, loose = _positions_by(str, classes), _positions_by(_key, classes)
    if len(classes) == 2:
        words = {word: loose[number] for word, number in BOOLEANS.items() if number in loose}
        loose = words | loose
    places = [
        -1 if pd.isna(value) is True else exact.get(str(value), loose.get(_key(value), -1))
        for value in values
    ]
    return np.array(places, dtype=int)


def _positions_by(spelling: Callable[[Any], str], classes: np.ndarray) -> dict[str, int]:
    names = pd.Series(list(map(str, classes)))
    synonyms = names.str.split(r",(?!\d)\s*", regex=True).explode().map(spelling)
    synonyms = synonyms.reset_index().drop_duplicates().set_index("index")[0]
    positions: dict[str, int] = {}
    for spellings in synonyms, names.map(spelling):
        positions |= {name: place for place, name in spellings.drop_duplicates(keep=False).items()}
    return positions


def _match_positions(values: np.ndarray, n_classes: int) -> np.ndarray:
    positions = {str(place): place for place in range(n_classes)}
    if n_classes == 2:
        positions |= {word: int(number) for word, number in BOOLEANS.items()}
    return np.array([positions.get(_key(value), -1) for value in values], dtype=int)


def _key(value: Any) -> str:
    """Equal for "Red_breasted" and "red-breasted", and for 1, "01" and "1.0", but not −1."""
    text = unicodedata.normalize("NFKC", str(value)).strip().casefold()
    if re.fullmatch(r"[+-]?\d{1,15}(\.\d*)?(e\+\d+)?", text) and float(text).is_integer():
        return str(int(float(text)))
    text = re.sub(r"(?<=\w)['\u2019](?=\w)", "", text)
    return " ".join(re.sub(r"_|(?<=\w)-(?=\w)", " ", text).split())
