"""What the study takes a head for: its task, its own last step, and whose checkpoint it is."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from torch import nn

from skanycbm import (
    AnyCBMClassifier,
    LayerStack,
    audit,
    class_rules,
    extract_layers,
    find_shortcuts,
    intervention_curve,
)

PLAIN = np.random.default_rng(0).normal(size=(60, 3))
VERSIONS = np.r_[PLAIN, PLAIN + np.array([4, 0, 0])]
EDIT = {"concepts": {"edit": np.repeat([0, 1], 60)}, "pairs": np.tile(np.arange(60), 2)}
FIRST_LABELS_CHANGE = np.mean(expit(PLAIN[:, 0] + 4) - expit(PLAIN[:, 0]))


@pytest.mark.parametrize("n_outputs", [1, 2, 3])
def test_the_task_is_not_guessed_from_the_number_of_outputs(n_outputs):
    with pytest.raises(ValueError, match=r"Nothing says.*task='multilabel'"):
        find_shortcuts((np.eye(3)[:n_outputs], None), VERSIONS, **EDIT)


@pytest.mark.parametrize("head", [(np.eye(3), None), expit], ids=["logits", "sigmoid"])
def test_an_edit_of_one_label_does_not_move_the_others(head):
    study = find_shortcuts(head, VERSIONS, task="multilabel", classes=list("abc"), **EDIT)
    effects = study.effects.set_index("output")["effect"]
    assert effects.to_dict() == pytest.approx({"a": FIRST_LABELS_CHANGE, "b": 0, "c": 0})
    assert study.table["reliance"].item() == pytest.approx(FIRST_LABELS_CHANGE)


@pytest.mark.parametrize("wrapper", [MultiOutputClassifier, OneVsRestClassifier])
def test_a_multi_label_estimator_gives_its_probabilities(wrapper):
    head = wrapper(LogisticRegression()).fit(PLAIN, PLAIN > 0)
    first = head.estimators_[0].predict_proba(VERSIONS)[:, 1]
    effects = find_shortcuts(head, VERSIONS, **EDIT).effects
    assert effects["effect"][0] == pytest.approx(first[60:].mean() - first[:60].mean())


def test_columns_of_0_and_1_are_labels_on_unedited_rows(tmp_path):
    rng = np.random.default_rng(0)
    y, concepts = rng.integers(2, size=(1000, 3)), rng.integers(2, size=(1000, 2))
    plain = 4 * y - 2 + rng.normal(size=y.shape)
    X = plain + np.outer(2 * concepts[:, 0], [0, 0, 1])
    study = find_shortcuts((np.eye(3), None), X, y, concepts=concepts, random_state=0)
    assert study.table["relied_on"].tolist() == [True, False]
    change = np.mean(expit(plain[:, 2] + 2) - expit(plain[:, 2]))
    assert study.table["reliance"][0] == pytest.approx(change, abs=0.03)
    assert study.score == pytest.approx(accuracy_score(y, X > 0))
    study.to_html(tmp_path / "report.html")
    assert "concept0" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("n_pairs", [5, 60])
@pytest.mark.parametrize(("n_outputs", "ending"), [(3, nn.Softmax(1)), (1, nn.Sigmoid())])
def test_a_heads_own_softmax_or_sigmoid_is_not_repeated(n_outputs, ending, n_pairs):
    torch.manual_seed(0)
    layer, rows = nn.Linear(3, n_outputs), EDIT["pairs"] < n_pairs
    given = {"concepts": EDIT["concepts"]["edit"][rows], "pairs": EDIT["pairs"][rows]}
    ended, bare = (
        find_shortcuts(head, VERSIONS[rows], task="classification", **given).effects["effect"]
        for head in (nn.Sequential(layer, ending), layer)
    )
    np.testing.assert_allclose(ended, bare, atol=1e-6)


@pytest.mark.parametrize(
    ("head", "change", "message"),
    [
        (expit, {"classes": list("abc")}, "do not sum to 1.*task='multilabel'"),
        (np.asarray, {"classes": list("abc"), "task": "regression"}, "describe classes"),
        (np.asarray, {"y": np.eye(3)[VERSIONS.argmax(1)]}, "single 1 in each row"),
        (np.asarray, {"y": VERSIONS, "task": "multilabel"}, "a column of 0 and 1"),
        (lambda X: 1.0 * X.argmax(1), {"task": "classification"}, "look like labels"),
    ],
)
def test_what_contradicts_the_head_is_refused(head, change, message):
    with pytest.raises(ValueError, match=message):
        find_shortcuts(head, VERSIONS, **EDIT, **change)


@pytest.mark.parametrize(
    "change", [{"task": "regression"}, {"classes": ["b", "a"]}, {"head_output": "proba"}], ids=str
)
def test_what_contradicts_an_anycbm_is_refused(linear, change):
    known = {"classes": ["a", "b"]}
    model = AnyCBMClassifier((np.eye(3)[:2], None), **known, **linear)
    model.fit(VERSIONS, concepts=EDIT["concepts"])
    study = find_shortcuts(model, VERSIONS, task="classification", **known, **EDIT)
    assert study.table["relied_on"].item()
    with pytest.raises(ValueError, match=f"{next(iter(change))}=.*but the AnyCBM"):
        find_shortcuts(model, VERSIONS, **EDIT, **change)


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize("part", ["weight", "bias"])
def test_a_saved_anycbm_refuses_rows_of_a_new_checkpoint(linear, is_older, part):
    torch.manual_seed(0)
    net, inputs = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 2)), torch.tensor(VERSIONS).float()
    net[1].bias.data -= net(inputs).median(0).values.detach()
    stack = extract_layers(net, [inputs], "1:input")
    model = AnyCBMClassifier(net[1], **linear).fit(stack, concepts=EDIT["concepts"])
    model = pickle.loads(pickle.dumps(model))
    if is_older:
        vars(model).pop("_last_weights")
    assert find_shortcuts(model, stack, **EDIT).n_sets == 60
    getattr(net[1], part).data[0] += 1
    stack = LayerStack(extract_layers(net, [inputs], "1:input"), concepts=EDIT["concepts"])
    for study in partial(find_shortcuts, **EDIT), audit, intervention_curve, class_rules:
        with pytest.raises(ValueError, match="head is not the one inside this AnyCBM"):
            study(model, stack)
    assert find_shortcuts(model, LayerStack({"1:input": stack["1:input"]}), **EDIT).n_sets == 60


def test_an_anycbm_around_a_head_of_ones_own_takes_the_rows_that_it_was_fitted_on(linear):
    torch.manual_seed(0)
    net, inputs = nn.Sequential(nn.Identity(), nn.Linear(3, 2)), torch.tensor(VERSIONS).float()
    stack = extract_layers(net, [inputs], "1:input")
    model = AnyCBMClassifier(lambda X: X[:, :1] - 2, **linear)
    with pytest.warns(UserWarning, match="does not reproduce the model"):
        model.fit(stack, concepts=EDIT["concepts"])
    assert find_shortcuts(model, stack, **EDIT).table["relied_on"].item()


def test_a_function_that_agreed_with_the_network_in_fit_may_differ_on_other_rows(linear):
    net, inputs = nn.Sequential(nn.Identity(), nn.Linear(3, 2)), torch.tensor(VERSIONS).float()
    net[1].load_state_dict({"weight": torch.eye(3)[:2], "bias": torch.zeros(2)})
    model = AnyCBMClassifier(lambda X: np.where(X[:, 2:] < 9, X[:, :2], -X[:, :2]), **linear)
    model.fit(extract_layers(net, [inputs], "1:input"), concepts=EDIT["concepts"])
    assert find_shortcuts(model, extract_layers(net, [inputs + 20], "1:input"), **EDIT).n_sets == 60


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_logits_that_happen_to_lie_between_0_and_1_are_no_probabilities(n_outputs):
    weights, bias = 0.04 * np.eye(3)[:n_outputs], np.full(n_outputs, 0.4)
    by_function, by_weights = (
        find_shortcuts(head, VERSIONS, task="classification", **EDIT).effects["effect"]
        for head in (lambda X: X @ weights.T + bias, (weights, bias))
    )
    np.testing.assert_allclose(by_function, by_weights)
