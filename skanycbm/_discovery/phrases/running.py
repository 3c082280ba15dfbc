"""Running a labeler, such as a user's function, over the unknown cells of a table."""

import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs, wrap_non_picklable_objects
from sklearn.utils import gen_batches

from skanycbm._blackbox.running.keys import key_of
from skanycbm._data.containers import plain
from skanycbm._discovery.phrases.digests import digest, function_digest
from skanycbm._discovery.phrases.memory import Memory
from skanycbm._messages.progress import progress
from skanycbm._messages.wording import brief

Task = tuple[np.ndarray, Any]
"""The rows or cells that a batch stands for, and the batch or its result."""

_received: dict[str, Callable[[Any], np.ndarray]] = {}
"""In a worker, the function of the latest run."""


@dataclass(frozen=True)
class Run:
    """How the work is done, which has no bearing on its result."""

    batch_size: int
    memory: Memory | None
    n_jobs: int | None
    verbose: bool | None

    def map(
        self, function: Callable[[Any], np.ndarray], tasks: Iterable[Task], total: int, unit: str
    ) -> Iterator[Task]:
        if total == 0:
            return
        if effective_n_jobs(self.n_jobs) == 1:
            results = ((places, function(batch)) for places, batch in tasks)
        else:
            results = self._on_workers(function, tasks)
        with progress("Labelling", self.verbose, total=total, unit=unit) as bar:
            for places, result in results:
                yield places, result
                bar.update(len(places))

    def _on_workers(self, function: Callable[[Any], np.ndarray], tasks: Iterable[Task]) -> Any:
        """The function holds a model, so it travels as one array, which joblib sends only once."""
        pickled = pickle.dumps(wrap_non_picklable_objects(function, keep_wrapper=False))
        parcel, token = np.frombuffer(pickled, np.uint8), uuid.uuid4().hex
        calls = (delayed(_call)(parcel, token, places, batch) for places, batch in tasks)
        return Parallel(self.n_jobs, return_as="generator", batch_size=1)(calls)


def _call(parcel: np.ndarray, token: str, places: np.ndarray, batch: Any) -> Task:
    if (function := _received.get(token)) is None:
        _received.clear()
        function = _received[token] = pickle.loads(parcel.data)
    return places, function(batch)


class Cells:
    """`values` is NaN until a cell is known. `identify` gives each row's key, model included."""

    def __init__(
        self,
        n_rows: int,
        phrases: list[str],
        memory: Memory | None,
        identify: Callable[[], Iterable[str]],
    ) -> None:
        self.values = np.full((n_rows, len(phrases)), np.nan)
        self._phrases, self._memory = phrases, memory
        if memory is not None:
            self._rows = list(identify())
            for row, column in np.ndindex(*self.values.shape):
                if (known := memory.recall(self._key(row, column))) is not None:
                    self.values[row, column] = known.item()

    def fill(self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
        self.values[rows, columns] = values
        if self._memory is not None:
            self._memory.keep(map(self._key, rows, columns), values)

    def _key(self, row: int, column: int) -> str:
        return key_of([self._rows[row], self._phrases[column]])


def label_by_function(
    function: Callable[..., Any],
    name: str | None,
    inputs: Any,
    rows: np.ndarray,
    phrases: list[str],
    run: Run,
) -> np.ndarray:
    def identify() -> Iterator[str]:
        model = _function_key(function) if name is None else f"named {name}"
        return (key_of([model, digest(plain(inputs[int(row)]))]) for row in rows)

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


def _function_key(function: Callable[..., Any]) -> str:
    try:
        return function_digest(function)
    # An object may refuse to be pickled with any error.
    except Exception as error:
        raise ValueError(
            f"memory cannot tell whether model has changed, since it uses something that cannot be "
            f"compared ({error}). Name it, as in memory_key='judge, prompt 1', and change the name "
            "whenever its answers would change."
        ) from error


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
        got = brief(returned, 60) if values is None or not values.ndim else f"shape {values.shape}"
        raise ValueError(
            f"model returned {got} for {shape[0]} inputs and {shape[1]} phrases. Return numbers "
            f"of shape {shape}: a row for each input, and a column for each phrase."
        )
    if len(wrong := np.argwhere(~((values >= 0) & (values <= 1)))):
        row, column = wrong[0]
        raise ValueError(
            f"model returned {values[row, column]:g} for {brief(phrases[column], 60)} and the "
            f"input {brief(inputs[row], 60)}. Return values between 0 and 1."
        )
    return values
