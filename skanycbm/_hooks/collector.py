"""From the passes of an extraction to a stack's contents."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array

from skanycbm._hooks.outputs import OutputSample
from skanycbm._hooks.recorder import Pass
from skanycbm._hooks.texts import TextBatch, positions_in
from skanycbm._io.contents import Contents, Tokens
from skanycbm._io.folder import TOKENS
from skanycbm._io.npy import NpyWriter
from skanycbm._io.sinks import Buffer, Sink


class Collector:
    """Puts each pass's rows in their places, in `folder` or else in memory."""

    def __init__(self, module: torch.nn.Module, folder: Path | None, dtype: np.dtype) -> None:
        self.sink, self.outputs, self.n_samples = Sink(folder, dtype), OutputSample(module), 0
        self.tokens: Buffer | NpyWriter | None = None
        self.codes: dict[str, int] = {}

    def add(self, found: Pass, texts: TextBatch | None) -> None:
        layers, counts = found.layers, found.counts
        n_rows = len(next(iter(layers.values())))
        if texts is None:
            samples = self.n_samples + np.arange(n_rows if counts is None else len(counts))
            places = self.sink.n_rows + np.arange(n_rows)
        else:
            samples, places = texts.samples, texts.places
            if counts is not None:
                _check_tokens(counts, texts)
                layers = layers if texts.words is None else _by_word(layers, texts.words)
                counts = texts.counts
        self.sink.put(layers, places)
        self.n_samples += len(samples)
        if counts is None:
            self.outputs.add(found.output, places)
        else:
            self._add_tokens(samples, counts, places, [] if texts is None else texts.texts)

    def finish(self) -> Contents:
        """In a folder, a file's writer stands for each array."""
        contents = Contents(self.sink.finish(), outputs=self.outputs.finish())
        if self.tokens is None:
            return contents
        places: Any = self.tokens.finish()
        return contents._replace(tokens=Tokens(places, list(self.codes), self.n_samples))

    def _add_tokens(
        self, samples: np.ndarray, counts: np.ndarray, places: np.ndarray, texts: list[str]
    ) -> None:
        if self.tokens is None:
            folder, kind = self.sink.folder, (np.dtype(np.int32), 3)
            self.tokens = Buffer(*kind) if folder is None else NpyWriter(folder / TOKENS, *kind)
        codes = [self.codes.setdefault(str(text), len(self.codes)) for text in texts]
        columns = np.repeat(samples, counts), positions_in(counts), codes or [-1] * len(places)
        self.tokens.put(np.column_stack(columns), places)


def _check_tokens(counts: np.ndarray, texts: TextBatch) -> None:
    given = texts.inputs["attention_mask"].sum(1).numpy()
    if not np.array_equal(counts, given):
        raise ValueError(
            f"The layers have {counts.sum()} tokens for a batch in which the tokenizer made "
            f"{given.sum()}, so their rows cannot be named. Choose layers with one vector for each "
            "token, or pass batches without tokenizer=."
        )


def _by_word(layers: dict[str, np.ndarray], words: np.ndarray) -> dict[str, np.ndarray]:
    pieces = np.flatnonzero(words >= 0)
    sizes = np.bincount(words[pieces])
    shares = (1 / sizes[words[pieces]], (words[pieces], pieces))
    mean = csr_array(shares, shape=(len(sizes), len(words)))
    return {name: mean.astype(rows.dtype) @ rows for name, rows in layers.items()}
