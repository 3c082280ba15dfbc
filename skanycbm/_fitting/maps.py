"""Fitted maps between arrays. A model stores them as dicts, so that it names no class of ours."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from skanycbm._numerics.backend import from_tensor

if TYPE_CHECKING:
    import torch


class Map(ABC):
    """A function from ``(n_samples, n_inputs)`` to ``(n_samples, n_outputs)``."""

    @abstractmethod
    def __call__(self, inputs: np.ndarray, dtype: Any = None) -> np.ndarray:
        """Compute in `dtype`, by default that of the inputs. The offset keeps its own precision."""

    @abstractmethod
    def with_constants(self, outputs: np.ndarray, values: np.ndarray) -> Self:
        """A copy whose masked `outputs` are always `values`, with a double-precision offset."""

    @abstractmethod
    def to_torch(self) -> "torch.nn.Module":
        """The same function as a module, which shares no weights with this map."""

    def affine(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The slopes and intercepts, if the map is known to be affine."""
        return None

    @property
    @abstractmethod
    def _offset(self) -> np.ndarray: ...

    @property
    def n_outputs(self) -> int:
        return len(self._offset)

    @property
    def dtype(self) -> np.dtype:
        """The precision of the outputs that it was fitted to."""
        return self._offset.dtype

    def stored(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True)
class ArrayMap(Map):
    """Subtract `mean`, then apply affine layers, laid out as in torch, with ReLUs between."""

    mean: np.ndarray
    weights: list[np.ndarray]
    biases: list[np.ndarray]

    def __call__(self, inputs: np.ndarray, dtype: Any = None) -> np.ndarray:
        hidden = (inputs - self.mean).astype(dtype or inputs.dtype, copy=False)
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            hidden = hidden @ weight.T.astype(hidden.dtype, copy=False)
            hidden += bias
            np.maximum(hidden, 0, out=hidden)
        return hidden @ self.weights[-1].T.astype(hidden.dtype, copy=False) + self.biases[-1]

    def with_constants(self, outputs: np.ndarray, values: np.ndarray) -> Self:
        weights = [*self.weights[:-1], self.weights[-1] * ~outputs[:, None]]
        biases = [*self.biases[:-1], np.where(outputs, values, self._offset.astype(float))]
        return replace(self, weights=weights, biases=biases)

    def to_torch(self) -> "torch.nn.Module":
        from skanycbm._fitting.nets.modules import Perceptron, Rescaled

        return Rescaled(Perceptron.of(self.weights, self.biases), self.mean)

    def affine(self) -> tuple[np.ndarray, np.ndarray] | None:
        if len(self.weights) > 1:
            return None
        (slopes,), (offsets,) = self.weights, self.biases
        return slopes, offsets - slopes @ self.mean

    @property
    def _offset(self) -> np.ndarray:
        return self.biases[-1]


@dataclass(frozen=True)
class ModuleMap(Map):
    """``net((inputs - mean) * gain) * scale + offset``, for a float32 torch module in eval mode."""

    net: Any
    mean: np.ndarray
    gain: np.ndarray
    scale: np.ndarray
    offset: np.ndarray

    def __call__(self, inputs: np.ndarray, dtype: Any = None) -> np.ndarray:
        import torch

        standardised = torch.from_numpy(((inputs - self.mean) * self.gain).astype(np.float32))
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            outputs = from_tensor(self.net(standardised))
        return outputs * self.scale.astype(dtype or inputs.dtype) + self.offset

    def with_constants(self, outputs: np.ndarray, values: np.ndarray) -> Self:
        offset = np.where(outputs, values, self.offset.astype(float))
        return replace(self, scale=self.scale * ~outputs, offset=offset)

    def to_torch(self) -> "torch.nn.Module":
        from skanycbm._fitting.nets.modules import Rescaled

        return Rescaled(copy.deepcopy(self.net), self.mean, self.gain, self.scale, self.offset)

    @property
    def _offset(self) -> np.ndarray:
        return self.offset


def load_map(stored: dict[str, Any]) -> Map:
    return ModuleMap(**stored) if "net" in stored else ArrayMap(**stored)
