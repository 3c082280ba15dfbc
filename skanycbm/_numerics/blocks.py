"""Reading a matrix a block of rows at a time, so that a memory map is never copied whole."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

BLOCK_SIZE = 1 << 22
"""Entries in one block of rows: 16 MB as float32."""

CACHED_SIZE = 1 << 18
"""Entries in a block that stays in a core's cache while it goes through several steps."""

MEMORY_SIZE = 1 << 26
"""Entries up to which training holds a widened copy of a matrix: 256 MB as float32."""


class Matrix(Protocol):
    """A 2-D NumPy array, or a lazy stand-in that gives a fresh array for any rows."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...
    def __len__(self) -> int: ...
    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


class LazyMatrix(Matrix, Protocol):
    def take(self, rows: np.ndarray) -> "LazyMatrix":
        """Some rows, unread."""


def precision(dtype: Any) -> type[np.floating]:
    """The narrowest float type that holds every value of this type, from single precision up."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def fits_in_memory(X: Matrix) -> bool:
    return X.shape[0] * X.shape[1] <= MEMORY_SIZE


def is_light(n_samples: int, width: int) -> bool:
    """Whether a matrix is one block, which is too little for threads to share by rows."""
    return n_samples * width <= BLOCK_SIZE


def block_length(width: int) -> int:
    """The number of rows in a block of this width."""
    return max(1, BLOCK_SIZE // max(width, 1))


def row_blocks(n_samples: int, width: int) -> list[slice]:
    """Cut rows into consecutive blocks."""
    return cuts(n_samples, block_length(width))


def cuts(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def cached_blocks(rows: slice, width: int) -> list[slice]:
    """Cut a run of rows into blocks of `CACHED_SIZE`."""
    step = max(1, min(CACHED_SIZE, BLOCK_SIZE) // width)
    return [slice(i, min(i + step, rows.stop)) for i in range(rows.start, rows.stop, step)]


def read(X: Matrix, rows: slice | np.ndarray = slice(None), dtype: Any = None) -> np.ndarray:
    """A copy of some rows, which the caller may overwrite."""
    dtype = dtype or precision(X.dtype)
    return np.asarray(X[rows]).astype(dtype, order="C", copy=isinstance(X, np.ndarray))


def read_blocks(X: Matrix, dtype: Any = None, width: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
    """Every row, a block at a time; `width` is that of anything wider made from a block."""
    return ((rows, read(X, rows, dtype)) for rows in row_blocks(len(X), max(X.shape[1], width)))
