"""The `model` argument of the studies of corrections."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from skanycbm._estimators.anycbm import AnyCBM


def find_anycbm(model: Any) -> AnyCBM:
    """The model itself, or the best estimator of a fitted search."""
    found = getattr(model, "best_estimator_", model)
    if not isinstance(found, AnyCBM):
        raise TypeError(
            f"model is a {type(found).__name__}. Pass a fitted AnyCBMClassifier or "
            "AnyCBMRegressor, or a search over one that was fitted with refit=True. For a "
            "pipeline, pass pipeline[-1], with pipeline[:-1].transform(X) as X."
        )
    check_is_fitted(found)
    return found
