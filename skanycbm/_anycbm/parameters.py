"""The parameters that both AnyCBMs take, and the text that documents them in each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(repr=False, eq=False)
class Parameters:
    """A dataclass's constructor stores its arguments and no more, as scikit-learn asks."""

    head: Any = None
    _: KW_ONLY
    layer: str | None = None
    target_layer: str | None = None
    training: str = "independent"
    labeler: Any = None
    encoder_hidden_layer_sizes: Sequence[int] = (256,)
    decoder_hidden_layer_sizes: Sequence[int] = (256,)
    encoder: Callable[[int, int], Any] | None = None
    decoder: Callable[[int, int], Any] | None = None
    C: float | str = "auto"
    cv: Any = 3
    concept_types: str | Mapping[str, str] | None = None
    reconstruction_weight: float = 1.0
    intervention_prob: float = 0.0
    trust: str = "full"
    alpha: float | str = "auto"
    batch_size: int | str = "auto"
    learning_rate_init: float = 0.02
    max_iter: int | str = "auto"
    dropout: float | str = "auto"
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 10
    tol: float = 1e-4
    callbacks: Sequence[Any] | None = None
    device: Any = "cpu"
    random_state: Any = None
    verbose: bool | None = False


PARAMETERS = """\
    layer : str, default=None
        H(l), the layer of a `LayerStack` that concepts are read from; by default `target_layer`.
    target_layer : str, default=None
        H(q), the layer that the head takes; by default the stack's last.
    training : {"independent", "sequential", "joint"}, default="independent"
        The decoder learns from the true concepts, from the encoder's predictions, or together with
        it. The last two rebuild H(q) better, but let information leak around the concepts.
    labeler : callable, transformer or clusterer, default=None
        Makes a concept table from the array of H(l), when `fit` is given no table. An estimator is
        cloned and fitted. A clusterer gives one categorical column, ``cluster``, with -1 as blank.
    encoder_hidden_layer_sizes, decoder_hidden_layer_sizes : tuple of int, default=(256,)
        The hidden widths of the two maps. Empty sizes give an exact linear fit, unless training is
        joint; a linear decoder chooses its own ridge penalty.
    encoder, decoder : torch module class or callable, default=None
        Your own nets, built as ``encoder(n_inputs, n_outputs)`` and trained once per fit. The
        encoder maps standardised features to logits, and the decoder centred concepts to a
        standardised embedding. The model then needs torch to predict.
    C : float or "auto", default="auto"
        Inverse strength of a linear encoder's penalty, as in `LogisticRegression`. "auto" chooses
        it for each concept on held-out rows.
    cv : int, splitter or list of splits, default=3
        The folds for ``C="auto"``. A number shuffles the rows, and keeps `groups` together.
    concept_types : str or dict, default=None
        "binary", "categorical" or "continuous", for all columns or by column name. Otherwise
        values in [0, 1], booleans and yes/no are binary, and text is categorical.
    reconstruction_weight : float, default=1.0
        In joint training, the weight of the share of H(q)'s variance left unexplained.
    intervention_prob : float, default=0.0
        In sequential and joint training, the chance that the decoder sees a concept group's true
        value in place of the predicted one. This counters leakage.
    trust : {"full", "auto"}, default="full"
        Set corrected concepts exactly, or move them by `concept_trust_` of the way. It may be
        changed after fitting.
    alpha : float or "auto", default="auto"
        AdamW's weight decay. "auto" grows with the loss left unexplained, and for few labels.
    batch_size : int or "auto", default="auto"
        Rows per step. "auto" takes from 32 to 256, by the number of rows.
    learning_rate_init : float, default=0.02
        The peak of the learning rate, which warms up and then falls along a cosine.
    max_iter : int or "auto", default="auto"
        Epochs. For 3,000 rows, "auto" gives the encoder 12 (up to 24 in a narrow layer), the
        decoder 10 and joint training 25. Fewer rows get more, and more rows fewer.
    dropout : float or "auto", default="auto"
        The share of the encoder's features dropped at each step. "auto" is 0.2, or less below
        256 features.
    early_stopping : bool, default=False
        Hold out rows, stop each net when their loss no longer falls, and keep the best epoch.
    validation_fraction : float, default=0.1
        The share of rows, or of `groups`, held out for early stopping.
    n_iter_no_change : int, default=10
        Epochs without improvement before stopping early.
    tol : float, default=1e-4
        The relative fall in held-out loss that counts as improvement.
    callbacks : list, default=None
        skorch callbacks, copied for each fit. An `LRScheduler` replaces the built-in schedule.
    device : str or torch.device, default="cpu"
        Where to fit, such as "cuda". Prediction always runs on the CPU.
    random_state : int, RandomState or Generator, default=None
        Seeds the folds and the nets. Global random state is neither read nor changed.
    verbose : bool or None, default=False
        Show a progress bar. None shows it only in a terminal or a notebook."""

ATTRIBUTES = """\
    concept_names_ : ndarray of shape (n_concepts,)
        A categorical column gives one concept per level, named ``column::level``.
    concept_groups_ : dict of str to list of str
        The concepts of each concept group.
    C_ : ndarray of shape (n_concepts,) or None
        Each concept's C; None unless the encoder is linear.
    n_iter_ : int
        The encoder's epochs, or the linear solver's iterations.
    layer_ : str or None
        The layer that concepts were read from; None if X was an array.
    n_features_in_ : int
        That layer's width.
    target_layer_ : str or None
        The layer that was decoded to; None if X was an array.
    concept_means_ : ndarray of shape (n_concepts,)
        Each concept's mean over the training labels.
    concept_trust_ : ndarray of shape (n_concepts,)
        How reliable each concept's labels proved on held-out training rows, from 0 to 1.
    labeler_ : estimator, callable or None
        The fitted `labeler`; None if `fit` was given a table.
    history_ : list of dict
        The nets' losses, one record per net and epoch."""
