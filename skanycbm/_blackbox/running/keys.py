"""Digests of what a model reads, so that it runs once for inputs that it would read alike."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import islice
from typing import Any

import joblib
import numpy as np
from PIL import Image

KEY_LENGTH = 32


def key_of(value: Any) -> str:
    return sha256(_content(value)).hexdigest()[:KEY_LENGTH]


def _content(value: Any) -> bytes:
    """A pickle is the last resort, since it also tells whether equal parts are one object."""
    if isinstance(value, Image.Image):
        value = np.asarray(value.convert("RGBA") if value.mode == "P" else value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return f"{value.dtype}{value.shape}".encode() + value.tobytes()
    if isinstance(value, str | int | float | None):
        return ascii(value.item() if isinstance(value, np.generic) else value).encode()
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple | np.ndarray):
        return b"[%s]" % b",".join(map(_content, value))
    return joblib.hash(value).encode()


class Distinct:
    """Lets the first input with each key through, and gives its outputs to the later ones."""

    def __init__(self, n_inputs: int) -> None:
        self.keys = np.empty(n_inputs, dtype=f"U{KEY_LENGTH}")
        self._first_with: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.keys)

    def firsts(self, keyed: Iterable[tuple[str, Any]]) -> Iterator[tuple[int, Any]]:
        """From every input's key and entry, in order, the position and entry of each new one."""
        for row, (key, entry) in enumerate(keyed):
            self.keys[row] = key
            if self._first_with.setdefault(key, row) == row:
                yield row, entry

    def in_batches(
        self, keyed: Iterable[tuple[str, Any]], size: int
    ) -> Iterator[tuple[list[int], list[Any]]]:
        firsts = self.firsts(keyed)
        while batch := dict(islice(firsts, size)):
            yield list(batch), list(batch.values())

    def spread(self, parts: Sequence[tuple[Sequence[int], np.ndarray]]) -> np.ndarray:
        """The outputs of all inputs, from the positions and outputs of those that ran."""
        ran = np.concatenate([rows for rows, _ in parts])
        places = np.empty(len(self), dtype=int)
        places[ran] = np.arange(len(ran))
        firsts = [self._first_with[key] for key in self.keys.tolist()]
        return np.concatenate([values for _, values in parts])[places[firsts]]
