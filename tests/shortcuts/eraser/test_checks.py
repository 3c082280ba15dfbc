"""The eraser leaves alone what it cannot read, and measures what it did."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from skanycbm import ConceptEraser


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_concepts_that_the_layer_lacks_are_left_alone(rng):
    y, real, *fakes = rng.integers(2, size=(6, 2000))
    X = rng.normal(size=(2000, 6)) + 3 * np.c_[y, real, np.zeros((2000, 4))]
    # The last goes with the real one, but has no effect of its own.
    table = pd.DataFrame(np.column_stack([real, *fakes, real ^ (fakes[0] & fakes[1])]))
    with pytest.warns(
        UserWarning, match="'concept1'.*'concept5' cannot be read from X.*left alone"
    ):
        eraser = ConceptEraser(random_state=0).fit(X, y, concepts=table)
    assert eraser.erased_.tolist() == ["concept0"]
    assert eraser.remaining_["concept0"] < 0.1 < eraser.remaining_["concept1"] == 1
    assert np.mean((eraser.transform(X)[:, 0] > 1.5) == y) > 0.92


def test_a_cause_of_y_that_the_layer_lacks_is_left_alone(rng):
    X, c = rng.normal(size=(2000, 6)), rng.integers(2, size=2000)
    y = (X[:, 0] + c - 0.5 + 0.1 * rng.normal(size=2000) > 0).astype(int)
    with pytest.warns(UserWarning, match="left alone"):
        eraser = ConceptEraser(random_state=0).fit(X, y, concepts={"c": c})
    np.testing.assert_array_equal(eraser.transform(X), X)
    assert torch.equal(eraser.to_torch()(torch.tensor(X)), torch.tensor(X))


@pytest.mark.parametrize("shape", [(400, 10), (100, 100), (60, 500)])
def test_noise_is_taken_for_readable_at_about_the_stated_rate(rng, shape):
    X = rng.normal(size=shape) / np.arange(1, shape[1] + 1) ** 0.5
    noises = rng.integers(2, size=(60, shape[0]))
    with pytest.warns(UserWarning, match="cannot be read from X|remains after erasing"):
        erasers = [ConceptEraser(keep_task=False).fit(X, concepts=noise) for noise in noises]
    assert sum(len(eraser.erased_) for eraser in erasers) <= 3


def test_copies_do_not_make_noise_readable(rng):
    X, noise = rng.normal(size=(60, 40)).repeat(10, axis=0), rng.integers(2, size=60).repeat(10)
    with pytest.warns(UserWarning, match="cannot be read from X"):
        assert len(ConceptEraser(keep_task=False).fit(X, concepts=noise).erased_) == 0


def test_a_number_as_shrinkage_erases_noise_too_and_the_loss_is_measured(rng):
    y, *fakes = rng.integers(2, size=(5, 2000))
    X = rng.normal(size=(2000, 5)) + 3 * np.outer(y, np.eye(5)[0])
    with warnings.catch_warnings(record=True, action="always") as heard:
        eraser = ConceptEraser(shrinkage=0.1, random_state=0).fit(
            X, y, concepts=np.transpose(fakes)
        )
    assert any("of what a linear model reads of y" in str(w.message) for w in heard)
    assert len(eraser.erased_) == 4
    assert eraser.task_loss_ > 0.2


@pytest.mark.parametrize("n_levels", [6, 10, 20])
def test_a_category_of_many_levels_is_erased_whole(rng, n_levels):
    y, site = rng.integers(2, size=3000), rng.integers(n_levels, size=3000)
    effects = 0.5 * rng.normal(size=(n_levels, 64))
    X = 0.2 * np.outer(y, rng.normal(size=64)) + effects[site] + rng.normal(size=(3000, 64))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*erasing costs")
        eraser = ConceptEraser(random_state=0).fit(X, y, concepts=pd.Categorical(site))
    assert eraser.transform(effects).std(axis=0).mean() < 0.2 * effects.std(axis=0).mean()


def test_what_remains_is_the_share_of_the_true_effect(rng):
    """With few rows the direction is rough, and misses much of the effect."""
    z, effect = rng.integers(2, size=200), 0.15 * rng.normal(size=400)
    X = rng.normal(size=(200, 400)) + np.outer(z, effect)
    with pytest.warns(
        UserWarning, match=r"On held-out rows, up to \d+% of the effect of 'z' remains"
    ):
        eraser = ConceptEraser(keep_task=False, random_state=0).fit(X, concepts={"z": z})
    before, after = eraser.transform(np.array([0 * effect, effect]))
    true_share = np.linalg.norm(after - before) / np.linalg.norm(effect)
    assert eraser.remaining_["z"] == pytest.approx(true_share, abs=0.1)
    assert np.isnan(eraser.task_loss_)


def test_removing_a_shortcut_is_no_loss_of_the_task(rng):
    y = rng.integers(2, size=2000)
    stripe = y ^ (rng.random(2000) < 0.1)
    X = np.c_[y, 10 * stripe, np.zeros((2000, 8))] + rng.normal(size=(2000, 10))
    assert ConceptEraser(random_state=0).fit(X, y, concepts=stripe).task_loss_ < 0.05


def test_blank_rows_of_another_kind_do_not_spoil_the_erasure(rng):
    y, site = rng.integers(2, size=1200), rng.integers(4, size=1200)
    effects = rng.normal(size=(4, 16))
    X = effects[site] + np.outer(y, rng.normal(size=16)) + 0.3 * rng.normal(size=(1200, 16))
    labels = {"site": np.array(["a", "b", "c", None])[site]}
    eraser = ConceptEraser(random_state=0).fit(X, y, concepts=labels)
    assert eraser.transform(effects[:3]).std(axis=0).mean() < 0.05 * effects[:3].std(axis=0).mean()


def test_an_empty_text_in_y_is_a_blank_and_no_class(rng):
    y, c = rng.choice(["cat", "dog", ""], 200), rng.integers(2, size=200)
    with pytest.raises(ValueError, match="y is NaN, inf or blank in row"):
        ConceptEraser().fit(rng.normal(size=(200, 4)), y, concepts={"c": c})


@pytest.fixture
def folding(rng):
    X = rng.normal(size=(1000, 16)).astype(np.float32)
    return X, ConceptEraser(keep_task=False, shrinkage=0).fit(X, concepts=X[:, 0] > 0)


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated:FutureWarning")
@pytest.mark.parametrize(
    "wrap",
    [lambda layer: prune.l1_unstructured(layer, "weight", 0.3), nn.utils.weight_norm],
    ids=["prune", "weight_norm"],
)
def test_folding_uses_the_weight_that_a_loaded_layer_computes_with(folding, wrap):
    (X, eraser), layer = folding, wrap(nn.Linear(16, 3))
    layer.load_state_dict(wrap(nn.Linear(16, 3)).state_dict())
    outputs = eraser.fold_into(layer)(torch.tensor(X))
    torch.testing.assert_close(outputs, layer(torch.tensor(eraser.transform(X))), atol=1e-5, rtol=0)


def test_folding_refuses_a_layer_whose_hook_changes_its_output(folding):
    layer = nn.Linear(16, 3)
    assert folding[1].fold_into(layer.bfloat16()).weight.dtype == torch.bfloat16
    layer.float().register_forward_hook(lambda module, inputs, output: 2 * output)
    with pytest.raises(ValueError, match=r"off by 50%\. Remove its hooks"):
        folding[1].fold_into(layer)


def test_a_layer_with_tied_weights_ships_as_the_manual_says(folding, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.DistilBertConfig(vocab_size=20, dim=16, n_layers=1, n_heads=2)
    net, ids = transformers.DistilBertForMaskedLM(config).eval(), torch.arange(8)[None]
    before = net(ids).logits
    net.vocab_projector = folding[1].fold_into(net.vocab_projector)
    net.save_pretrained(tmp_path)
    loaded = transformers.DistilBertForMaskedLM.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded(ids).logits, net(ids).logits)
    assert not torch.allclose(net(ids).logits, before, atol=1e-3)
