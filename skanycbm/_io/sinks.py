"""Collect layers a batch at a time, in memory or in the files of a layer folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from skanycbm._io.folder import layer_writers
from skanycbm._io.npy import NpyWriter
from skanycbm._messages import listing, warn


class Buffer:
    """What `NpyWriter` is, in memory. It grows in place, where joining would double the peak."""

    def __init__(self, dtype: np.dtype, width: int) -> None:
        self.array, self.width, self.n_rows = np.empty((0, width), dtype), width, 0

    def put(self, rows: np.ndarray, places: np.ndarray) -> None:
        self.n_rows = max(self.n_rows, int(places.max()) + 1)
        if self.n_rows > len(self.array):
            self.array.resize((self.n_rows * 9 // 8, self.width), refcheck=False)
        self.array[places] = rows

    def finish(self) -> np.ndarray:
        self.array.resize((self.n_rows, self.width), refcheck=False)
        return self.array


class Sink:
    """Puts rows in each layer's file in `folder`, or in a buffer when that is None."""

    def __init__(self, folder: Path | None, dtype: np.dtype) -> None:
        self.folder, self.dtype = folder, dtype
        self.n_rows = 0
        self.writers: Mapping[str, NpyWriter | Buffer] = {}
        self.all_finite = True

    def put(self, layers: Mapping[str, np.ndarray], places: np.ndarray) -> None:
        """Add one batch, whose layers all have a row for each of `places`."""
        if not self.writers:
            self._begin(layers)
        if changed := sorted(layers.keys() ^ self.writers.keys()):
            raise ValueError(
                f"Only some batches gave {listing(changed)}. Name layers that every batch reaches."
            )
        for name, rows in layers.items():
            if rows.shape[1] != (width := self.writers[name].width):
                raise ValueError(
                    f"Layer {name!r} has {rows.shape[1]} features from row {places[0]} on, "
                    f"after {width} before. Give all inputs one size (for text, "
                    "padding='max_length'), or pool over the axis that varies: see pool and "
                    "channel_axis."
                )
            self.writers[name].put(self._narrow(name, rows, places), places)
        self.n_rows += len(places)

    def finish(self) -> dict[str, Any]:
        """Complete the files, and return each layer's array or, for a file, its writer."""
        return {name: writer.finish() for name, writer in self.writers.items()}

    def _begin(self, layers: Mapping[str, np.ndarray]) -> None:
        kinds = {name: (self.dtype, rows.shape[1]) for name, rows in layers.items()}
        if self.folder is None:
            self.writers = {name: Buffer(*kind) for name, kind in kinds.items()}
        else:
            self.writers = layer_writers(self.folder, kinds)

    def _narrow(self, name: str, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            stored = np.ascontiguousarray(rows, dtype=self.dtype)
        finite = np.isfinite(stored)
        if finite.all():
            return stored
        if (overflow := np.argwhere(~finite & np.isfinite(rows))).size:
            row, column = overflow[0]
            raise ValueError(
                f"Layer {name!r} reaches {rows[row, column]:g} in row {places[row]}, but "
                f"dtype={self.dtype.name!r} overflows above {float(np.finfo(self.dtype).max):g}. "
                f"Pass dtype={rows.dtype.name!r}."
            )
        # Not an error: one bad sample should not cost the rest of a long run.
        if self.all_finite:
            self.all_finite = False
            warn(
                f"Layer {name!r} gave NaN or inf, first in row "
                f"{places[np.argwhere(~finite)[0, 0]]}. Drop such rows before fitting, "
                "or run the module in float32."
            )
        return stored
