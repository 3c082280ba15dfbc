"""A value that has no effect warns, and one that has an effect does not."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold

from skanycbm import (
    AnyCBMClassifier,
    AnyCBMRegressor,
    ConceptEraser,
    ConceptProbe,
    LayerStack,
    probe_layers,
)
from tests.fixtures.nets import Residual

NET = {"hidden_layer_sizes": (4,), "max_iter": 1}
LINEAR = {"encoder_hidden_layer_sizes": (), "decoder_hidden_layer_sizes": ()}


def behaviour(model, stack):
    """What the encoder reads and, of an AnyCBM, what the decoder makes of corrections."""
    parts = [model.fit(stack).transform(stack)]
    if hasattr(model, "decode"):
        parts += [model.predict(stack), model.intervene(stack, {"loud": 1}, realign=True)]
    return np.hstack(parts)


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (AnyCBMRegressor(max_iter=1), "C", 1e-4),
        (AnyCBMRegressor(max_iter=1), "cv", KFold(2)),
        (AnyCBMRegressor(max_iter=1), "intervention_prob", 0.5),
        (AnyCBMRegressor(max_iter=1), "reconstruction_weight", 5),
        (AnyCBMRegressor(max_iter=1), "n_iter_no_change", 2),
        (AnyCBMRegressor(max_iter=1, training="joint", **LINEAR), "C", 1e-4),
        (AnyCBMRegressor(max_iter=1, encoder_hidden_layer_sizes=()), "dropout", 0.5),
        (AnyCBMRegressor(max_iter=1, decoder=Residual), "decoder_hidden_layer_sizes", (3,)),
        (AnyCBMRegressor(**LINEAR), "max_iter", 3),
        (ConceptProbe(), "alpha", 0.1),
        (ConceptProbe(C=1.0), "cv", 5),
        (ConceptProbe(method="mean_difference"), "C", 1e-4),
        (ConceptProbe(**NET), "C", 1e-4),
        (ConceptProbe(encoder=Residual, max_iter=1), "hidden_layer_sizes", (3,)),
        (ConceptEraser(keep_task=False), "task", "regression"),
        (ConceptEraser(keep_task=False), "labeler", lambda X: X > 5),
        (AnyCBMRegressor(**LINEAR), "labeler", lambda X: X > 5),
    ],
)
def test_a_value_that_changes_nothing_warns(reviews, model, name, value):
    stack, model = reviews.stack[:100], clone(model).set_params(random_state=0)
    expected = behaviour(model, stack)
    with pytest.warns(UserWarning, match=rf"^{name}\b.* has no effect, since"):
        np.testing.assert_array_equal(behaviour(model.set_params(**{name: value}), stack), expected)


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (AnyCBMRegressor(max_iter=1), "decoder_hidden_layer_sizes", (3,)),
        (AnyCBMRegressor(max_iter=1, training="sequential"), "intervention_prob", 0.5),
        (AnyCBMRegressor(max_iter=1, training="joint"), "reconstruction_weight", 5),
        (AnyCBMRegressor(encoder_hidden_layer_sizes=()), "max_iter", 3),
    ],
)
def test_a_value_that_changes_the_decoder_is_seen_and_does_not_warn(reviews, model, name, value):
    stack, model = reviews.stack[:100], clone(model).set_params(random_state=0)
    before = behaviour(model, stack)
    assert not np.allclose(behaviour(model.set_params(**{name: value}), stack), before)


def test_c_is_used_by_a_logistic_head(reviews):
    strong, weak = (
        AnyCBMClassifier(C=C, max_iter=1)
        .fit(reviews.stack, reviews.y)
        .intervene_proba(reviews.stack, {}, residual="keep")
        for C in (1e-4, 1.0)
    )
    assert strong.max(axis=1).mean() < weak.max(axis=1).mean() - 0.1


def test_a_study_warns_of_its_probes_parameters(reviews):
    with pytest.warns(UserWarning, match="max_iter=3 has no effect"):
        probe_layers(reviews.X[:100], reviews.table[["loud"]][:100], probe=ConceptProbe(max_iter=3))
    with pytest.warns(UserWarning, match="layer='noise' has no effect"):
        probe_layers(reviews.stack[:100], layers="noise", probe=ConceptProbe(layer="noise", C=1.0))


def test_a_stack_without_its_table_leaves_the_labels_to_the_labeler(reviews, tmp_path):
    reviews.stack.save(tmp_path / "layers")
    stack = LayerStack.open(tmp_path / "layers")
    bare = pickle.loads(pickle.dumps(stack.without_concepts()))
    model = AnyCBMRegressor(labeler=lambda X: {"bright": X[:, 0] > 5.5}, **LINEAR).fit(bare)
    assert model.concept_names_.tolist() == ["bright"]
    assert stack.concepts.shape == (900, 4)
