"""The step that lets any pipeline start from a stack."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skanycbm._data.embeddings import Embeddings
from skanycbm._data.stack import LayerStack, layer_of


class LayerSelector(TransformerMixin, BaseEstimator):
    """Take one layer out of a `LayerStack`, dropping its concept table.

    skanycbm's own estimators take ``layer=`` instead. Put no scaler between this step and an
    AnyCBM: its frozen head expects the embedding's own units.

    Parameters
    ----------
    layer : str
        The layer's name.

    Examples
    --------
    >>> import numpy as np
    >>> from skanycbm import LayerSelector, LayerStack
    >>> stack = LayerStack({"early": np.zeros((6, 8)), "final": np.ones((6, 4))})
    >>> LayerSelector("early").fit_transform(stack).shape
    (6, 8)
    """

    def __init__(self, layer: str) -> None:
        self.layer = layer

    def fit(self, X: LayerStack, y: Any = None) -> Self:
        """Check that X has the layer, and note its width."""
        self.n_features_out_ = self._layer(X).width
        return self

    def transform(self, X: LayerStack) -> np.ndarray:
        """Return a copy of the layer, ``(n_samples, n_features)``, with float16 as float32."""
        layer = self._layer(X)
        return np.array(layer.raw(), dtype=layer.dtype)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names ``<layer>_0``, ``<layer>_1``, …"""
        check_is_fitted(self)
        return np.array([f"{self.layer}_{i}" for i in range(self.n_features_out_)], dtype=object)

    def _layer(self, X: Any) -> Embeddings:
        if not isinstance(X, LayerStack):
            raise TypeError(
                f"X must be a LayerStack, but is a {type(X).__name__}. Put LayerSelector first in "
                "the pipeline, or leave it out if X is already one layer."
            )
        return layer_of(X, self.layer)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags
