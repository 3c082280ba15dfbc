"""The concept eraser."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skanycbm._data.examples import Examples, find_layer
from skanycbm._data.folds import make_rng
from skanycbm._data.rows import Rows, check_pairs
from skanycbm._data.stack import rows_of
from skanycbm._data.targets import Target, check_varies, read_target
from skanycbm._fitting.base import LayerEstimator
from skanycbm._fitting.labeler import table_or_labeler
from skanycbm._fitting.parameters import warn_of_unused
from skanycbm._fitting.saved import MODEL_FORMAT
from skanycbm._messages.arguments import as_list
from skanycbm._messages.wording import listing, warn
from skanycbm._shortcuts.eraser.covariates import Task
from skanycbm._shortcuts.eraser.fitting import fit_eraser

if TYPE_CHECKING:
    import torch

    from skanycbm._blackbox.live.edit import Edit
    from skanycbm._shortcuts.eraser.module import Eraser


@dataclass(repr=False, eq=False)
class ConceptEraser(OneToOneFeatureMixin, LayerEstimator):
    """Remove concepts from embeddings with one affine map, so that a frozen head cannot use them.

    The embedding is regressed on the erased concepts together with everything that is kept, which
    gives each concept's direction with the class held fixed. The map reads how far a row lies along
    those directions, and takes that away. With nothing to keep and ``shrinkage=0`` it is LEACE, by
    Belrose et al. (2023), "LEACE: Perfect linear concept erasure in closed form", arXiv:2306.03819.

    Whatever the kept things reveal about a concept stays readable. If the colour goes with the
    class, a probe can still guess it from the class. `fit` checks the map on held-out rows, and
    warns if over 40% of a concept's effect remains, or over 20% of the task is lost.

    Parameters
    ----------
    erase : str or list of str, default=None
        The columns or concept groups to erase; by default all. The table's others are kept.
    layer : str, default=None
        The layer of a `LayerStack` to work on; by default its last.
    keep_task : bool, default=True
        Keep `y` too, which `fit` then needs, or `pairs`. Without it, what goes with a concept is
        erased too.
    task : {"auto", "classification", "regression"}, default="auto"
        What `y` is. "auto" takes numbers with fractions for a quantity, and refuses whole numbers
        with very many values.
    shrinkage : float or "auto", default="auto"
        From 0 to 1, how far the features' covariance is drawn towards a multiple of the identity.
        "auto" takes more for fewer rows. It also leaves alone any column that X does not show; a
        number erases all.
    concept_types : str or dict, default=None
        "binary", "categorical" or "continuous", for all columns or by column name.
    labeler : callable, transformer or clusterer, default=None
        Makes a concept table from the layer when `fit` is given none, as in `AnyCBMRegressor`.
    random_state : int, RandomState or Generator, default=None
        Seeds the `labeler`, and the rows and folds of the checks.

    Attributes
    ----------
    erased_ : ndarray of str
        The concepts that are erased.
    remaining_ : dict of str to float
        The share of each concept's effect on the embedding that remains on held-out rows; with
        `pairs`, of each set's own change. It is 1 for one that was left alone, and NaN where the
        rows cannot show it.
    task_loss_ : float
        The share of what a linear model reads of `y`, given the concepts, that is lost on held-out
        rows; NaN without `y`, or if nothing is read.
    mean_ : ndarray of shape (n_features,)
    reader_ : ndarray of shape (n_features, n_directions)
    directions_ : ndarray of shape (n_directions, n_features)
        `transform` gives ``X - (X - mean_) @ reader_ @ directions_``.
    shrinkage_ : float
        The shrinkage that was used.
    n_samples_used_ : int
        The number of labelled rows that the map rests on.
    concept_names_, concept_groups_, layer_, n_features_in_
        As in `ConceptProbe`.
    labeler_ : estimator, callable or None
        The fitted `labeler`; None if `fit` was given a table.

    Examples
    --------
    >>> import numpy as np
    >>> from skanycbm import ConceptEraser
    >>> rng = np.random.default_rng(0)
    >>> y = rng.integers(2, size=2000)
    >>> colour = np.where(rng.random(2000) < 0.9, y, 1 - y)
    >>> X = np.column_stack([y, colour]) + rng.normal(scale=0.1, size=(2000, 2))
    >>> erased = ConceptEraser().fit_transform(X, y, concepts={"colour": colour})
    >>> erased.std(axis=0).round(1)  # the class stays, and the colour goes
    array([0.5, 0. ])
    """

    __metadata_request__fit: ClassVar = {"concepts": True, "groups": True, "pairs": True}

    _precision = "float64"
    """That of the rows in `fit`. Apple's GPUs take no module in double precision."""

    erase: Sequence[str] | str | None = None
    _: KW_ONLY
    layer: str | None = None
    keep_task: bool = True
    task: str = "auto"
    shrinkage: float | str = "auto"
    concept_types: str | Mapping[str, str] | None = None
    labeler: Any = None
    random_state: Any = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        concepts: Any = None,
        groups: Any = None,
        pairs: Any = None,
    ) -> Self:
        """Find the map.

        Parameters
        ----------
        X : LayerStack or array of shape (n_samples, n_features)
            Embeddings. Rows that label nothing to erase are not used.
        y : array of shape (n_samples,) or (n_samples, n_outputs), default=None
            The task's true target in every row. It is ignored without `keep_task`. With `pairs`,
            it only serves to measure `task_loss_`.
        sample_weight, concepts
            As in `AnyCBMRegressor.fit`.
        groups : array of shape (n_samples,), default=None
            Marks related rows. They stay together where rows are held out, as copies always do.
        pairs : array of shape (n_samples,), default=None
            An id for each row. Rows that share one are versions of one input, which differ in the
            concepts. The directions then come from those differences, and `y` is not needed.

        Returns
        -------
        self
        """
        self._begin_fit()
        if not self.keep_task:
            warn_of_unused(self, {"task": "keep_task is off"})
        source, name = find_layer(X, self.layer)
        self._note_source(source, name)
        rows, rng = rows_of(X, len(source)), make_rng(self.random_state)
        target = self._target(y, rows, has_pairs=pairs is not None)
        self.labeler_, table, types = table_or_labeler(
            self, X, concepts, source, y, sample_weight, rng
        )
        data, sets = self._examples(rows, source, table, sample_weight, groups, types), None
        if pairs is not None:
            sets, _ = check_pairs(pairs, rows, data.groups)
        shrinkage = None if self.shrinkage == "auto" else float(self.shrinkage)
        fit = fit_eraser(Task(data, *self._roles(data), target, sets), shrinkage, rng)
        self.mean_, self.reader_, self.directions_, self.shrinkage_ = fit.erasure
        self.erased_, self.n_samples_used_ = self.concept_names_[fit.erased], fit.n_samples
        self.remaining_, self.task_loss_ = fit.remaining, fit.task_loss
        self._format, self._precision = MODEL_FORMAT, np.dtype(source.dtype).name
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the embeddings without the concepts, in their own units. It needs no labels.

        Parameters
        ----------
        X : LayerStack or array of shape (n_samples, n_features)
            Embeddings; an array stands for the layer that the eraser was fitted on.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            In double precision for such input, and else in single.
        """
        source = self._source(X)
        mean, reader, directions = (
            part.astype(source.dtype) for part in (self.mean_, self.reader_, self.directions_)
        )
        return source.map(lambda x: x - (x - mean) @ reader @ directions)

    def to_torch(self) -> "Eraser":
        """Return the same map as a module without parameters, on tensors ``(..., n_features)``."""
        check_is_fitted(self)
        from skanycbm._shortcuts.eraser.module import Eraser

        parts = self.mean_, self.reader_, self.directions_
        return Eraser(*(part.astype(self._precision) for part in parts))

    def fold_into(self, layer: "torch.nn.Linear") -> "torch.nn.Linear":
        """Return a linear layer with the erasure built into its weights.

        In the old one's place it keeps the network's architecture, so the network saves and loads
        as before, and without this package.

        Parameters
        ----------
        layer : torch.nn.Linear
            The layer, with a bias, whose input the eraser was fitted on. It is left as it is.

        Returns
        -------
        torch.nn.Linear
            It gives ``layer(transform(X))`` for ``X``, on the layer's device and in its dtype. That
            is checked against the layer's own output.
        """
        eraser = self.to_torch()
        from skanycbm._shortcuts.eraser.module import folded

        return folded(eraser, layer)

    def attach(
        self,
        module: "torch.nn.Module",
        *,
        strength: float = 1.0,
        per_token: bool | None = None,
        layer: str | None = None,
        pool: Any = None,
        channel_axis: int | None = None,
        positions: Any = None,
    ) -> "Edit":
        """Erase inside the running network, so that the layer's pooled value is `transform`'s.

        Later blocks can read what an affine map leaves behind, so choose a late layer.

        Parameters
        ----------
        module : torch.nn.Module
            The network that the layer was extracted from. Its weights are never changed.
        strength : float, default=1.0
            The share of the concepts' effect to take away.
        per_token, layer, pool, channel_axis, positions
            As in `AnyCBMRegressor.attach`.

        Returns
        -------
        Edit
            It stays until ``remove()``, or the end of a ``with`` block.
        """
        eraser = self.to_torch()
        from skanycbm._blackbox.live.edit import Options
        from skanycbm._blackbox.live.places import FittedLayer
        from skanycbm._shortcuts.eraser.module import Erasing

        options = Options(strength, per_token, layer, pool, channel_axis, positions)
        fitted = FittedLayer(self._origin, self.n_features_in_)
        return options.attach(module, Erasing(eraser), fitted)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An eraser that an earlier release fitted has not checked its work."""
        unchecked = {"remaining_": {}, "task_loss_": np.nan} if "erased_" in state else {}
        super().__setstate__(unchecked | state)

    def _target(self, y: Any, rows: Rows, *, has_pairs: bool) -> Target | None:
        if not self.keep_task or (y is None and has_pairs):
            return None
        if y is None:
            raise ValueError(
                "ConceptEraser requires y to be passed, but the target y is None. Pass each row's "
                "true class or value, so that it is kept, or pairs= for edited inputs. "
                "keep_task=False needs no y, but also erases whatever goes with the concepts."
            )
        values, classifies = read_target(y, rows, self.task)
        if not has_pairs:
            check_varies(values)
        return Target.of(values, classifies)

    def _roles(self, data: Examples) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the concepts to erase and to keep. One that never varies is neither."""
        schema, asked = data.schema, np.full(len(data.schema.names), self.erase is None)
        for name in () if self.erase is None else as_list(self.erase):
            asked[schema.members(name, "erase")] = True
        kept = ~asked
        for span in schema.exclusive:
            kept[span] &= not asked[span].any()
        varies = data.take(data.usable_rows).varies
        constant = [
            column["name"]
            for column, span in zip(schema.columns, schema.spans, strict=True)
            if asked[span].any() and not (asked & varies)[span].any()
        ]
        problem = (
            f"{listing(constant)} has at most one observed value (1 sample or 1 class), so there "
            "is nothing to erase. A blank means 'not labelled', so write 0 where it is absent."
        )
        if not (asked & varies).any():
            raise ValueError(problem)
        if constant:
            warn(problem)
        return asked & varies, kept & varies

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = bool(self.keep_task)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
