"""An edit lands where it was fitted: on that module, those rows and those tokens."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from skanycbm import AnyCBMRegressor, ConceptEraser, extract_layers

pytestmark = pytest.mark.filterwarnings(
    "ignore:On held-out rows", "ignore:`gradient_checkpointing_enable` is deprecated"
)
HALVES = {"half": np.arange(120) % 2}


@pytest.fixture(scope="module")
def batch(tokenizer, corpus):
    return tokenizer(corpus.texts, padding=True, return_tensors="pt")


def eraser_of(net, batch, layer, pool="mean"):
    stack = extract_layers(net, [batch], layer, pool=pool, concepts=HALVES, check=False)
    return ConceptEraser(keep_task=False, shrinkage=0.1).fit(stack)


# Modules


@pytest.mark.parametrize("remembered", [True, False])
@pytest.mark.parametrize(("kind", "index"), [("vit", 3), ("mamba", 1), ("mamba", 3), ("rwkv", 1)])
def test_a_hidden_state_is_found_however_the_model_numbers_them(
    tiny, batch, linear, kind, index, remembered
):
    net, name = tiny(kind), f"hidden_states.{index}"
    inputs = {"input_ids": batch["input_ids"][:, :4]}
    if kind == "vit":
        inputs = {"pixel_values": torch.randn(120, 3, 8, 8)}
    stack = extract_layers(net, [inputs], name, concepts=HALVES, check=False)
    X, where = (stack, {}) if remembered else (stack[name], {"layer": name, "pool": "mean"})
    model = AnyCBMRegressor(C=1.0, **linear).fit(X, concepts=HALVES)
    with model.attach(net, **where) as edit, torch.no_grad():
        net(**inputs)
    assert_allclose(edit.concepts, model.transform(X), atol=1e-4)


def test_a_pooled_edit_of_the_heads_input_is_refused_in_generate(tiny, batch):
    """There the head gets only the last token, even without a cache."""
    net, prompt = tiny("llama"), batch["input_ids"][:1, :3]
    options = {"use_cache": False, "output_logits": True, "return_dict_in_generate": True}
    mean, last = (eraser_of(net, batch, "lm_head:input", pool) for pool in ("mean", "last"))
    with mean.attach(net), pytest.raises(ValueError, match="passes it only 1 of 3 tokens"):
        net.generate(prompt, max_new_tokens=1, **options)
    with last.attach(net), torch.no_grad():
        first = net.generate(prompt, max_new_tokens=1, **options).logits[0]
        assert_allclose(first, net(prompt).logits[:, -1], atol=1e-4)


def test_a_network_with_an_edit_refuses_to_be_copied():
    net = nn.Sequential(nn.Linear(4, 4))
    eraser = eraser_of(net, torch.randn(120, 4), "0")
    with eraser.attach(net), pytest.raises(TypeError, match="while an edit is attached"):
        copy.deepcopy(net)
    assert torch.equal(copy.deepcopy(net)[0].weight, net[0].weight)


# Rows


@pytest.mark.parametrize("batch_size", [2, 32])
def test_values_per_row_reach_their_own_texts_through_encode(
    tiny, tokenizer, corpus, linear, tmp_path, batch_size
):
    """`encode` sorts the texts by length before it runs them."""
    sentence_transformers = pytest.importorskip("sentence_transformers")
    tiny("distilbert").save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    net = sentence_transformers.SentenceTransformer(str(tmp_path), device="cpu")
    stack = extract_layers(net, [corpus.texts], "1", concepts=corpus.table[["soup"]])
    model, soup = AnyCBMRegressor(C=1.0, **linear).fit(stack), [1, None, 0, None, None]
    with model.attach(net, {"soup": soup}):
        actual = net.encode(corpus.texts[:5], batch_size=batch_size)
    assert_allclose(actual, model.intervene(stack[:5], {"soup": soup}, residual="keep"), atol=1e-4)
    assert "encode" not in vars(net)


# Gradient checkpointing


@pytest.mark.parametrize("positions", [None, slice(1, -1)])
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradients(tiny, batch, reentrant, positions):
    net = tiny("llama").train()
    eraser = eraser_of(net, batch, "model.layers.0.mlp")
    halves = [{key: values[start::2] for key, values in batch.items()} for start in (0, 1)]

    def gradient():
        net.zero_grad()
        sum(net(**half, use_cache=False).logits.square().mean() for half in halves).backward()
        return net.model.embed_tokens.weight.grad.clone()

    unedited = gradient()
    with eraser.attach(net, positions=positions):
        expected = gradient()
        net.gradient_checkpointing_enable({"use_reentrant": reentrant})
        assert (gradient() - expected).norm() < 1e-4 * (unedited - expected).norm()


def test_removing_an_edit_before_a_checkpointed_backward_is_an_error(tiny, batch):
    net = tiny("llama").train()
    edit = eraser_of(net, batch, "model.layers.0.mlp").attach(net)
    net.gradient_checkpointing_enable({"use_reentrant": True})
    net(**batch, use_cache=False)
    with pytest.raises(RuntimeError, match="Call backward before removing the edit"):
        edit.remove()


# Tokens


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("pool", ["mean", "tokens"])
@pytest.mark.parametrize(
    ("positions", "moved"),
    [
        (slice(1, None), ["-xxx", "-xxxxx"]),
        (slice(-3, -1), ["-xx-", "---xx-"]),
        ([0, -1], ["x--x", "x----x"]),
        (4, ["----", "----x-"]),
        (lambda position: position >= torch.tensor([[3], [2]]), ["---x", "--xxxx"]),
    ],
)
def test_positions_count_a_rows_real_tokens(tiny, tokenizer, batch, positions, moved, pool, side):
    net, texts = tiny("llama"), ["good soup", "the soup was cold"]
    inputs = tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")
    eraser = eraser_of(net, batch, "model.layers.0", pool)

    def state():
        hidden = net(**inputs, output_hidden_states=True).hidden_states[1]
        return hidden[inputs["attention_mask"] == 1].detach()

    before = state()
    with eraser.attach(net):
        everywhere = state()
    with eraser.attach(net, positions=positions):
        actual = state()
    is_moved = torch.tensor([mark == "x" for mark in "".join(moved)])
    assert (everywhere != before).any(1).all()
    assert_array_equal(actual, everywhere.where(is_moved[:, None], before))


def test_generation_can_leave_the_prompt_alone(tiny, tokenizer, corpus, batch, linear):
    net = tiny("gpt2")
    stack = extract_layers(net, [batch], "transformer.h.0", pool="tokens", concepts=HALVES)
    model = AnyCBMRegressor(C=1.0, **linear).fit(stack)
    prompt = tokenizer("the soup", return_tensors="pt")
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}

    def logits(cache):
        return torch.cat(net.generate(**prompt, use_cache=cache, **options).logits)

    plain = logits(True)
    with model.attach(net, {"half": 1}, strength=30, positions=slice(4, None)):
        steered = logits(True)
        assert_allclose(logits(False), steered, atol=1e-4)
    assert_array_equal(steered[0], plain[0])
    assert (steered[1] - plain[1]).abs().max() > 0.01


@pytest.mark.parametrize(
    ("layer", "positions", "message"),
    [
        ("bert.embeddings", "first", "positions='first' is not valid"),
        ("bert.embeddings", slice(0, None, 2), "without a step"),
        ("bert.embeddings", [True, False], "not valid"),
        ("bert.embeddings", lambda position: position, "Return booleans"),
        ("classifier:input", slice(1, None), "no axis of tokens"),
    ],
)
def test_bad_positions_are_refused(tiny, batch, layer, positions, message):
    net = tiny("bert")
    eraser = eraser_of(net, batch, layer)
    with pytest.raises(ValueError, match=message), eraser.attach(net, positions=positions):
        net(**batch)
