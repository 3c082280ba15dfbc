"""Chats, the spans of tokens, and the limits of tokenizers and models."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skanycbm import extract_layers

LAYER = "hidden_states.1"
CHAT = [{"role": "user", "content": "the soup"}, {"role": "assistant", "content": "very cold"}]
TEMPLATE = "{{ bos_token }}{% for message in messages %}{{ message.content }}[SEP]{% endfor %}"


@pytest.fixture(scope="module")
def chatty(tokenizer):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.add_special_tokens({"bos_token": "[CLS]", "sep_token": "[SEP]"})
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def test_a_chat_goes_through_the_template_and_gets_one_opening_token(tiny, chatty):
    net, rendered = tiny("llama"), chatty.apply_chat_template(CHAT, tokenize=False)
    stack = extract_layers(net, [CHAT, "good", rendered], LAYER, tokenizer=chatty, pool="tokens")
    chat = ["[CLS]", "the", "soup", "[SEP]", "very", "cold", "[SEP]"]
    assert stack.tokens["text"].tolist() == [*chat, "[CLS]", "good", "[SEP]", *chat]
    assert stack.tokens["special"].tolist() == [text[0] == "[" for text in stack.tokens["text"]]
    encoded = chatty.apply_chat_template(CHAT, return_tensors="pt", return_dict=True)
    expected = net(**encoded, output_hidden_states=True).hidden_states[1][0].detach()
    for sample in 0, 2:
        assert_allclose(stack[LAYER][stack.groups == sample], expected, atol=1e-5)


def test_a_chat_needs_a_template_and_a_list_around_it(tiny, tokenizer, chatty):
    with pytest.raises(ValueError, match=r"Text 1 is a chat.*Choose a chat model"):
        extract_layers(tiny("llama"), ["good", CHAT], LAYER, tokenizer=tokenizer)
    with pytest.raises(TypeError, match=r"a single chat is \[chat\]"):
        extract_layers(tiny("llama"), CHAT, LAYER, tokenizer=chatty)


def test_a_span_holds_its_tokens_characters(tiny, tokenizer):
    texts = ["very  unkind staff", "é soups"]
    table = extract_layers(tiny("bert"), texts, LAYER, tokenizer=tokenizer, pool="tokens").tokens
    assert table.loc[table["special"], "text"].tolist() == ["[CLS]", "[SEP]"] * 2
    assert table.loc[table["special"], ["start", "end"]].isna().all(axis=None)
    spans = [texts[row.sample][row.start : row.end] for row in table.dropna().itertuples()]
    assert spans == ["very", "un", "kind", "staff", "é", "soup", "s"]


def test_words_cut_off_on_the_left_get_no_row(tiny, tokenizer):
    net, words, from_left = (
        tiny("bert"),
        ["the", "soup", "was", "very", "cold"],
        copy.deepcopy(tokenizer),
    )
    from_left.truncation_side = "left"
    options = {"tokenizer": from_left, "pool": "words"}
    with pytest.warns(UserWarning, match="2 words have no row"):
        cut = extract_layers(
            net, [words], LAYER, max_length=5, concepts={"number": np.arange(5.0)}, **options
        )
    assert cut.tokens["text"].tolist() == words[2:]
    assert cut.tokens["position"].tolist() == cut.concepts["number"].tolist() == [2, 3, 4]
    assert [" ".join(words)[w.start : w.end] for w in cut.tokens.itertuples()] == words[2:]
    assert_allclose(cut[LAYER], extract_layers(net, [words[2:]], LAYER, **options)[LAYER])


def test_robertas_positions_start_after_its_padding_token(tiny, tokenizer):
    net, options = tiny("roberta"), {"tokenizer": tokenizer, "pool": "tokens"}
    with pytest.warns(UserWarning, match="truncated to 39 tokens"):
        assert len(extract_layers(net, ["soup " * 50], LAYER, **options)) == 39
    with pytest.raises(ValueError, match=r"max_length=60 .* has positions for 39"):
        extract_layers(net, ["soup " * 50], LAYER, max_length=60, **options)
