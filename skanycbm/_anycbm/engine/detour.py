"""A fitted AnyCBM at work: `Detour` holds its parts, `Inputs` one X, and `Block` some rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from skanycbm._anycbm.engine.realignment import Realignment, set_given
from skanycbm._anycbm.engine.tempering import tempered
from skanycbm._blackbox.head.heads import Head
from skanycbm._data.concepts.corrections import Corrections, as_mapping, read_corrections
from skanycbm._data.concepts.kinds import Profile
from skanycbm._data.concepts.schema import Schema
from skanycbm._data.embeddings import Embeddings, gather
from skanycbm._data.examples import check_columns, check_origin, find_layer
from skanycbm._data.files.contents import Origin
from skanycbm._data.rows import Rows
from skanycbm._data.stack import LayerStack, ids_of, rows_of
from skanycbm._fitting.encoder import Encoder
from skanycbm._fitting.maps import Map
from skanycbm._messages.arguments import check_option
from skanycbm._messages.wording import warn

RESIDUALS = ("drop", "keep")

HIDDEN_WIDTH = 1024
"""The width allowed for hidden layers and clusters when rows are cut into blocks."""

EXTRAPOLATION = 0.5
"""A quantity is far outside its training range when beyond it by this share of the range."""


@dataclass(frozen=True)
class Layers:
    """The two layers of a fit. Their names are None for a model fitted on an array."""

    source: Callable[[Any], Embeddings]
    """The layer that concepts are read from, checked against the fit."""
    source_name: str | None
    target_name: str | None
    target_width: int
    target_columns: list[str] | None
    target_origin: Origin | None
    target_is_y: bool

    def has_target(self, X: Any) -> bool:
        if isinstance(X, LayerStack) and self.target_name is not None:
            return not self.target_is_y and self.target_name in X
        return not self.target_is_y and self.source_name == self.target_name

    def target(self, X: Any, source: Embeddings, purpose: str) -> Embeddings:
        """The layer that the head takes, which `purpose` needs."""
        if self.target_is_y:
            raise ValueError(
                f"{purpose} needs the black box's embedding, but this model was fitted to predict "
                "y. Fit it on a LayerStack that holds the target layer, without y."
            )
        if not self.has_target(X):
            raise ValueError(
                f"{purpose} needs the target layer {self.target_name!r}, which X lacks. Pass a "
                f"LayerStack with both it and {self.source_name!r}."
            )
        return source if self.source_name == self.target_name else self._other_layer(X)

    def target_alone(self, X: Any, purpose: str) -> Embeddings:
        """For a job that reads no concepts, so that X may lack their layer."""
        if self.has_target(X) and self.source_name != self.target_name:
            return self._other_layer(X)
        return self.target(X, self.source(X), purpose)

    def _other_layer(self, X: Any) -> Embeddings:
        target, _ = find_layer(X, self.target_name, "target_layer")
        if target.width != self.target_width:
            raise ValueError(
                f"{target.label} has {target.width} features, but had {self.target_width} in fit. "
                "Pass layers of the same model."
            )
        check_columns(target, self.target_columns)
        check_origin(target, self.target_origin)
        return target


@dataclass(frozen=True)
class Detour:
    """Embeddings to concepts, concepts to embeddings, and those to the head."""

    layers: Layers
    encoder: Encoder
    decoder: Map
    head: Head
    realignment: Realignment
    combinations: dict[str, np.ndarray]
    """The values that the members of each concept group were seen to take together."""
    reliability: np.ndarray
    """By which `tempered` shortens each concept's corrections where the residual is kept."""
    realign: bool
    auto_trust: bool

    @property
    def tempering(self) -> np.ndarray:
        """The reliability in use. Automatic trust shortens every correction already."""
        return np.ones_like(self.reliability) if self.auto_trust else self.reliability

    @property
    def schema(self) -> Schema:
        return self.encoder.schema

    @property
    def profile(self) -> Profile:
        return self.realignment.profile

    @cached_property
    def n_outputs(self) -> int:
        return self.head.outputs(self.decode(self.profile.mean[None])).shape[1]

    @property
    def width(self) -> int:
        """The widest array that a row passes through."""
        return max(len(self.schema.names), self.decoder.n_outputs, self.n_outputs, HIDDEN_WIDTH)

    @property
    def contrasts(self) -> np.ndarray:
        """A low and a high value of each concept, ``(2, n_concepts)``."""
        return self.schema.by_kind(lambda kind, members: kind.contrasts(self.profile.take(members)))

    def decode(self, concepts: np.ndarray) -> np.ndarray:
        return self.decoder(concepts, self.decoder.dtype)

    def inputs(self, X: Any, residual: str = "drop") -> "Inputs":
        check_option("residual", residual, RESIDUALS)
        source = self.layers.source(X)
        target = self.layers.target(X, source, "residual='keep'") if residual == "keep" else None
        return Inputs(self, source, target, rows_of(X, len(source)), ids_of(X))

    def y(self, y: Any, rows: Rows) -> np.ndarray:
        """A user's targets for these rows, checked against the head."""
        values = self.head.read_y(y, rows)
        self.head.check_y(values, self.n_outputs)
        return values

    def black_box(self, X: Any, purpose: str) -> np.ndarray:
        """The head's predictions on the real target layer, which `purpose` needs."""
        target = self.layers.target(X, self.layers.source(X), purpose)
        return target.map(self.head.predictions, self.width)

    @property
    def _usual_range(self) -> np.ndarray:
        low, high = self.profile.deciles[[0, -1]]
        margin = np.where(self.schema.continuous, EXTRAPOLATION * (high - low), np.inf)
        return np.array([low - margin, high + margin])

    def is_extrapolating(self, concepts: np.ndarray) -> np.ndarray:
        low, high = self._usual_range
        return (concepts < low) | (concepts > high)

    def warn_if_extrapolating(self, concepts: np.ndarray, argument: str) -> None:
        if unusual := self.schema.find_invalid(concepts, self._usual_range):
            low, high = self.profile.deciles[[0, -1]]
            name, value = unusual
            index = self.schema.names.index(name)
            warn(
                f"{argument} has {value:g} for {name!r}, far outside its training range of "
                f"{low[index]:g} to {high[index]:g}, so the result is an extrapolation. Check that "
                "it is in the training table's units."
            )


@dataclass(frozen=True)
class Inputs:
    """The layers of one X. With a `target`, the residual is kept."""

    detour: Detour
    source: Embeddings
    target: Embeddings | None
    rows: Rows
    ids: Any

    def __len__(self) -> int:
        return len(self.source)

    def blocks(self) -> Iterator["Block"]:
        detour = self.detour
        for rows, embeddings in self.source.blocks(width=detour.width):
            predicted = detour.encoder.read(embeddings)
            if self.target is None:
                yield Block(detour, rows, predicted)
            else:
                target = embeddings if self.target is self.source else self.target[rows]
                yield Block(detour, rows, predicted, target, detour.decode(predicted))

    def over_blocks(self, function: Callable[["Block"], np.ndarray]) -> np.ndarray:
        return gather(((block.rows, function(block)) for block in self.blocks()), len(self))

    def corrections(
        self, concept_mask: Any = None, values: Any = None, corrections: Any = None
    ) -> Corrections:
        """A user's corrections to these rows, checked. They come by a mask or as values alone."""
        if concept_mask is None and values is not None:
            raise ValueError(
                "values was given without concept_mask. Say which concepts it sets, or pass it "
                "as corrections= to use all of it."
            )
        if concept_mask is not None and corrections is not None:
            raise ValueError("Both concept_mask and corrections were given. Leave one of them out.")
        schema, argument = self.detour.schema, "concept_mask"
        if concept_mask is None:
            concept_mask, argument = as_mapping(schema, corrections), "corrections"
        checked = read_corrections(schema, self.rows, concept_mask, values, argument)
        if schema.continuous.any():
            holder = argument if values is None else "values"
            self.detour.warn_if_extrapolating(checked.given(), holder)
        return checked

    def y(self, y: Any) -> np.ndarray:
        return self.detour.y(y, self.rows)

    def with_ids(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add the `id` of each line's `row`, if the rows have any."""
        if self.ids is None:
            return table
        return table.assign(id=pd.Index(self.ids).to_flat_index().take(table["row"]))

    def steer(self, finish: Callable[[np.ndarray], np.ndarray], told: Corrections) -> np.ndarray:
        """What `finish`, such as the head's `predictions`, makes of the corrected embeddings."""
        return self.over_blocks(
            lambda block: finish(block.embed(block.correct(told.given(block.rows))))
        )


@dataclass(frozen=True)
class Block:
    """Some rows' predicted concepts and, to keep the residual, their target layer and decoding."""

    detour: Detour
    rows: slice
    predicted: np.ndarray
    target: np.ndarray | None = None
    decoded: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.predicted)

    def take(self, rows: np.ndarray) -> "Block":
        subset = replace(self, predicted=self.predicted[rows])
        if self.target is None or self.decoded is None:
            return subset
        return replace(subset, target=self.target[rows], decoded=self.decoded[rows])

    def without_residual(self) -> "Block":
        return replace(self, target=None, decoded=None)

    def correct(self, given: np.ndarray) -> np.ndarray:
        """The concepts after a person's corrections, which are NaN where there is none."""
        return self.detour.realignment.correct(
            self.predicted, given, realign=self.detour.realign, auto_trust=self.detour.auto_trust
        )

    def with_value(self, concept: int, value: float) -> np.ndarray:
        """The concepts with one set exactly, whatever the model's trust in people."""
        given = np.full_like(self.predicted, np.nan)
        given[:, concept] = value
        spans = self.detour.schema.exclusive
        category = [span for span in spans if span.start <= concept < span.stop]
        return set_given(self.predicted, given, category)

    def embed(self, concepts: np.ndarray) -> np.ndarray:
        """What the head receives for these concepts."""
        detour = self.detour
        if self.target is None:
            return detour.decode(concepts)
        concepts = tempered(self.predicted, concepts, detour.tempering, detour.schema.exclusive)
        embeddings = detour.decode(concepts)
        # The difference comes first, so that unchanged concepts give the layer to the last bit.
        embeddings -= self.decoded
        return np.add(self.target, embeddings, dtype=self.target.dtype)

    def outputs(self, concepts: np.ndarray) -> np.ndarray:
        """The head's numbers for these concepts."""
        return self.detour.head.outputs(self.embed(concepts))
