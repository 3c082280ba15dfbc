"""Extraction from texts, and stacks of token rows."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from skanycbm import (
    AnyCBMClassifier,
    ConceptEraser,
    ConceptProbe,
    LayerStack,
    audit,
    extract_layers,
    find_shortcuts,
    probe_layers,
)

pytestmark = pytest.mark.filterwarnings("ignore:On held-out rows")
LAYER = "bert.encoder.layer.1"


@pytest.fixture(scope="module")
def bert(tiny):
    return tiny("bert")


@pytest.fixture(scope="module")
def tokens(bert, tokenizer, corpus):
    labels = {"concepts": corpus.table, "ids": [f"t{i}" for i in range(120)]}
    return extract_layers(bert, corpus.texts, LAYER, tokenizer=tokenizer, pool="tokens", **labels)


def direct(model, encoded):
    with torch.no_grad():
        return model(**encoded, output_hidden_states=True).hidden_states[2][0].numpy()


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("pool", ["mean", "last", "flatten", "tokens"])
def test_rows_come_back_in_the_texts_order(bert, tokenizer, corpus, pool, on_disk, tmp_path):
    texts, path = corpus.texts[:20], tmp_path / "out" if on_disk else None
    stack = extract_layers(
        bert, texts, LAYER, tokenizer=tokenizer, pool=pool, batch_size=6, path=path
    )
    states = [direct(bert, tokenizer(text, return_tensors="pt")) for text in texts]
    longest = max(part.size for part in states)
    ways = {
        "mean": lambda h: h.mean(0),
        "last": lambda h: h[-1],
        "flatten": lambda h: np.pad(h.ravel(), (0, longest - h.size)),
        "tokens": lambda h: h,
    }
    assert_allclose(stack[LAYER], np.vstack([*map(ways[pool], states)]), atol=2e-5)
    assert (stack.groups is None) == (stack.tokens is None) == (pool != "tokens")


def test_texts_of_a_length_run_together(bert, tokenizer):
    shapes = []
    with bert.bert.embeddings.register_forward_hook(
        lambda _, __, out: shapes.append(tuple(out.shape[:2]))
    ):
        texts = ["soup", "the soup was very cold"] * 2
        extract_layers(bert, texts, LAYER, tokenizer=tokenizer, batch_size=2, check=False)
    assert shapes == [(2, 7), (2, 3)]


def test_the_models_outputs_stay_with_their_rows(bert, tokenizer, corpus):
    stack = extract_layers(bert, corpus.texts, "classifier:input", tokenizer=tokenizer)
    rows, values, _ = stack._outputs
    expected = bert.classifier(torch.tensor(stack["classifier:input"][rows])).detach()
    assert_allclose(values, expected, atol=1e-5)


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_word_is_the_mean_of_its_pieces(bert, tokenizer, corpus, on_disk, tmp_path):
    words, path = corpus.words[:20], tmp_path / "out" if on_disk else None
    stack = extract_layers(
        bert, words, LAYER, tokenizer=tokenizer, pool="words", batch_size=6, path=path
    )
    expected = []
    for text in words:
        encoded = tokenizer(text, is_split_into_words=True, return_tensors="pt")
        states, owners = direct(bert, encoded), np.array(encoded.word_ids())
        expected += [states[owners == word].mean(0) for word in range(len(text))]
    assert_allclose(stack[LAYER], expected, atol=2e-5)
    lines = [[i, j, word] for i, text in enumerate(words) for j, word in enumerate(text)]
    assert stack.tokens[["sample", "position", "text"]].to_numpy().tolist() == lines


def test_token_rows_know_their_sample_and_text(tokens, tokenizer, corpus):
    pieces = [["[CLS]", *tokenizer.tokenize(text), "[SEP]"] for text in corpus.texts]
    assert tokens.tokens["text"].tolist() == [piece for text in pieces for piece in text]
    assert_array_equal(tokens.groups, np.repeat(range(120), [*map(len, pieces)]))
    assert tokens.ids.tolist() == [f"t{sample}" for sample in tokens.groups]
    assert_array_equal(tokens.concepts["length"], corpus.table["length"][tokens.groups])
    assert "from 120 samples" in repr(tokens)


def test_ready_batches_give_token_rows_without_text(bert, tokenizer, corpus, tokens):
    batches = [
        tokenizer(corpus.texts[start : start + 50], padding=True, return_tensors="pt")
        for start in (0, 50, 100)
    ]
    stack = extract_layers(bert, batches, LAYER, pool="tokens", concepts=corpus.table)
    assert_allclose(stack[LAYER], tokens[LAYER], atol=2e-5)
    assert stack.tokens.iloc[:, :2].equals(tokens.tokens.iloc[:, :2])
    assert stack.tokens["text"].isna().all()


def test_token_rows_survive_slicing_saving_and_pickling(tokens, tmp_path):
    rows = np.flatnonzero(tokens.groups % 3 == 1)[::-1]
    tokens.save(tmp_path / "whole")
    tokens[rows].save(tmp_path / "part")
    tokens[rows].save(tmp_path / "part", overwrite=True)
    parts = (
        tokens[rows],
        LayerStack.open(tmp_path / "whole")[rows],
        LayerStack.open(tmp_path / "part"),
    )
    for part in (*parts, *map(pickle.loads, map(pickle.dumps, parts))):
        assert part.tokens.equals(tokens.tokens.iloc[rows].reset_index(drop=True))
        assert_array_equal(part.ids, tokens.ids[rows])
        assert part._extracted[LAYER]["pool"] == "tokens"


def test_a_layer_may_be_called_tokens(tmp_path):
    net = torch.nn.ModuleDict({"tokens": torch.nn.Linear(3, 2)})
    x = torch.randn(4, 5, 3)
    options = {"pool": "tokens", "forward": lambda m, x: m["tokens"](x), "path": tmp_path / "out"}
    stack = extract_layers(net, [x], "tokens", **options)
    assert_allclose(stack["tokens"], net["tokens"](x).detach().flatten(0, 1))


def test_a_damaged_token_file_is_refused(tokens, tmp_path):
    tokens.save(tmp_path / "out")
    np.save(tmp_path / "out/tokens.npy", np.full((len(tokens), 3), 500))
    with pytest.raises(ValueError, match=r"tokens\.npy does not describe"):
        LayerStack.open(tmp_path / "out")


def test_values_per_sample_equal_the_same_repeated(tokens, corpus, linear):
    y, weights = corpus.table["soup"].to_numpy(), np.linspace(1, 2, 120)
    types, samples = {"concept_types": {"length": "continuous"}}, tokens.groups
    bare, table = tokens[LAYER], corpus.table.drop(columns="soup")
    repeated = table.iloc[samples].reset_index(drop=True)
    short = AnyCBMClassifier(**linear, **types).fit(tokens, y, weights, concepts=table)
    long = AnyCBMClassifier(**linear, **types).fit(
        bare, y[samples], weights[samples], concepts=repeated, groups=samples
    )
    assert_allclose(short.predict_proba(tokens), long.predict_proba(bare), atol=1e-6)
    corrected = long.intervene_proba(bare, dict(repeated))
    for arguments in [dict(table)], [table.notna(), table]:
        assert_allclose(short.intervene_proba(tokens, *arguments), corrected, atol=1e-6)
    assert short.score(tokens, y) == long.score(bare, y[samples])
    ours = audit(short, tokens, table, y, random_state=0)
    theirs = audit(long, bare, repeated, y[samples], groups=samples, random_state=0)
    assert_allclose(ours.table["low"], theirs.table["low"], atol=1e-4)
    actual = find_shortcuts(short, tokens, y, concepts=table, random_state=0).table
    expected = find_shortcuts(
        long, bare, y[samples], concepts=repeated, groups=samples, random_state=0
    )
    assert_allclose(actual["p_value"], expected.table["p_value"])
    erasers = [
        ConceptEraser("mood", **types).fit(*given, concepts=concepts)
        for *given, concepts in ((tokens, y, table), (bare, y[samples], repeated))
    ]
    assert_allclose(erasers[0].directions_, erasers[1].directions_)


def test_a_subset_takes_values_for_its_own_samples_or_for_all(tokens, corpus):
    part, soup = tokens[np.arange(120) >= 60], corpus.table[["soup"]]
    expected = soup["soup"].to_numpy()[part.groups]
    for table in soup, soup[60:]:
        assert_array_equal(LayerStack(part, concepts=table).concepts["soup"], expected)
    with pytest.raises(
        ValueError, match=r"concepts has 59 rows, but X has \d+ rows from 60 samples"
    ):
        ConceptProbe().fit(part, concepts=soup[61:])


def test_a_study_keeps_a_samples_tokens_together(tokens):
    noise = np.random.default_rng(0).random((120, 1)) < 0.5
    study = probe_layers(tokens, noise, random_state=0)
    given = probe_layers(tokens[LAYER], noise[tokens.groups], groups=tokens.groups, random_state=0)
    assert study.n_groups == 120
    assert_allclose(study.table[["score", "low"]], given.table[["score", "low"]])
    assert probe_layers(tokens, noise, groups=np.arange(120) // 2).n_groups == 60


def test_a_table_by_id_in_another_order_is_refused(tokens, corpus):
    table = corpus.table.set_axis(pd.unique(tokens.ids))
    assert LayerStack(tokens, concepts=table, ids=tokens.ids).concepts.equals(tokens.concepts)
    with pytest.raises(ValueError, match="another order"):
        LayerStack(tokens, concepts=table[::-1])
    with pytest.raises(ValueError, match="ids repeats"):
        LayerStack(tokens, ids=["same"] * 120)


def test_truncation_is_counted_and_labels_follow_it(bert, tokenizer):
    words = [["soup"] * 50, ["good", "soup"], ["bad"] * 39]
    with pytest.warns(UserWarning, match="2 of 3 texts were truncated to 40 tokens"):
        extract_layers(bert, map(" ".join, words), LAYER, tokenizer=tokenizer)
    options = {"pool": "words", "max_length": 5, "concepts": {"number": np.arange(91.0)}}
    with pytest.warns(UserWarning, match="83 words have no row"):
        stack = extract_layers(bert, words, LAYER, tokenizer=tokenizer, **options)
    assert stack.concepts["number"].tolist() == [0, 1, 2, 50, 51, 52, 53, 54]


def test_memory_does_not_grow_with_the_texts(bert, tokenizer, corpus, tmp_path):
    def peak(copies):
        tracemalloc.start()
        options = {"tokenizer": tokenizer, "pool": "words", "path": tmp_path / str(copies)}
        stack = extract_layers(bert, corpus.words * copies, "hidden_states", **options)
        n_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return n_bytes, len(stack) * 16 * 4 * 4

    peak(1)
    (small, _), (large, stored) = peak(3), peak(12)
    assert large - small < 0.1 * stored


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("the soup", {}, r"is a str.*\[text\]"),
        (["soup", None], {}, "Text 1 is None"),
        ([["the", "soup"]], {}, "list of strings"),
        (["the soup"], {"pool": "words"}, r"text\.split\(\)"),
        ([["the"], []], {"pool": "words"}, "Text 1 is"),
        ([["the", " ", "soup"]], {"pool": "words"}, "Word 1 of text 0, ' ', has no tokens"),
        ([], {}, "no texts"),
        (["soup"], {"batch_size": 0}, "batch_size=0"),
        (["soup"], {"tokenizer": "bert"}, "AutoTokenizer"),
        (["soup"], {"tokenizer": None}, "pass tokenizer="),
        ([["soup"]], {"tokenizer": None, "pool": "words"}, "needs tokenizer="),
        (["soup"], {"pool": "tokens", "layers": "classifier"}, "'classifier'.*no axis of tokens"),
        (["soup"], {"pool": "tokens", "concepts": [0, 1]}, "2 rows.*1 samples with 3 rows"),
    ],
)
def test_bad_texts_are_refused(bert, tokenizer, texts, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        extract_layers(bert, texts, **{"layers": LAYER, "tokenizer": tokenizer} | options)


def test_layers_with_different_tokens_are_refused():
    net = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.Conv2d(2, 2, 3))
    with pytest.raises(ValueError, match="'0' has 32 tokens in a batch and '1' has 8"):
        extract_layers(net, [torch.rand(2, 1, 6, 6)], ["0", "1"], pool="tokens")
