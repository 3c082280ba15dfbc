"""AnyCBM for heads that return numbers, and for no head at all."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from skanycbm._data.embeddings import Embeddings, from_tensor
from skanycbm._data.examples import Examples
from skanycbm._data.inputs import check_rows
from skanycbm._detour import heads
from skanycbm._detour.detour import Block
from skanycbm._estimators.anycbm import AnyCBM
from skanycbm._estimators.parameters import check_weights
from skanycbm._nets.settings import Settings


class AnyCBMRegressor(RegressorMixin, AnyCBM):
    """Turn a frozen model into a concept bottleneck that a person can correct.

    ψc reads concepts from the embedding H(l), by cross-entropy. ψy writes them back as the
    embedding H(q), by squared error, and the model's own head does the rest. No task labels are
    needed. The method is that of Dominici, Barbiero, Giannini, Gjoreski and Langheinrich (2024),
    "AnyCBMs: How to Turn Any Black Box into a Concept Bottleneck Model", arXiv:2405.16508.

    Parameters
    ----------
    head : estimator, torch module, callable or (weight, bias), default=None
        The fitted map from H(q) to the output, regression or multi-label; a pair is laid out as in
        `torch.nn.Linear`. It is never refitted, copied or changed. Without one, `predict` returns
        the decoded embedding, or predicts `y` if `fit` is given one.
    layer : str, default=None
        H(l), the layer of a `LayerStack` that concepts are read from; by default `target_layer`.
    target_layer : str, default=None
        H(q), the layer that the head takes; by default the stack's last.
    training : {"independent", "sequential", "joint"}, default="independent"
        ψy learns from the true concepts, from ψc's predictions, or together with ψc. The last two
        rebuild H(q) better, but let information leak around the concepts.
    labeler : callable, default=None
        Makes a concept table from the array of H(l), when `fit` is given no table.
    encoder_hidden_layer_sizes, decoder_hidden_layer_sizes : tuple of int, default=(256,)
        The hidden widths of ψc and of ψy. Empty sizes give an exact linear fit, unless training is
        joint; a linear ψy chooses its own ridge penalty.
    C, cv, concept_types
        As in `ConceptProbe`; `C` and `cv` apply to a linear ψc. No concept may be continuous.
    reconstruction_weight : float, default=1.0
        In joint training, the weight of the share of H(q)'s variance left unexplained.
    intervention_prob : float, default=0.0
        In sequential and joint training, the chance that ψy sees a concept group's true value in
        place of the predicted one. This counters leakage.
    trust : {"full", "auto"}, default="full"
        Set corrected concepts exactly, or move them by `concept_trust_` of the way. It may be
        changed after fitting.
    alpha, batch_size, learning_rate_init, max_iter, dropout
        Train the nets, as in `ConceptProbe`. `dropout` applies to ψc alone.
    early_stopping, validation_fraction, n_iter_no_change, tol, callbacks
        As in `ConceptProbe`, for each net in turn.
    device, random_state, verbose
        As in `ConceptProbe`.

    Attributes
    ----------
    concept_names_, concept_groups_, C_, layer_, n_features_in_, n_iter_
        As in `ConceptProbe`, for ψc.
    target_layer_ : str or None
        The layer that was decoded to; None if X was an array.
    concept_means_ : ndarray of shape (n_concepts,)
        Each concept's mean over the training labels.
    concept_trust_ : ndarray of shape (n_concepts,)
        How reliable each concept's labels proved on held-out training rows, from 0 to 1.
    history_ : list of dict
        The nets' losses, one record per net and epoch.

    Examples
    --------
    >>> import numpy as np
    >>> from skanycbm import AnyCBMRegressor
    >>> rng = np.random.default_rng(0)
    >>> concepts = rng.random((500, 2)) < 0.5
    >>> X = concepts + rng.normal(scale=0.05, size=(500, 2))
    >>> head = np.array([[10.0, 1.0]]), np.zeros(1)
    >>> model = AnyCBMRegressor(head, random_state=0).fit(X, concepts=concepts)
    >>> model.intervene(X[:1], ["concept0", "concept1"], [1, 0]).round()
    array([[10.]])
    """

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the variance-weighted R² against `y` or, without it, against the black box."""
        predicted = self.predict(X)
        truth = self._black_box(X, "score without y") if y is None else self._truth(y, predicted)
        weights = check_weights(sample_weight, len(predicted))
        return r2_score(truth, predicted, sample_weight=weights, multioutput="variance_weighted")

    def _check_y(self, y: Any, n_samples: int) -> np.ndarray:
        try:
            values = np.asarray(from_tensor(y))
            values = values if values.dtype.kind == "f" else values.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"y must be numbers ({error}). Concepts go in concepts=, and class labels to "
                "AnyCBMClassifier."
            ) from error
        check_rows(values, n_samples)
        if values.ndim > 2:
            raise ValueError(f"y has shape {values.shape}. Pass one number or vector per row.")
        return values

    def _truth(self, y: Any, predicted: np.ndarray) -> np.ndarray:
        """`y`, if it can score these predictions."""
        values = self._shaped_like(self._check_y(y, len(predicted)), predicted)
        if not np.isfinite(values).all():
            raise ValueError("y contains NaN or inf. Leave out the rows that have no target.")
        return values

    @staticmethod
    def _shaped_like(values: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        if values[0].size != predicted[0].size:
            raise ValueError(
                f"y has {values[0].size} values per row, but the model predicts "
                f"{predicted[0].size}. y is what predict returns: to decode to another layer, put "
                "both layers in a LayerStack, and pass concepts as concepts=."
            )
        return values

    def _fit_head(
        self, data: Examples, y: np.ndarray | None, settings: Settings, rng: np.random.Generator
    ) -> Examples:
        self._flat = y is not None and y.ndim == 1
        if self.head is not None:
            self._check_head(data.target, y)
        elif y is not None:
            if self.target_layer is not None:
                raise ValueError(
                    f"Both y and target_layer={self.target_layer!r} name what to decode to. Leave "
                    "one out, or pass a head."
                )
            return replace(data, target=Embeddings(y.reshape(len(y), -1), label="y"))
        return data

    def _check_head(self, target: Embeddings, y: np.ndarray | None) -> None:
        rows = self._head_check_rows(len(target))
        sample = target.read(rows)
        outputs = self._head()(sample)
        labels = heads.is_estimator(self.head) and hasattr(self.head, "classes_")
        if outputs.dtype.kind not in "biuf" or (labels and outputs.ndim == 1):
            raise ValueError("head predicts one class per row. Use AnyCBMClassifier for it.")
        heads.check_continuity(self._outputs, sample)
        truth = outputs if y is None else self._shaped_like(y[rows], outputs)
        if len(rows) < 20 or not np.isfinite(truth).all():
            return
        if (outputs == outputs[0]).all():
            warnings.warn(heads.degenerate("gives every row the same output"), stacklevel=4)
        elif r2_score(truth, outputs, multioutput="variance_weighted") < 0:
            warnings.warn(heads.degenerate("predicts y worse than its mean does"), stacklevel=4)

    def _outputs(self, embeddings: np.ndarray) -> np.ndarray:
        outputs = self._predictions(embeddings)
        return outputs if outputs.dtype.kind == "f" else outputs.astype(float)

    def _predictions(self, embeddings: np.ndarray) -> np.ndarray:
        outputs = embeddings if self.head is None else self._head()(embeddings)
        return outputs.reshape(len(outputs)) if self._flat else outputs

    def _explained(self, block: Block, outputs: np.ndarray, output: Any) -> int:
        n_outputs = outputs.shape[1]
        if output is None and n_outputs == 1:
            return 0
        if not isinstance(output, int | np.integer) or not 0 <= output < n_outputs:
            raise ValueError(
                f"output={output!r} does not pick one of the model's {n_outputs} outputs. Pass a "
                f"position from 0 to {n_outputs - 1}."
            )
        return int(output)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required, tags.target_tags.multi_output = False, True
        return tags
