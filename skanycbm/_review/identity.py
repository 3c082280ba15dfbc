"""What ties a store of answers to its rows and concepts."""

import hashlib
import json
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._data.embeddings import Embeddings
from skanycbm._data.stack import LayerStack


class Identity(NamedTuple):
    """`rows` and `concepts` are stored, and must be the same whenever the store is opened."""

    keys: pd.Index
    """What the store calls each row."""
    index: pd.Index
    """What the caller calls each row."""
    rows: str
    concepts: dict[str, str] | None
    """Their kinds by name; None for teaching, in which they may change."""

    @property
    def names(self) -> pd.Index:
        """What the page and the CSV call each row."""
        names = pd.Index([str(label) for label in self.index], dtype=object)
        return names if names.is_unique and not isinstance(self.index, pd.RangeIndex) else self.keys


def identify(X: Any, layer: Embeddings, concepts: dict[str, str] | None) -> Identity:
    """Rows are known by a stack's ids, in any order, or else by their positions and `layer`."""
    index = pd.RangeIndex(len(layer))
    if not isinstance(X, LayerStack) or X.ids is None:
        keys = pd.Index(index.astype(str), dtype=object)
        index = X.index if isinstance(X, pd.DataFrame) else index
        return Identity(keys, index, f"embeddings {_digest(layer)}", concepts)
    keys = pd.Index(X.ids, dtype=object, name="id")
    if (tokens := X.tokens) is None:
        index = keys
    else:
        keys = pd.Index(map("{}:{}".format, keys, tokens["position"]), dtype=object)
    if keys.has_duplicates:
        raise ValueError(
            f"X has the row {keys[keys.duplicated()][0]!r} twice, so its answers would be "
            "ambiguous. Select each row once."
        )
    digest = hashlib.sha256(json.dumps(sorted(keys)).encode()).hexdigest()
    return Identity(keys, index, f"ids {digest}", concepts)


def _digest(layer: Embeddings) -> str:
    digest = hashlib.sha256()
    for _, block in layer.blocks():
        digest.update(np.ascontiguousarray(block, "<f4").data)
    return digest.hexdigest()
