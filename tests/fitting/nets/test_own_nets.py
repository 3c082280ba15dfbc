"""A user's torch module as the encoder or the decoder."""

import joblib
import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from torch import nn
from torch.nn import functional

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, ConceptProbe, concept_scorer, probe_layers
from skanycbm._data.concepts.kinds import Column
from skanycbm._data.concepts.schema import Schema
from skanycbm._fitting.nets.modules import ConceptLoss
from tests.fixtures.nets import Residual

MODES = ["independent", "sequential", "joint"]


@pytest.mark.parametrize("training", MODES)
@pytest.mark.parametrize("roles", [["encoder"], ["decoder"], ["encoder", "decoder"]], ids=str)
def test_a_module_learns_in_every_mode_and_survives_saving(reviews, roles, training, tmp_path):
    model = AnyCBMClassifier(
        reviews.head, layer="middle", training=training, max_iter=10, random_state=0
    )
    swap = 0.0 if training == "independent" else 0.2
    model.set_params(intervention_prob=swap, **dict.fromkeys(roles, Residual))
    model.fit(reviews.stack[:600])
    test, y = reviews.stack[600:], reviews.y[600:]
    assert concept_scorer(model, test) > 0.97
    assert np.mean(model.intervene(test, dict(test.concepts)) == y) > 0.99
    np.testing.assert_array_equal(
        model.intervene(test, {}, residual="keep"), reviews.logits[600:].argmax(axis=1)
    )
    # BatchNorm in training mode would tie a row to its batch.
    np.testing.assert_allclose(model.predict_proba(test[:1]), model.predict_proba(test)[:1], 1e-3)
    joblib.dump(model, tmp_path / "model.joblib")
    loaded = joblib.load(tmp_path / "model.joblib")
    np.testing.assert_array_equal(loaded.predict_proba(test), model.predict_proba(test))


@pytest.mark.parametrize("training", MODES)
def test_each_net_is_built_and_trained_once(reviews, training):
    built, rows_seen = [], []

    def factory(n_inputs, n_outputs):
        built.append((n_inputs, n_outputs))
        net = Residual(n_inputs, n_outputs)
        net.register_forward_pre_hook(lambda net, x: rows_seen.append(len(x[0]) * net.training))
        return net

    model = AnyCBMRegressor(encoder=factory, decoder=factory, training=training, max_iter=3)
    model.fit(reviews.stack)
    assert built == [(8, 6), (6, 8)]
    assert sum(rows_seen) == 2 * 3 * 900


def test_a_search_prefers_the_module_that_can_solve_the_problem():
    X = np.random.default_rng(0).normal(size=(600, 2))
    xor = X.prod(axis=1) > 0
    probe = ConceptProbe(max_iter=15, random_state=0)
    search = GridSearchCV(probe, {"encoder": [nn.Linear, Residual]}, cv=2).fit(X, xor)
    linear, residual = search.cv_results_["mean_test_score"]
    assert linear < 0.65 < 0.95 < residual
    assert not hasattr(search.best_estimator_, "coef_")
    assert probe_layers(X, xor, probe=search.best_estimator_, cv=2).table["score"].item() > 0.95


def test_a_shared_instance_is_left_untrained_and_seeds_hold(reviews):
    net = Residual(8, 6)
    before = {name: value.clone() for name, value in net.state_dict().items()}
    probe = ConceptProbe(encoder=lambda *_: net, max_iter=2, random_state=0)
    first = probe.fit(reviews.stack).transform(reviews.X)
    np.testing.assert_array_equal(probe.fit(reviews.stack).transform(reviews.X), first)
    assert all(torch.equal(value, before[name]) for name, value in net.state_dict().items())


def test_a_constant_concept_stays_constant(reviews):
    with pytest.warns(UserWarning, match="at most one observed value"):
        probe = ConceptProbe(encoder=Residual, max_iter=1).fit(
            reviews.X, reviews.table.assign(on=1)
        )
    assert (probe.transform(reviews.X)[:, -1] == 1).all()


@pytest.mark.parametrize("role", ["encoder", "decoder"])
@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (nn.Linear(8, 6), "class and not an instance"),
        ("mlp", "is not valid"),
        (lambda n_inputs: None, r"\(\d, \d\) failed"),
        (lambda *_: "net", "gave a str"),
        (lambda n_inputs, _: nn.Linear(n_inputs, 1), r"returned shape \(2, 1\)"),
        (nn.LSTM, "returned no tensor"),
        (lambda _, n_outputs: nn.AdaptiveAvgPool1d(n_outputs), "no parameters"),
    ],
)
def test_bad_modules_are_refused_by_name(reviews, role, factory, message):
    with pytest.raises(ValueError, match=f"{role}.*{message}"):
        AnyCBMRegressor(max_iter=1, **{role: factory}).fit(reviews.stack)


def test_the_loss_of_a_mixed_table_is_the_sum_of_torchs_own():
    kinds = [("categorical", 3), ("binary", 2), ("categorical", 2), ("continuous", 0)]
    schema = Schema([Column(name=f"{k}{n}", kind=k, labels=list(range(n))) for k, n in kinds])
    logits = 30 * torch.randn(5, 7, generator=torch.Generator().manual_seed(0))
    labels, loss = torch.tensor([[0, 1, 0, 1, 1, 0, 2.5]]).repeat(5, 1), ConceptLoss(schema)
    expected = (
        functional.cross_entropy(logits[:, :3], labels[:, :3])
        + functional.binary_cross_entropy_with_logits(logits[:, 3], labels[:, 3])
        + functional.cross_entropy(logits[:, 4:6], labels[:, 4:6])
        + functional.mse_loss(logits[:, 6], labels[:, 6]) / 2
    )
    torch.testing.assert_close(7 * loss(logits, labels, torch.ones(5, 7)), expected)
    parts = logits[:, :3].softmax(1), logits[:, 3:4].sigmoid(), logits[:, 4:6].softmax(1)
    torch.testing.assert_close(schema.link(logits, False), torch.hstack([*parts, logits[:, 6:]]))
