"""What the AnyCBM regressor and classifier share: fitting the detour and steering it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from skanycbm._concepts.corrections import Corrections, read_corrections
from skanycbm._data.embeddings import Embeddings, row_blocks
from skanycbm._data.examples import Examples
from skanycbm._data.folds import make_rng
from skanycbm._data.inputs import find_layer, find_table, ids_of
from skanycbm._data.stack import LayerStack
from skanycbm._detour import heads, questions
from skanycbm._detour.detour import Block, Detour
from skanycbm._detour.training import Recipe, fit_detour, fit_realignment
from skanycbm._estimators.base import ConceptEstimator, gather
from skanycbm._estimators.parameters import OPTIONS, check_flag, layer_sizes
from skanycbm._messages import check_option
from skanycbm._nets.settings import Settings

RESIDUALS = ("drop", "keep")

HEAD_CHECK_ROWS = 2000
"""Most rows on which `fit` tries the head."""


class AnyCBM(ConceptEstimator, ABC):
    """A detour through concepts. Subclasses say what the target is and what the head returns."""

    def __init__(
        self,
        head: Any = None,
        *,
        layer: str | None = None,
        target_layer: str | None = None,
        training: str = "independent",
        labeler: Callable[[np.ndarray], Any] | None = None,
        encoder_hidden_layer_sizes: Sequence[int] = (256,),
        decoder_hidden_layer_sizes: Sequence[int] = (256,),
        C: float | str = "auto",
        cv: Any = 3,
        concept_types: str | Mapping[str, str] | None = None,
        reconstruction_weight: float = 1.0,
        intervention_prob: float = 0.0,
        trust: str = "full",
        alpha: float | str = "auto",
        batch_size: int | str = "auto",
        learning_rate_init: float = 0.02,
        max_iter: int | str = "auto",
        dropout: float | str = "auto",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-4,
        callbacks: Sequence[Any] | None = None,
        device: Any = "cpu",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.head = head
        self.layer = layer
        self.target_layer = target_layer
        self.training = training
        self.labeler = labeler
        self.encoder_hidden_layer_sizes = encoder_hidden_layer_sizes
        self.decoder_hidden_layer_sizes = decoder_hidden_layer_sizes
        self.C = C
        self.cv = cv
        self.concept_types = concept_types
        self.reconstruction_weight = reconstruction_weight
        self.intervention_prob = intervention_prob
        self.trust = trust
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.max_iter = max_iter
        self.dropout = dropout
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        concepts: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit ψc and ψy on the rows that have concept labels. The head is never changed.

        Parameters
        ----------
        X : LayerStack or array of shape (n_samples, n_features)
            Embeddings, in the units that the head expects.
        y : array of shape (n_samples,) or (n_samples, n_outputs), default=None
            What `predict` should return. With a head it is only checked against the head, and
            makes a single output 1-D if it is 1-D itself.
        sample_weight : array of shape (n_samples,), default=None
            How many times each row counts.
        concepts : DataFrame or array of shape (n_samples, n_columns), default=None
            The concept table, aligned with X by position; by default the stack's, else the
            `labeler`'s. A blank cell is not labelled.
        groups : array of shape (n_samples,), default=None
            Marks related rows, which stay together wherever rows are held out.

        Returns
        -------
        self
        """
        settings, rng = self._begin_fit(), make_rng(self.random_state)
        if self.head is not None:
            heads.check_kind(self.head)
        target, self.target_layer_ = find_layer(X, self.target_layer, "target_layer")
        source, name = (
            (target, self.target_layer_) if self.layer is None else find_layer(X, self.layer)
        )
        self._note_source(X, source, name)
        y = None if y is None else self._check_y(y, len(source))
        self._target_is_y = self.head is None and y is not None and not is_classifier(self)
        table = self._table(X, concepts, source)
        everything, rows = self._examples(X, (source, target), table, sample_weight, groups)
        if everything.schema.continuous.any():
            raise ValueError(
                "concept_types declares a continuous concept, which only probes take. Cut it into "
                "levels, as with pd.qcut, or scale it to [0, 1] as a soft label."
            )
        everything = self._fit_head(everything, y, settings, rng)
        data = everything.take(rows)
        recipe = Recipe(
            self.training,
            layer_sizes(self.encoder_hidden_layer_sizes),
            layer_sizes(self.decoder_hidden_layer_sizes),
            self.reconstruction_weight,
            self.intervention_prob,
        )
        exact = not recipe.encoder_hidden_layer_sizes and self.training != "joint"
        C = self._strength(everything, rows, rng) if exact else 1.0
        self._warn_of_constants(data)
        fit, self._decoder = fit_detour(data, recipe, C, settings, rng)
        self._cells = fit_realignment(data, recipe.encoder_hidden_layer_sizes, fit.C, settings, rng)
        self.concept_means_, self.concept_trust_ = data.rates, self._cells["trust"]
        self._end_fit(fit, data)
        return self

    def decode(self, concepts: Any) -> np.ndarray:
        """Write concepts as embeddings, with ψy.

        Parameters
        ----------
        concepts : array of shape (n_samples, n_concepts) or DataFrame
            Probabilities as `transform` gives them, or a table like the training table. No blanks.

        Returns
        -------
        ndarray of shape (n_samples, n_target_features)
        """
        detour = self._detour()
        values = detour.schema.read(concepts)
        if np.isnan(values).any() or len(values) == 0:
            raise ValueError(
                "concepts is empty or has blanks, and ψy needs every value. Fill them in, or use "
                "intervene, which leaves blanks as predicted."
            )
        cuts = row_blocks(len(values), max(values.shape[1], 1024))
        return gather(((rows, detour.decode(values[rows])) for rows in cuts), len(values))

    def predict(self, X: Any) -> np.ndarray:
        """Return the head's prediction for ``decode(transform(X))``: the concepts alone."""
        return self._steer(self._predictions, X, [], None, "drop", False)

    def intervene(
        self,
        X: Any,
        concept_mask: Any,
        values: Any,
        *,
        residual: str = "drop",
        realign: bool = False,
    ) -> np.ndarray:
        """Predict after correcting some concepts.

        Parameters
        ----------
        X : LayerStack or array of shape (n_samples, n_features)
            Embeddings.
        concept_mask : list of str, or bool array of shape (n_concepts,) or (n_samples, n_concepts)
            The concepts or concept groups to correct.
        values : list, array or DataFrame
            One value per name (a scalar, or one per row), an array that broadcasts to
            (n_samples, n_concepts), or a table like the training table. A concept group's value is
            one of its levels. Unmasked values are ignored, and NaN leaves a concept as predicted.
        residual : {"drop", "keep"}, default="drop"
            What becomes of the part of the embedding that the concepts do not explain. With
            "drop" an empty mask gives `predict`; with "keep" it gives the black box.
        realign : bool, default=False
            Let the corrections update the concepts that go with them.

        Returns
        -------
        ndarray
            As `predict`.
        """
        return self._steer(self._predictions, X, concept_mask, values, residual, realign)

    def suggest(
        self,
        X: Any,
        concept_mask: Any = None,
        values: Any = None,
        *,
        policy: str = "uncertainty",
        residual: str = "drop",
        realign: bool = False,
        random_state: Any = None,
    ) -> np.ndarray:
        """Name, for each row, the concept group to ask a person about next.

        Parameters
        ----------
        X, concept_mask, values, residual, realign
            As in `intervene`: what has been asked so far, and the answers. A masked concept is not
            suggested again, even if its value is NaN.
        policy : {"uncertainty", "expected_change", "random"}, default="uncertainty"
            Take the concept group with the most entropy, the one whose answer is expected to move
            the output most, or any.
        random_state : int, RandomState or Generator, default=None
            Seeds the "random" policy; by default the estimator's own seed does.

        Returns
        -------
        ndarray of shape (n_samples,)
            Names from `concept_groups_`, or None where nothing is left to ask.
        """
        check_option("policy", policy, questions.POLICIES)
        check_flag("realign", realign)
        if concept_mask is None and values is not None:
            raise ValueError("values was given without concept_mask. Say which concepts it sets.")
        n_samples, blocks = self._blocks(X, residual)
        concept_mask = [] if concept_mask is None else concept_mask
        values = np.nan if values is None else values
        corrections = self._corrections(X, n_samples, concept_mask, values)
        rng = make_rng(self.random_state if random_state is None else random_state)
        names = np.array([*self.concept_groups_, None], dtype=object)

        def next_question(block: Block) -> np.ndarray:
            asked, given = corrections.mask[block.rows], corrections.given(block.rows)
            lots, beliefs = rng.random((len(block), len(names) - 1)), block.correct(given, realign)
            return names[questions.choose(block, asked, given, beliefs, policy, realign, lots)]

        return gather(((block.rows, next_question(block)) for block in blocks), n_samples)

    def explain(self, X: Any, *, output: Any = None, residual: str = "drop") -> pd.DataFrame:
        """Say how much each concept group adds to each row's output.

        Parameters
        ----------
        X : LayerStack or array of shape (n_samples, n_features)
            Embeddings.
        output : class label or int, default=None
            The class whose probability is explained, by default each row's predicted one; or the
            position of a regressor's output, needed if there are several.
        residual : {"drop", "keep"}, default="drop"
            Explain the concept bottleneck, or the black box.

        Returns
        -------
        DataFrame
            One line per `row` (its position in X) and `concept_group`. `value` is the concept's
            probability, a category's most probable level, or the likely members of any other
            concept group. `effect` is the output minus the output with that concept group at its
            training mean.
        """
        n_samples, blocks = self._blocks(X, residual)
        schema = self._schema()
        values = np.empty((n_samples, len(schema.groups)), dtype=object)
        effects = np.empty(values.shape)
        for block in blocks:
            outputs = block.outputs(block.predicted)
            picked = np.arange(len(block)), self._explained(block, outputs, output)
            for index, (group, members) in enumerate(schema.groups.items()):
                typical = block.outputs(block.with_values(members, self.concept_means_[members]))
                effects[block.rows, index] = outputs[picked] - typical[picked]
                values[block.rows, index] = schema.describe(group, block.predicted)
        table = {
            "row": np.repeat(np.arange(n_samples), len(schema.groups)),
            "concept_group": np.tile(np.array(list(schema.groups), dtype=object), n_samples),
            "value": values.ravel(),
            "effect": effects.ravel(),
        }
        return pd.DataFrame(table).infer_objects()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; those inside the head are hidden, since it is frozen."""
        return {k: v for k, v in super().get_params(deep).items() if not k.startswith("head__")}

    def set_params(self, **params: Any) -> Self:
        """Set parameters; those inside the head are refused, since it is frozen."""
        for name in params:
            if name.startswith("head__"):
                raise ValueError(
                    f"{name} would change the head, which is frozen. Fit another head and pass it "
                    "as head=."
                )
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        # clone would unfit an estimator and deep-copy a module, so the head steps aside for it.
        headless = copy.copy(self)
        headless.head = None
        twin = ConceptEstimator.__sklearn_clone__(headless)
        twin.head = self.head
        return twin

    @abstractmethod
    def _check_y(self, y: Any, n_samples: int) -> np.ndarray: ...

    @abstractmethod
    def _fit_head(
        self, data: Examples, y: np.ndarray | None, settings: Settings, rng: np.random.Generator
    ) -> Examples:
        """Check the head or make one, and return every row's data with the target to decode to."""

    @abstractmethod
    def _outputs(self, embeddings: np.ndarray) -> np.ndarray:
        """The head's numbers: class probabilities, or a regressor's predictions."""

    @abstractmethod
    def _predictions(self, embeddings: np.ndarray) -> np.ndarray:
        """The head's answer in the form of `predict`."""

    @abstractmethod
    def _explained(self, block: Block, outputs: np.ndarray, output: Any) -> np.ndarray | int:
        """The column of `outputs` that `explain` is asked about."""

    def _table(self, X: Any, concepts: Any, source: Embeddings) -> tuple[Any, str]:
        table = find_table(X, concepts)
        if table[0] is not None:
            return table
        if self.labeler is None:
            raise ValueError(
                "fit got no concepts. Pass the table as concepts= or in the LayerStack, or set a "
                "labeler. For an AnyCBM, y is the task's target and never the concept table."
            )
        embeddings = source.read() if source.fits_in_memory else source.raw()
        return self.labeler(embeddings), "The labeler's table"

    def _head(self) -> heads.Head:
        return heads.Head(self.head, getattr(self, "feature_names_in_", None))

    @staticmethod
    def _head_check_rows(n_samples: int) -> np.ndarray:
        return np.linspace(0, n_samples - 1, min(n_samples, HEAD_CHECK_ROWS)).astype(int)

    def _detour(self) -> Detour:
        schema = self._schema()
        check_option("trust", self.trust, OPTIONS["trust"])
        parts = self._encoder, self._decoder, self._cells, self._varies
        return Detour(schema, *parts, self.trust == "auto", self._outputs, is_classifier(self))

    def _has_target(self, X: Any) -> bool:
        if isinstance(X, LayerStack) and self.target_layer_ is not None:
            return not self._target_is_y and self.target_layer_ in X
        return not self._target_is_y and self.layer_ == self.target_layer_

    def _target(self, X: Any, source: Embeddings, purpose: str) -> Embeddings:
        """H(q) from X, which `purpose` needs."""
        if self._target_is_y:
            raise ValueError(
                f"{purpose} needs the black box's embedding, but this model was fitted to predict "
                "y. Fit it on a LayerStack that holds the target layer, without y."
            )
        if not self._has_target(X):
            raise ValueError(
                f"{purpose} needs the target layer {self.target_layer_!r}, which X lacks. Pass a "
                f"LayerStack with both it and {self.layer_!r}."
            )
        if self.layer_ == self.target_layer_:
            return source
        target, _ = find_layer(X, self.target_layer_, "target_layer")
        if target.width != (width := len(self._decoder["biases"][-1])):
            raise ValueError(
                f"{target.label} has {target.width} features, but had {width} in fit. Pass layers "
                "of the same model."
            )
        return target

    def _blocks(self, X: Any, residual: str) -> tuple[int, Iterator[Block]]:
        check_option("residual", residual, RESIDUALS)
        source = self._source(X)
        target = self._target(X, source, "residual='keep'") if residual == "keep" else None
        return len(source), self._detour().blocks(source, target)

    def _corrections(self, X: Any, n_samples: int, concept_mask: Any, values: Any) -> Corrections:
        return read_corrections(self._schema(), n_samples, ids_of(X), concept_mask, values)

    def _steer(
        self,
        finish: Callable[[np.ndarray], np.ndarray],
        X: Any,
        concept_mask: Any,
        values: Any,
        residual: str,
        realign: bool,
    ) -> np.ndarray:
        check_flag("realign", realign)
        n_samples, blocks = self._blocks(X, residual)
        corrections = self._corrections(X, n_samples, concept_mask, values)
        parts = (
            (block.rows, finish(block.embed(block.correct(corrections.given(block.rows), realign))))
            for block in blocks
        )
        return gather(parts, n_samples)

    def _black_box(self, X: Any, purpose: str) -> np.ndarray:
        """The head's prediction on the real H(q)."""
        target = self._target(X, self._source(X), purpose)
        parts = ((rows, self._predictions(block)) for rows, block in target.blocks())
        return gather(parts, len(target))
