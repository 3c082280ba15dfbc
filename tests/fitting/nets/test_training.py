"""Training modes, targets and the skorch loop."""

import random

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.base import clone
from skorch.callbacks import Callback, EarlyStopping, LRScheduler

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, ConceptProbe, concept_scorer
from skanycbm._data.concepts.kinds import Column
from skanycbm._data.concepts.schema import Schema
from skanycbm._fitting.nets.modules import EncoderNet
from skanycbm._fitting.nets.training import TrainingRows
from skanycbm._numerics import blocks

SMALL = {"encoder_hidden_layer_sizes": (16,), "decoder_hidden_layer_sizes": (16,), "max_iter": 8}


def net(**parameters):
    return ConceptProbe(
        **{"hidden_layer_sizes": (16,), "max_iter": 5, "random_state": 0} | parameters
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("hidden", [(), (16,)])
@pytest.mark.parametrize("training", ["independent", "sequential", "joint"])
def test_every_mode_learns_a_detour_between_layers_despite_blanks(
    reviews, training, hidden, device
):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    table = reviews.table[:600].mask(np.random.default_rng(0).random((600, 4)) < 0.3)
    model = AnyCBMClassifier(
        reviews.head,
        layer="middle",
        training=training,
        intervention_prob=0.0 if training == "independent" else 0.2,
        encoder_hidden_layer_sizes=hidden,
        decoder_hidden_layer_sizes=hidden,
        max_iter=15 if hidden or training == "joint" else "auto",
        device=device,
        random_state=0,
    ).fit(reviews.stack[:600], concepts=table)
    test, y = reviews.stack[600:], reviews.y[600:]
    assert concept_scorer(model, test) > 0.97
    assert model.score(test, y) > 0.9
    assert np.mean(model.intervene(test, ["food", "loud"], test.concepts) == y) > 0.99
    np.testing.assert_allclose(model.transform(test)[:, :3].sum(axis=1), 1)


def test_sequential_training_leaks_and_swapping_in_true_values_counters_it():
    """The layer holds a graded signal, and the concept is only its noisy sign."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 1))
    concepts = X + rng.normal(size=X.shape) > 0

    def error(**parameters):
        model = AnyCBMRegressor(random_state=0, **SMALL | parameters).fit(X, concepts=concepts)
        return abs(model.decode([[1.0]]).item() - X[concepts].mean())

    assert error() < 0.1
    assert error(training="sequential") > 0.6
    assert error(training="sequential", intervention_prob=0.5) < 0.3


def test_the_target_is_y_for_a_regressor_without_a_head(reviews, linear):
    y = 100 + 10 * reviews.cells[:, 3]
    model = AnyCBMRegressor(**linear).fit(reviews.stack, y)
    np.testing.assert_allclose(model.intervene(reviews.X[:2], ["loud"], [[0, 1]]), [100, 110], 1e-3)
    with pytest.raises(ValueError, match=r"score without y.*fitted to predict y"):
        model.score(reviews.stack)


def test_outputs_keep_the_embeddings_own_units(reviews):
    X = reviews.X * 1000 + 1e5
    model = AnyCBMRegressor(random_state=0, **SMALL).fit(X, concepts=reviews.table)
    np.testing.assert_allclose(model.predict(X).mean(axis=0), X.mean(axis=0), atol=60)
    assert model.score(X) > 0.7


def test_a_labeler_stands_in_for_a_missing_table(reviews, linear):
    model = AnyCBMClassifier(reviews.head, labeler=lambda h: h[:, :4] > 5.5, **linear)
    assert model.fit(reviews.X).score(reviews.X) > 0.9
    assert list(model.concept_names_) == ["concept0", "concept1", "concept2", "concept3"]
    with pytest.warns(UserWarning, match="labeler has no effect"):
        assert "loud" in model.fit(reviews.stack).concept_names_


def test_a_net_follows_sample_weights():
    X, y = np.zeros((200, 1)), np.arange(200) % 2
    probe = net(max_iter=20).fit(X, y, 1 + 8 * y)
    assert probe.transform(X[:1]).item() == pytest.approx(0.9, abs=0.02)


def test_a_net_learns_what_a_linear_probe_cannot():
    X = np.random.default_rng(0).normal(size=(900, 2))
    y = X.prod(axis=1) > 0
    assert net(max_iter="auto").fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.97
    assert ConceptProbe(random_state=0).fit(X[:600], y[:600]).score(X[600:], y[600:]) < 0.65


def test_a_net_recovers_soft_labels():
    X = np.random.default_rng(0).normal(size=(600, 3))
    probe = net(max_iter="auto").fit(X, expit(X))
    assert np.abs(probe.transform(X) - expit(X)).mean() < 0.02


@pytest.mark.parametrize("training", ["independent", "joint"])
def test_equal_seeds_give_equal_fits_and_leave_global_state_alone(reviews, training):
    def states():
        return torch.get_rng_state().tolist(), str(np.random.get_state()), random.getstate()  # noqa: NPY002

    def fit(seed):
        model = AnyCBMRegressor(training=training, dropout=0.3, random_state=seed, **SMALL)
        return model.fit(reviews.stack[:100]).intervene(reviews.X, ["loud"], [1], realign=True)

    before, first = states(), fit(0)
    fit(None)
    assert states() == before
    torch.rand(3)
    np.testing.assert_array_equal(fit(0), first)
    assert not np.array_equal(fit(1), first)


class Recorder(Callback):
    """Copies share the list, as it belongs to the class."""

    seen = []  # noqa: RUF012

    def on_batch_end(self, net, batch, training, **_):
        self.touched = True
        self.seen.append((training, batch[0]["inputs"][:, 0].numpy()))


def test_batches_are_shuffled_cover_every_row_and_callbacks_are_copied():
    X, recorder = np.arange(100.0)[:, None], Recorder()
    Recorder.seen.clear()
    net(max_iter=1, callbacks=[recorder]).fit(X, X[:, 0] > 50)
    rows = np.concatenate([inputs for _, inputs in Recorder.seen])
    assert len(np.unique(rows)) == 100
    assert (np.diff(rows) < 0).any()
    assert not hasattr(recorder, "touched")


def test_an_epoch_gathers_rows_in_blocks(reviews, monkeypatch):
    calls, take = [], TrainingRows.take
    monkeypatch.setattr(TrainingRows, "take", lambda *a: calls.append(len(a[1])) or take(*a))
    net(max_iter=2).fit(reviews.stack)
    assert calls == [900, 900]


def test_a_streamed_net_equals_one_in_memory(reviews, monkeypatch):
    expected = net().fit(reviews.stack).transform(reviews.X)
    monkeypatch.setattr(blocks, "MEMORY_SIZE", 100)
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 4000)
    np.testing.assert_allclose(net().fit(reviews.stack).transform(reviews.X), expected, atol=1e-5)


def test_early_stopping_holds_out_whole_groups_and_stops():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(40), 5)
    X, y = rng.normal(size=(40, 20))[groups], rng.integers(2, size=40)[groups]
    Recorder.seen.clear()
    probe = net(max_iter=100, early_stopping=True, validation_fraction=0.25, n_iter_no_change=3)
    probe.set_params(callbacks=[Recorder()]).fit(X, y, groups=groups)
    trained, held = (
        set(np.concatenate([rows for training, rows in Recorder.seen if training == side]))
        for side in (True, False)
    )
    assert (len(trained), len(held), trained & held) == (30, 10, set())
    assert probe.n_iter_ == len(probe.history_) < 30
    assert "valid_loss" in probe.history_[0]


def test_a_users_stopper_and_schedule_are_obeyed(reviews):
    stopper = EarlyStopping("train_loss", patience=2, threshold=0.99)
    schedule = LRScheduler("StepLR", step_size=1, gamma=0.5)
    probe = clone(net(max_iter=50, callbacks=[stopper, ("rate", schedule)])).fit(reviews.stack)
    assert probe.n_iter_ == 3
    assert [epoch["event_lr"] for epoch in probe.history_[:2]] == [0.02, 0.01]


@pytest.mark.parametrize("early_stopping", [False, True])
def test_ctrl_c_is_not_swallowed(reviews, early_stopping):
    class CtrlC(Callback):
        def on_batch_end(self, net, **_):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        net(callbacks=[CtrlC()], early_stopping=early_stopping).fit(reviews.stack)


@pytest.mark.parametrize("hidden", [(), (16,)])
def test_only_verbose_prints(reviews, capsys, hidden):
    probe = net(hidden_layer_sizes=hidden, max_iter=5 if hidden else "auto").fit(reviews.stack)
    assert capsys.readouterr() == ("", "")
    probe.set_params(verbose=True).fit(reviews.stack)
    assert "encoder: 100%" in capsys.readouterr().err


def test_a_net_finds_a_faint_concept_beside_a_few_strong_axes():
    rng = np.random.default_rng(0)
    y = rng.random((2300, 4)) < 0.5
    X = np.c_[0.5 * y, 6 * rng.normal(size=(2300, 3))] @ rng.normal(size=(7, 300))
    X += 3 * rng.normal(size=X.shape)
    linear, mlp = (
        ConceptProbe(hidden_layer_sizes=hidden, random_state=0).fit(X[:300], y[:300])
        for hidden in [(), (256,)]
    )
    assert mlp.score(X[300:], y[300:]) > linear.score(X[300:], y[300:]) - 0.02


def test_dropout_drops_its_share_afresh_and_keeps_the_mean():
    schema = Schema([Column(name="a", kind="binary", labels=[0, 1])])
    module = EncoderNet(torch.nn.Identity(), schema, dropout=0.2, floor=0, noise_weight=1)
    torch.manual_seed(0)
    outputs = torch.stack([module(torch.ones(50, 40)) for _ in range(200)])
    assert outputs.unique().tolist() == [0, 1.25]
    assert (outputs == 0).float().mean() == pytest.approx(0.2, abs=0.015)
    assert (outputs.mean(0) - 1).abs().max() < 0.2
