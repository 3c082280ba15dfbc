"""Warning of parameters that were set, and that a fit will not look at."""

from collections.abc import Mapping
from typing import Any

from skanycbm._estimators.saved import default_parameters
from skanycbm._messages import brief, warn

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
