"""The estimators' parameters: their checks, and what they ask of the engine."""

import math
from collections.abc import Callable, Mapping, Sized
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from skanycbm._data.folds import check_cv
from skanycbm._data.targets import TASKS
from skanycbm._fitting.encoder import EncoderSpec
from skanycbm._fitting.labeler import is_labeler
from skanycbm._fitting.nets.settings import Architecture, Settings
from skanycbm._fitting.saved import default_parameters
from skanycbm._messages.wording import brief, check_option, warn
from skanycbm._numerics.backend import Backend, is_module


def _real(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def _auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


Rule = tuple[Callable[[Any], bool], str]

_SIZES: Rule = (
    lambda v: _count(v) or (np.iterable(v) and not isinstance(v, str) and all(map(_count, v))),
    "a tuple of widths such as (256,), or () for a linear map",
)
_AUTO_COUNT: Rule = (lambda v: _auto(v) or _count(v), "'auto' or a positive integer")
_NON_NEGATIVE: Rule = (lambda v: _real(v) and v >= 0, "a number from 0")
_LAYER: Rule = (lambda v: v is None or isinstance(v, str), "a layer's name, or None")
_FLAG: Rule = (lambda v: isinstance(v, Integral | np.bool_), "True or False")
_FACTORY: Rule = (
    lambda v: v is None or (callable(v) and not is_module(v)),
    "a torch module's class and not an instance, a function (n_inputs, n_outputs) that "
    "builds a module, or None",
)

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
    "n_concepts": (_count, "a positive integer"),
    "learning_rate_init": (lambda v: _real(v) and v > 0, "a positive number"),
    "dropout": (lambda v: _auto(v) or (_real(v) and 0 <= v < 1), "'auto' or a share below 1"),
    "validation_fraction": (lambda v: _real(v) and 0 < v < 1, "a number between 0 and 1"),
    "intervention_prob": (lambda v: _real(v) and 0 <= v <= 1, "a number from 0 to 1"),
    "early_stopping": _FLAG,
    "verbose": _FLAG,
    "keep_task": _FLAG,
    "shrinkage": (
        lambda v: _auto(v) or (_real(v) and 0 <= v <= 1),
        "'auto' or a number from 0 to 1",
    ),
    "erase": (
        lambda v: v is None or (np.iterable(v) and isinstance(v, Sized) and len(v) > 0),
        "a name, a list of names, or None for every column",
    ),
    "labeler": (
        lambda v: v is None or is_labeler(v),
        "a function of the source layer, a scikit-learn transformer or clusterer, or None",
    ),
    "encoder": _FACTORY,
    "decoder": _FACTORY,
    "callbacks": (lambda v: v is None or isinstance(v, list | tuple), "a list of skorch callbacks"),
}

OPTIONS = {
    "training": ("independent", "sequential", "joint"),
    "task": TASKS,
    "trust": ("full", "auto"),
    "head_output": ("logits", "proba"),
}


def check_parameters(parameters: Mapping[str, Any]) -> None:
    check_cv(parameters.get("cv", 2))
    for name, value in parameters.items():
        if name in OPTIONS:
            check_option(name, value, OPTIONS[name])
        elif name in RULES and not RULES[name][0](value):
            raise ValueError(f"{name}={brief(value)} is not valid. Pass {RULES[name][1]}.")
    Backend.on(parameters.get("device", "cpu"))


def architecture(sizes: Any, factory: Any = None) -> Architecture:
    return Architecture((sizes,) if _count(sizes) else tuple(sizes), factory)


def encoder_spec(estimator: Any, shape: Architecture) -> EncoderSpec:
    """How an estimator's parameters say that an encoder of this shape is to be fitted."""
    settings = Settings(
        **{field.name: getattr(estimator, field.name) for field in fields(Settings)}
    )
    return EncoderSpec(shape, estimator.C, estimator.cv, settings)


OF_NETS = "alpha", "batch_size", "learning_rate_init", "max_iter", "dropout", "callbacks"
OF_EARLY_STOPPING = "validation_fraction", "n_iter_no_change", "tol"


def unused_by_fit(
    estimator: Any, *, is_penalised: bool, trains_net: bool, linear: str
) -> dict[str, str]:
    """The linear solver's and the nets' parameters that have no effect, each with the reason.

    `linear` says how this estimator is asked for a penalised linear fit.
    """
    unused: dict[str, str] = {}
    if not is_penalised:
        unused |= dict.fromkeys(["C", "cv"], f"only a linear fit has a penalty ({linear})")
    elif estimator.C != "auto":
        unused["cv"] = "C is not 'auto'"
    if not trains_net:
        names = *OF_NETS, "early_stopping", *OF_EARLY_STOPPING
        unused |= dict.fromkeys(names, "no net is trained")
    elif not estimator.early_stopping:
        unused |= dict.fromkeys(OF_EARLY_STOPPING, "early_stopping is off")
    return unused


def warn_of_unused(estimator: Any, unused: Mapping[str, str]) -> None:
    """Warn of each `unused` parameter that is not at its default."""
    defaults = default_parameters(type(estimator))
    for name, reason in unused.items():
        # By their text, since a value may be an array or a splitter.
        if (value := brief(getattr(estimator, name))) != brief(defaults[name]):
            warn(f"{name}={value} has no effect, since {reason}. Leave it out.")
