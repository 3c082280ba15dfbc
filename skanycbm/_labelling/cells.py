"""A table with a value for each input and phrase, of which only the unknown cells are computed."""

from collections.abc import Callable, Iterable

import numpy as np

from skanycbm._labelling.keys import key_of
from skanycbm._labelling.memory import Memory


class Cells:
    """`values` is NaN until a cell is known. `identify` gives each row's key, model included."""

    def __init__(
        self,
        n_rows: int,
        phrases: list[str],
        memory: Memory | None,
        identify: Callable[[], Iterable[bytes]],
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

    def _key(self, row: int, column: int) -> bytes:
        return key_of(self._rows[row], self._phrases[column])
