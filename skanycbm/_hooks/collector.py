"""From the passes of an extraction to a stack's contents."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from skanycbm._hooks.outputs import OutputSample
from skanycbm._hooks.sources import Batch, TokenRows
from skanycbm._hooks.views import Pass
from skanycbm._io.contents import UNKNOWN, Contents, Tokens
from skanycbm._io.folder import TOKENS
from skanycbm._io.npy import NpyWriter
from skanycbm._io.sinks import Buffer, Sink


class Collector:
    """Puts each pass's rows in their places, in `folder` or else in memory."""

    def __init__(self, module: torch.nn.Module, folder: Path | None, dtype: np.dtype) -> None:
        self.sink, self.outputs, self.n_samples = Sink(folder, dtype), OutputSample(module), 0
        self.module = module
        self.tokens: Buffer | NpyWriter | None = None
        self.codes: dict[str, int] = {}

    def add(self, found: Pass, batch: Batch) -> None:
        counts, samples = found.counts, batch.samples
        if samples is None:
            n_samples = len(next(iter(found.layers.values())) if counts is None else counts)
            samples = self.n_samples + np.arange(n_samples)
        if counts is None:
            self.sink.put(found.layers, samples)
            self.outputs.add(found.output, samples)
        else:
            self._add_tokens(samples, batch.token_rows(found, counts, self.module))
        self.n_samples += len(samples)

    def finish(self) -> Contents:
        """In a folder, a file's writer stands for each array."""
        contents = Contents(self.sink.finish(), outputs=self.outputs.finish())
        if self.tokens is None:
            return contents
        places: Any = self.tokens.finish()
        return contents._replace(tokens=Tokens(places, list(self.codes), self.n_samples))

    def _add_tokens(self, samples: np.ndarray, rows: TokenRows) -> None:
        n_rows = rows.counts.sum()
        places = self.sink.n_rows + np.arange(n_rows) if rows.places is None else rows.places
        codes = [self.codes.setdefault(str(text), len(self.codes)) for text in rows.texts]
        numbers = np.repeat(samples, rows.counts), rows.positions, codes or np.full(n_rows, UNKNOWN)
        described = np.column_stack([*numbers, rows.details])
        if self.tokens is None:
            folder, kind = self.sink.folder, (np.dtype(np.int32), described.shape[1])
            self.tokens = Buffer(*kind) if folder is None else NpyWriter(folder / TOKENS, *kind)
        self.sink.put(rows.layers, places)
        self.tokens.put(described, places)
