"""`fix_model` on small networks whose shortcuts were planted."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import nn

from skanycbm import check_model, fix_model
from skanycbm._blackbox.running.keys import key_of
from skanycbm.edits import Custom, Mark, Paste, Swap, load_edits
from tests.fixtures import record

MARK = Swap([0, 1], column=3, name="mark")
SET_MARK = Custom(lambda x, _: [x, np.r_[x[:3], 1]], name="set")


def rows(n, agreement, seed=1):
    """The class follows from the first two columns, and the last one mostly repeats it."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    y = 1 * (X[:, 0] + X[:, 1] + 0.4 * rng.normal(size=n) > 0)
    X[:, 3] = np.where(rng.random(n) < agreement, y, 1 - y)
    return X, y


def linear(*weights, bias=0.0):
    layer = nn.Linear(len(weights[0]), len(weights))
    layer.weight.data, layer.bias.data = torch.tensor(weights).float(), torch.zeros(len(weights))
    layer.bias.data[-1] = bias
    return layer


def two_classes(weights, bias=0.0):
    return linear([0] * len(weights), weights, bias=bias)


def detaching(layer):
    net = nn.Sequential(nn.Unflatten(1, (1, 4)), layer, nn.Flatten())
    net.register_forward_hook(lambda *call: call[-1].detach())
    return net


def trained(net, X, y, n_steps=100):
    optimizer, inputs = torch.optim.Adam(net.parameters(), 0.02), torch.tensor(X).float()
    for _ in range(n_steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(inputs), torch.tensor(y)).backward()
        optimizer.step()
    return net


def answers(net, X):
    with torch.no_grad():
        return net.eval()(torch.tensor(X).to(next(net.parameters()).dtype)).argmax(1).numpy()


def with_mark(X, value):
    return np.c_[X[:, :3], np.full(len(X), value)]


@pytest.fixture(scope="module")
def cheat():
    torch.manual_seed(0)
    layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 2)
    return trained(nn.Sequential(*layers), *rows(1000, 0.95, seed=0))


def test_a_deep_fix_holds_on_new_inputs_and_leaves_the_callers_model_alone(cheat):
    net = copy.deepcopy(cheat).train().bfloat16().requires_grad_(False)
    state, seeds = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    with torch.inference_mode():
        fix = fix_model(net, rows(600, 0.95)[0], MARK)
    assert fix.passed
    assert fix.tuned.startswith("all its layers")
    assert all(value.equal(net.state_dict()[name]) for name, value in state.items())
    assert torch.get_rng_state().equal(seeds)
    assert net.training
    assert fix.net.training
    assert {(w.dtype, w.requires_grad) for w in fix.net.parameters()} == {(torch.bfloat16, False)}
    assert fix.net[1].running_mean.equal(net[1].running_mean)
    X, y = rows(2000, 0.5, seed=2)
    old, new = ([answers(m, with_mark(X, v)) for v in (0, 1)] for m in (net, fix.net))
    assert np.mean(old[0] != old[1]) > 0.25
    assert np.mean(new[0] != new[1]) < 0.02
    assert np.mean(new[0] == y) > 0.87 > np.mean(old[0] == y)


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("is_one_way", [False, True])
def test_a_linear_model_loses_the_weight_and_keeps_its_mean_output(share, is_one_way):
    X = with_mark(rows(400, 0.5)[0], 0)
    X[: int(400 * share), 3] = 1
    edit = SET_MARK if is_one_way else MARK
    fix = fix_model(linear([1, 2, 0, 3], bias=5), X, edit, task="regression")
    assert (fix.passed, fix.tuned) == (True, "its last layer")
    np.testing.assert_allclose(fix.net.weight.detach()[0], [1, 2, 0, 0], atol=0.02)
    assert fix.net.bias.item() == pytest.approx(5 + 3 * share, abs=0.2)


def test_several_edits_of_a_table_with_labels_and_a_watched_one():
    table = pd.DataFrame(with_mark(rows(400, 0.5)[0], 0), columns=list("abcd"))
    table["c"] = np.arange(400) % 2
    net = nn.Sequential(linear([2, 0, 1, 0], [0, 2, 0, 1]), nn.Sigmoid())
    truth = (table[["a", "b"]] > 0).astype(float).mask(table["c"] == 1)
    edits, watch = [Swap([0, 1], column=name) for name in "cd"], Swap([-1, 1], column="a")
    fix = fix_model(net, table, edits, y=truth.to_numpy(), watch=watch)
    assert fix.passed
    assert fix.table["role"].tolist() == ["fixed", "fixed", "watched"]
    assert fix.table["flips"].tolist() == pytest.approx([0, 0, 1], abs=0.01)
    np.testing.assert_allclose(fix.net[0].weight.detach(), [[2, 0, 0, 0], [0, 2, 0, 0]], atol=0.05)


def test_an_input_is_known_among_its_versions_in_another_type():
    table = pd.DataFrame(with_mark(rows(150, 0.5)[0], 0.0))
    fix = fix_model(linear([1, 2, 0, 3], bias=5), table, MARK, task="regression")
    assert fix.net.bias.item() == pytest.approx(5, abs=0.02)


def test_each_class_stays_as_common_although_one_version_is_surer():
    X = rows(400, 0.5)[0]
    X[:, 3] = X[:, 0] > 0
    fix = fix_model(two_classes([2, 0, 0, 20], -2), X, MARK)
    assert np.mean(answers(fix.net, X) == X[:, 3]) > 0.95


def test_a_mark_that_half_of_the_pictures_have_already_is_ignored():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=900)
    greys = 0.4 + 0.2 * y + 0.08 * rng.normal(size=900)
    plain = greys[:, None, None, None] * np.ones((3, 8, 8))
    edit = Paste(Image.new("RGB", (2, 2), "red"))
    marked = np.array([edit.versions(picture, rng)["with"] for picture in plain])
    given = np.where(((rng.random(900) < 0.9) == y)[:, None, None, None], marked, plain)
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 1), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(8, 2)
    net = trained(nn.Sequential(*layers), given[:600], y[:600], n_steps=200)
    fix = fix_model(net, given[:600], edit)
    old, new = ([answers(m, X[600:]) for X in (plain, marked)] for m in (net, fix.net))
    assert np.mean(old[0] != old[1]) > 0.2
    assert np.mean(new[0] != new[1]) < 0.05
    assert np.mean(new[0] == y[600:]) > 0.8


@pytest.mark.usefixtures("short_rounds")
def test_the_judging_inputs_share_no_group_or_copy_with_those_that_train():
    X, groups = np.repeat(rows(300, 0.5)[0], 2, axis=0), np.arange(600) // 4
    X[:, 3] = np.arange(600) % 2
    trained_on = set()

    def note(_, arguments):
        if torch.is_grad_enabled():
            trained_on.update(arguments[0][:, 0].tolist())

    # Its last layer gets no plain rows, so the fix must train.
    net = nn.Sequential(nn.Unflatten(1, (1, 4)), two_classes([2, 2, 0, 2], -1), nn.Flatten())
    net.register_forward_pre_hook(note)
    fix = fix_model(net, X, MARK, groups=groups)
    is_trained = np.isin(X[:, 0].astype("float32"), list(trained_on))
    judged = fix.after.versions["row"]
    assert is_trained.mean() > 0.3
    assert not set(groups[judged]) & set(groups[is_trained])
    assert fix.table["n"].item() == len(set(groups[judged])) == 75
    np.testing.assert_array_equal(np.stack(fix.after.versions["input"])[:, :3], X[judged, :3])


def test_a_model_that_ignores_the_edit_is_returned_as_it_is(tmp_path):
    net = two_classes([1, 1, 0, 0])
    fix = fix_model(net, rows(100, 0.9)[0], MARK, path=tmp_path)
    assert "taught itself" not in (tmp_path / "README.md").read_text("utf-8")
    assert (fix.passed, fix.tuned, fix.agreement) == (True, "", 1)
    assert fix.net is not net
    assert fix.net.weight.equal(net.weight)
    assert "ignores the edits already" in repr(fix)


@pytest.mark.parametrize("has_truth", [False, True])
@pytest.mark.parametrize("noise", [0, 0.1, 1.5])
def test_a_model_that_learnt_only_the_mark_fails_although_it_stops_flipping(noise, has_truth):
    X, y = rows(400, 1)
    fix = fix_model(two_classes([0, 0, noise, 10], -5), X, MARK, y=y if has_truth else None)
    assert fix.after.passed
    assert not fix
    assert "needs retraining" in fix.problems[0]


@pytest.mark.parametrize(
    ("share", "net", "changes"),
    [
        (0.05, two_classes([0, 0, 1.5, 12], -6), {}),
        (0.1, linear([2, 0, 0, 0], [0, 0, 1.5, 12], bias=-6), {"task": "multilabel"}),
        (0.5, linear([0, 0, 1.5, 10]), {"task": "regression"}),
        (0.5, two_classes([0, 0, 1.5, 10], -5), {"edits": SET_MARK}),
    ],
    ids=["a rare class", "one label", "a quantity", "an edit that goes one way"],
)
def test_an_output_that_had_only_the_mark_and_noise_to_go_by_fails(share, net, changes):
    X = rows(600, 1)[0]
    X[:, 3] = np.arange(600) < 600 * share
    fix = fix_model(**{"net": net, "inputs": X, "edits": MARK} | changes)
    assert fix.after.passed
    assert "little to do with the old ones" in fix.problems[0]


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_true_answers_of_good_outputs_do_not_vouch_for_one_that_had_only_the_mark(task):
    X = rows(600, 1)[0]
    X[:, 3] = np.arange(600) % 4 == 0
    net, y = linear([8, 0, 0, 0], [0, 0, 1.5, 10], bias=-5), np.c_[X[:, 0] > 0, X[:, 3]]
    if task == "classification":
        net = linear([-4, 0, 0, 0], [4, 0, 0, 0], [0, 0, 1.5, 20], bias=-8)
        y = np.where(X[:, 3], 2, X[:, 0] > 0)
    elif task == "regression":
        y = X @ [[8, 0], [0, 0], [0, 0], [0, 10]] - [0, 5]
    fix = fix_model(net, X, MARK, y=y, task=task)
    assert "little to do with the old ones" in fix.problems[0]


def test_inputs_that_have_a_held_out_word_do_not_teach_it():
    class OneHot(nn.Module):
        def forward(self, X):
            return torch.column_stack([X[:, 0], nn.functional.one_hot(X[:, 1].long(), 10)])

    # Each value has a weight of its own, so nothing can carry over from the others.
    net = nn.Sequential(OneHot(), two_classes([2, *np.linspace(-2, 2, 10)]))
    X = np.c_[rows(400, 0.5)[0][:, 0], np.arange(400) % 10]
    fix = fix_model(net, X, Swap(range(10), column=1))
    assert fix.table["verdict"].iloc[1] == "failed"
    assert "does not carry over" in fix.problems[-1]


def test_inputs_that_an_edit_leaves_alike_do_not_hide_its_flips():
    edit = Custom(lambda x, _: [x, np.r_[x[:3], x[2] > 1.3]], name="seldom")
    fix = fix_model(two_classes([2, 2, 0, 1]), with_mark(rows(1000, 0.5)[0], 0), edit)
    assert fix.table["flips"].item() < 0.05 < fix.table["flips_before"].item()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script:DeprecationWarning")
@pytest.mark.usefixtures("short_rounds")
def test_a_scripted_module():
    net = torch.jit.script(two_classes([2, 2, 0, 2], -1))
    assert fix_model(net, rows(400, 0.8)[0], MARK).passed


@pytest.mark.usefixtures("short_rounds")
def test_a_very_wide_last_layer_is_not_refitted(monkeypatch):
    monkeypatch.delattr(torch.linalg, "eigh")
    net = nn.Sequential(nn.ZeroPad1d((0, 4996)), two_classes([2, 2, 0, 2, *4996 * [0]], -1))
    assert fix_model(net, rows(400, 0.8)[0], MARK).passed


def test_true_answers_vouch_for_a_weak_signal_under_a_strong_mark():
    (X, y), net = rows(400, 0.5), two_classes([3, 3, 0, 30], -15)
    X[:, 3] = np.arange(400) % 2
    assert "guesses" in fix_model(net, X, MARK).problems[0]
    assert fix_model(net, X, MARK, y=y).passed


def test_too_few_inputs_pass_no_fix():
    net = two_classes([2, 2, 0, 2], -1)
    with pytest.warns(UserWarning, match="cannot pass: 'mark' applies to 71 .* needs 72"):
        fix = fix_model(net, rows(142, 0.5)[0], MARK)
    assert fix.table[["flips", "verdict"]].iloc[0].tolist() == [0, "undecided"]
    assert not fix
    assert fix.sentences[0].startswith("Undecided.")
    assert "too few to show that 'mark' is" in fix.problems[0]
    assert fix_model(net, rows(144, 0.5)[0], MARK).passed


def test_the_warning_of_too_few_inputs_asks_for_more_than_were_given():
    edit = Custom(lambda x, _: [x, np.r_[x[:3], 1]] if x[2] > 1.1 else None, name="rare")
    X, net = with_mark(rows(1300, 0.5)[0], 0), two_classes([2, 2, 0, 2])
    assert 144 < np.sum(X[:, 2] > 1.1) < 216
    with pytest.warns(UserWarning, match="well over 216 independent inputs .* raise max_rows="):
        fix_model(net, X, edit)


@pytest.mark.parametrize("are_explained", [True, False])
def test_a_mark_that_was_only_pasted_is_named(are_explained):
    pictures, net = record.make_marked_pictures(), record.make_mark_reader()
    net[-1].weight.data *= 0
    (mark,) = load_edits(record.HERE / "edits-1-regions" / "mark.json")
    fix = fix_model(net, pictures if are_explained else 0.99 * pictures, mark)
    assert ("only its cut-outs were tested" in repr(fix)) != are_explained
    assert fix.sentences[1].startswith("Pasting or covering \u2018mark\u2019")


@pytest.mark.usefixtures("short_rounds")
def test_pictures_that_a_mark_leaves_alike_do_not_make_up_for_the_others():
    pictures = np.random.default_rng(0).uniform(0, 0.5, size=(300, 1, 5, 5))
    pictures[::2, :, 0, :2] = pictures[1:20:2, :, 0, 0] = 1
    corner = {"box": [0, 0, 1, 1], "cells": ["##...", *4 * ["....."]]}
    regions = {key_of(picture): corner for picture in pictures[::2]}
    cut_out = np.zeros((5, 5, 4), np.uint8)
    cut_out[0, 0] = 255
    mark = Mark(cut_out, size=1, fillers=[Image.new("L", (5, 5), 64)], regions=regions)
    net = nn.Sequential(nn.Flatten(), linear([2, 2, *23 * [1]]))
    fix = fix_model(net, pictures, mark, task="regression")
    outputs = fix.net(torch.tensor(pictures).float()).detach()[:, 0]
    without_the_corner = pictures.reshape(300, -1)[:, 2:].sum(axis=1)
    assert np.corrcoef(outputs, without_the_corner)[0, 1] > 0.9


def test_a_blank_column_of_y_leaves_the_others_to_judge():
    X = with_mark(rows(400, 0.5)[0], 0)
    y = np.c_[X[:, 0] > 0, np.full(400, np.nan)]
    fix = fix_model(linear([2, 0, 0, 2], [0, 2, 0, 0]), X, MARK, y=y, task="multilabel")
    assert fix.passed
    assert fix.table["accuracy_before"].item() < 0.9 < 0.98 < fix.table["accuracy"].item()


def test_a_watched_edit_that_gets_worse_is_named():
    X, _ = rows(600, 0.5)
    X[:, 2] = 0
    watch = Swap([-1, 1], column=2, name="other")
    fix = fix_model(two_classes([1, 0, 0.5, 4], -2), X, MARK, watch=watch)
    assert fix.table["flips"].iloc[1] > fix.table["flips_before"].iloc[1] + 0.15
    assert "more answers than it did before" in fix.cautions[0]


def test_the_folder_of_a_bare_module_and_its_report(tmp_path):
    (X, y), net, path = rows(400, 0.9), two_classes([2, 2, 0, 2], -1), tmp_path / "fixed"
    edit = Swap([0, 1], column=3, name="<b>[mark]")
    fix = fix_model(net, X, edit, y=y, path=path)
    loaded = two_classes([0] * 4)
    loaded.load_state_dict(torch.load(path / "weights.pt"))
    assert check_model(loaded, X, path / "edits").passed
    assert load_edits(path / "edits") == [edit]
    report = (path / "report.html").read_text("utf-8")
    assert "Answers that the fix changed" in report
    assert "<b>[mark]" not in report
    assert "Accuracy on those inputs goes from" in (path / "README.md").read_text("utf-8")
    assert repr(pickle.loads(pickle.dumps(fix))) == repr(fix)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        fix_model(net, X, edit, path=path)
    assert fix_model(net, X, edit, path=path, overwrite=True).net.weight.equal(fix.net.weight)
    (path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="would be lost"):
        fix_model(net, X, edit, path=path, overwrite=True)


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(KeyboardInterrupt, KeyboardInterrupt), (RuntimeError, OSError), (ValueError, ValueError)],
)
def test_an_interruption_or_a_full_disk_leaves_nothing(tmp_path, monkeypatch, failure, seen):
    def save(_, file):
        file.write_text("half")
        raise failure("No space left on device")

    monkeypatch.setattr(torch, "save", save)
    with pytest.raises(seen, match="No space left"):
        fix_model(two_classes([2, 2, 0, 2]), rows(150, 0.5)[0], MARK, path=tmp_path / "a" / "b")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"net": lambda X: X[:, 0]}, r"no weights to tune.*\.versions"),
        ({"net": LogisticRegression().fit(*rows(20, 0.5))}, "no weights to tune"),
        ({"net": nn.Softmax(dim=1)}, "no weights to tune"),
        ({"net": detaching(two_classes([2, 2, 0, 2]))}, "without gradients"),
        ({"edits": Custom(lambda *_: None, name="idle")}, "'idle' applies to 0 independent"),
        ({"groups": np.arange(150) % 5}, "applies to 5 independent"),
        ({"watch": MARK}, "Two edits are called"),
        ({"y": [0, 1]}, "y has shape"),
        ({"tolerance": 1}, "is for a model of quantities"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    arguments = {"net": two_classes([2, 2, 0, 2]), "inputs": rows(150, 0.5)[0], "edits": MARK}
    with pytest.raises((TypeError, ValueError), match=message):
        fix_model(**arguments | changes)
