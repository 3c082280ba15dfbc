"""The estimators' parameters: their checks, the encoder that they ask for, and unused ones."""

from collections.abc import Mapping, Sized
from dataclasses import fields
from typing import Any

import numpy as np

from skanycbm._data.folds import CV
from skanycbm._data.targets import TASKS
from skanycbm._fitting.encoder import EncoderSpec
from skanycbm._fitting.labeler import is_labeler
from skanycbm._fitting.nets.settings import Architecture, Settings
from skanycbm._fitting.saved import default_parameters
from skanycbm._messages.arguments import (
    COUNT,
    FLAG,
    FRACTION,
    NON_NEGATIVE,
    POSITIVE,
    SHARE,
    VERBOSE,
    Rule,
    as_list,
    check_option,
    check_value,
)
from skanycbm._messages.wording import brief, warn
from skanycbm._numerics.backend import Backend, is_module

_WIDTHS = Rule(
    lambda value: all(map(COUNT.accepts, as_list(value))),
    "a tuple of widths such as (256,), or () for a linear map",
)
_LAYER = Rule(lambda value: isinstance(value, str), "a layer's name").or_none()
_FACTORY = Rule(
    lambda value: callable(value) and not is_module(value),
    "a torch module's class and not an instance, a function (n_inputs, n_outputs) that "
    "builds a module",
).or_none()

RULES = {
    "layer": _LAYER,
    "target_layer": _LAYER,
    "C": POSITIVE.or_auto(),
    "cv": CV,
    "hidden_layer_sizes": _WIDTHS,
    "encoder_hidden_layer_sizes": _WIDTHS,
    "decoder_hidden_layer_sizes": _WIDTHS,
    "alpha": NON_NEGATIVE.or_auto(),
    "tol": NON_NEGATIVE,
    "reconstruction_weight": NON_NEGATIVE,
    "batch_size": COUNT.or_auto(),
    "max_iter": COUNT.or_auto(),
    "n_iter_no_change": COUNT,
    "n_concepts": COUNT,
    "learning_rate_init": POSITIVE,
    "dropout": Rule(lambda value: SHARE.accepts(value) and value < 1, "a share below 1").or_auto(),
    "validation_fraction": FRACTION,
    "intervention_prob": SHARE,
    "early_stopping": FLAG,
    "verbose": VERBOSE,
    "keep_task": FLAG,
    "shrinkage": SHARE.or_auto(),
    "erase": Rule(
        lambda value: (
            value is None or (np.iterable(value) and isinstance(value, Sized) and len(value) > 0)
        ),
        "a name, a list of names, or None for every column",
    ),
    "labeler": Rule(
        is_labeler, "a function of the source layer, a scikit-learn transformer or clusterer"
    ).or_none(),
    "encoder": _FACTORY,
    "decoder": _FACTORY,
    "callbacks": Rule(
        lambda value: isinstance(value, list | tuple), "a list of skorch callbacks"
    ).or_none(),
}

OPTIONS = {
    "training": ("independent", "sequential", "joint"),
    "task": TASKS,
    "trust": ("full", "auto"),
    "head_output": ("logits", "proba"),
}

OF_NETS = "alpha", "batch_size", "learning_rate_init", "max_iter", "dropout", "callbacks"
OF_EARLY_STOPPING = "validation_fraction", "n_iter_no_change", "tol"


def check_parameters(parameters: Mapping[str, Any]) -> None:
    for name, value in parameters.items():
        if name in OPTIONS:
            check_option(name, value, OPTIONS[name])
        elif name in RULES:
            check_value(name, value, RULES[name])
    Backend.on(parameters.get("device", "cpu"))


def architecture(sizes: Any, factory: Any = None) -> Architecture:
    return Architecture(tuple(as_list(sizes)), factory)


def encoder_spec(estimator: Any, shape: Architecture, method: str = "logistic") -> EncoderSpec:
    """How an estimator's parameters say that an encoder of this shape is to be fitted."""
    settings = {field.name: getattr(estimator, field.name) for field in fields(Settings)}
    return EncoderSpec(shape, estimator.C, estimator.cv, Settings(**settings), method)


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
