"""Labelling by a user's own function, such as a regular expression or a language model."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import gen_batches

from skanycbm._containers import plain
from skanycbm._labelling.cells import Cells
from skanycbm._labelling.keys import function_key, input_key, key_of
from skanycbm._labelling.running import Run, Task
from skanycbm._messages import brief


def label_by_function(
    function: Callable[..., Any], inputs: Any, rows: np.ndarray, phrases: list[str], run: Run
) -> np.ndarray:
    def identify() -> Iterator[bytes]:
        model = function_key(function)
        return (key_of(model, input_key(inputs[int(row)])) for row in rows)

    cells = Cells(len(rows), phrases, run.memory, identify)
    is_unknown = np.isnan(cells.values)

    def tasks() -> Iterator[Task]:
        for places in _batches(is_unknown, run.batch_size):
            asked = [phrases[column] for column in np.flatnonzero(is_unknown[places[0]])]
            yield places, ([inputs[int(row)] for row in rows[places]], asked)

    total = int(is_unknown.any(axis=1).sum())
    for places, values in run.map(partial(_checked_call, function), tasks(), total, "input"):
        within, columns = is_unknown[places].nonzero()
        cells.fill(places[within], columns, values.ravel())
    return cells.values


def _batches(is_unknown: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    """The rows of a batch all lack the same phrases."""
    lacking: dict[bytes, list[int]] = {}
    for row in np.flatnonzero(is_unknown.any(axis=1)).tolist():
        lacking.setdefault(is_unknown[row].tobytes(), []).append(row)
    for alike in lacking.values():
        yield from (np.array(alike[part]) for part in gen_batches(len(alike), batch_size))


def _checked_call(function: Callable[..., Any], batch: tuple[list[Any], list[str]]) -> np.ndarray:
    (inputs, phrases), shape = batch, tuple(map(len, batch))
    returned = function(list(inputs), list(phrases))
    try:
        values = np.asarray(plain(returned), dtype=float)
    except (TypeError, ValueError):
        values = None
    if values is None or values.shape != shape:
        found = (
            brief(returned, 60) if values is None or not values.ndim else f"shape {values.shape}"
        )
        raise ValueError(
            f"model returned {found} for {shape[0]} inputs and {shape[1]} phrases. Return numbers "
            f"of shape {shape}: a row for each input, and a column for each phrase."
        )
    if len(wrong := np.argwhere(~((values >= 0) & (values <= 1)))):
        row, column = wrong[0]
        raise ValueError(
            f"model returned {values[row, column]:g} for {brief(phrases[column], 60)} and the "
            f"input {brief(inputs[row], 60)}. Return values between 0 and 1."
        )
    return values
