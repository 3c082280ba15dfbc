"""Row i of a layer is what the model computes for sample i unpadded, or there is a warning."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, LayerStack, extract_layers

pytestmark = pytest.mark.filterwarnings("ignore:.*nested tensor")

TINY = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
TOKENS = torch.tensor(
    [[3, 4, 5, 6, 7, 8], [7, 8, 0, 0, 0, 0], [9, 5, 3, 0, 0, 0], [4, 9, 9, 3, 5, 0]]
)
MASK = (TOKENS > 0).long()
ALONE = "gives another vector when it runs alone"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def hf():
    return pytest.importorskip("transformers")


class Net(nn.Module):
    """Its forward pass is any function of its parts and its inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def assert_rows_as_alone(model, batch, singles, layers, **options):
    """`singles` are the same samples, one to a batch and unpadded, so no mask matters there."""
    actual = extract_layers(model, [batch], layers, **options)
    expected = extract_layers(model, singles, layers, **options)
    assert actual.names == expected.names
    for name in actual.names:
        assert_allclose(actual[name], expected[name], atol=1e-4, err_msg=name)


def unpadded(tokens=TOKENS):
    return [row[row > 0][None] for row in tokens]


@pytest.mark.parametrize("pool", ["mean", "last"])
@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("norm_first", [False, True])
def test_torchs_padding_mask(norm_first, batch_first, pool):
    def run(net, tokens):
        hidden = net.embed(tokens)
        hidden = hidden if batch_first else hidden.transpose(0, 1)
        return net.encoder(hidden, src_key_padding_mask=tokens == 0)

    block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first, norm_first=norm_first)
    encoder = nn.TransformerEncoder(block, 2, enable_nested_tensor=batch_first and not norm_first)
    model = Net(run, embed=nn.Embedding(10, 8), encoder=encoder)
    square = torch.vstack([TOKENS, TOKENS[1:3]])
    layers = ["embed", "encoder.layers.0.linear1", "encoder.layers.1", "encoder"]
    assert_rows_as_alone(model, square, unpadded(square), layers, pool=pool)
    direct = model.eval()(unpadded()[1]).detach().reshape(2, 8)
    actual = extract_layers(model, [square], "encoder", pool=pool)["encoder"][1]
    assert_allclose(actual, direct.mean(0) if pool == "mean" else direct[-1], atol=1e-4)


def test_torchs_encoder_decoder_has_a_mask_for_each_side():
    def run(net, src, tgt):
        masks = {"src_key_padding_mask": src == 0, "memory_key_padding_mask": src == 0}
        return net.out(net.core(net.a(src), net.b(tgt), tgt_key_padding_mask=tgt == 0, **masks))

    core = nn.Transformer(8, 2, 1, 1, 8, batch_first=True)
    model = Net(run, a=nn.Embedding(10, 8), b=nn.Embedding(10, 8), core=core, out=nn.Linear(8, 3))
    singles = [{"src": s, "tgt": t} for s, t in zip(unpadded(), unpadded()[::-1], strict=True)]
    batch = {"src": TOKENS, "tgt": TOKENS.flip(0)}
    assert_rows_as_alone(model, batch, singles, ["a", "core.encoder", "core.decoder", "out"])


def test_a_mask_that_a_wrapper_renames_or_builds(hf):
    def run(net, ids):
        return net.after(net.bert(ids, attention_mask=(ids > 0).long()).last_hidden_state)

    model = Net(run, bert=hf.BertModel(hf.BertConfig(vocab_size=10, **TINY)), after=nn.Tanh())
    layers = ["bert.embeddings", "bert.encoder.layer.1", "after"]
    assert_rows_as_alone(model, {"ids": TOKENS}, [{"ids": row} for row in unpadded()], layers)


def tower():
    def run(net, tokens):
        return net.norm(net.encoder(net.embed(tokens), src_key_padding_mask=tokens == 0))

    encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return Net(run, embed=nn.Embedding(10, 8), encoder=encoder, norm=nn.LayerNorm(8))


def test_each_of_torchs_towers_has_its_own_mask():
    model = Net(lambda net, a, b: (net.a(a), net.b(b)), a=tower(), b=tower())
    singles = [{"a": a, "b": b} for a, b in zip(unpadded(), unpadded()[::-1], strict=True)]
    assert_rows_as_alone(model, {"a": TOKENS, "b": TOKENS.flip(0)}, singles, ["a.*", "b.*", "b"])


@pytest.mark.parametrize("dtype", [torch.long, torch.bool, torch.float32, None])
def test_each_bert_tower_has_its_own_mask(hf, dtype):
    towers = {name: hf.BertModel(hf.BertConfig(vocab_size=10, **TINY)) for name in "ab"}
    model = Net(lambda net, a, b: (net.a(**a), net.b(**b)), **towers)
    other = TOKENS.flip(0) if dtype else TOKENS[[0] * 4]
    second = {"input_ids": other, "token_type_ids": 0 * other}
    second |= {"attention_mask": (other > 0).to(dtype)} if dtype else {}
    singles = [
        {"a": {"input_ids": a}, "b": {"input_ids": b}}
        for a, b in zip(unpadded(), unpadded(other), strict=True)
    ]
    batch = {"a": {"input_ids": TOKENS, "attention_mask": MASK}, "b": second}
    assert_rows_as_alone(model, batch, singles, ["*.embeddings", "*.encoder.layer.1"])


@pytest.mark.parametrize("rewrite", [lambda m: m == 0, lambda m: m * 1e4 - 1e4, lambda m: m - 1.0])
def test_a_mask_rewritten_for_attention_changes_nothing(rewrite):
    class Block(nn.Module):
        def forward(self, hidden, attention_mask):
            return hidden

    def run(net, ids, attention_mask):
        return net.block(net.embed(ids), rewrite(attention_mask))

    model, ids = Net(run, embed=nn.Embedding(10, 4), block=Block()), TOKENS[1:]
    singles = [{"ids": row, "attention_mask": (row > 0).long()} for row in unpadded(ids)]
    assert_rows_as_alone(model, {"ids": ids, "attention_mask": MASK[1:]}, singles, "block")


def test_lengths_that_make_a_triangle_are_still_padding():
    tokens = torch.randint(1, 10, (4, 4)).tril()
    assert_rows_as_alone(tower(), tokens, unpadded(tokens), "*")


def test_a_triangle_is_padding_to_a_wrapped_bert(hf):
    bert = hf.BertModel(hf.BertConfig(vocab_size=10, **TINY))
    model = Net(lambda net, ids: net.bert(ids, attention_mask=ids > 0), bert=bert)
    tokens = torch.randint(1, 10, (4, 4)).tril()
    assert_rows_as_alone(model, tokens, unpadded(tokens), "bert.encoder")
    with pytest.raises(ValueError, match="nothing to pool"):
        extract_layers(model, [tokens.tril(-1)], "bert.encoder")


def test_an_empty_row_is_refused_with_torchs_mask():
    with pytest.raises(ValueError, match=r"key_padding_mask is True for all.*nothing to pool"):
        extract_layers(tower(), [TOKENS, TOKENS.tril(-1)], "embed")


@pytest.mark.parametrize("n_queries", [5, 6])
def test_a_key_mask_is_not_for_the_queries(n_queries):
    def run(net, tokens, queries):
        keys = net.embed(tokens)
        return net.out(net.attend(net.ask(queries), keys, keys, key_padding_mask=tokens == 0)[0])

    parts = {"embed": nn.Embedding(10, 8), "ask": nn.Linear(8, 8), "out": nn.Tanh()}
    model = Net(run, attend=nn.MultiheadAttention(8, 2, batch_first=True), **parts)
    queries = torch.randn(4, n_queries, 8)
    singles = [{"tokens": t, "queries": q[None]} for t, q in zip(unpadded(), queries, strict=True)]
    assert_rows_as_alone(model, {"tokens": TOKENS, "queries": queries}, singles, "*")


@pytest.mark.parametrize("pool", ["mean", "last"])
def test_a_decoder_of_the_shifted_source_has_its_padding(hf, pool):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    model = hf.T5ForSequenceClassification(
        hf.T5Config(vocab_size=10, decoder_start_token_id=0, **sizes)
    )
    tokens = TOKENS.scatter(1, MASK.sum(1, keepdim=True) - 1, model.config.eos_token_id)
    singles = [{"input_ids": row} for row in unpadded(tokens)]
    batch = {"input_ids": tokens, "attention_mask": MASK}
    assert_rows_as_alone(model, batch, singles, "transformer.decoder.block.0", pool=pool)


@pytest.mark.parametrize("length", [5, 6], ids=["as many tokens as patches", "more"])
def test_clips_images_do_not_get_the_texts_mask(hf, length):
    text = {"vocab_size": 10, "bos_token_id": 1, "eos_token_id": 2, **TINY}
    vision = {"image_size": 8, "patch_size": 4, **TINY}
    model = hf.CLIPModel(hf.CLIPConfig(text_config=text, vision_config=vision, projection_dim=4))
    tokens, images = TOKENS[:, :length], torch.randn(4, 3, 8, 8)
    batch = {"input_ids": tokens, "attention_mask": MASK[:, :length], "pixel_values": images}
    singles = [
        {"input_ids": row, "pixel_values": image[None]}
        for row, image in zip(unpadded(tokens), images, strict=True)
    ]
    assert_rows_as_alone(model, batch, singles, ["*.embeddings", "*.encoder.layers.0"])


def test_padding_that_longformer_adds_itself(hf):
    model = hf.LongformerModel(hf.LongformerConfig(vocab_size=10, attention_window=32, **TINY))
    batch = {"input_ids": TOKENS, "attention_mask": MASK}
    hidden = model.eval()(**batch).last_hidden_state.detach()
    actual = extract_layers(model, [batch], "encoder.layer.1")["encoder.layer.1"]
    assert_allclose(actual[:2], [hidden[0].mean(0), hidden[1, :2].mean(0)], atol=1e-4)


@pytest.mark.parametrize("target", ["mask", "labels", "unpadded"])
def test_a_decoder_never_gets_the_encoders_mask(hf, target):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    model = hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=10, decoder_start_token_id=0, **sizes)
    )
    out = TOKENS[[0] * 4] if target == "unpadded" else TOKENS.flip(0)
    key = "labels" if target == "labels" else "decoder_input_ids"
    batch = {"input_ids": TOKENS, "attention_mask": MASK, key: out}
    if target == "mask":
        batch["decoder_attention_mask"] = (out > 0).long()
    elif target == "labels":
        batch["labels"] = out.masked_fill(out == 0, -100)
    singles = [{"input_ids": a, key: b} for a, b in zip(unpadded(), unpadded(out), strict=True)]
    assert_rows_as_alone(model, batch, singles, ["encoder", "decoder.block.0", "lm_head:input"])


@pytest.mark.parametrize("pool", ["mean", "last"])
@pytest.mark.parametrize("batch_first", [True, False])
def test_packed_sequences(pool, batch_first):
    def run(net, tokens):
        pack = nn.utils.rnn.pack_padded_sequence
        return net.lstm(pack(net.embed(tokens), (tokens > 0).sum(1), True, False))[1][0][-1]

    model = Net(run, embed=nn.Embedding(10, 4), lstm=nn.LSTM(4, 5, batch_first=batch_first))
    assert_rows_as_alone(model, TOKENS, unpadded(), ["lstm:input", "lstm"], pool=pool)
    last = extract_layers(model, [TOKENS], "lstm", pool="last")["lstm"]
    assert_allclose(last, model(TOKENS).detach(), atol=1e-6)


@pytest.mark.parametrize("layers", ["hidden_states", ["feature_projection", "encoder.layers.0"]])
def test_padded_audio(hf, layers):
    convolutions = {"conv_dim": (8, 8), "conv_stride": (4, 2), "conv_kernel": (8, 4)}
    options = {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    options |= {"feat_extract_norm": "layer", "do_stable_layer_norm": True}
    model = hf.Wav2Vec2Model(hf.Wav2Vec2Config(**convolutions, **options, **TINY))
    mask = (torch.arange(400) < torch.tensor([[240], [400]])).long()
    audio = torch.randn(2, 400) * mask
    singles = [{"input_values": audio[:1, :240]}, {"input_values": audio[1:]}]
    assert_rows_as_alone(model, {"input_values": audio, "attention_mask": mask}, singles, layers)
    with pytest.raises(ValueError, match=ALONE):
        extract_layers(model, [{"input_values": audio}], layers)


def test_whisper_skips_the_frames_that_its_mask_marks(hf):
    sizes = {"d_model": 8, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 8}
    config = hf.WhisperConfig(num_mel_bins=4, max_source_positions=10, **sizes)
    model = hf.models.whisper.modeling_whisper.WhisperEncoder(config).eval()
    mask = (torch.arange(20) < torch.tensor([[8], [20]])).long()
    batch = {"input_features": torch.randn(2, 4, 20), "attention_mask": mask}
    hidden = model(**batch).last_hidden_state.detach()
    actual = extract_layers(model, [batch], "layer_norm")["layer_norm"]
    assert_allclose(actual, [hidden[0, :4].mean(0), hidden[1].mean(0)], atol=1e-5)


@pytest.mark.parametrize("route", ["texts", "encode", "normalised", "tokens"])
def test_sentence_transformers_keep_their_order(hf, tmp_path, route):
    library = pytest.importorskip("sentence_transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    hf.BertTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    config = hf.BertConfig(vocab_size=len(words), initializer_range=0.5, **TINY)
    hf.BertModel(config).save_pretrained(tmp_path)
    model = library.SentenceTransformer(str(tmp_path), device="cpu")
    texts = ["a", "b c d e f", "g h", "a b c"]
    batch = (
        model.tokenizer(texts, padding=True, return_tensors="pt") if route == "tokens" else texts
    )
    forward = {
        "encode": lambda module, texts: module.encode(texts),
        "normalised": lambda module, texts: module.encode(texts, normalize_embeddings=True),
    }.get(route)
    block = next(name for name, _ in model.named_modules() if name.endswith("encoder.layer.1"))
    stack = extract_layers(model, [batch], [block, "0", "1"], forward=forward)
    for name in stack.names:
        assert_allclose(stack[name], model.encode(texts), atol=1e-4)


def test_token_ids_give_way_to_vectors_or_are_flagged():
    def run(net, features):
        return net.out(features | {"vectors": net.embed(features["input_ids"])})

    model, full = Net(run, embed=nn.Embedding(10, 4), out=nn.Identity()), TOKENS[:1]
    stack = extract_layers(model, [{"features": {"input_ids": full}}], "out")
    assert_allclose(stack["out"], model.embed(full).mean(1).detach(), atol=1e-6)
    with pytest.raises(ValueError, match="'embed:input' holds whole numbers that look like token"):
        extract_layers(model, [{"features": {"input_ids": full}}], "embed:input")


FAULTS = {
    "unseen padding": (lambda net, x: net.out(net.embed(x)), TOKENS),
    "zero frames": (lambda net, x: net.out(x + 1), torch.rand(4, 6, 3) * MASK[..., None]),
    "channels first": (
        lambda net, x: net.out(x.transpose(1, 2)),
        torch.rand(4, 2, 60) * MASK.repeat_interleave(10, 1)[:, None],
    ),
    "padded with the first token": (
        lambda net, x: net.out(net.embed(x)),
        nn.functional.pad(TOKENS, (1, 0)),
    ),
    "tokens first": (lambda net, x: net.out(x.transpose(0, 1)), torch.rand(6, 6, 3)),
    "reordered": (lambda net, x: net.out(x.flip(0)), torch.rand(5, 3)),
    "sorted": (lambda net, x: net.out(x[x[:, 0].argsort()]), torch.linspace(1, 0, 8).reshape(4, 2)),
    "random": (lambda net, x: net.out(x + torch.randn_like(x)), torch.rand(5, 3)),
}


@pytest.mark.parametrize(("run", "batch"), FAULTS.values(), ids=FAULTS)
def test_the_self_check_refuses_rows_that_are_not_their_own(run, batch):
    model = Net(run, embed=nn.Embedding(10, 4), out=nn.Identity())
    with pytest.raises(ValueError, match=ALONE):
        extract_layers(model, [batch] * 3, "out")
    extract_layers(model, [batch], "out", check=False)


def ending_in(filler, batch, rows, length):
    batch[rows, -length:] = filler
    return batch


UNPADDED = {
    "sparse series": lambda: torch.rand(32, 100, 1) * (torch.rand(32, 100, 1) < 0.1),
    "a margin": lambda: ending_in(0, torch.rand(8, 28, 28), slice(None), 2),
    "a last step of zeros": lambda: ending_in(0, torch.rand(2, 10, 3), 1, 1),
    "a repeated id": lambda: ending_in(9, torch.randint(9, (16, 5)), 2, 2),
}


@pytest.mark.parametrize("make", UNPADDED.values(), ids=UNPADDED)
def test_data_that_ends_like_padding_passes_quietly(make):
    model, batch = nn.Sequential(nn.Identity()), make()
    model = model if batch.is_floating_point() else nn.Sequential(nn.Embedding(10, 4))
    assert_allclose(extract_layers(model, [batch], "0")["0"], model(batch).mean(1).detach(), 1e-5)


def test_dynamic_quantisation_passes_quietly():
    with pytest.warns((DeprecationWarning, UserWarning), match="deprecated"):
        model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(8, 8)), {nn.Linear})
    extract_layers(model, [torch.rand(8, 8) + 20], "0")


@pytest.mark.parametrize("wrap", [list, np.array, pd.Series, lambda t: pd.DataFrame({"text": t})])
def test_sorted_texts_are_noticed_in_any_container(wrap):
    def forward(module, batch):
        return module(torch.tensor(sorted([-float(len(text))] for text in np.ravel(batch))))

    batch = wrap(["aaaa", "b", "ccc", "dd"])
    with pytest.raises(ValueError, match=ALONE):
        extract_layers(nn.Sequential(nn.Identity()), [batch], "0", forward=forward)


def test_the_error_does_not_ask_for_a_mask_that_was_passed():
    def run(net, ids, attention_mask):
        return net.out(net.embed(ids).mean(1))

    model = Net(run, embed=nn.Embedding(10, 4), out=nn.Identity())
    with pytest.raises(ValueError, match="padding that the model lets through") as caught:
        extract_layers(model, [{"ids": TOKENS, "attention_mask": MASK}], "out")
    assert "Pass the mask" not in str(caught.value)


def test_the_check_waits_for_a_batch_that_can_show_the_fault():
    calls = []
    model = Net(lambda net, x: calls.append(len(x)) or net.embed(x), embed=nn.Embedding(10, 4))
    full = TOKENS[[0, 0, 0]]
    with pytest.raises(ValueError, match=ALONE):
        extract_layers(model, [TOKENS[:1], full, full, TOKENS, TOKENS], "embed")
    assert calls == [1, 3, 2, 3, 4, 2]


@pytest.mark.parametrize(
    ("run", "batch"),
    [
        (lambda net, x: net.out(x.mean((2, 3), keepdim=True).squeeze()), torch.rand(5, 3, 2, 2)),
        (lambda net, x: net.out(x @ torch.ones(4, 2)), torch.eye(4).tril()),
        (lambda net, x: net.out(net.embed(x)), torch.tensor([[1, 0, 2, 0, 0], [0, 3, 1, 2, 0]])),
        (lambda net, x: net.out(x.view(5, 3)), torch.rand(5, 3)),
        (lambda net, x: net.out(x.bfloat16() * 3), torch.rand(5, 3)),
    ],
    ids=["squeeze", "trailing zeros", "zero as a token", "one batch size", "bfloat16"],
)
def test_sound_models_pass_quietly_and_keep_their_random_numbers(run, batch):
    model, state = Net(run, embed=nn.Embedding(10, 4), out=nn.Identity()), torch.get_rng_state()
    assert len(extract_layers(model, [batch], "out")) == len(batch)
    assert torch.equal(torch.get_rng_state(), state)


def test_an_explicit_channel_axis_wins():
    model, x = nn.Sequential(nn.Linear(4, 9)), torch.rand(2, 3, 4)
    assert_allclose(
        extract_layers(model, [x], "0", channel_axis=1)["0"], model(x).mean(2).detach(), 1e-5
    )


def test_two_threads_share_a_module():
    model, barrier = nn.Sequential(nn.Dropout(0.5)), threading.Barrier(2, timeout=20)

    def extract(value):
        def batches():
            for _ in range(3):
                barrier.wait()
                yield torch.full((4, 8), value)

        return extract_layers(model, batches(), "0")["0"]

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(extract, [1.0, 3.0])
    assert_array_equal(first, np.ones((12, 8)))
    assert_array_equal(second, 3 * first)
    assert model.training


@pytest.mark.parametrize("whose", ["a server's", "ours"])
def test_a_pass_on_another_thread_during_forward(whose):
    model, x = nn.Sequential(nn.Linear(3, 2)), torch.rand(8, 3)

    def forward(module, batch):
        if whose == "ours":
            return pool.submit(module, batch).result()
        pool.submit(module, torch.ones(5, 3)).result()
        return module(batch)

    with ThreadPoolExecutor(1) as pool:
        actual = extract_layers(model, x.split(4), "0", forward=forward)
    assert_allclose(actual["0"], model(x).detach(), atol=1e-6)


def test_a_compiled_model_that_has_run():
    net, x = nn.Sequential(nn.Linear(4, 6), nn.ReLU()).eval(), torch.randn(8, 4)
    model = torch.compile(net, backend="eager")
    with torch.no_grad():
        model(x)
        assert_allclose(
            extract_layers(model, [x], "_orig_mod.0")["_orig_mod.0"], net[0](x), atol=1e-6
        )


def test_hidden_states_leave_the_model_fit_to_pickle(hf):
    model = hf.BertModel(hf.BertConfig(vocab_size=10, **TINY))
    extract_layers(model, [{"input_ids": TOKENS, "attention_mask": MASK}], "hidden_states")
    for same in pickle.loads(pickle.dumps(model)), model:
        assert len(same(TOKENS, output_hidden_states=True).hidden_states) == 3


@pytest.mark.parametrize(
    ("family", "wrong", "right"),
    [
        ("GPT2", ("score:input", "mean"), ("score:input", "last")),
        ("Roberta", ("classifier:input", "mean"), ("classifier.out_proj:input", "mean")),
    ],
)
def test_fit_notices_a_head_that_is_not_the_model(hf, linear, tmp_path, family, wrong, right):
    tokens = {"vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    config = getattr(hf, f"{family}Config")(initializer_range=0.3, **tokens, **TINY)
    net = getattr(hf, f"{family}ForSequenceClassification")(config).eval()
    mask = (torch.arange(8) < torch.randint(3, 9, (300, 1))).long()
    batch = {"input_ids": torch.randint(5, 50, mask.shape) * mask, "attention_mask": mask}
    concepts, head = (
        batch["input_ids"][:, :2] > 25,
        net.get_submodule(right[0].removesuffix(":input")),
    )
    with torch.no_grad():
        if head.bias is not None:
            head.bias -= net(**batch).logits.median(0).values

    def fit(layer, pool, head=head, kind=AnyCBMClassifier):
        stack = extract_layers(net, [batch], layer, pool=pool, concepts=concepts, dtype="float16")
        stack[::-2].save(tmp_path / "layers", overwrite=True)
        stack = pickle.loads(pickle.dumps(LayerStack.open(tmp_path / "layers")[20:]))
        return kind(head, C=1.0, **linear).fit(stack), stack

    model, stack = fit(*right)
    answers = net(**batch).logits.argmax(1).numpy()[::-2][20:]
    assert np.mean(model.intervene(stack, {}, residual="keep") == answers) > 0.99
    fit(*right, kind=AnyCBMRegressor)
    fit(*wrong, head=nn.Linear(16, 2), kind=AnyCBMRegressor)
    weight = head.weight.detach().numpy()
    fit(*wrong, head=(weight[::-1] ** 3, None), kind=AnyCBMRegressor)
    fit(*right, head=lambda rows: head(torch.tensor(rows)), kind=AnyCBMRegressor)
    with pytest.warns(UserWarning, match="does not reproduce the model.*a head that you trained"):
        fit(*wrong, head=lambda rows: rows @ weight.T + 1, kind=AnyCBMRegressor)
    for same in head, (head.weight, head.bias), lambda rows: head(torch.tensor(rows)).tanh():
        with pytest.warns(UserWarning, match=r"does not reproduce the model.*another class in"):
            fit(*wrong, head=same)
    with pytest.warns(UserWarning, match="rank correlation of only"):
        fit(*wrong, kind=AnyCBMRegressor)


ENDINGS = {
    "second of two": lambda net, x: (net.other(x), net.head(x)),
    "beside logits": lambda net, x: {"logits": net.other(x), "more": net.head(x)},
    "softmax": lambda net, x: net.head(x).softmax(1),
    "log softmax": lambda net, x: net.head(x).log_softmax(1),
    "unit length": lambda net, x: nn.functional.normalize(net.head(x)),
}


@pytest.mark.parametrize("kind", [AnyCBMClassifier, AnyCBMRegressor])
@pytest.mark.parametrize("run", ENDINGS.values(), ids=ENDINGS)
def test_a_head_is_the_model_however_forward_ends(linear, tmp_path, run, kind):
    net, x = Net(run, head=nn.Linear(6, 3), other=nn.Linear(6, 3)), torch.randn(100, 6)
    stack = extract_layers(
        net, x.split(50), "head:input", concepts=x[:, :2] > 0, path=tmp_path / "l"
    )
    kind(net.head, C=1.0, **linear).fit(stack[10:])
    with pytest.warns(UserWarning, match="does not reproduce the model"):
        kind(lambda rows: net.head(-torch.tensor(rows)), C=1.0, **linear).fit(stack)


def test_a_head_gets_its_mode_back_through_train(reviews, linear):
    class Merging(nn.Linear):
        """Changes its weights with its mode, as low-rank adapters do."""

        def train(self, mode=True):
            if mode != self.training:
                self.weight.data += 1 if self.training else -1
            return super().train(mode)

    head = nn.Sequential(Merging(8, 3)).train()
    head.training, before = False, head[0].weight.clone()
    AnyCBMRegressor(head, **linear).fit(reviews.stack).predict(reviews.X)
    assert (head.training, head[0].training) == (False, True)
    torch.testing.assert_close(head[0].weight, before, atol=1e-5, rtol=0)


def test_a_head_with_offloaded_weights(reviews, linear):
    accelerate, head = pytest.importorskip("accelerate"), nn.Linear(8, 3)
    expected = head(torch.tensor(reviews.X).float()).detach()
    accelerate.cpu_offload(head, torch.device("cpu"))
    assert head.weight.is_meta
    model = AnyCBMRegressor(head, **linear).fit(reviews.stack)
    assert_allclose(model.intervene(reviews.X, {}, residual="keep"), expected, atol=1e-5)
