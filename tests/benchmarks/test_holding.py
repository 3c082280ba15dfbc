"""The measure of whether a cause holds, on models whose one cause is known."""

import numpy as np
import pytest
import torch

from benchmarks.explain.holding import judge


@pytest.mark.parametrize(
    ("words", "label", "holds"),
    [(["tasty"], 1, True), (["tasty"], 0, False), (["via Yelp."], 1, False), ([], 1, False)],
)
def test_words_hold_only_if_they_move_the_model_towards_their_class(words, label, holds):
    def model(texts):
        return np.array([0.9 if "tasty" in text else 0.1 for text in texts])

    texts = ["The soup was tasty. Posted via Yelp.", "The soup was cold and thin."] * 30
    assert judge(model, texts, {"words": words, "class": label}, 0)["holds"] is holds


@pytest.mark.parametrize(("corner", "holds"), [(0, True), (3, False)])
def test_cells_hold_only_if_the_model_looks_at_them(corner, holds):
    def model(pictures):
        return np.array([picture[:, :2, :2].mean().item() for picture in pictures])

    pixels, cells = torch.zeros(60, 3, 8, 8), np.zeros((60, 4, 4), dtype=int)
    pixels[:30, :, :2, :2] = pixels[:30, :, 6:, 6:] = 1
    cells[:30, corner, corner] = 1
    assert judge(model, pixels, {"cells": cells, "class": 1}, 0)["holds"] is holds
