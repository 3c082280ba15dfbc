"""Collect layers a batch at a time, in memory or in the files of a layer folder."""

from pathlib import Path
from typing import Any

import numpy as np

from skanycbm._io.folder import layer_writers
from skanycbm._io.npy import NpyWriter
from skanycbm._messages import listing, warn


class Sink:
    """Appends rows to each layer's file in `folder`, or to a buffer when that is None."""

    def __init__(self, folder: Path | None, dtype: np.dtype) -> None:
        self.folder, self.dtype = folder, dtype
        self.n_samples = 0
        self.widths: dict[str, int] = {}
        self.writers: dict[str, NpyWriter] = {}
        # Buffers grow in place, where joining a list of batches would double the peak.
        self.buffers: dict[str, bytearray] = {}
        self.all_finite = True

    def append(self, layers: dict[str, np.ndarray]) -> None:
        """Add one batch, whose layers all have the same number of rows."""
        if not self.widths:
            self._begin(layers)
        if changed := sorted(layers.keys() ^ self.widths.keys()):
            raise ValueError(
                f"Only some batches gave {listing(changed)}. Name layers that every batch reaches."
            )
        for name, rows in layers.items():
            if rows.shape[1] != self.widths[name]:
                raise ValueError(
                    f"Layer {name!r} has {rows.shape[1]} features from row {self.n_samples} on, "
                    f"after {self.widths[name]} before. Give all inputs one size (for text, "
                    "padding='max_length'), or pool over the axis that varies: see pool and "
                    "channel_axis."
                )
            stored = self._narrow(name, rows)
            if self.folder is None:
                self.buffers[name] += stored.data
            else:
                self.writers[name].append(stored)
        self.n_samples += len(rows)

    def finish(self) -> dict[str, Any]:
        """Complete the files, and return each layer's array or, for a file, its writer."""
        for writer in self.writers.values():
            writer.finish()
        return self.writers or {
            name: np.frombuffer(buffer, self.dtype).reshape(self.n_samples, self.widths[name])
            for name, buffer in self.buffers.items()
        }

    def _begin(self, layers: dict[str, np.ndarray]) -> None:
        self.widths = {name: rows.shape[1] for name, rows in layers.items()}
        if self.folder is None:
            self.buffers = {name: bytearray() for name in layers}
        else:
            kinds = {name: (self.dtype, width) for name, width in self.widths.items()}
            self.writers = layer_writers(self.folder, kinds)

    def _narrow(self, name: str, rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            stored = np.ascontiguousarray(rows, dtype=self.dtype)
        finite = np.isfinite(stored)
        if finite.all():
            return stored
        if (overflow := np.argwhere(~finite & np.isfinite(rows))).size:
            row, column = overflow[0]
            raise ValueError(
                f"Layer {name!r} reaches {rows[row, column]:g} in row {self.n_samples + row}, but "
                f"dtype={self.dtype.name!r} overflows above {float(np.finfo(self.dtype).max):g}. "
                f"Pass dtype={rows.dtype.name!r}."
            )
        # Not an error: one bad sample should not cost the rest of a long run.
        if self.all_finite:
            self.all_finite = False
            warn(
                f"Layer {name!r} gave NaN or inf, first in row "
                f"{self.n_samples + np.argwhere(~finite)[0, 0]}. Drop such rows before fitting, "
                "or run the module in float32."
            )
        return stored
