"""What ties a store of answers to its rows and concepts."""

import hashlib
import json
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._data.stack import LayerStack
from skanycbm._detour.detour import Inputs


class Identity(NamedTuple):
    """`rows` and `concepts` are stored, and must be the same whenever the store is opened."""

    keys: pd.Index
    """What the store calls each row."""
    index: pd.Index
    """What the caller calls each row."""
    rows: str
    concepts: dict[str, str]

    @property
    def names(self) -> pd.Index:
        """What the page and the CSV call each row."""
        names = pd.Index([str(label) for label in self.index], dtype=object)
        return names if names.is_unique and not isinstance(self.index, pd.RangeIndex) else self.keys


def identify(X: Any, inputs: Inputs) -> Identity:
    """Rows are known by a stack's ids, in any order, or else by their positions and embeddings."""
    schema, index = inputs.detour.schema, pd.RangeIndex(len(inputs))
    concepts = dict(zip(schema.names, schema.kinds.tolist(), strict=True))
    if not isinstance(X, LayerStack) or X.ids is None:
        keys = pd.Index(index.astype(str), dtype=object)
        index = X.index if isinstance(X, pd.DataFrame) else index
        return Identity(keys, index, f"embeddings {_embeddings_digest(X, inputs)}", concepts)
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


def _embeddings_digest(X: Any, inputs: Inputs) -> str:
    """Of the head's layer if X has it, which stays the same when the detour is fitted anew."""
    layers, digest = inputs.detour.layers, hashlib.sha256()
    layer = layers.target(X, inputs.source, "review") if layers.has_target(X) else inputs.source
    for _, block in layer.blocks():
        digest.update(np.ascontiguousarray(block, "<f4").data)
    return digest.hexdigest()
