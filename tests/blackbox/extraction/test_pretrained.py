import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from skanycbm import extract_layers

transformers = pytest.importorskip("transformers")

TEXTS = ["The soup was cold, but our waiter could not have been kinder.", "Loud.", "Fine food here"]
POOLS = ["mean", "first", "last", "flatten"]
BLOCKS = {"sentence-transformers/all-MiniLM-L6-v2": "encoder.layer", "distilbert/distilgpt2": "h"}


def load(loader, name):
    try:
        return loader.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"needs to download {name}: {error}")


def assert_close(actual, expected):
    # Relative to the layer's scale, since GPT-2 has features in the thousands.
    assert_allclose(actual, expected, atol=2e-5 * float(abs(expected).max()))


def pooled(hidden, pool):
    """One row's (n_tokens, n_features) states, pooled by hand."""
    ways = {"mean": hidden.mean(0), "first": hidden[0], "last": hidden[-1]}
    return ways.get(pool, hidden.flatten()).numpy()


@pytest.fixture(scope="module", params=list(BLOCKS))
def text(request):
    model = load(transformers.AutoModel, request.param)
    tokenizer = load(transformers.AutoTokenizer, request.param)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    with torch.no_grad():
        alone = [tokenizer(text, return_tensors="pt") for text in TEXTS]
        direct = [model(**row, output_hidden_states=True).hidden_states for row in alone]
    return model, tokenizer, direct, BLOCKS[request.param]


@pytest.mark.parametrize("pool", POOLS)
def test_row_is_the_same_alone_padded_and_in_a_direct_pass(text, pool):
    model, tokenizer, direct, _ = text
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    together = extract_layers(model, [batch], "hidden_states", pool=pool)
    assert together.names == [f"hidden_states.{index}" for index in range(7)]
    for row, states in enumerate(direct):
        batch = tokenizer(TEXTS[row], return_tensors="pt")
        alone = extract_layers(model, [batch], "hidden_states", pool=pool)
        for name, hidden in zip(together.names, states, strict=True):
            expected = pooled(hidden[0], pool)
            assert_close(alone[name][0], expected)
            padding = together[name].shape[1] - len(expected)
            assert_close(together[name][row], np.pad(expected, (0, padding)))


def test_hooked_blocks_with_a_forward_that_tokenizes(text):
    model, tokenizer, direct, blocks = text

    def forward(module, texts):
        return module(**tokenizer(texts, padding=True, return_tensors="pt"))

    stack = extract_layers(model.train(), [TEXTS], f"{blocks}.*", forward=forward)
    assert stack.names == [f"{blocks}.{index}" for index in range(6)]
    # GPT-2 normalises its last block's output before listing it.
    for index, name in enumerate(stack.names[:-1], start=1):
        assert_close(stack[name], np.stack([pooled(row[index][0], "mean") for row in direct]))


def test_left_padding_that_shifts_positions_is_refused(text):
    model, tokenizer, _, blocks = text
    batch = tokenizer(TEXTS, padding=True, padding_side="left", return_tensors="pt")
    with pytest.raises(ValueError, match="padding on the left"):
        extract_layers(model, [batch], f"{blocks}.0")


def test_decoder_is_not_pooled_with_the_encoders_mask():
    config = transformers.T5Config(vocab_size=9, d_model=8, d_kv=4, d_ff=8, num_layers=1)
    model, tokens = transformers.T5Model(config).eval(), torch.tensor([[1, 2, 3], [4, 0, 0]])
    batch = {"input_ids": tokens, "attention_mask": tokens > 0, "decoder_input_ids": tokens + 1}
    # The decoder's tokens end as padding would, and no mask says that they are.
    with pytest.raises(ValueError, match="when it runs alone, in 'decoder'"):
        extract_layers(model, [batch], ["decoder", "encoder"])
    stack = extract_layers(model, [batch], ["decoder", "encoder"], check=False)
    with torch.no_grad():
        output = model(**batch)
    assert_close(stack["decoder"], output.last_hidden_state.mean(1).numpy())
    assert_close(stack["encoder"][1], output.encoder_last_hidden_state[1, 0].numpy())


def test_image_is_the_same_alone_batched_and_in_a_direct_pass():
    model = load(transformers.AutoModel, "facebook/dinov2-small")
    images = torch.randn(2, 3, 56, 56, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        direct = model(images, output_hidden_states=True).hidden_states
    for pool in POOLS:
        for batches in ([images], images.split(1)):
            stack = extract_layers(model, batches, "encoder.layer.*", pool=pool)
            for name, hidden in zip(stack.names, direct[1:], strict=True):
                assert_close(stack[name], np.stack([pooled(row, pool) for row in hidden]))
