"""What ties a file of answers to its rows and concepts."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import find_layer
from skanycbm._data.stack import LayerStack

N_SAMPLED = 64

EMBEDDINGS, UNNAMED = "embeddings", "unnamed concepts"

SAME_DATA, SAME_CONCEPTS = 0.999, 0.5
"""Correlations that leave room for half precision, and for a model that was fitted anew."""

Sample = tuple[str, str]
"""What was sampled, and a JSON list with a number for each sampled row."""


class Identity(NamedTuple):
    """`rows` and `concepts` are stored, and must be the same whenever the store is opened."""

    keys: pd.Index
    """What the store calls each row."""
    index: pd.Index
    """What the caller calls each row."""
    rows: str
    concepts: dict[str, str] | None
    """Their kinds by name; None for teaching, in which they may change."""
    samples: frozenset[Sample] = frozenset()
    """Other data may have the same ids, and other concepts the same numbers for names."""

    @property
    def names(self) -> pd.Index:
        """What the page and the CSV call each row."""
        names = pd.Index([str(label) for label in self.index], dtype=object)
        return names if names.is_unique and not isinstance(self.index, pd.RangeIndex) else self.keys

    @property
    def sampled_rows(self) -> np.ndarray:
        """The same cases, in whatever order the rows come."""
        return self.keys.argsort()[:: len(self.keys) // N_SAMPLED + 1]

    def with_samples(self, samples: Iterable[tuple[str, Any]]) -> "Identity":
        """Numbers that are alike in every row tell nothing, and are left out."""
        telling = {
            (kind, json.dumps(np.asarray(values, float).tolist()))
            for kind, values in samples
            if np.std(values) > 1e-4 * np.abs(values).mean()
        }
        return self._replace(samples=self.samples | telling)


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
    identity = Identity(keys, index, f"ids {digest}", concepts)
    rows = identity.sampled_rows
    layers = (find_layer(X, name)[0].raw(rows) for name in X.names)
    return identity.with_samples((EMBEDDINGS, _projected(block)) for block in layers)


def _digest(layer: Embeddings) -> str:
    digest = hashlib.sha256()
    for _, block in layer.blocks():
        digest.update(np.ascontiguousarray(block, "<f4").data)
    return digest.hexdigest()


def _projected(block: np.ndarray) -> np.ndarray:
    """Onto a direction that no release of NumPy's random generators can change."""
    finite = np.nan_to_num(np.asarray(block, float), posinf=0, neginf=0)
    return finite @ np.cos(np.arange(finite.shape[1]) ** 2)


def is_unnamed(concept: str) -> bool:
    """A name such as a dictionary gives, which means nothing without its column."""
    return re.fullmatch(r"concept\d+", concept) is not None


def agreement(stored: Collection[Sample], given: Collection[Sample]) -> dict[str, bool]:
    """For each kind that both have, whether a given sample is like a stored one."""
    agrees = {}
    for kind in {kind for kind, _ in stored} & {kind for kind, _ in given}:
        least = SAME_CONCEPTS if kind == UNNAMED else SAME_DATA
        sides = (sorted(numbers for of, numbers in side if of == kind) for side in (stored, given))
        agrees[kind] = any(
            old == new or np.corrcoef(json.loads(old), json.loads(new))[0, 1] >= least
            for old, new in product(*sides)
        )
    return agrees
