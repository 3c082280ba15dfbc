"""AnyCBM for heads that return numbers, and for no head at all."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from skanycbm._anycbm.estimator import AnyCBM
from skanycbm._anycbm.parameters import ATTRIBUTES, PARAMETERS
from skanycbm._blackbox.head.checks import HeadTrial
from skanycbm._blackbox.head.heads import RegressorHead
from skanycbm._data.embeddings import Embeddings
from skanycbm._data.examples import Examples


class AnyCBMRegressor(RegressorMixin, AnyCBM):
    __doc__ = f"""Turn a frozen model into a concept bottleneck that a person can correct.

    An encoder (ψc in the paper) reads concepts from the embedding H(l). A decoder (ψy) writes them
    back as the embedding H(q), and the model's own head does the rest. No task labels are needed.
    The method is that of Dominici, Barbiero, Giannini, Gjoreski and Langheinrich (2024),
    "AnyCBMs: How to Turn Any Black Box into a Concept Bottleneck Model", arXiv:2405.16508.

    Parameters
    ----------
    head : estimator, torch module, callable or (weight, bias), default=None
        The fitted map from H(q) to the output, regression or multi-label; a pair is laid out as in
        `torch.nn.Linear`. It is never refitted, copied or changed. Without one, `predict` returns
        the decoded embedding, or predicts `y` if `fit` is given one.
{PARAMETERS}

    Attributes
    ----------
{ATTRIBUTES}

    Examples
    --------
    >>> import numpy as np
    >>> from skanycbm import AnyCBMRegressor
    >>> rng = np.random.default_rng(0)
    >>> concepts = rng.random((500, 2)) < 0.5
    >>> X = concepts + rng.normal(scale=0.05, size=(500, 2))
    >>> head = np.array([[10.0, 1.0]]), np.zeros(1)
    >>> model = AnyCBMRegressor(head, random_state=0).fit(X, concepts=concepts)
    >>> model.intervene(X[:1], {{"concept0": 1, "concept1": 0}}).round()
    array([[10.]])
    """

    _head_type = RegressorHead

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the variance-weighted R² against `y` or, without it, against the black box."""
        return r2_score(
            **self._score_arguments(X, y, sample_weight), multioutput="variance_weighted"
        )

    def _fit_head(
        self, data: Examples, y: np.ndarray | None, rng: np.random.Generator
    ) -> Embeddings:
        self._flat = y is not None and y.ndim == 1
        if self.head is not None:
            HeadTrial(self._frozen(), data.target, y).regressor()
        elif y is not None:
            if self.target_layer is not None:
                raise ValueError(
                    f"Both y and target_layer={self.target_layer!r} name what to decode to. Leave "
                    "one out, or pass a head."
                )
            return Embeddings(y.reshape(len(y), -1), label="y")
        return data.target

    def _fitted_head(self) -> RegressorHead:
        return RegressorHead(None if self.head is None else self._frozen(), self._flat)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required, tags.target_tags.multi_output = False, True
        return tags
