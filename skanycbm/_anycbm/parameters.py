"""The parameters that both AnyCBMs take, and the text that documents them in each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from skanycbm._fitting.base import CONCEPT_ATTRIBUTES
from skanycbm._fitting.encoder import ENCODER_PARAMETERS
from skanycbm._fitting.nets.settings import NET_PARAMETERS, NetParameters


@dataclass(repr=False, eq=False)
class _DetourParameters:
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


@dataclass(repr=False, eq=False)
class Parameters(NetParameters, _DetourParameters):
    """A dataclass takes its last base's fields first."""


PARAMETERS = f"""\
    layer : str, default=None
        H(l), the layer of a `LayerStack` that concepts are read from; by default `target_layer`.
    target_layer : str, default=None
        H(q), the layer that the head takes; by default the stack's last.
    training : {{"independent", "sequential", "joint"}}, default="independent"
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
{ENCODER_PARAMETERS}
    reconstruction_weight : float, default=1.0
        In joint training, the weight of the share of H(q)'s variance left unexplained.
    intervention_prob : float, default=0.0
        In sequential and joint training, the chance that the decoder sees a concept group's true
        value in place of the predicted one. This counters leakage.
    trust : {{"full", "auto"}}, default="full"
        Take corrections as true, or move concepts by `concept_trust_` of the way to them. It may
        be changed after fitting.
{NET_PARAMETERS}"""

ATTRIBUTES = f"""\
{CONCEPT_ATTRIBUTES}
    target_layer_ : str or None
        The layer that was decoded to; None if X was an array.
    concept_means_ : ndarray of shape (n_concepts,)
        Each concept's mean over the training labels.
    concept_trust_ : ndarray of shape (n_concepts,)
        How reliable each concept's labels proved on held-out training rows, from 0 to 1.
    labeler_ : estimator, callable or None
        The fitted `labeler`; None if `fit` was given a table."""
