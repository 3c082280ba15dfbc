"""Scoring an estimator by how well it reads concepts."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from skanycbm._data.examples import find_table
from skanycbm._fitting.base import ConceptEstimator, best_of
from skanycbm._probing.probe import ConceptProbe


class ConceptScorer:
    """Mean concept ROC AUC, for ``scoring=``; an object, so that metadata routing reaches it.

    Parameters
    ----------
    estimator : ConceptProbe or AnyCBM
        Alone, or at the end of a pipeline or a fitted search.
    X : LayerStack or array of shape (n_samples, n_features)
        Embeddings.
    y : DataFrame or array, default=None
        For a probe, the concept table, as in its `score`. An AnyCBM's is its task's target.
    concepts : DataFrame or array of shape (n_samples, n_columns), default=None
        The concept table; by default the stack's.
    sample_weight : array of shape (n_samples,), default=None
        How many times each row counts.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.model_selection import cross_val_score
    >>> from skanycbm import ConceptProbe, LayerStack, concept_scorer
    >>> X = np.random.default_rng(0).normal(size=(300, 8))
    >>> stack = LayerStack({"final": X}, concepts=X[:, :2] > 0)
    >>> probe = ConceptProbe(random_state=0)
    >>> print(cross_val_score(probe, stack, scoring=concept_scorer, error_score="raise").round(1))
    [1. 1. 1. 1. 1.]
    """

    def __call__(
        self,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        concepts: Any = None,
        sample_weight: Any = None,
    ) -> float:
        table = find_table(X, concepts)
        while not isinstance(estimator := best_of(estimator), ConceptEstimator):
            if isinstance(estimator, Pipeline):
                X = estimator[:-1].transform(X) if len(estimator) > 1 else X
                estimator = estimator[-1]
            elif isinstance(estimator, FrozenEstimator):
                estimator = estimator.estimator
            else:
                raise TypeError(
                    f"estimator is a {type(estimator).__name__}, which reads no concepts. Pass a "
                    "ConceptProbe or an AnyCBM, or a pipeline or fitted search that ends in one."
                )
        if isinstance(estimator, ConceptProbe) and y is not None:
            # A probe behind a LayerSelector never saw the stack's table, and may have learnt y.
            concepts = concepts if estimator._learnt_y else table[0]
            return estimator.score(X, y, sample_weight, concepts=concepts)
        if table[0] is None:
            raise ValueError(
                "concept_scorer got no concepts. Put the table in a LayerStack, or pass concepts= "
                "after sklearn.set_config(enable_metadata_routing=True)."
            )
        return estimator._concept_score(X, table, sample_weight)

    def get_metadata_routing(self) -> MetadataRequest:
        """Request `concepts` and `sample_weight`."""
        request = MetadataRequest(owner="concept_scorer")
        for name in "concepts", "sample_weight":
            request.score.add_request(param=name, alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """Without routing, a weighted search fails on any scorer in a dict that lacks this."""
        return True

    def __repr__(self) -> str:
        return "concept_scorer"


concept_scorer = ConceptScorer()
