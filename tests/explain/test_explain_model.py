"""`explain_model` on networks whose reasons are known, and on each family."""

import pickle
import re
from unittest.mock import Mock

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from skanycbm import LayerStack, class_rules, explain_model, extract_layers, find_shortcuts
from tests.reading import text_of

ONE_ANSWER = pytest.mark.filterwarnings("ignore:.*(for every fitted row|one observed value)")


@pytest.fixture(scope="module")
def of_words(bag, tokenizer, texts):
    """The truth follows "good", and the network follows "posted" more."""
    net, y = bag({"posted": 6, "good": 2, "bad": -3}), ["good" in text for text in texts]
    options = {"classes": ["<no>", "yes"], "n_concepts": 6, "groups": range(160), "random_state": 0}
    with pytest.warns(UserWarning, match="rows equal another"):
        return explain_model(net, texts, tokenizer=tokenizer, y=y, **options)


def test_a_network_that_ignores_the_word_has_it_in_no_rule(bag, tokenizer, texts, tmp_path):
    net = bag({"good": 4, "bad": -3})
    result = explain_model(
        net, texts, tokenizer=tokenizer, classes=[0, 1], n_concepts=6, path=tmp_path, random_state=0
    )
    saved = LayerStack.open(tmp_path / "layers").concepts
    assert list(saved) == result.table["concept"].tolist() != list(result.stack.concepts)
    assert "posted" in result.dictionary.concept_names_
    assert (
        {"good", "bad"} <= set(result.rules.table["concept"]) <= {"good", "bad", "the", "a", "food"}
    )
    assert result.shortcuts is None


@pytest.mark.filterwarnings("ignore:The head is right")
@pytest.mark.filterwarnings("ignore:.*rows equal another")
def test_the_results_are_those_of_the_steps_taken_apart(of_words, texts):
    result, seed = of_words, of_words.model.random_state
    copies = pd.factorize(np.array(texts))[0]
    np.testing.assert_allclose(result.dictionary.label(result.tokens), result.stack.concepts)
    pd.testing.assert_frame_equal(
        class_rules(result.model, result.stack, groups=copies, random_state=seed).table,
        result.rules.table,
    )
    y = np.where(["good" in text for text in texts], "yes", "<no>")
    apart = find_shortcuts(result.model, result.stack, y, groups=copies, random_state=seed).table
    np.testing.assert_allclose(apart["reliance"], result.shortcuts.table["reliance"], atol=1e-3)
    assert text_of(pickle.loads(pickle.dumps(result))) == text_of(result)


def test_a_conv_nets_square_comes_first_under_the_name_on_offer(spots):
    net = nn.Sequential(*spots.net, nn.Softmax(1)).train()
    candidates = {"spot::red": spots.has[:, 0], "spot::blue": spots.has[:, 1]}
    result = explain_model(net, spots.pictures, candidates=candidates, n_concepts=3, random_state=0)
    assert net.training
    assert result.model.layer_ == "0"
    assert result.table["concept"][0] == "spot: red"
    assert result.rules.fidelity == 1
    assert list(result.edits) == ["spot: red"]


def test_an_mlp_is_explained_by_its_heads_input_and_named_by_its_columns():
    rng = np.random.default_rng(0)
    points = np.tile([[1, 0], [-1, 0], [0, 1], [0, -1]], (50, 1)) + rng.normal(0, 0.1, (200, 2))
    rows = pd.DataFrame(points, columns=["income", "age"])
    net = nn.Sequential(nn.Linear(2, 4, bias=False), nn.ReLU(), nn.Linear(4, 2), nn.LogSoftmax(1))
    net[0].weight.data = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
    net[2].weight.data = torch.tensor([[0, 4.0, 0, 0], [4, 0, 0, 0]])
    result = explain_model(net, rows, n_concepts=4, random_state=0)
    assert result.tokens is None
    assert result.stack.names == ["2:input"]
    assert {"high income", "low income"} <= set(result.dictionary.concept_names_)
    assert result.table[["concept", "verdict"]].values.tolist() == [
        ["income", "cause"],
        ["age", "rides along"],
    ]


@ONE_ANSWER
@pytest.mark.parametrize(
    ("family", "changes", "layer"),
    [
        ("Bert", {}, "bert.encoder.layer.1"),
        ("Roberta", {"num_labels": 3}, "roberta.encoder.layer.1"),
        ("GPT2", {}, "transformer.h.1"),
        ("GPT2", {"pad_token_id": None}, "transformer.h.1"),
        ("ViT", {}, "vit.layernorm"),
        ("ResNet", {}, "resnet.encoder.stages.1"),
    ],
)
@pytest.mark.usefixtures("few_epochs")
def test_each_familys_head_is_found_and_new_inputs_need_two_layers(
    tiny, texts, spots, family, changes, layer
):
    net, reader = tiny(family, **changes)
    inputs = texts[:40] if "tokenizer" in reader else list(spots.pictures[:40])
    result = explain_model(net, inputs, **reader, n_concepts=3, max_passes=150, random_state=0)
    assert result.model.layer_ == layer
    (read,) = reader.values()
    entry = inputs[9] if "tokenizer" in reader else (255 * inputs[9]).round().astype(np.uint8)
    expected = net(**read(entry, return_tensors="pt")).logits.softmax(1).detach()
    ours = result.model.intervene_proba(result.stack[[9]], {}, residual="keep")
    np.testing.assert_allclose(ours, expected, atol=1e-4)
    new = extract_layers(net, inputs[9:10], layer, **reader)
    np.testing.assert_allclose(
        result.model.transform(new), result.model.transform(result.stack[[9]]), atol=1e-3
    )


def test_of_a_thousand_classes_only_those_that_are_reached_get_rules():
    rng, net = np.random.default_rng(0), nn.Sequential(nn.Linear(40, 1000))
    net[0].weight.data = 9 * torch.eye(1000, 40)
    rows = np.eye(40)[np.arange(400) % 40] + rng.normal(0, 0.01, (400, 40))
    result = explain_model(net, rows, n_concepts=40, max_passes=500, random_state=0)
    assert len(result.rules.classes) == 40
    assert result.rules.fidelity > 0.9


@pytest.mark.usefixtures("few_epochs")
def test_a_folder_is_whole_or_absent_and_never_replaced_unasked(spots, tmp_path, monkeypatch):
    path, options = tmp_path / "out", {"n_concepts": 3, "random_state": 0}
    result = explain_model(spots.net, spots.pictures, path=path, **options)
    stack, model = LayerStack.open(path / "layers"), joblib.load(path / "model.joblib")
    np.testing.assert_array_equal(model.transform(stack), result.model.transform(result.stack))
    np.testing.assert_allclose(pd.read_csv(path / "concepts.csv"), stack.concepts, rtol=1e-5)
    assert len(result.tokens) == 16 * 120
    with pytest.raises(FileExistsError, match="earlier explanation"):
        explain_model(spots.net, spots.pictures, path=path, **options)
    before = (path / "report.html").read_bytes()
    monkeypatch.setattr(joblib, "dump", Mock(side_effect=OSError("The disk is full.")))
    with pytest.raises(OSError, match="disk is full"):
        explain_model(spots.net, spots.pictures, path=path, overwrite=True, **options)
    assert [entry.name for entry in tmp_path.iterdir()] == ["out"]
    assert (path / "report.html").read_bytes() == before
    (path / "teaching.db").touch()
    with pytest.raises(FileExistsError, match="holds 'teaching"):
        explain_model(spots.net, spots.pictures, path=path, overwrite=True, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"net": nn.Sequential(nn.AvgPool2d(4))}, "not one row of scores"),
        ({"net": nn.Sequential(nn.Flatten(), nn.Linear(768, 1))}, "task='regression'"),
        ({"net": nn.Sequential(nn.Linear(5, 2))}, "On row 0, the model raised"),
        ({"y": [2, 3] * 60, "task": "multilabel"}, "Give 0 or 1 for each"),
        ({"concepts": np.eye(120)[:, :2], "n_concepts": 3}, "Leave out one or the other"),
        ({"inputs": np.zeros((19, 3, 16, 16))}, "inputs has 19 samples, which is too few"),
        ({"inputs": ["a text"] * 30}, "Pass texts with tokenizer="),
        ({"inputs": np.full((30, 2), np.nan)}, "inputs contains NaN"),
        ({"groups": [0, 1] * 60}, "inputs has 2 groups"),
        ({"y": ["cat"] * 120}, "y has 'cat', which is none of the model's classes"),
        ({"y": [0]}, "there are 120 inputs"),
        ({"classes": ["a"]}, "does not fit the model's 2 outputs"),
        ({"layer": "9"}, "layer is '9', which names no part"),
        ({"n_concepts": "many"}, "n_concepts='many' is not valid"),
        ({"max_passes": -1}, "max_passes=-1 is not valid"),
        ({"reader": 3}, "reader=3 is no encoder"),
        ({"concepts": np.eye(3)}, "concepts has 3 rows"),
    ],
)
def test_mistakes_are_named_before_the_long_pass(spots, change, message):
    arguments, sizes = {"net": spots.net, "inputs": spots.pictures} | change, []
    with (
        arguments["net"].register_forward_pre_hook(lambda _, batch: sizes.append(len(batch[0]))),
        pytest.raises((ValueError, TypeError), match=message),
    ):
        explain_model(**arguments)
    assert sum(sizes) < 20


def test_a_body_alone_is_refused(tiny, texts):
    net, reader = tiny("Bert")
    with pytest.raises(ValueError, match="together with its classifier"):
        explain_model(net.bert, texts, **reader)


@ONE_ANSWER
@pytest.mark.usefixtures("few_epochs")
def test_features_that_come_before_the_scores_are_not_taken_for_classes():
    net = nn.Sequential(nn.Linear(3, 8), nn.Linear(8, 2))
    net[1].register_forward_hook(lambda _, features, logits: (features[0], logits))
    rows = torch.randn(40, 3)
    result = explain_model(net, rows, random_state=0)
    answers = result.model.intervene_proba(result.stack, {}, residual="keep")
    np.testing.assert_allclose(answers, net(rows)[1].softmax(1).detach(), atol=1e-4)


@pytest.mark.usefixtures("few_epochs")
def test_a_quantity_is_explained_under_its_name(bag, tokenizer, texts):
    weights = {"posted": 6, "bad": -3}
    y = np.array([sum(weights.get(word, 0) for word in text.split()) for text in texts]) + 0.25
    options = {"classes": ["stars"], "n_concepts": 6, "random_state": 0}
    result = explain_model(bag(weights), texts, tokenizer=tokenizer, y=y, **options)
    assert result.table[["concept", "class"]][:2].values.tolist() == [
        ["posted", "stars"],
        ["bad", "stars"],
    ]
    np.testing.assert_allclose(
        result.model.intervene(result.stack, {}, residual="keep")[:, 0], y - 0.25, atol=1e-4
    )
    assert result.table["change"][:2].tolist() == pytest.approx([6, -3])
    told = text_of(result)
    assert re.search(r"posted. anywhere changes 100% of the answers \(.*?\) by more than", told)
    assert "Furthest off: stars" in told
    assert "Mistaken" not in told
    assert "misses it by 0.25" in told
    assert "taken as quantities" in told


@pytest.mark.usefixtures("few_epochs")
def test_each_label_is_explained_by_its_own_word(bag, tokenizer, texts):
    net = bag({})
    net.head = nn.Linear(11, 2)
    net.head.weight.data, net.head.bias.data = 6 * torch.eye(11)[[5, 10]], torch.full((2,), -3.0)
    y = pd.DataFrame({"spam": ["posted" in text for text in texts], "kind": True})
    options = {"classes": ["kind", "spam"], "n_concepts": 6, "random_state": 0}
    result = explain_model(net, texts, tokenizer=tokenizer, y=y, **options)
    assert dict(result.table[["concept", "class"]][:2].values) == {"good": "kind", "posted": "spam"}
    n_wrong = sum("good" not in text for text in texts)
    assert f"wrong for {n_wrong} of the 160 inputs" in text_of(result)
    assert "Inputs without “good”" in text_of(result)


class TwoHeads(nn.Module):
    def __init__(self, bag):
        super().__init__()
        self.first, self.second = bag({"posted": 8}), bag({"bad": -4, "the": -1})

    def forward(self, input_ids, attention_mask):
        return self.first(input_ids, attention_mask) + self.second(input_ids, attention_mask) - 2


def test_a_model_of_two_heads_loses_only_its_bottleneck(bag, tokenizer, texts, tmp_path):
    y = ["good" in text for text in texts]
    options = {"y": y, "n_concepts": 6, "path": tmp_path, "random_state": 0}
    result = explain_model(TwoHeads(bag), texts, tokenizer=tokenizer, **options)
    assert result.model is result.rules is None
    assert result.table["concept"][0] == "posted"
    is_right = np.equal(["posted" in text for text in texts], y)
    assert f"wrong for {(~is_right).sum()} of the 160" in text_of(result)
    assert "No single linear layer" in text_of(result)
    assert "model.joblib" not in text_of(result)
    assert not (tmp_path / "model.joblib").exists()


@ONE_ANSWER
@pytest.mark.usefixtures("few_epochs")
def test_a_head_must_give_the_outputs_of_every_input():
    rows, net = np.random.default_rng(0).random((40, 2)), nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    net[0].weight.data, net[0].bias.data, rows[-1] = torch.eye(2), torch.zeros(2), -1
    assert explain_model(net, rows[:-1], n_concepts=2, random_state=0).model is not None
    assert explain_model(net, rows, n_concepts=2, random_state=0).model is None


@pytest.mark.usefixtures("few_epochs")
def test_copies_of_inputs_count_once():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 32, bias=False), nn.Tanh(), nn.Linear(32, 2, bias=False))
    rows = np.random.default_rng(0).normal(size=(30, 8)).repeat(3, axis=0)
    plain, grouped = (
        explain_model(net, rows, groups=groups, n_concepts=3, random_state=0).rules.summary
        for groups in (None, np.arange(90) // 3)
    )
    pd.testing.assert_frame_equal(plain, grouped)


@ONE_ANSWER
@pytest.mark.parametrize("n_steps", [20, 14])
@pytest.mark.usefixtures("few_epochs")
def test_a_one_dimensional_convolutions_concepts_lie_in_its_channels(n_steps):
    body = nn.Conv1d(1, 12, 3), nn.ReLU()
    net = nn.Sequential(*body, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(12, 2))
    signals = np.random.default_rng(0).normal(size=(32, 1, n_steps))
    result = explain_model(net, signals, n_concepts=4, random_state=0)
    np.testing.assert_allclose(result.stack["1"], result.stack["4:input"], atol=1e-5)


@ONE_ANSWER
@pytest.mark.usefixtures("few_epochs")
def test_tables_of_mixed_and_reordered_columns_are_explained():
    rng, net = np.random.default_rng(0), nn.Sequential(nn.Linear(3, 2))
    dummies = pd.get_dummies(pd.DataFrame({"a": rng.normal(size=40), "b": ["x", "y"] * 20}))
    for table in dummies, pd.DataFrame(rng.normal(size=(40, 3)))[[2, 1, 0]]:
        stack = explain_model(net, table, random_state=0).stack
        np.testing.assert_allclose(stack["0:input"], table.to_numpy(float), atol=1e-6)


@pytest.mark.usefixtures("few_epochs")
def test_a_concept_of_a_few_inputs_is_left_out():
    rows, net = np.eye(3)[[0, 1] * 50 + [2] * 3], nn.Sequential(nn.Linear(3, 2, bias=False))
    net[0].weight.data = torch.eye(2, 3)
    result = explain_model(net, rows, n_concepts=3, random_state=0)
    assert len(result.dictionary.concept_names_) == 2
    assert "Left out are 1 more" in text_of(result)


@pytest.mark.usefixtures("few_epochs")
def test_a_mark_that_the_network_uses_is_kept_though_it_is_punctuation(bag, tokenizer):
    texts = [f"the food{'!' * (row % 2)}" for row in range(80)]
    result = explain_model(
        bag({"[UNK]": 4, "the": -2}),
        texts,
        tokenizer=tokenizer,
        classes=[0, 1],
        n_concepts=3,
        random_state=0,
    )
    assert result.table["concept"].tolist() == ["!"], "The words are alike in every input."
