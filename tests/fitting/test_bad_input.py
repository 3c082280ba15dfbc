"""Each error names the argument, the cause and the remedy."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import NotFittedError

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, ConceptProbe, LayerSelector, LayerStack


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_nan_and_inf_in_x_are_located(reviews, model, value, dtype):
    X = reviews.X.astype(dtype)
    X[7, 3] = value
    with pytest.raises(ValueError, match=r"X contains NaN.* row 7, column 3\. Drop"):
        ConceptProbe().fit(X, reviews.table)
    with pytest.raises(ValueError, match=r"Layer 'final' of X contains NaN.* row 7,"):
        model.predict(LayerStack({"final": X})[5:])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"concepts": np.ones((5, 2))}, "concepts has 5 rows, but X has 900.*one row per sample"),
        ({"y": [0, 1]}, r"y has shape \(2,\), but X has 900 rows"),
        ({"y": np.full(900, "cat")}, "y has 'cat', but the head's classes are 0, 1, 2.*classes="),
        ({"y": np.ones((900, 8))}, "LayerStack"),
        ({"sample_weight": -np.ones(900)}, "sample_weight has negative.*Use 0"),
        ({"groups": [1, 2]}, r"groups has shape \(2,\).*one label per row"),
        ({"groups": [None] * 900}, "groups is blank in row 0"),
        ({"groups": np.zeros(900)}, "1 group.*pass a number as C"),
    ],
)
def test_arguments_of_fit(reviews, linear, arguments, message):
    with pytest.raises(ValueError, match=message):
        AnyCBMClassifier(reviews.head, **linear).fit(reviews.stack, **arguments)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"layer": "midle"}, "layer='midle' is not in X. Did you mean 'middle'"),
        ({"target_layer": "last"}, "target_layer='last' is not in X.*'noise', 'middle', 'final'"),
        ({"target_layer": "middle"}, r"(?s)head failed on .*\(900, 12\).*target_layer"),
        ({"layer": 1}, "layer=1 is not valid. Pass a layer's name"),
        ({"training": "jointly"}, "training='jointly'.*Did you mean 'joint'"),
        ({"C": 0}, "C=0 is not valid"),
        ({"cv": 1}, "cv=1 is not valid"),
        ({"cv": [([0], [5000])]}, "cv cannot split the 900 rows"),
        ({"encoder_hidden_layer_sizes": (0,)}, r"encoder_hidden_layer_sizes=\(0,\)"),
        ({"random_state": "seed"}, "random_state='seed'"),
        ({"classes": ["a", "b"]}, "classes has 2 labels, but the head has 3"),
        ({"head_output": "proba"}, "do not sum to 1. Use head_output='logits'"),
        ({"device": "quantum"}, "device='quantum' is not available"),
    ],
)
def test_parameters(reviews, linear, parameters, message):
    with pytest.raises(ValueError, match=message):
        AnyCBMClassifier(reviews.head, **linear | parameters).fit(reviews.stack)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("hidden", [(), (8,)])
def test_an_absent_gpu(reviews, hidden):
    with pytest.raises(ValueError, match=r"device='cuda' is not available.*Use device='cpu'"):
        ConceptProbe(device="cuda", hidden_layer_sizes=hidden).fit(reviews.stack)


def test_x_of_the_wrong_kind(reviews, model):
    with pytest.raises(ValueError, match=r"X has 12 features.*expecting 8.*Pass layer 'final'"):
        model.predict(reviews.stack["middle"])
    with pytest.raises(ValueError, match="layer='final' names a layer, but X is one array"):
        ConceptProbe(layer="final").fit(reviews.X, reviews.table)
    with pytest.raises(ValueError, match="Wrap several layers in a LayerStack"):
        ConceptProbe().fit({"final": reviews.X}, reviews.table)
    with pytest.raises(TypeError, match="X must be a LayerStack"):
        LayerSelector("final").fit(reviews.X)


def test_missing_concepts_or_targets(reviews):
    with pytest.raises(ValueError, match=r"no concepts.*concepts=.*labeler"):
        AnyCBMClassifier(reviews.head).fit(reviews.X, reviews.y)
    with pytest.raises(ValueError, match="head=, or class labels"):
        AnyCBMClassifier().fit(reviews.stack)
    with pytest.raises(ValueError, match=r"y has 8 values per row.*predicts 3.*LayerStack"):
        AnyCBMRegressor(reviews.head).fit(reviews.stack, reviews.X)


def test_a_table_in_another_order_than_the_ids(reviews):
    ids = [f"r{i}" for i in range(900)]
    stack, table = LayerStack(reviews.stack, ids=ids), reviews.table.set_axis(pd.Index(ids))
    with pytest.raises(ValueError, match=r"another order.*reindex\(stack.ids\)"):
        ConceptProbe().fit(stack, concepts=table[::-1])
    assert ConceptProbe(C=1).fit(stack, concepts=table).score(stack) > 0.95


def test_a_failed_fit_leaves_no_half_of_a_model(reviews):
    probe = ConceptProbe(C=1).fit(reviews.stack)
    with pytest.raises(ValueError, match="rows"):
        probe.fit(reviews.stack, concepts=reviews.table[:5])
    with pytest.raises(NotFittedError):
        probe.transform(reviews.stack)
