"""`locate`, on networks whose answer is known."""

import numpy as np
import pytest
import torch
from matplotlib import pyplot

from skanycbm import AnyCBMClassifier, ConceptDictionary, ConceptProbe, extract_layers, locate

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "food", "the", "##ish", "!"]


class Bag(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding.from_pretrained(torch.eye(len(WORDS)))

    def forward(self, input_ids, attention_mask, **_):
        return self.embed(input_ids)


@pytest.fixture(scope="module")
def bag():
    transformers = pytest.importorskip("transformers")
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer, net = transformers.BertTokenizer(vocab=vocabulary, model_max_length=12), Bag()
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS[5:9], 3)) for _ in range(80)]
    table = {word: [word in text for text in texts] for word in ("good", "bad")}
    stack = extract_layers(net, texts, "embed", tokenizer=tokenizer, concepts=table)
    return ConceptProbe(C=1.0).fit(stack), net, tokenizer, texts


@pytest.fixture(scope="module")
def colours(squares):
    stack = extract_layers(squares.net, squares.pictures, "0", processor=squares.processor)
    table = {"colour::red": squares.has[:, 0], "colour::blue": squares.has[:, 1]}
    return stack, table, ConceptProbe(C=1.0).fit(stack, table)


def test_a_words_fall_is_that_of_the_probe_on_the_text_without_it(bag):
    probe, net, tokenizer, _ = bag
    located = locate(probe, net, ["the goodish food, bad!", "bad", "!"], tokenizer=tokenizer)
    assert located.words == [["the", "goodish", "food", "bad"], ["bad"], []]
    versions = ["the goodish food, bad!", "the food, bad!"]
    stack = extract_layers(net, versions, "embed", tokenizer=tokenizer)
    whole, without = probe.decision_function(stack)[:, 0]
    assert located.maps[0]["good"][1] == pytest.approx(whole - without, abs=1e-5)
    first = located.table.iloc[0]
    assert first[["word", "place", "start", "end"]].tolist() == ["goodish", 1, 4, 11]
    assert first["reading"] == pytest.approx(probe.transform(stack)[0, 0], abs=1e-6)
    assert located.table["word"].fillna("")[[1, 3, 5]].tolist() == ["bad", "bad", ""]


def test_words_beyond_the_networks_reach_have_no_fall_and_one_warning(bag):
    probe, net, tokenizer, _ = bag
    with pytest.warns(UserWarning, match="1 of 1 texts were truncated") as caught:
        located = locate(probe, net, ["the " * 9 + "bad good good"], tokenizer=tokenizer)
    assert len(caught) == 1
    assert located.maps[0]["bad"].argmax() == 9
    assert located.maps[0]["good"][10:].tolist() == [0, 0]


def test_a_long_pair_gets_one_warning(bag):
    probe, net, tokenizer, _ = bag
    with pytest.warns(UserWarning, match="1 of 1 texts were truncated") as caught:
        locate(probe, net, [("good food", "the " * 20)], tokenizer=tokenizer)
    assert len(caught) == 1


def test_a_probe_of_token_rows_reads_the_strongest_token(bag):
    _, net, tokenizer, texts = bag
    tokens = extract_layers(net, texts, "embed", tokenizer=tokenizer, pool="tokens")
    probe = ConceptProbe(C=1.0).fit(tokens, {"bad": tokens.tokens["text"] == "bad"})
    located = locate(probe, net, ["the food bad the"], tokenizer=tokenizer)
    assert (located.maps[0]["bad"] > 1e-4).tolist() == [False, False, True, False]


@pytest.mark.parametrize("kind", ["probe", "anycbm", "array"])
def test_each_colour_is_found_in_its_own_cell(squares, colours, kind):
    (stack, table, model), options = colours, {"processor": squares.processor, "grid": 8}
    if kind == "anycbm":
        model = AnyCBMClassifier(random_state=0).fit(stack, squares.has[:, 0], concepts=table)
    if kind == "array":
        model, options["layer"] = ConceptProbe(C=1.0).fit(stack["0"], table), "0"
    both = np.flatnonzero(squares.has.all(axis=1))[:4]
    located = locate(
        model, squares.net, [squares.pictures[row] for row in both], "colour", **options
    )
    cells = located.table["top"] // 8 * 4 + located.table["left"] // 12
    assert cells.tolist() == squares.cells[both].ravel().tolist()
    assert located.maps[0]["colour::red"].shape == (8, 8)
    assert located.words is None


def test_the_result_shows_its_marks(bag, squares, colours, tmp_path):
    probe, net, tokenizer, _ = bag
    texts = locate(probe, net, ["<b>the</b> good", "bad the"], tokenizer=tokenizer)
    texts.to_html(tmp_path / "texts.html")
    page = (tmp_path / "texts.html").read_text(encoding="utf-8")
    assert '<mark style="--strength:1.0">good</mark>' in page
    assert "<b>" not in page
    assert "bad" in [label.get_text() for label in texts.plot(inputs=1, concepts="bad").texts]
    pictures = locate(colours[2], squares.net, squares.pictures[:2], processor=squares.processor)
    assert len(pictures.plot().images) == 4
    assert repr(pictures).startswith("Locations: 2 concepts in 2 pictures")
    with pytest.raises(ValueError, match="Pass 0 to 1"):
        pictures.plot(inputs=2)
    pyplot.close("all")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": ConceptDictionary()}, "shows its places in its gallery"),
        ({"model": ConceptProbe()}, "not fitted"),
        ({"model": ConceptProbe(C=1.0).fit(np.eye(3), [0, 1, 1])}, "locate needs layer="),
        ({"concepts": "color"}, "Did you mean 'colour'"),
        ({"inputs": "bird.jpg"}, "is not a list"),
        ({"inputs": []}, "inputs has 0 entries"),
        ({"processor": None}, "either tokenizer= for texts, or processor="),
        ({"processor": None, "tokenizer": len, "inputs": ["a"]}, "not a Hugging Face tokenizer"),
        ({"grid": 2}, "grid=2 is not valid"),
        ({"pool": "words"}, "pass pool='tokens'"),
    ],
)
def test_mistakes_are_named(squares, colours, change, message):
    arguments = {"model": colours[2], "net": squares.net, "inputs": squares.pictures[:1]}
    with pytest.raises((ValueError, TypeError), match=message):
        locate(**arguments | {"processor": squares.processor} | change)


def test_another_network_is_refused(bag):
    probe, _, tokenizer, _ = bag
    other = Bag()
    other.embed.weight.data += 1
    with pytest.raises(ValueError, match="other weights"):
        locate(probe, other, ["good"], tokenizer=tokenizer)


def test_texts_are_cut_as_the_probes_layer_was(bag, tmp_path):
    _, net, tokenizer, texts = bag
    with pytest.warns(UserWarning, match="truncated to 4 tokens"):
        stack = extract_layers(
            net, texts, "embed", tokenizer=tokenizer, max_length=4, path=tmp_path
        )
    probe = ConceptProbe(C=1.0).fit(stack, {"good": ["good" in text.split()[:2] for text in texts]})
    with pytest.warns(UserWarning, match="truncated to 4 tokens"):
        located = locate(probe, net, texts[:9], tokenizer=tokenizer)
    np.testing.assert_allclose(located.table["reading"], probe.transform(stack)[:9, 0], atol=1e-6)
    assert not any(maps["good"][2] for maps in located.maps)
