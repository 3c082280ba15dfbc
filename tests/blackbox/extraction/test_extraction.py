import tracemalloc
from collections import UserDict, namedtuple

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from skanycbm import LayerStack, extract_layers

X = torch.linspace(-2, 2, 50).reshape(10, 5)
TOKENS = torch.tensor([[3, 4, 5, 6], [7, 8, 0, 0], [9, 0, 0, 0]])


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 6)
        self.blocks = nn.ModuleList([nn.Linear(6, 6) for _ in range(2)])
        self.unused = nn.Linear(6, 6)

    def forward(self, input_ids, attention_mask=None):
        hidden = self.embed(input_ids)
        for block in reversed(self.blocks):
            hidden = block(input=hidden)
        return hidden


class Apply(nn.Module):
    """A model whose layer 'out' is any function of the input."""

    def __init__(self, function=lambda x: x):
        super().__init__()
        self.function, self.out = function, nn.Identity()

    def forward(self, x, attention_mask=None):
        return self.out(self.function(x))


@pytest.fixture
def mlp():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(5, 8), nn.ReLU(inplace=True), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2)
    )


def padded(tokens=TOKENS):
    return UserDict(input_ids=tokens, attention_mask=(tokens > 0).long())


def test_layers_equal_a_direct_pass_in_execution_order(mlp):
    stack = extract_layers(mlp, X.split(4), ["4", "4:input", "0", ":input"])
    assert stack.names == [":input", "0", "4:input", "4"]
    with torch.no_grad():
        assert_allclose(stack["4"], mlp.eval()(X), atol=1e-6)
        assert_allclose(stack["4:input"], mlp[:4](X), atol=1e-6)
        assert_allclose(stack["0"], mlp[0](X), atol=1e-6)
    assert stack["0"].min() < 0, "the in-place ReLU overwrote the layer before it"
    assert_array_equal(stack[":input"], X)


@pytest.mark.parametrize(
    "batches",
    [
        DataLoader(TensorDataset(X, torch.arange(10)), batch_size=3),
        DataLoader(TensorDataset(X), batch_size=3),
        [{"x": X[:9]}, {"x": X[9:]}],
        [({"x": X}, ["label"] * 10)],
        [X[:0], X, X[:0]],
    ],
)
def test_kinds_of_batches(batches):
    assert_array_equal(extract_layers(Apply(), batches, "out")["out"], X)


def test_globs_match_one_level_and_keyword_inputs_are_seen():
    stack = extract_layers(nn.Sequential(Text()), [TOKENS[:1]], ["0.blocks.*:input", "*"])
    assert stack.names == ["0.blocks.1:input", "0.blocks.0:input", "0"]


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("pool", ["mean", "first", "last", "flatten"])
def test_pools_skip_padding(pool, left):
    model = Text()
    model.embed.weight.data[0] = torch.nan
    tokens = TOKENS.flip(1) if left else TOKENS
    actual = extract_layers(model, [padded(tokens)] * 2, "embed", pool=pool)["embed"]
    for row, vector in zip(tokens, actual, strict=False):
        real = model.embed(row[row > 0]).detach().numpy()
        flat = np.pad(real.ravel(), (0, 24 - real.size))
        expected = {"mean": real.mean(0), "first": real[0], "last": real[-1], "flatten": flat}
        assert_allclose(vector, expected[pool], atol=1e-6)


def test_mask_is_found_when_forward_builds_it():
    model = Text()

    def forward(module, texts):
        tokens = TOKENS[[int(text) for text in texts]]
        return module(tokens, tokens > 0)

    actual = extract_layers(model, [["0", "1"], ["2"]], "embed", forward=forward)
    assert_allclose(actual["embed"], extract_layers(model, [padded()], "embed")["embed"], atol=1e-6)


def test_own_pool_gets_the_mask():
    actual = extract_layers(Text(), [padded()], "embed", pool=lambda _, mask: mask.sum(1, True))
    assert_array_equal(actual["embed"], [[4], [2], [1]])


def test_mask_of_another_length_is_refused_only_if_it_has_padding():
    model, x = Apply(lambda x: x[:, :3]), torch.ones(3, 4, 2)
    with pytest.raises(ValueError, match=r"'out' has 3 positions.*\(3, 4\)"):
        extract_layers(model, [{"x": x, "attention_mask": TOKENS > 0}], "out")
    stack = extract_layers(model, [{"x": x, "attention_mask": torch.ones(3, 4)}], "out")
    assert_array_equal(stack["out"], np.ones((3, 2)))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_images_pool_over_space(memory_format):
    images = torch.randn(2, 3, 4, 5).contiguous(memory_format=memory_format)
    expected = {
        "mean": images.mean((2, 3)),
        "first": images[..., 0, 0],
        "last": images[..., -1, -1],
        "flatten": images.reshape(2, -1),
    }
    for pool, rows in expected.items():
        assert_allclose(extract_layers(Apply(), [images], "out", pool=pool)["out"], rows, atol=1e-6)


def test_channels_last_is_asked_about_unless_the_module_says():
    images = torch.randn(2, 4, 4, 7)
    with pytest.raises(ValueError, match="channel_axis=-1"):
        extract_layers(Apply(), [images], "out")
    actual = extract_layers(Apply(), [images], "out", channel_axis=-1)
    assert_allclose(actual["out"], images.mean((1, 2)), atol=1e-6)
    assert extract_layers(nn.Sequential(nn.Linear(7, 9)), [images], "0")["0"].shape == (2, 9)
    assert extract_layers(nn.Sequential(nn.Conv1d(4, 9, 1)), [images[0]], "0")["0"].shape == (4, 9)


def test_first_tensor_of_an_output_is_kept():
    for wrap in (lambda x: (x, -x), lambda x: {"loss": x.sum(), "none": None, "logits": x}):
        assert_array_equal(extract_layers(Apply(wrap), [X], "out")["out"], X)
    assert_array_equal(extract_layers(Apply(lambda x: x[:, 0]), [X], "out")["out"], X[:, :1])


def test_sequence_first_module_with_as_many_tokens_as_samples():
    model, x = Apply(lambda x: x.transpose(0, 1)), torch.randn(4, 4, 3)
    model.out = nn.LSTM(3, 5)
    actual = extract_layers(model, [x], "out", pool="last")["out"]
    assert_allclose(actual, model(x)[0][-1].detach(), atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_padding_stripped_by_torchs_encoder():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
    x = torch.randn(3, 4, 4)
    actual = extract_layers(model, [{"src": x, "src_key_padding_mask": TOKENS == 0}], "layers.0")
    assert_allclose(actual["layers.0"][1], model(x[1:2, :2]).mean(1)[0].detach(), atol=1e-5)


@pytest.mark.parametrize("fail", [False, True])
def test_module_is_left_as_found(mlp, fail):
    mlp[3].eval()
    mlp[0].register_forward_hook(lambda *_: None)
    state = {key: value.clone() for key, value in mlp.state_dict().items()}
    if fail:
        with pytest.raises(RuntimeError):
            extract_layers(mlp, [X, X[:, :2]], ["0", "4:input"], forward=lambda m, b: m(b))
    else:
        extract_layers(mlp, [X], ["0", "4:input"])
    assert [part.training for part in mlp.modules()] == [True] * 4 + [False, True]
    assert sum(len(p._forward_hooks) + len(p._forward_pre_hooks) for p in mlp.modules()) == 1
    assert all(torch.equal(state[key], value) for key, value in mlp.state_dict().items())
    assert torch.is_grad_enabled()


def test_folder_equals_memory_and_keeps_concepts_and_ids(mlp, tmp_path):
    labels = {"concepts": pd.DataFrame({"size": list("ab") * 5}), "ids": range(10)}
    memory = extract_layers(mlp, X.split(3), ["0", "4:input"], **labels)
    extract_layers(mlp, X.split(3), ["0", "4:input"], path=tmp_path / "out", **labels)
    stored = LayerStack.open(tmp_path / "out")
    assert stored.names == memory.names
    assert isinstance(stored["0"], np.memmap)
    assert_array_equal(stored["4:input"], memory["4:input"])
    assert_array_equal(stored.ids, memory.ids)
    pd.testing.assert_frame_equal(stored.concepts, memory.concepts)


def test_streaming_holds_about_one_batch(tmp_path):
    batch = torch.ones(100, 1000)
    extract_layers(Apply(), [batch], "out")
    tracemalloc.start()
    stack = extract_layers(Apply(), [batch] * 50, "out", path=tmp_path / "out", dtype="float64")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert stack["out"].shape == (5000, 1000)
    assert peak < stack["out"].nbytes / 10


def test_existing_folder_survives_refusal_and_interruption(tmp_path):
    def interrupted():
        yield -X
        (partial,) = (entry for entry in tmp_path.iterdir() if entry != path)
        with pytest.raises(ValueError, match="incomplete"):
            LayerStack.open(partial / partial.name)
        raise KeyboardInterrupt

    path = tmp_path / "out"
    extract_layers(Apply(), [X], "out", path=path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        extract_layers(Apply(), interrupted(), "out", path=path)
    with pytest.raises(KeyboardInterrupt):
        extract_layers(Apply(), interrupted(), "out", path=path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert_array_equal(LayerStack.open(path)["out"], X)
    assert_array_equal(extract_layers(Apply(), [-X], "out", path=path, overwrite=True)["out"], -X)


def test_precision():
    assert extract_layers(Apply(), [X], "out", dtype=np.float16)["out"].dtype == np.float16
    assert_array_equal(extract_layers(Apply(), [X.bfloat16()], "out")["out"], X.bfloat16().float())
    large = {"x": torch.full((3, 4, 1), 6e4).half(), "attention_mask": TOKENS > 0}
    assert_array_equal(extract_layers(Apply(), [large], "out")["out"], 6e4)
    with pytest.raises(ValueError, match=r"in row 10.*overflows above 65504.*'float32'"):
        extract_layers(Apply(), [X, X * 1e5], "out", dtype="float16")
    with pytest.warns(UserWarning, match="NaN or inf, first in row 10"):
        extract_layers(Apply(), [X, X.log()], "out")


def test_batches_move_without_changing_the_callers():
    class OnAnotherDevice(torch.Tensor):
        def to(self, *args, **kwargs):
            return TOKENS.clone()

    ids, batches = TOKENS.as_subclass(OnAnotherDevice), []
    pair = namedtuple("pair", "inputs texts")(UserDict(input_ids=ids), ["a"])

    def forward(module, batch):
        batches.append(batch)
        return module(batch.inputs["input_ids"])

    extract_layers(nn.Sequential(nn.Embedding(99, 2)), [pair], "0", forward=forward, check=False)
    (moved,) = batches
    assert isinstance(moved.inputs, UserDict)
    assert type(moved.inputs["input_ids"]) is torch.Tensor
    assert moved.texts == ["a"]
    assert pair.inputs["input_ids"] is ids


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_module_on_a_gpu():
    model = Text()
    expected = extract_layers(model, [padded()], "blocks.0")["blocks.0"]
    actual = extract_layers(model.cuda(), [padded()], "blocks.0")["blocks.0"]
    assert_allclose(actual, expected, atol=1e-4)


def test_progress_bar(capsys):
    extract_layers(Apply(), X.split(5), "out")
    assert capsys.readouterr() == ("", "")
    extract_layers(Apply(), X.split(5), "out", verbose=True)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": "outt"}, "Did you mean 'out'"),
        ({"layers": "out.*"}, "names no part"),
        ({"layers": []}, "must hold names"),
        ({"layers": 3}, "must hold names"),
        ({"layers": "hidden_states"}, "needs a Hugging Face model"),
        ({"layers": ["hidden_states", "out"]}, "Ask for it alone"),
        ({"layers": "hidden_states", "forward": lambda m, b: m(b)}, "output_hidden_states=True"),
        ({"module": np.tanh}, "torch.nn.Module"),
        ({"module": Apply(lambda x: x.T)}, "5 rows for a batch of 10"),
        ({"module": Apply(lambda x: x.sum())}, "no tensor with rows"),
        ({"module": Apply(torch.fft.fft)}, "no real numbers"),
        ({"module": Text(), "batches": [TOKENS], "layers": "unused"}, "never called"),
        ({"module": Text(), "batches": [TOKENS], "layers": "blocks"}, r"'blocks\.\*'"),
        ({"module": Text(), "batches": [padded(TOKENS * 0)], "layers": "embed"}, "every token"),
        ({"forward": lambda m, b: m(m(b))}, "ran twice"),
        ({"forward": "encode"}, "not callable"),
        ({"pool": "max"}, "Choose from 'mean'"),
        ({"pool": lambda hidden, _: hidden.sum(1)}, r"pool gave shape \(10,\)"),
        ({"pool": lambda hidden, _: hidden[:1]}, "1 rows for a batch of 10"),
        ({"batches": iter([])}, "no samples"),
        ({"batches": X}, "not a series of batches"),
        ({"batches": padded()}, "not a series of batches"),
        ({"batches": TensorDataset(X)}, "DataLoader"),
        ({"batches": DataLoader(X, 4, shuffle=True)}, "shuffle=False"),
        ({"batches": DataLoader(X, 4, drop_last=True)}, "drop_last=False"),
        ({"batches": [{"x": [[1, 2]]}]}, "return_tensors='pt'"),
        ({"batches": [(X, X, X)]}, "forward="),
        ({"batches": [(TOKENS, TOKENS > 0)]}, "ignored as labels"),
        ({"batches": [X, X[:, :3]]}, "3 features from row 10 on, after 5"),
        ({"dtype": "int8"}, "dtype='int8'"),
        ({"channel_axis": 2}, "channel_axis=2"),
        ({"ids": range(9)}, "ids has 9 rows, but batches gave at least 10"),
        ({"concepts": np.ones((11, 2))}, "concepts has 11 rows, but batches gave 10"),
        ({"concepts": np.ones((10, 2)), "ids": range(9)}, "but ids has 9"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(change, message, tmp_path):
    arguments = {"module": Apply(), "batches": [X], "layers": "out"} | change
    with pytest.raises((ValueError, TypeError), match=message):
        extract_layers(**arguments, path=tmp_path / "out")
    assert not list(tmp_path.iterdir())


class Quantised(torch.Tensor):
    """A weight as torchao makes it: a float tensor subclass with few operations of its own."""

    @staticmethod
    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is nn.functional.linear:
            return func(args[0], args[1].inner, *args[2:])
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.mm.default:
            raise NotImplementedError("aten.mm")
        return cls(op(args[0].inner, *args[1:], **kwargs or {}))


def test_extraction_finishes_with_a_tensor_subclass_as_the_heads_weight():
    net, inputs = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 3)), torch.randn(48, 16)
    net[1].weight = nn.Parameter(Quantised(net[1].weight.detach()), requires_grad=False)
    stack = extract_layers(net, [inputs], "1:input")
    assert_allclose(stack["1:input"], net[0](inputs).detach(), atol=1e-6)
