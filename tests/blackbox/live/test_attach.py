"""Edits in a running network, against the same maths on cached layers."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, ConceptEraser, LayerStack, extract_layers
from tests.fixtures.nets import Residual

pytestmark = pytest.mark.filterwarnings(
    "ignore:The PyTorch API of nested tensors", "ignore:On held-out rows"
)
TYPES = {"concept_types": {"length": "continuous"}}
ERASE_ALL = {"keep_task": False, "shrinkage": 0.1, **TYPES}
"""With a shrinkage given, even what an untrained network hardly encodes is erased."""
NETS = {"max_iter": 3, "random_state": 0}
CORRECTIONS = {"mood": "bad", "soup": 1, "length": 4.0}


def hooks_in(net):
    return sum(len(m._forward_hooks) + len(m._forward_pre_hooks) for m in net.modules())


class Padded(nn.Module):
    """torch's own transformer, which is told of its padding only after the embedding."""

    def __init__(self, batch_first):
        super().__init__()
        self.batch_first, self.embed = batch_first, nn.Embedding(16, 8)
        block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
        self.encoder = nn.TransformerEncoder(block, 2, enable_nested_tensor=batch_first)

    def forward(self, ids):
        hidden = self.embed(ids) if self.batch_first else self.embed(ids).transpose(0, 1)
        return self.encoder(hidden, src_key_padding_mask=ids == 0)


@pytest.fixture
def mlp():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(6, 12), nn.ReLU(True), nn.Linear(12, 8), nn.Tanh(), nn.Linear(8, 3)
    )


@pytest.fixture(scope="module")
def x(corpus):
    signal = np.c_[corpus.table["soup"], corpus.table["mood"] == "bad", corpus.table["length"] / 5]
    noise = np.random.default_rng(0).normal(size=(120, 6))
    return torch.tensor(0.3 * noise + np.tile(signal.astype(float), 2), dtype=torch.float32)


@pytest.fixture
def steer(mlp, x, corpus, linear):
    stack = extract_layers(mlp, [x], "2", concepts=corpus.table)
    return AnyCBMRegressor(**linear, **TYPES).fit(stack)


@pytest.mark.parametrize("realign", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"layer": "0", "trust": "auto"},
        {"encoder_hidden_layer_sizes": (), "decoder_hidden_layer_sizes": (), "max_iter": "auto"},
        {"encoder": Residual, "decoder": Residual},
    ],
)
def test_at_the_heads_input_the_output_is_intervenes(mlp, x, corpus, options, realign):
    mlp[4].bias.data -= mlp(x).detach().mean(0)
    stack = extract_layers(mlp, [x], ["0", "4:input"], concepts=corpus.table)
    model = AnyCBMClassifier(mlp[4], **NETS | options, **TYPES).fit(stack)
    by_row = corpus.table[::-1].reset_index(drop=True).mask(np.arange(360).reshape(-1, 3) % 7 < 4)
    for corrections in CORRECTIONS, {"mood::good": 0.2}, dict(by_row):
        with model.attach(mlp, corrections, realign=realign) as edit:
            live = mlp(x).softmax(1).detach()
        cached = model.intervene_proba(stack, corrections, residual="keep", realign=realign)
        assert_allclose(live, cached, atol=1e-5)
        assert_allclose(edit.concepts, model.transform(stack), atol=1e-4)
        assert abs(cached - mlp(x).softmax(1).detach().numpy()).max() > 1e-4


def check_extraction_while_attached(net, extract, table, linear, corrections=CORRECTIONS):
    stack = extract(concepts=table)
    source, target = stack.names[0], stack.names[-1]
    model = AnyCBMRegressor(layer=source, C=1.0, **linear, **TYPES).fit(stack)
    eraser = ConceptEraser("mood", **ERASE_ALL).fit(stack)
    for attach, expected in (
        (
            lambda: model.attach(net, corrections),
            model.intervene(stack, corrections, residual="keep"),
        ),
        (lambda: eraser.attach(net), eraser.transform(stack)),
    ):
        with attach():
            assert_allclose(extract()[target], expected, atol=1e-4 * abs(expected).max())
        assert abs(expected - stack[target]).max() > 1e-3 * abs(expected).max()


@pytest.mark.parametrize("pool", ["mean", "first", "last", "tokens", "words"])
@pytest.mark.parametrize(
    "layers",
    [["bert.encoder.layer.1"], ["bert.embeddings", "bert.encoder.layer.2:input"]],
)
def test_extracting_while_attached_gives_the_cached_result(
    tiny, tokenizer, corpus, linear, layers, pool
):
    net, texts = tiny("bert"), corpus.words if pool == "words" else corpus.texts
    if pool == "first" and len(layers) == 2:
        layers = ["bert.encoder.layer.0", layers[1]]

    def extract(**labels):
        return extract_layers(net, texts, layers, tokenizer=tokenizer, pool=pool, **labels)

    if pool == "words":
        # The eraser is affine, so it alone commutes with the mean of a word's pieces.
        eraser = ConceptEraser("mood", **ERASE_ALL).fit(stack := extract(concepts=corpus.table))
        with eraser.attach(net):
            assert_allclose(extract()[layers[-1]], eraser.transform(stack), atol=1e-4)
    else:
        by_row = {"mood": corpus.table["mood"].to_numpy()[::-1]}
        check_extraction_while_attached(net, extract, corpus.table, linear, by_row)


@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize("kind", ["bert", "distilbert", "gpt2", "llama"])
def test_every_hidden_state_can_be_edited(tiny, tokenizer, corpus, linear, kind, index):
    net, name = tiny(kind), f"hidden_states.{index}"
    batch = tokenizer(corpus.texts, padding=True, return_tensors="pt")
    before = net(**batch, output_hidden_states=True)

    def extract(concepts=None):
        stack = extract_layers(net, [batch], "hidden_states")
        return LayerStack(stack, names=[name], concepts=concepts)

    check_extraction_while_attached(net, extract, corpus.table, linear)
    with ConceptEraser(**ERASE_ALL).fit(extract(corpus.table)).attach(net):
        after = net(**batch, output_hidden_states=True)
    assert not torch.allclose(after[0], before[0], atol=1e-4)
    assert all(map(torch.equal, after.hidden_states[:index], before.hidden_states))


@pytest.mark.parametrize("pool", ["mean", "last", "flatten", "tokens"])
def test_a_convolutional_net(x, corpus, linear, pool):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(6, 7, 2), nn.ReLU(True), nn.Conv2d(7, 5, 1), nn.Flatten())
    images = x[:, :, None, None] + 0.1 * torch.randn(120, 6, 3, 4)

    def extract(**labels):
        return extract_layers(net, images.split(50), ["0", "2"], pool=pool, **labels)

    check_extraction_while_attached(net, extract, corpus.table, linear)


@pytest.mark.parametrize("pool", ["mean", "last", "tokens"])
@pytest.mark.parametrize("batch_first", [True, False])
def test_torchs_own_transformer(tokenizer, corpus, linear, batch_first, pool):
    torch.manual_seed(0)
    net = Padded(batch_first).eval()
    ids = tokenizer(corpus.texts, padding=True, return_tensors="pt")["input_ids"]

    def extract(layer="encoder.layers.0", **labels):
        return extract_layers(net, [ids], layer, pool=pool, **labels)

    check_extraction_while_attached(net, extract, corpus.table, linear)
    idle = AnyCBMRegressor(**linear, **TYPES).fit(extract(concepts=corpus.table))
    with torch.no_grad():
        before = net(ids)
        with idle.attach(net):
            assert torch.equal(net(ids), before)
    early = ConceptEraser(**ERASE_ALL).fit(extract("embed", concepts=corpus.table))
    with early.attach(net, per_token=False), pytest.raises(ValueError, match="'embed' ran before"):
        net(ids)


def test_a_flattened_layer_moves_at_its_real_tokens(tiny, tokenizer, corpus, linear):
    net, name = tiny("bert"), "bert.encoder.layer.1"
    batch = tokenizer(corpus.texts, padding=True, return_tensors="pt")
    stack = extract_layers(net, [batch], name, pool="flatten", concepts=corpus.table)
    model = AnyCBMRegressor(C=1.0, **linear, **TYPES).fit(stack)
    with model.attach(net, CORRECTIONS):
        live = extract_layers(net, [batch], name, pool="flatten", check=False)[name]
    expected = model.intervene(stack, CORRECTIONS, residual="keep") * (stack[name] != 0)
    assert_allclose(live, expected, atol=1e-4)


@pytest.mark.parametrize("per_token", [False, True])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_row_is_the_same_alone_as_in_a_padded_batch(tiny, tokenizer, corpus, side, per_token):
    net, moods = tiny("llama"), ["bad", None, "good"]
    options = {"tokenizer": tokenizer, "pool": "last", "concepts": corpus.table}
    stack = extract_layers(net, corpus.texts, "model.layers.1", **options)
    model = AnyCBMRegressor(**NETS, **TYPES).fit(stack)
    batch = tokenizer(corpus.texts[:3], padding=True, padding_side=side, return_tensors="pt")
    with model.attach(net, {"mood": moods}, strength=3, per_token=per_token) as edit:
        together = net(**batch).logits.detach()
    assert len(edit.concepts) == (batch["attention_mask"].sum() if per_token else 3)
    for row, mood in enumerate(moods):
        with model.attach(net, {"mood": mood}, strength=3, per_token=per_token):
            alone = net(**tokenizer(corpus.texts[row], return_tensors="pt")).logits[0].detach()
        assert_allclose(together[row][batch["attention_mask"][row] == 1], alone, atol=1e-4)


def test_generation_needs_a_per_token_edit_and_ignores_the_cache(tiny, tokenizer, corpus):
    net = tiny("gpt2")
    options = {"tokenizer": tokenizer, "pool": "tokens", "concepts": corpus.table}
    stack = extract_layers(net, corpus.texts, "transformer.h.1", **options)
    model = AnyCBMRegressor(**NETS, **TYPES).fit(stack)
    prompts = tokenizer(corpus.texts[:3], padding=True, padding_side="left", return_tensors="pt")

    def generate(cache):
        return net.generate(**prompts, max_new_tokens=8, do_sample=False, use_cache=cache)

    with model.attach(net, {"mood": ["bad", "good", "bad"]}, strength=30):
        steered = generate(True)
        assert torch.equal(steered, generate(False))
    assert not torch.equal(steered, generate(True))
    with model.attach(net, CORRECTIONS, per_token=False):
        generate(False)
        with pytest.raises(ValueError, match=r"key-value cache.*per_token=True"):
            generate(True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_an_idle_edit_changes_no_bit_and_any_edit_keeps_the_dtype(mlp, x, steer, dtype):
    net, x = mlp.to(dtype), x.to(dtype)
    before = net(x)
    for arguments, strength in ((), 1), (({},), 1), (({"soup": None},), 1), ((CORRECTIONS,), 0):
        with steer.attach(net, *arguments, strength=strength) as edit:
            assert torch.equal(net(x), before)
        assert edit.concepts.shape == (120, 5)
    with steer.attach(net, {"soup": [1, *[None] * 119]}, realign=True):
        after = net(x)
    assert after.dtype == dtype
    assert torch.equal(after[1:], before[1:])
    assert not torch.equal(after[0], before[0])


def test_nothing_is_left_behind(mlp, x, steer):
    weights, before, seed = copy.deepcopy(mlp.state_dict()), mlp(x), torch.get_rng_state()
    edit = steer.attach(mlp, CORRECTIONS)
    assert edit.concepts is None
    assert not torch.equal(mlp(x), before)
    edit.remove()
    edit.remove()
    assert repr(edit) == "Edit('2', pooled, strength 1, removed)"
    with pytest.raises(RuntimeError, match="shapes"), steer.attach(mlp, CORRECTIONS):
        mlp(x[:, :2])
    with pytest.raises(ValueError, match="removed"), edit:
        pass
    assert hooks_in(mlp) == 0
    assert mlp.training
    assert torch.equal(mlp(x), before)
    assert torch.equal(torch.get_rng_state(), seed)
    assert all(torch.equal(weights[name], value) for name, value in mlp.state_dict().items())
    pickle.dumps((mlp, steer))


def test_two_edits_nest_in_their_order(mlp, x, corpus, steer):
    stack = extract_layers(mlp, [x], "2", concepts=corpus.table[["soup"]])
    eraser = ConceptEraser(keep_task=False).fit(stack)
    with eraser.attach(mlp):
        with steer.attach(mlp, CORRECTIONS, strength=0.5):
            both = extract_layers(mlp, [x], "2")["2"]
        outer = extract_layers(mlp, [x], "2")["2"]
    assert_allclose(outer, erased := eraser.transform(stack), atol=1e-5)
    assert_allclose(
        both, (erased + steer.intervene(erased, CORRECTIONS, residual="keep")) / 2, atol=1e-5
    )


@pytest.mark.parametrize("per_token", [False, True])
def test_gradients_match_finite_differences(mlp, x, steer, per_token):
    with steer.attach(mlp.double(), {"mood::bad": 0.5, "length": 3.0}, per_token=per_token):
        with torch.inference_mode():
            mlp(x.double())
        assert torch.autograd.gradcheck(mlp, x[:3].double().requires_grad_())


def test_threads_and_other_ways_of_calling(mlp, x, corpus, linear):
    stack = extract_layers(mlp, [x], ["0", "2"], concepts=corpus.table)
    model = AnyCBMRegressor(layer="0", **linear, **TYPES).fit(stack)
    with model.attach(mlp, CORRECTIONS), ThreadPoolExecutor(4) as pool:
        expected = mlp(x).detach()
        assert_allclose(torch.cat([*pool.map(mlp, x.split(2))]).detach(), expected, atol=1e-5)
        assert_allclose(mlp.forward(x).detach(), expected)
        assert_allclose(mlp(x[0]).detach(), expected[0], atol=1e-5)


def test_a_saved_model_and_an_opened_folder_remember_the_layer(
    mlp, x, corpus, linear, steer, tmp_path
):
    stack = extract_layers(mlp, [x], "2", concepts=corpus.table, path=tmp_path / "layers")
    opened = pickle.loads(pickle.dumps(AnyCBMRegressor(**linear, **TYPES).fit(stack[:])))
    arrays = AnyCBMRegressor(**linear, **TYPES).fit(stack["2"], concepts=corpus.table)
    outputs = []
    for model, options in (steer, {}), (opened, {}), (arrays, {"layer": "2"}):
        with model.attach(mlp, CORRECTIONS, **options):
            outputs.append(mlp(x).detach())
    assert_allclose(outputs[1:], [outputs[0]] * 2, atol=1e-5)
    with pytest.raises(ValueError, match="attach needs layer="):
        arrays.attach(mlp)
    with arrays.attach(mlp, layer="2"), pytest.raises(ValueError, match="how it was pooled"):
        mlp(x[None])


def test_arrays_as_source_and_target(mlp, x, corpus, linear):
    stack = extract_layers(mlp, [x], ["0", "2"])
    model = AnyCBMRegressor(**linear, **TYPES).fit(stack["0"], stack["2"], concepts=corpus.table)
    with pytest.raises(ValueError, match="attach needs target_layer="):
        model.attach(mlp, layer="0")
    with model.attach(mlp, CORRECTIONS, layer="0", target_layer="2"):
        moved = extract_layers(mlp, [x], "2")["2"] - stack["2"]
    twin = AnyCBMRegressor(layer="0", **linear, **TYPES).fit(stack, concepts=corpus.table)
    expected = twin.intervene(stack, CORRECTIONS, residual="keep") - stack["2"]
    assert_allclose(moved, expected, atol=1e-5)


def test_a_pool_that_was_a_function_needs_per_token(mlp, x, corpus):
    stack = extract_layers(mlp, [x[:, None]], "2", pool=lambda hidden, _: hidden.amax(1))
    eraser = ConceptEraser(keep_task=False).fit(stack, concepts=corpus.table["soup"])
    with pytest.raises(ValueError, match=r"function.*per_token=True"):
        eraser.attach(mlp)
    with eraser.attach(mlp, per_token=True):
        assert_allclose(extract_layers(mlp, [x], "2")["2"], eraser.transform(stack), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"module": nn.Linear(6, 6)}, "layer is '2', which names no part of this Linear"),
        ({"module": print}, "takes no hooks"),
        ({"layer": "0"}, "Layer '0'.*12 features.*width of 8"),
        ({"layer": "hidden_states.1"}, "no single Hugging Face model"),
        ({"layer": "3", "target_layer": "2"}, "target_layer '2' runs before layer '3'"),
        ({"corrections": {"soup": [0, 1]}}, "values for 2 rows, but the network was given 120"),
        ({"corrections": {"soup": [0, 1], "length": [3, 4, 5]}}, r"shape \(2,\) for 'soup'"),
        ({"corrections": {"sup": 1}}, "Did you mean 'soup'"),
        ({"corrections": ["soup"]}, "Pass a mapping"),
        ({"strength": float("nan")}, "strength=nan"),
        ({"pool": "max"}, "pool='max'"),
        ({"per_token": "yes"}, "per_token='yes'"),
    ],
)
def test_misuse_is_refused_by_name(mlp, x, steer, options, message):
    with (
        pytest.raises((TypeError, ValueError), match=message),
        steer.attach(**{"module": mlp} | options),
    ):
        mlp(x)
    assert hooks_in(mlp) == 0


def test_a_layer_that_runs_twice_or_never_is_refused(mlp, x, steer):
    twice = nn.Sequential(mlp[:3], mlp[3], mlp[3])
    with steer.attach(twice, layer="1"), pytest.raises(ValueError, match="'1' ran twice"):
        twice(x)
    mlp[0].unused = nn.Identity()
    with steer.attach(mlp, layer="0.unused"), pytest.raises(ValueError, match="never called"):
        mlp(x)


def test_another_network_of_the_same_shape_is_refused(mlp, steer):
    mlp[0].reset_parameters()
    with pytest.raises(ValueError, match="other weights than the network that '2'"):
        steer.attach(mlp)
    steer.attach(mlp, layer="2").remove()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu(mlp, x, steer):
    with steer.attach(mlp, CORRECTIONS, realign=True):
        expected = mlp(x).detach()
        assert_allclose(mlp.cuda()(x.cuda()).detach().cpu(), expected, atol=1e-4)
