"""One layer's rows, read in blocks so that a large memory map is never copied whole."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skanycbm._messages import SPLIT_PIPELINE

BLOCK_CELLS = 1 << 22
"""Cells in one block of rows: 16 MB as float32."""

MEMORY_CELLS = 1 << 26
"""Cells up to which training holds a widened copy of a layer: 256 MB as float32."""

LARGEST = 1e18
"""The largest value in an embedding: its square still fits in single precision."""


def from_tensor(values: Any) -> Any:
    """Turn a torch tensor into an array, and pass anything else through."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(values, torch.Tensor):
        return values
    values = values.detach().cpu()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def row_blocks(n_samples: int, width: int) -> Iterator[slice]:
    """Cut rows into consecutive blocks of about `BLOCK_CELLS` cells."""
    step = max(1, BLOCK_CELLS // max(width, 1))
    return (slice(start, min(start + step, n_samples)) for start in range(0, n_samples, step))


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

    def __len__(self) -> int:
        return len(self.array if self.rows is None else self.rows)

    @property
    def width(self) -> int:
        return self.array.shape[1]

    @property
    def dtype(self) -> type[np.floating]:
        """The precision of arithmetic: double for double input, else single."""
        return np.float64 if self.array.dtype.itemsize >= 8 else np.float32

    @property
    def fits_in_memory(self) -> bool:
        return len(self) * self.width <= MEMORY_CELLS

    def take(self, rows: np.ndarray) -> "Embeddings":
        """Select rows by position, reading nothing."""
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def raw(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Rows as they are stored; possibly a view."""
        return self.array[rows if self.rows is None else self.rows[rows]]

    def read(self, rows: slice | np.ndarray = slice(None), dtype: Any = None) -> np.ndarray:
        """A fresh, finite copy of some rows, which the caller may overwrite."""
        raw = self.raw(rows)
        if raw.dtype == np.float16:
            block, largest = _widen(raw), float(np.finfo(np.float16).max)
        else:
            block, largest = np.array(raw, dtype=dtype or self.dtype, order="C"), LARGEST
        if block.size and not -largest <= block.min() <= block.max() <= largest:
            row, column = np.argwhere(~(np.abs(block) <= largest))[0]
            stored = np.arange(len(self.array)) if self.rows is None else self.rows
            raise ValueError(
                f"{self.label} contains NaN, inf or a value beyond {LARGEST:g}: {raw[row, column]} "
                f"in row {stored[rows][row]}, column {column}. Drop or repair such rows; if "
                f"float16 overflowed, extract them again in float32. {SPLIT_PIPELINE}"
            )
        return block.astype(dtype or self.dtype, copy=False)

    def blocks(self, dtype: Any = None, width: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
        """Every row, a block at a time; `width` is that of anything wider made from a block."""
        cuts = row_blocks(len(self), max(self.width, width))
        return ((rows, self.read(rows, dtype)) for rows in cuts)
