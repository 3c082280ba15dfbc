"""One layer's rows, widened and checked only as they are read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from skanycbm._data.files.contents import Origin
from skanycbm._numerics.blocks import precision, read_blocks

LARGEST = 1e18
"""The largest value in an embedding: its square still fits in single precision."""


def _widen(half: np.ndarray) -> np.ndarray:
    """float16 to float32 by moving bits, six times faster than NumPy's cast.

    NaN and inf come out as finite values beyond float16's largest.
    """
    bits = np.asarray(half).view(np.int16).astype(np.int32, order="C")
    bits <<= 13
    bits &= ~0x70000000
    single = bits.view(np.float32)
    single *= np.float32(2.0**112)
    return single


@dataclass(frozen=True)
class Embeddings:
    """A lazy selection of rows from an ``(n, n_features)`` array; `label` names it in errors."""

    array: np.ndarray
    rows: np.ndarray | None = None
    label: str = "X"
    columns: list[str] | None = None
    origin: Origin | None = None

    def __len__(self) -> int:
        return len(self.array if self.rows is None else self.rows)

    @property
    def width(self) -> int:
        return self.array.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> type[np.floating]:
        """The precision in which rows are read."""
        return precision(self.array.dtype)

    def take(self, rows: np.ndarray) -> "Embeddings":
        """Select rows by position, reading nothing."""
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def raw(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Rows as they are stored; possibly a view."""
        return self.array[rows if self.rows is None else self.rows[rows]]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        """A fresh, finite copy of some rows, which the caller may overwrite."""
        raw = self.raw(rows)
        if raw.dtype == np.float16:
            block, largest = _widen(raw), float(np.finfo(np.float16).max)
        else:
            is_view = isinstance(rows, slice) and self.rows is None
            block, largest = np.asarray(raw).astype(self.dtype, "C", copy=is_view), LARGEST
        if block.size and not -largest <= block.min() <= block.max() <= largest:
            row, column = np.argwhere(~(np.abs(block) <= largest))[0]
            stored = np.arange(len(self.array)) if self.rows is None else self.rows
            raise ValueError(
                f"{self.label} contains NaN, inf or a value beyond {LARGEST:g}: {raw[row, column]} "
                f"in row {stored[rows][row]}, column {column}. Drop or repair such rows; if "
                "float16 overflowed, extract them again in float32."
            )
        return block

    def blocks(self, width: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
        """Every row, a block at a time; `width` is that of anything wider made from a block."""
        return read_blocks(self, width=width)

    def map(self, function: Callable[[np.ndarray], np.ndarray], width: int = 0) -> np.ndarray:
        """What `function` gives for every row. It gets them in `blocks`."""
        return gather(((rows, function(block)) for rows, block in self.blocks(width)), len(self))

    def is_constant(self) -> bool:
        first = self[:1]
        return not (self[:8] != first).any() and all((b == first).all() for _, b in self.blocks())


def gather(parts: Iterable[tuple[slice, np.ndarray]], n_samples: int) -> np.ndarray:
    """Assemble blocks of results without holding them twice."""
    rest = iter(parts)
    rows, first = next(rest)
    if len(first) == n_samples:
        return first
    result = np.empty((n_samples, *first.shape[1:]), first.dtype)
    result[rows] = first
    for rows, part in rest:
        result[rows] = part
    return result
