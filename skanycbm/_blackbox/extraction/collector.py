"""From the passes of an extraction to a stack's contents, in memory or in a layer folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from skanycbm._blackbox.extraction.sources import Batch, TokenRows
from skanycbm._blackbox.extraction.views import Pass
from skanycbm._blackbox.network.batches import tensors_in
from skanycbm._blackbox.network.huggingface import logits_in
from skanycbm._blackbox.network.sites import is_plain
from skanycbm._data.files.contents import UNKNOWN, Contents, ModelOutputs, Tokens, fingerprint
from skanycbm._data.files.layer_folder import TOKENS, layer_writers
from skanycbm._data.files.npy import NpyWriter
from skanycbm._messages.wording import listing, warn
from skanycbm._numerics.backend import from_tensor

MOST_ROWS, FEWEST_ROWS, MOST_VALUES = 256, 16, 1 << 17
"""Of the sample of a network's outputs that a stack keeps."""


class Collector:
    """Puts each pass's rows in their places, in `folder` or else in memory."""

    def __init__(self, module: torch.nn.Module, folder: Path | None, dtype: np.dtype) -> None:
        self.module, self.folder, self.dtype = module, folder, dtype
        self.n_samples = self.n_rows = 0
        self.outputs, self.all_finite = OutputSample(module), True
        self.writers: Mapping[str, NpyWriter | Buffer] = {}
        self.tokens: Buffer | NpyWriter | None = None
        self.codes: dict[str, int] = {}

    def add(self, recorded: Pass, batch: Batch) -> None:
        counts, samples = recorded.counts, batch.samples
        if samples is None:
            n_samples = len(next(iter(recorded.layers.values())) if counts is None else counts)
            samples = self.n_samples + np.arange(n_samples)
        if counts is None:
            self._put(recorded.layers, samples)
            self.outputs.add(recorded.output, samples)
        else:
            self._add_tokens(samples, batch.token_rows(recorded, counts, self.module))
        self.n_samples += len(samples)

    def finish(self) -> Contents:
        """In a folder, a file's writer stands for each array."""
        layers: dict[str, Any] = {name: writer.finish() for name, writer in self.writers.items()}
        contents = Contents(layers, outputs=self.outputs.finish())
        if self.tokens is None:
            return contents
        places: Any = self.tokens.finish()
        return contents._replace(tokens=Tokens(places, list(self.codes), self.n_samples))

    def _add_tokens(self, samples: np.ndarray, rows: TokenRows) -> None:
        n_rows = rows.counts.sum()
        places = self.n_rows + np.arange(n_rows) if rows.places is None else rows.places
        codes = [self.codes.setdefault(str(text), len(self.codes)) for text in rows.texts]
        numbers = np.repeat(samples, rows.counts), rows.positions, codes or np.full(n_rows, UNKNOWN)
        described = np.column_stack([*numbers, rows.details])
        if self.tokens is None:
            folder, kind = self.folder, (np.dtype(np.int32), described.shape[1])
            self.tokens = Buffer(*kind) if folder is None else NpyWriter(folder / TOKENS, *kind)
        self._put(rows.layers, places)
        self.tokens.put(described, places)

    def _put(self, layers: Mapping[str, np.ndarray], places: np.ndarray) -> None:
        """Add one batch, whose layers all have a row for each of `places`."""
        if not self.writers:
            kinds = {name: (self.dtype, rows.shape[1]) for name, rows in layers.items()}
            if self.folder is None:
                self.writers = {name: Buffer(*kind) for name, kind in kinds.items()}
            else:
                self.writers = layer_writers(self.folder, kinds)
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


class OutputSample:
    """A uniform sample of the rows so far: those with the least random priority."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.matrices = [w for w in module.parameters() if w.ndim == 2 and is_plain(w)]
        self.rng = np.random.default_rng(0)
        self.kept: list[np.ndarray] = []
        """Priorities, rows and values, which have a middle axis if several outputs are alike."""

    def add(self, output: Any, rows: np.ndarray) -> None:
        n_rows = len(rows)
        logits = next(tensors_in(logits_in(output)), None)
        if logits is None or not logits.is_floating_point():
            return
        if logits.ndim > 2 or len(logits) != n_rows:
            return
        # A head of this width may be the one behind any output of the same size.
        alike = [
            from_tensor(part.float()).reshape(n_rows, -1)
            for part in tensors_in(output)
            if part.is_floating_point() and not part.is_nested
            if part.shape[:1] == (n_rows,) and part.numel() == logits.numel()
        ]
        values = alike[0] if len(alike) == 1 else np.stack(alike, axis=1)
        width = values.shape[-1]
        # Only the outputs of a linear layer can be those of a head.
        if not self._heads(width) or (self.kept and self.kept[2].shape[1:] != values.shape[1:]):
            return
        new = [self.rng.random(n_rows), rows, values]
        joined = [np.concatenate(pair) for pair in zip(self.kept, new, strict=False)] or new
        n_kept = np.clip(MOST_VALUES // values[0].size, FEWEST_ROWS, MOST_ROWS)
        best = np.argsort(joined[0])[:n_kept]
        self.kept = [part[np.sort(best)] for part in joined]

    def finish(self) -> ModelOutputs | None:
        if not self.kept:
            return None
        _, rows, values = (part[np.argsort(self.kept[1])] for part in self.kept)
        heads = [weight[:1] for weight in self._heads(values.shape[-1]) if not weight.is_meta]
        prints = np.reshape([fingerprint(from_tensor(weight)) for weight in heads], (-1, 8))
        finite = np.isfinite(values).reshape(len(rows), -1).all(axis=1)
        return ModelOutputs(rows[finite], values[finite], prints)

    def _heads(self, n_outputs: int) -> list[torch.nn.Parameter]:
        return [weight for weight in self.matrices if len(weight) == n_outputs]
