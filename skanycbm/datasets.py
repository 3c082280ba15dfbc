"""An offline example: a small network that tells even digits from odd ones."""

import warnings

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.utils import Bunch

from skanycbm._data.stack import LayerStack
from skanycbm._messages.arguments import SHARE, check_value

__all__ = ["load_even_odd"]


def load_even_odd(*, shortcut: float | None = None, random_state: int = 0) -> Bunch:
    """Train a black box on scikit-learn's bundled digits, and cache its layers.

    The network learns only whether a digit is even or odd, in about a second. The concept table has
    one categorical column, ``digit``, which the network never saw. The images are those of Alpaydin
    and Kaynak's "Optical Recognition of Handwritten Digits".

    Parameters
    ----------
    shortcut : float, default=None
        Plant a shortcut: a stripe down the left edge of this share of the odd training images, and
        of the remaining share of the even ones. Half of the test images get it, at random. The
        concept table is then one binary column, ``marked``.
    random_state : int, default=0
        Seeds the split and the network.

    Returns
    -------
    sklearn.utils.Bunch
        ``train`` and ``test`` are stacks with the layers ``pixels``, ``hidden1`` and ``hidden2``,
        and with the concept table. ``y_train`` and ``y_test`` are "even" or "odd". ``head`` is the
        ``(weight, bias)`` that maps ``hidden2`` to a logit, and ``classes`` names its classes.

    Examples
    --------
    >>> from skanycbm.datasets import load_even_odd
    >>> load_even_odd().test
    LayerStack(599 rows; layers 'pixels' (64), 'hidden1' (48), 'hidden2' (16); 1 concept column)
    """
    check_value("shortcut", shortcut, SHARE.or_none())
    pixels, digits = load_digits(return_X_y=True)
    pixels, y = (pixels / 16).astype(np.float32), np.array(["even", "odd"])[digits % 2]
    train, test = train_test_split(
        np.arange(len(y)), test_size=1 / 3, stratify=digits, random_state=random_state
    )
    table = pd.DataFrame({"digit": pd.Categorical(digits)})
    if shortcut is not None:
        chance = np.where(y == "odd", shortcut, 1 - shortcut)
        chance[test] = 0.5
        is_marked = np.random.default_rng(random_state).random(len(y)) < chance
        table = pd.DataFrame({"marked": is_marked})
        pixels[is_marked, ::8] = 1
    network = MLPClassifier((48, 16), max_iter=40, random_state=random_state)
    with warnings.catch_warnings():
        # Stopped early on purpose, so that there are mistakes to mend.
        warnings.simplefilter("ignore", ConvergenceWarning)
        network.fit(pixels[train], y[train])
    layers, hidden = {"pixels": pixels}, pixels
    for depth in range(2):
        hidden = np.maximum(hidden @ network.coefs_[depth] + network.intercepts_[depth], 0)
        layers[f"hidden{depth + 1}"] = hidden
    stack = LayerStack(layers, concepts=table)
    return Bunch(
        train=stack[train],
        test=stack[test],
        y_train=y[train],
        y_test=y[test],
        head=(network.coefs_[-1].T, network.intercepts_[-1]),
        classes=network.classes_,
    )
