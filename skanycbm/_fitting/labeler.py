"""Concept tables made by a model, for an estimator that is given none."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import is_outlier_detector
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from skanycbm._data.concepts.tables import as_table
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import find_table
from skanycbm._data.folds import seeded_clone
from skanycbm._data.rows import check_weights
from skanycbm._data.stack import rows_of
from skanycbm._messages.wording import warn
from skanycbm._numerics.blocks import fits_in_memory


def is_labeler(labeler: Any) -> bool:
    if isinstance(labeler, type) and hasattr(labeler, "fit"):
        return False
    return callable(labeler) or _clusters(labeler) or hasattr(labeler, "transform")


def _clusters(labeler: Any) -> bool:
    if isinstance(labeler, FrozenEstimator):
        return hasattr(labeler, "predict") and _clusters(labeler.estimator)
    return hasattr(labeler, "fit_predict") and not is_outlier_detector(labeler)


def table_or_labeler(
    estimator: Any,
    X: Any,
    concepts: Any,
    source: Embeddings,
    y: Any,
    sample_weight: Any,
    rng: np.random.Generator,
) -> tuple[Any, tuple[Any, str], Any]:
    """The fitted labeler if one was needed, the table with its name for messages, and its types."""
    labeler, types = estimator.labeler, estimator.concept_types
    if (table := find_table(X, concepts))[0] is not None:
        if labeler is not None:
            warn(
                "labeler has no effect, since fit has a concept table. To use the labeler, leave "
                "out concepts=, and pass a stack that has a table as stack.without_concepts()."
            )
        return None, table, types
    if labeler is None:
        raise ValueError(
            "fit got no concepts. Pass the table as concepts= or in the LayerStack, or set a "
            "labeler. Here y is the task's target, and never the concept table."
        )
    weights = check_weights(sample_weight, rows_of(X, len(source)))
    fitted, labelled = _fit_labeler(labeler, source, y, weights, rng)
    argument = "The labeler's table"
    if _gives_quantities(fitted) and isinstance(types, Mapping | None):
        declared = {str(name): kind for name, kind in (types or {}).items()}
        types = dict.fromkeys(_fractional(as_table(labelled, argument)[0]), "continuous") | declared
    return fitted, (labelled, argument), types


def _gives_quantities(labeler: Any) -> bool:
    """A transformer's numbers are no probabilities for being small, unless it reads concepts."""
    if isinstance(labeler, FrozenEstimator):
        return _gives_quantities(labeler.estimator)
    if isinstance(labeler, Pipeline):
        return _gives_quantities(labeler[-1])
    return not callable(labeler) and not hasattr(labeler, "concept_names_")


def _fractional(table: pd.DataFrame) -> list[str]:
    """The columns of floats that hold more than 0 and 1."""
    floats = table.select_dtypes("floating")
    return floats.columns[(floats.notna() & ~floats.isin([0, 1])).any()].tolist()


def _fit_labeler(
    labeler: Any, source: Embeddings, y: Any, weights: np.ndarray | None, rng: np.random.Generator
) -> tuple[Any, Any]:
    """Return the fitted labeler, which for a function is the function, and its table."""
    embeddings = source[:] if fits_in_memory(source) else source.raw()
    if callable(labeler):
        return labeler, labeler(embeddings)
    if isinstance(labeler, FrozenEstimator):
        fitted = labeler
        table = (fitted.predict if _clusters(fitted) else fitted.transform)(embeddings)
    else:
        fitted = seeded_clone(labeler, rng)
        weighted = weights is not None and has_fit_parameter(fitted, "sample_weight")
        fit = fitted.fit_predict if _clusters(fitted) else fitted.fit_transform
        table = fit(embeddings, y, **{"sample_weight": weights} if weighted else {})
    if _clusters(fitted):
        clusters = pd.Series(table)
        levels = np.unique(clusters[clusters != -1])
        if len(levels) == 0:
            raise ValueError(
                "labeler put no row in a cluster. Loosen its settings, such as DBSCAN's eps."
            )
        return fitted, {"cluster": pd.Categorical(clusters.where(clusters != -1), levels)}
    if hasattr(table, "columns"):
        return fitted, table
    try:
        names = fitted.get_feature_names_out()
    except AttributeError:  # A pipeline has the method even if one of its steps does not.
        return fitted, table
    return fitted, pd.DataFrame(table.toarray() if issparse(table) else table, columns=names)
