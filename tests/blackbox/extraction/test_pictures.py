"""Extraction from pictures, and the cell that each token row stands for."""

import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image
from torch import nn

from skanycbm import LayerStack, extract_layers
from skanycbm._blackbox.extraction.extractor import Extractor, Wanted

BOX = ["left", "top", "right", "bottom"]
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}


def to_tensor(picture):
    return torch.tensor(np.array(picture)).permute(2, 0, 1) / 255


def squeezed(picture):
    return to_tensor(picture.resize((32, 32)))


@pytest.fixture(scope="module")
def arrays():
    rng = np.random.default_rng(0)
    return [rng.integers(256, size=(40 + row, 60, 3), dtype=np.uint8) for row in range(7)]


@pytest.fixture(scope="module")
def conv():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.fixture(scope="module")
def cropper(transformers):
    return transformers.BitImageProcessorPil(size={"shortest_edge": 40}, crop_size=32)


@pytest.mark.parametrize("pool", ["mean", "first", "last", "flatten", "tokens"])
def test_every_form_and_pool_gives_what_ready_batches_give(
    transformers, cropper, arrays, pool, tmp_path
):
    net = transformers.ViTModel(transformers.ViTConfig(**SIZES, image_size=32))
    pictures = [Image.fromarray(pixels) for pixels in arrays]
    expected = extract_layers(net, [cropper(pictures, return_tensors="pt")], "layernorm", pool=pool)
    exif, paths = Image.Exif(), [tmp_path / f"{row}.png" for row in range(7)]
    exif[ExifTags.Base.Orientation] = 6
    for picture, path in zip(pictures, paths, strict=True):
        picture.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    for given in arrays, pictures, paths:
        actual = extract_layers(net, given, "layernorm", processor=cropper, pool=pool, batch_size=3)
        assert_allclose(actual["layernorm"], expected["layernorm"], atol=1e-5)


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK", "1"])
def test_a_processor_gets_rgb(conv, mode):
    white = Image.new("RGB", (32, 32), "white")
    actual = extract_layers(conv, [white.convert(mode), white], "3", processor=to_tensor)["3"]
    assert_allclose(actual[0], actual[1], atol=1e-6)


def test_pictures_of_unequal_size_are_not_padded(conv, arrays):
    pictures = [arrays[0], arrays[0][::-1], arrays[1][:17], arrays[0]]
    actual = extract_layers(conv, pictures, "1", processor=to_tensor)["1"]
    assert_allclose(actual, [conv(to_tensor(p)[None])[0].detach() for p in pictures], atol=1e-6)


@pytest.mark.parametrize("size", [(300, 200), (90, 160)])
@pytest.mark.parametrize("crops", [False, True])
def test_a_cells_box_holds_the_pixels_that_it_saw(request, crops, size):
    """Only one place of a black picture is white, and a mean over each cell finds it."""

    class Brightness(nn.Sequential):
        def forward(self, pixel_values):
            return super().forward(pixel_values)

    processor = request.getfixturevalue("cropper") if crops else squeezed
    options = {"processor": processor, "pool": "tokens"}
    net, black = Brightness(nn.AvgPool2d(8)), Image.new("RGB", size)
    cells = extract_layers(net, [black], "0", **options).tokens
    assert_array_equal(cells[["row", "column"]], list(np.ndindex(4, 4)))
    marked = [black.copy() for _ in range(16)]
    for picture, box in zip(marked, cells[BOX].to_numpy(int).tolist(), strict=True):
        picture.paste("white", box)
    light = extract_layers(net, marked, "0", **options)["0"][:, 0].reshape(16, 16)
    light = (light - np.median(light)) / np.ptp(light)
    assert_allclose(light, np.eye(16), atol=0.1)


@pytest.mark.parametrize("n_registers", [0, 4])
def test_class_and_register_tokens_are_special(transformers, cropper, arrays, n_registers):
    config = transformers.Dinov2WithRegistersConfig(**SIZES, num_register_tokens=n_registers)
    net, n_special = transformers.Dinov2WithRegistersModel(config), 1 + n_registers
    stack = extract_layers(net, arrays, "hidden_states.0", processor=cropper, pool="tokens")
    assert stack.tokens["special"].tolist() == ([True] * n_special + [False] * 16) * 7
    assert stack.tokens.loc[stack.tokens["special"], ["row", *BOX]].isna().all(axis=None)
    # Before the first block, just those tokens are the same for every picture.
    spread = stack["hidden_states.0"].reshape(7, -1, 8).std(axis=0).max(axis=1)
    assert_array_equal(spread < 1e-6, stack.tokens["special"][: n_special + 16])


def test_a_later_stage_has_a_coarser_grid(transformers, cropper, arrays):
    sizes = {"embed_dim": 4, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2}
    net = transformers.SwinModel(transformers.SwinConfig(**sizes, image_size=32))
    cells = extract_layers(net, arrays[:1], "layernorm", processor=cropper, pool="tokens").tokens
    assert_array_equal(cells[["row", "column"]], list(np.ndindex(4, 4)))


def test_cells_survive_saving_slicing_and_joining(conv, arrays, tmp_path):
    options = {"processor": squeezed, "pool": "tokens"}
    whole = extract_layers(conv, arrays, "1", **options)
    first = extract_layers(conv, arrays[:4], "1", path=tmp_path / "first", **options)
    joined = LayerStack.concat([first, extract_layers(conv, arrays[4:], "1", **options)])
    joined[5:].save(tmp_path / "part")
    part = LayerStack.open(tmp_path / "part")
    assert part.tokens.equals(whole.tokens[5:].reset_index(drop=True))
    assert_allclose(part.tokens[BOX].to_numpy(int)[-1], [45, 34.5, 60, 46], atol=0.5)


def test_one_pass_gives_token_rows_and_pooled_rows(conv, arrays, tmp_path):
    sizes, wanted = [], [Wanted("0", "tokens", tmp_path / "tokens"), Wanted(["0", "3"])]
    with conv.register_forward_hook(lambda _, __, output: sizes.append(len(output))):
        extractor = Extractor(conv, processor=squeezed, batch_size=4, check=False)
        tokens, pooled = extractor.run(arrays, wanted, ids=[*"abcdefg"])
    assert sizes == [4, 3]
    assert_allclose(tokens["0"].reshape(7, 16, 4).mean(axis=1), pooled["0"], atol=1e-6)
    assert_allclose(np.tanh(tokens["0"]).reshape(7, 16, 4).mean(axis=1), pooled["3"], atol=1e-6)
    assert_array_equal(tokens.ids, pooled.ids.repeat(16))


def test_an_unreadable_picture_is_named_before_the_model_runs(conv, arrays, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    pictures, calls = [*arrays, tmp_path / "cut.jpg"], []
    with (
        conv.register_forward_hook(lambda *_: calls.append(1)),
        pytest.raises(ValueError, match=r"Picture 7, '.*cut\.jpg'"),
    ):
        extract_layers(conv, pictures, "3", processor=squeezed, batch_size=2, path=tmp_path / "out")
    assert not calls
    assert [path.name for path in tmp_path.iterdir()] == ["cut.jpg"]


def test_values_that_were_already_normalised_are_refused(conv, arrays):
    with pytest.raises(ValueError, match=r"Picture 1 has values from -1 to 1\.55"):
        extract_layers(conv, [arrays[0], arrays[1] / 100 - 1], "3", processor=squeezed)


class CellMeans(nn.Sequential):
    def forward(self, pixel_values):
        return super().forward(pixel_values)


def test_a_huge_photo_is_reduced_and_keeps_its_cells(cropper, tmp_path, monkeypatch):
    exif, path = Image.Exif(), tmp_path / "photo.jpg"
    exif[ExifTags.Base.Orientation] = 6
    Image.radial_gradient("L").resize((1001, 700)).save(path, exif=exif)
    net, options = CellMeans(nn.AvgPool2d(8)), {"processor": cropper, "pool": "tokens"}
    whole = extract_layers(net, [path], "0", **options)
    monkeypatch.setattr("skanycbm._data.inputs.pictures.HUGE", 500_000)
    reduced = extract_layers(net, [path], "0", **options)
    one_grey_level = 1 / 255 / min(cropper.image_std)
    assert 0 < np.abs(reduced["0"] - whole["0"]).max() < one_grey_level
    assert_allclose(reduced.tokens[BOX].astype(float), whole.tokens[BOX].astype(float), atol=4)


def test_memory_does_not_grow_with_the_pictures(conv, arrays, tmp_path):
    def peak(copies):
        tracemalloc.start()
        options = {"processor": squeezed, "pool": "tokens", "path": tmp_path / str(copies)}
        stack = extract_layers(conv, arrays * copies, ["0", "1"], **options)
        n_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return n_bytes, len(stack) * (8 + 10) * 4

    peak(1)
    (small, _), (large, stored) = peak(10), peak(100)
    assert large - small < 0.3 * stored


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batches": []}, "no pictures"),
        ({"batches": "photo.png"}, "is not a list"),
        ({"processor": "microsoft/resnet-50"}, "AutoImageProcessor"),
        ({"processor": lambda picture: picture}, "gave a Image.*ToTensor"),
        ({"processor": None}, "processor="),
        ({"tokenizer": print}, "not both"),
        ({"pool": "words"}, "needs tokenizer="),
        ({"batch_size": 0}, "batch_size=0"),
        ({"ids": [*"abc"]}, "ids has 3 rows"),
    ],
)
def test_misuse_is_refused(conv, arrays, options, message):
    pictures = [Image.fromarray(pixels) for pixels in arrays]
    arguments = {"batches": pictures, "layers": "3", "processor": squeezed} | options
    with pytest.raises((TypeError, ValueError), match=message):
        extract_layers(conv, **arguments)
