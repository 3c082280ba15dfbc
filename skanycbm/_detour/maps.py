"""Fitted maps as plain arrays, and their forward pass, which needs no torch."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, log_expit, softmax

from skanycbm._data.examples import Map


def forward(fitted: Map, inputs: np.ndarray) -> np.ndarray:
    """Apply a map in the precision of its inputs; the last bias keeps its own."""
    hidden = inputs - fitted["mean"].astype(inputs.dtype)
    for weight, bias in zip(fitted["weights"][:-1], fitted["biases"], strict=False):
        hidden = hidden @ weight.T.astype(inputs.dtype, copy=False)
        hidden += bias
        np.maximum(hidden, 0, out=hidden)
    return hidden @ fitted["weights"][-1].T.astype(inputs.dtype, copy=False) + fitted["biases"][-1]


def probabilities(
    scores: np.ndarray, exclusive: Sequence[slice], *, against_rest: bool
) -> np.ndarray:
    """Turn scores into probabilities that sum to 1 within each exclusive concept group.

    Levels that were each fitted `against_rest` are normalised; others go through a softmax.
    """
    scores = scores.astype(float, copy=False)
    result = expit(scores)
    for members in exclusive:
        logits = log_expit(scores[:, members]) if against_rest else scores[:, members]
        result[:, members] = softmax(logits, axis=1)
    return result


def log_odds(scores: np.ndarray, exclusive: Sequence[slice], *, against_rest: bool) -> np.ndarray:
    """The logits of `probabilities`, computed without passing through them."""
    result = scores.astype(float)
    for members in exclusive:
        logits = log_expit(result[:, members]) if against_rest else result[:, members]
        padded = np.pad(logits, ((0, 0), (1, 1)), constant_values=-1e4)
        before = np.logaddexp.accumulate(padded, axis=1)[:, :-2]
        after = np.logaddexp.accumulate(padded[:, ::-1], axis=1)[:, -3::-1]
        result[:, members] = logits - np.logaddexp(before, after)
    return result
