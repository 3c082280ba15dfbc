"""What the AnyCBM regressor and classifier share: fitting the detour and steering it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from skanycbm._anycbm.engine import suggestions
from skanycbm._anycbm.engine.counterfactual import counterfactual
from skanycbm._anycbm.engine.detour import Detour, Layers
from skanycbm._anycbm.engine.effects import explain, explain_additively
from skanycbm._anycbm.engine.realignment import Clusters, Realignment
from skanycbm._anycbm.engine.training import fit_detour, warn_of_copied_columns
from skanycbm._anycbm.parameters import Parameters
from skanycbm._blackbox.head.checks import check_is_still_the_model, check_is_the_model
from skanycbm._blackbox.head.heads import BlackBox, Frozen, Head, check_kind, columns_for
from skanycbm._data.concepts.answers import seen_combinations
from skanycbm._data.concepts.kinds import Profile
from skanycbm._data.embeddings import Embeddings, gather
from skanycbm._data.examples import Examples, find_layer
from skanycbm._data.files.contents import Origin
from skanycbm._data.folds import make_rng
from skanycbm._data.rows import check_weights
from skanycbm._data.stack import outputs_of, rows_of
from skanycbm._data.targets import read_target
from skanycbm._fitting.base import ConceptEstimator, best_of
from skanycbm._fitting.labeler import table_or_labeler
from skanycbm._fitting.maps import load_map
from skanycbm._fitting.nets.settings import Architecture
from skanycbm._fitting.parameters import (
    OPTIONS,
    architecture,
    encoder_spec,
    unused_by_fit,
    warn_of_unused,
)
from skanycbm._messages.arguments import FLAG, check_option, check_value
from skanycbm._numerics.blocks import row_blocks

if TYPE_CHECKING:
    import torch

    from skanycbm._blackbox.live.edit import Edit


class AnyCBM(Parameters, ConceptEstimator, ABC):
    """A detour through concepts. Subclasses say what the target is and what the head returns."""

    _head_type: ClassVar[type[Head]]
    _target_origin: Origin | None = None
    _last_weights: np.ndarray | None = None
    """Fingerprints of the network's last layer in `fit`, if the stack had them."""
    _has_other_head: bool = False
    """Whether `fit` saw that the head is not the network's own."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        concepts: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the encoder and the decoder on the labelled rows. The head is never changed.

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
        self._begin_fit()
        spec = encoder_spec(self, architecture(self.encoder_hidden_layer_sizes, self.encoder))
        rng = make_rng(self.random_state)
        warn_of_unused(self, self._unused_parameters(spec.architecture))
        if self.head is not None:
            check_kind(self.head)
        target, self.target_layer_ = find_layer(X, self.target_layer, "target_layer")
        source, name = target, self.target_layer_
        if self.layer is not None:
            source, name = find_layer(X, self.layer)
        self._note_source(source, name)
        self._target_columns, rows = target.columns, rows_of(X, len(source))
        y = None if y is None else self._head_type.read_y(y, rows)
        self.labeler_, table, types = table_or_labeler(
            self, X, concepts, source, y, sample_weight, rng
        )
        labelled = self._examples(rows, source, table, sample_weight, groups, types)
        everything = replace(labelled, target=target)
        decoded_to = self._fit_head(everything, y, rng)
        self._target_is_y, self._target_origin = decoded_to is not target, decoded_to.origin
        self._last_weights, self._has_other_head = None, False
        if self.head is not None and (recorded := outputs_of(X, self.target_layer_)):
            self._has_other_head = not check_is_the_model(self._fitted_head(), *recorded)
            self._last_weights = recorded[1].weights
        data = replace(everything, target=decoded_to).take(everything.usable_rows)
        penalty = 1.0 if self.training == "joint" else spec.penalty(everything, rng)
        self._warn_of_constants(data)
        if not self._target_is_y:
            warn_of_copied_columns(data)
        fit, decoder, realignment, self._reliability = fit_detour(data, self, spec, penalty, rng)
        self._decoder = decoder.stored()
        self._clusters = realignment.clusters._asdict()
        self._profile = realignment.profile._asdict()
        self._combinations = seen_combinations(data.schema, data.labels, data.means)
        self.concept_means_, self.concept_trust_ = data.means, realignment.clusters.trust
        self._end_fit(fit, data)
        return self

    def decode(self, concepts: Any) -> np.ndarray:
        """Write concepts as embeddings, with the decoder.

        Parameters
        ----------
        concepts : array of shape (n_samples, n_concepts) or DataFrame
            Values as `transform` gives them, or a table like the training table. No blanks.

        Returns
        -------
        ndarray of shape (n_samples, n_target_features)
        """
        detour = detour_of(self)
        values = detour.schema.read(concepts)
        if np.isnan(values).any() or len(values) == 0:
            raise ValueError(
                "concepts is empty or has blanks, and the decoder needs every value. Fill them in, "
                "or use intervene, which leaves blanks as predicted."
            )
        detour.warn_if_extrapolating(values, "concepts")
        cuts = row_blocks(len(values), detour.width)
        return gather(((rows, detour.decode(values[rows])) for rows in cuts), len(values))

    def predict(self, X: Any) -> np.ndarray:
        """Return the head's prediction for ``decode(transform(X))``: the concepts alone."""
        return self.intervene(X)

    def intervene(
        self,
        X: Any,
        concept_mask: Any = None,
        values: Any = None,
        *,
        corrections: Any = None,
        residual: str = "drop",
        realign: bool = False,
    ) -> np.ndarray:
        """Predict after correcting some concepts.

        Parameters
        ----------
        X : LayerStack or array of shape (n_samples, n_features)
            Embeddings.
        concept_mask : mapping, list of str or bool array, default=None
            A mapping from concepts or concept groups to their values, such as ``{"food":
            "Negative", "wing": {"black", "white"}, "age": 41.0}``. A set switches those members on
            and the rest off, and a list or array holds one value per row. Otherwise, what to take
            from `values`: names, or a mask of shape (n_concepts,) or (n_samples, n_concepts).
        values : list, array or DataFrame, default=None
            One value per name, an array that broadcasts to (n_samples, n_concepts), or a table
            like the training table. Unmasked values are ignored. In any form, NaN or None leaves a
            concept as predicted.
        corrections : mapping or DataFrame, default=None
            The values alone, in place of `concept_mask` and `values`: such a mapping, or a table
            with any of the training table's columns, blank where a concept stays as predicted.
        residual : {"drop", "keep"}, default="drop"
            What becomes of the part of the embedding that the concepts do not explain. With
            "drop" no correction gives `predict`; with "keep" it gives the black box, and a
            correction is tempered where the embedding may hold its value already.
        realign : bool, default=False
            Let the corrections update the concepts that go with them.

        Returns
        -------
        ndarray
            As `predict`.
        """
        detour = detour_of(self, realign)
        inputs = detour.inputs(X, residual)
        given = inputs.corrections(concept_mask, values, corrections)
        return inputs.steer(detour.head.predictions, given)

    def suggest(
        self,
        X: Any,
        concept_mask: Any = None,
        values: Any = None,
        *,
        corrections: Any = None,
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
        corrections : mapping or DataFrame, default=None
            The answers alone, as in `intervene`. Here a blank has not been asked yet.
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
        check_option("policy", policy, suggestions.POLICIES)
        if values is None and not isinstance(concept_mask, Mapping | None):
            values = np.nan
        inputs = detour_of(self, realign).inputs(X, residual)
        asked = inputs.corrections(concept_mask, values, corrections)
        if concept_mask is None:
            asked = asked._replace(mask=~np.isnan(asked.values))
        rng = make_rng(self.random_state if random_state is None else random_state)
        return suggestions.suggest(inputs, asked, policy, rng)

    def explain(
        self,
        X: Any,
        *,
        output: Any = None,
        residual: str = "drop",
        corrections: Any = None,
        realign: bool = False,
        additive: bool = False,
        versus: Any = None,
    ) -> pd.DataFrame:
        """Explain the concept bottleneck's own answer, which need not be the black box's.

        By default the class is that of `predict`; ``residual="keep"`` or `additive` explains the
        black box's. Either way the effects speak of the detour. Moving a concept moves all that
        goes with it in the training rows, so a concept that the head never receives can have a
        large effect. `find_shortcuts` with `pairs` measures what editing the input really does.

        Parameters
        ----------
        output : class label or int, default=None
            The class whose probability is explained, by default each row's predicted one; or the
            position of a regressor's output, needed if there are several.
        residual : {"drop", "keep"}, default="drop"
            Start from the bottleneck's output, or from the black box's.
        X, corrections, realign
            As in `intervene`. The prediction after those corrections is explained.
        additive : bool, default=False
            Give Shapley values, which sum to the black box's log-odds of `output` against `versus`,
            or to a regressor's output. Up to 12 concept groups they are exact, and else sampled.
        versus : class label, default=None
            With `additive`, the other class; by default each row's runner-up.

        Returns
        -------
        DataFrame
            One line per `row` (its position in X) and `concept_group`. `value` is a concept's
            probability or quantity, a category's most probable level, or the likely members of any
            other concept group. `effect` is the output minus the output with that concept group at
            its training mean. `id` holds a DataFrame's index or a stack's ids, if X has them.

            With `additive`, `effect` is the Shapley value, and each row has two more lines:
            "(base)" is the bottleneck's margin with every concept at its mean, and "(residual)" is
            what the concepts leave unexplained. `output` and `versus` name the two classes.
        """
        check_value("additive", additive, FLAG)
        inputs = detour_of(self, realign).inputs(X, residual)
        given = inputs.corrections(corrections=corrections)
        if additive:
            target = inputs.detour.layers.target(X, inputs.source, "additive=True")
            seed = int(self.random_state) if isinstance(self.random_state, Integral) else 0
            return explain_additively(replace(inputs, target=target), given, output, versus, seed)
        if versus is not None:
            raise ValueError("versus is for effects that add up. Pass additive=True with it.")
        return explain(inputs, given, output)

    def counterfactual(
        self,
        X: Any,
        target: Any = None,
        *,
        output: int | None = None,
        fixed: Sequence[str] | str = (),
        max_changes: int = 3,
        residual: str = "keep",
        realign: bool = False,
    ) -> pd.DataFrame:
        """Find the fewest concept groups whose change gives each row another prediction.

        It tries levels, 0 and 1, sets of members seen in training, and training deciles. The answer
        speaks of the detour and not of the world: a concept carries along whatever goes with it,
        so the same change to a real input may fail. Check it with `find_shortcuts` and `pairs`.

        Parameters
        ----------
        target : class label, array of shape (n_samples,) or (low, high), default=None
            The class to reach, by default any but the predicted one. A regressor needs a range, in
            which None leaves an end open.
        output : int, default=None
            The position of a regressor's output, needed if there are several.
        fixed : list of str, default=()
            Concept groups that must not be changed. A member's name fixes its whole concept group.
        max_changes : int, default=3
            The most concept groups to change in one row.
        X, residual, realign
            As in `intervene`, where the same settings reproduce the result. Here the residual is
            kept by default.

        Returns
        -------
        DataFrame
            One line per `row` and changed `concept_group`, with the `value` that was read and the
            `new_value`, which `intervene` takes in a mapping. A row that is at the target already
            has one line whose `concept_group` is None, and a row without an answer has no line.
            `id` holds a DataFrame's index or a stack's ids, if X has them.
        """
        inputs = detour_of(self, realign).inputs(X, residual)
        return counterfactual(inputs, target, output, fixed, max_changes)

    def attach(
        self,
        module: "torch.nn.Module",
        corrections: Any = None,
        *,
        strength: float = 1.0,
        realign: bool = False,
        per_token: bool | None = None,
        layer: str | None = None,
        target_layer: str | None = None,
        pool: Any = None,
        channel_axis: int | None = None,
        positions: Any = None,
    ) -> "Edit":
        """Make corrections inside the running network, at any layer. It needs no head.

        The source layer is pooled as it was in extraction, and its concepts are read. The target
        layer's pooled value then moves by `strength` times the move that `intervene` makes with
        ``residual="keep"``. The network's weights are never changed.

        Parameters
        ----------
        module : torch.nn.Module
            The network that the layers were extracted from.
        corrections : mapping or DataFrame, default=None
            As in `intervene`. A list, array or column holds one value for each row of the batch.
            Without corrections, the edit only reads.
        strength : float, default=1.0
            Multiplies the move.
        realign : bool, default=False
            Let the corrections update the concepts that go with them. That step runs on the CPU.
        per_token : bool, default=None
            Read and move each token or position on its own, as generation needs. By default, only
            if the model was fitted on token rows.
        layer, target_layer : str, default=None
            Names as `extract_layers` takes them; by default what the stack remembered. A model that
            was fitted on arrays needs `layer`.
        pool, channel_axis
            As in `extract_layers`; by default what the stack remembered.
        positions : slice, int, sequence of int or callable, default=None
            The tokens to move, by default all: ``slice(1, None)`` leaves the first alone. They are
            counted without padding, and with the tokens in a cache. A function gets each token's
            position, as a tensor of shape (n_samples, n_tokens), and returns a mask.

        Returns
        -------
        Edit
            It stays until ``remove()``, or the end of a ``with`` block. Its `concepts` are those
            that were read in the last pass.

        Examples
        --------
        >>> import torch
        >>> from skanycbm import AnyCBMRegressor, extract_layers
        >>> net = torch.nn.Sequential(torch.nn.Identity(), torch.nn.ReLU())
        >>> x = torch.eye(2).repeat(50, 1)
        >>> stack = extract_layers(net, [x], "0", concepts={"side": ["left", "right"] * 50})
        >>> model = AnyCBMRegressor(random_state=0).fit(stack)
        >>> with model.attach(net, {"side": "right"}):
        ...     net(x[:2]).round()
        tensor([[0., 1.],
                [0., 1.]])
        """
        detour = detour_of(self, realign)
        from skanycbm._anycbm.engine.live import Steering
        from skanycbm._blackbox.live.edit import Options
        from skanycbm._blackbox.live.places import FittedLayer

        source = FittedLayer(self._origin, self.n_features_in_)
        one_layer = self.layer_ == self.target_layer_ and not self._target_is_y
        target = FittedLayer(self._target_origin, detour.layers.target_width)
        options = Options(strength, per_token, layer, pool, channel_axis, positions)
        moved = None if one_layer and target_layer is None else target
        return options.attach(module, Steering(detour, corrections), source, moved, target_layer)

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
    def _fit_head(
        self, data: Examples, y: np.ndarray | None, rng: np.random.Generator
    ) -> Embeddings:
        """Check the head or make one, and return what the decoder is to rebuild."""

    @abstractmethod
    def _fitted_head(self) -> Head: ...

    def _frozen(self) -> Frozen:
        from_stack = self.target_layer_ is not None
        columns = columns_for(self.head, self._target_columns, from_stack=from_stack)
        return Frozen(self.head, columns)

    def _unused_parameters(self, encoder: Architecture) -> dict[str, str]:
        """Those that this fit will not look at, each with the reason."""
        is_joint = self.training == "joint"
        encoder_is_net = is_joint or not encoder.is_linear
        decoder = architecture(self.decoder_hidden_layer_sizes, self.decoder)
        unused = unused_by_fit(
            self,
            is_penalised=not encoder_is_net or (self.head is None and self._head_type.classifies),
            trains_net=encoder_is_net or not decoder.is_linear,
            linear="encoder_hidden_layer_sizes=() and training other than 'joint'",
        )
        if not encoder_is_net:
            unused["dropout"] = "the encoder is linear"
        if self.decoder is not None:
            unused["decoder_hidden_layer_sizes"] = "decoder gives a net of your own"
        if not is_joint:
            unused["reconstruction_weight"] = "training is not 'joint'"
        if self.training == "independent":
            unused["intervention_prob"] = "training is 'independent'"
        return unused

    def _score_arguments(self, X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
        """What a metric takes. Without `y`, the truth is the black box's prediction."""
        detour = detour_of(self)
        inputs = detour.inputs(X)
        return {
            "y_true": detour.black_box(X, "score without y") if y is None else inputs.y(y),
            "sample_weight": check_weights(sample_weight, inputs.rows),
            "y_pred": self.predict(X),
        }

    def __black_box__(self, X: Any, y: Any, layer: str | None) -> BlackBox:
        """The model that this one was fitted around, on the rows of X."""
        detour = detour_for_study(self, X)
        if layer not in (None, detour.layers.target_name):
            raise ValueError(
                f"layer={layer!r}, but the AnyCBM's head takes {detour.layers.target_name!r}. "
                "Leave layer=None."
            )
        target = detour.layers.target_alone(X, "find_shortcuts")
        rows = rows_of(X, len(target))
        task = "classification" if detour.head.classifies else "regression"
        values = None if y is None else read_target(detour.y(y, rows), rows, task)[0]
        types = {column["name"]: column["kind"] for column in detour.schema.columns}
        return BlackBox(detour.head, target, values, rows, types)


def detour_of(model: AnyCBM, realign: bool = False) -> Detour:
    """A fitted model's engine, which is all that its own methods and the studies work with."""
    encoder, decoder = model._fitted_encoder(), load_map(model._decoder)
    check_option("trust", model.trust, OPTIONS["trust"])
    check_value("realign", realign, FLAG)
    layers = Layers(
        source=model._source,
        source_name=model.layer_,
        target_name=model.target_layer_,
        target_width=decoder.n_outputs,
        target_columns=model._target_columns,
        target_origin=model._target_origin,
        target_is_y=model._target_is_y,
    )
    realigner = Realignment(encoder.schema, Profile(**model._profile), Clusters(**model._clusters))
    parts = layers, encoder, decoder, model._fitted_head(), realigner, model._combinations
    return Detour(*parts, model._reliability, realign=realign, auto_trust=model.trust == "auto")


def detour_for_study(model: AnyCBM, X: Any, realign: bool = False) -> Detour:
    """A study speaks of the network that X came from, so the head must still be that one's."""
    detour = detour_of(model, realign)
    if model.head is None or model._has_other_head or not detour.layers.has_target(X):
        return detour
    # First, since rows of another width or from other layers have errors of their own.
    detour.layers.target_alone(X, "A study")
    if recorded := outputs_of(X, model.target_layer_):
        check_is_still_the_model(detour.head, model._last_weights, *recorded)
    return detour


def find_anycbm(model: Any) -> AnyCBM:
    """The model itself, or the best estimator of a fitted search."""
    anycbm = best_of(model)
    if not isinstance(anycbm, AnyCBM):
        raise TypeError(
            f"model is a {type(anycbm).__name__}. Pass a fitted AnyCBMClassifier or "
            "AnyCBMRegressor, or a search over one that was fitted with refit=True. For a "
            "pipeline, pass pipeline[-1], with pipeline[:-1].transform(X) as X."
        )
    check_is_fitted(anycbm)
    return anycbm
