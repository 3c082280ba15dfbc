"""Finding, in any X, the two layers that a detour was fitted between."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from skanycbm._data.embeddings import Embeddings
from skanycbm._data.inputs import check_columns, check_origin, find_layer
from skanycbm._data.stack import LayerStack
from skanycbm._io.contents import Origin


@dataclass(frozen=True)
class Layers:
    """The names are None for a model fitted on an array."""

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
