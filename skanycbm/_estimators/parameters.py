"""Checks of the estimators' parameters and of the per-row arguments of their methods."""

import inspect
import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from skanycbm._data.embeddings import from_tensor
from skanycbm._data.folds import check_cv
from skanycbm._messages import check_option


def _real(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def _auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def layer_sizes(sizes: Any) -> tuple[int, ...]:
    return (sizes,) if _count(sizes) else tuple(sizes)


Rule = tuple[Callable[[Any], bool], str]

_SIZES: Rule = (
    lambda v: _count(v) or (np.iterable(v) and not isinstance(v, str) and all(map(_count, v))),
    "a tuple of widths such as (256,), or () for a linear map",
)
_AUTO_COUNT: Rule = (lambda v: _auto(v) or _count(v), "'auto' or a positive integer")
_NON_NEGATIVE: Rule = (lambda v: _real(v) and v >= 0, "a number from 0")
_LAYER: Rule = (lambda v: v is None or isinstance(v, str), "a layer's name, or None")
_FLAG: Rule = (lambda v: isinstance(v, Integral | np.bool_), "True or False")

RULES: dict[str, Rule] = {
    "layer": _LAYER,
    "target_layer": _LAYER,
    "C": (lambda v: _auto(v) or (_real(v) and v > 0), "'auto' or a positive, finite number"),
    "hidden_layer_sizes": _SIZES,
    "encoder_hidden_layer_sizes": _SIZES,
    "decoder_hidden_layer_sizes": _SIZES,
    "alpha": (lambda v: _auto(v) or (_real(v) and v >= 0), "'auto' or a number from 0"),
    "tol": _NON_NEGATIVE,
    "reconstruction_weight": _NON_NEGATIVE,
    "batch_size": _AUTO_COUNT,
    "max_iter": _AUTO_COUNT,
    "n_iter_no_change": (_count, "a positive integer"),
    "learning_rate_init": (lambda v: _real(v) and v > 0, "a positive number"),
    "dropout": (lambda v: _auto(v) or (_real(v) and 0 <= v < 1), "'auto' or a share below 1"),
    "validation_fraction": (lambda v: _real(v) and 0 < v < 1, "a number between 0 and 1"),
    "intervention_prob": (lambda v: _real(v) and 0 <= v <= 1, "a number from 0 to 1"),
    "early_stopping": _FLAG,
    "verbose": _FLAG,
    "labeler": (lambda v: v is None or callable(v), "a function of the source layer, or None"),
    "callbacks": (lambda v: v is None or isinstance(v, list | tuple), "a list of skorch callbacks"),
}

OPTIONS = {
    "training": ("independent", "sequential", "joint"),
    "trust": ("full", "auto"),
    "head_output": ("logits", "proba"),
}


def default_parameters(estimator: type) -> dict[str, Any]:
    """The constructor's defaults, with those of base classes that a subclass does not repeat."""
    constructors = [vars(base)["__init__"] for base in estimator.mro() if "__init__" in vars(base)]
    return {
        name: parameter.default
        for constructor in reversed(constructors)
        for name, parameter in inspect.signature(constructor).parameters.items()
        if parameter.default is not parameter.empty
    }


def check_parameters(parameters: Mapping[str, Any]) -> None:
    check_cv(parameters["cv"])
    for name, value in parameters.items():
        if name in OPTIONS:
            check_option(name, value, OPTIONS[name])
        elif name in RULES and not RULES[name][0](value):
            raise ValueError(f"{name}={value!r} is not valid. Pass {RULES[name][1]}.")


def check_flag(argument: str, value: Any) -> None:
    if not _FLAG[0](value):
        raise ValueError(f"{argument}={value!r} is not valid. Pass True or False.")


def check_weights(sample_weight: Any, n_samples: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(from_tensor(sample_weight))
    if weights.ndim == 0:
        weights = np.full(n_samples, weights)
    if weights.shape != (n_samples,) or weights.dtype.kind not in "biuf":
        raise ValueError(
            f"sample_weight has shape {weights.shape} and dtype {weights.dtype}, but X has "
            f"{n_samples} rows. Give one number per row."
        )
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(
            "sample_weight has negative, NaN or infinite values. Use 0 to leave a row out."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weights.astype(float)
