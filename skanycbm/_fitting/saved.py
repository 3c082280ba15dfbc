"""Opening estimators that an earlier release saved.

| format | fitted attributes |
|---|---|
| 1 | `_columns`, `_one_d`, `_varies`, `_encoder` and, in an AnyCBM, `_decoder` and `_cells` |
| 2 | `_cells` becomes `_clusters`; adds `_profile`, `_combinations`, `_target_columns` |
| | and the layers' `_origin` and `_target_origin`, which are None where they are absent |
| 3 | an AnyCBM adds `_reliability` |
"""

import inspect
from typing import Any

import numpy as np

from skanycbm._data.concepts.answers import seen_combinations
from skanycbm._data.concepts.kinds import DECILES, Profile
from skanycbm._data.concepts.schema import Schema

MODEL_FORMAT = 3
"""The version of the fitted attributes' layout. A change to it needs a step in `upgraded`."""


def upgraded(estimator: type, state: dict[str, Any]) -> dict[str, Any]:
    """A saved state in today's format, with defaults for the parameters that it lacks."""
    version = state.get("_format", MODEL_FORMAT)
    if version > MODEL_FORMAT:
        raise ValueError(
            f"This model was saved in format version {version}, and this release reads up to "
            f"{MODEL_FORMAT}. Upgrade skanycbm."
        )
    state = default_parameters(estimator) | state
    for step in (_from_format_1, _from_format_2)[version - 1 :]:
        state = step(state)
    return state


def default_parameters(estimator: type) -> dict[str, Any]:
    """The constructor's defaults, with those of base classes that a subclass does not repeat."""
    constructors = [vars(base)["__init__"] for base in estimator.mro() if "__init__" in vars(base)]
    return {
        name: parameter.default
        for constructor in reversed(constructors)
        for name, parameter in inspect.signature(constructor).parameters.items()
        if parameter.default is not parameter.empty
    }


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Such an AnyCBM had no continuous concept. Its clusters stand in for its training labels."""
    if "_cells" in state:
        clusters, means = dict(state.pop("_cells")), state["concept_means_"]
        centres, ones = clusters.pop("rates"), np.ones(len(means))
        profile = Profile(means, ones, np.zeros((len(DECILES), len(means))), state["_varies"], ones)
        state["_clusters"] = clusters | {"centres": centres, "within": ones}
        state["_profile"] = profile._asdict()
        state["_combinations"] = seen_combinations(Schema(state["_columns"]), centres, means)
        names = state.get("feature_names_in_")
        state["_target_columns"], state["labeler_"] = None if names is None else list(names), None
    return state | {"_format": 2}


def _from_format_2(state: dict[str, Any]) -> dict[str, Any]:
    """Such an AnyCBM tempered no correction."""
    if "_decoder" in state:
        state["_reliability"] = np.ones(len(state["concept_means_"]))
    return state | {"_format": 3}
