"""Causes in pictures, for networks whose reasons are known."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from skanycbm import check_model, explain_model
from skanycbm.edits import Paste, load_edits
from tests.reading import part_of, text_of

pytestmark = pytest.mark.usefixtures("few_epochs")

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)


def pictures(n=120, seed=0):
    """Grey or half blue. Half have a mark of red beside green, and most of those a white square."""
    rng = np.random.default_rng(seed)
    cells = np.full((n, 6, 6, 3), 128, np.uint8)
    for row, picture in enumerate(cells):
        picture[3:] = BLUE if row % 4 < 2 else 128
        if row % 2:
            down, across = rng.integers(2), rng.integers(5)
            picture[down, across : across + 2] = RED, GREEN
        if (rng.random() < 0.9) == row % 2:
            picture[2, rng.integers(6)] = WHITE
    noise = rng.integers(4, size=(n, 24, 24, 3), dtype=np.uint8)
    return cells.repeat(4, axis=1).repeat(4, axis=2) ^ noise


def network(red=0, green=0, blue=0):
    """The log-odds rise by these weights for each cell of a colour, from −3."""
    colours = nn.Conv2d(3, 5, 1)
    colours.weight.data = torch.cat([2 * torch.eye(3) - 1, torch.ones(1, 3), -torch.ones(1, 3)])[
        ..., None, None
    ]
    colours.bias.data = torch.tensor([0.0, 0, 0, -2, 1.75])
    head = nn.Linear(5, 2)
    head.weight.data = 36.0 * torch.tensor([[0, 0, 0, 0, 0], [red, green, blue, 0, 0]])
    head.bias.data = torch.tensor([3.0, 0])
    return nn.Sequential(
        nn.AvgPool2d(4), colours, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head
    )


def to_tensor(picture):
    return torch.tensor(np.array(picture.convert("RGB")) / 255).permute(2, 0, 1).float()


def concept_of(result, colour, inputs):
    has_it = (np.abs(inputs.astype(int) - colour).max(axis=3) < 8).any(axis=(1, 2))
    return result.stack.concepts.corrwith(pd.Series(has_it)).idxmax()


@pytest.fixture(scope="module")
def of_mark(tmp_path_factory):
    path, net, sizes = tmp_path_factory.mktemp("mark"), network(red=3, green=3), []
    how = {"processor": to_tensor, "n_concepts": 5, "path": path, "random_state": 0}
    with net.register_forward_pre_hook(lambda _, batch: sizes.append(len(batch[0]))):
        return explain_model(net, list(pictures()), **how), path, sum(sizes)


def test_a_mark_of_two_concepts_is_one_cause_and_its_companion_is_none(of_mark):
    result, _, n_passes = of_mark
    verdicts = result.table.set_index("concept")["verdict"]
    assert list(result.edits) == [concept_of(result, RED, pictures())]
    assert verdicts[concept_of(result, WHITE, pictures())] == "rides along"
    assert len(result.table) == 3
    assert n_passes - 120 <= 800
    assert part_of(result, "Causes").partition("<details>")[0].count("<svg") == 2


def test_its_saved_edit_does_what_the_true_mark_does_to_new_pictures(of_mark):
    _, path, _ = of_mark
    mark = np.array([[RED, GREEN]], np.uint8).repeat(4, axis=0).repeat(4, axis=1)
    plain, net = list(pictures(seed=1)[::2]), network(red=3, green=3)
    check = check_model(net, plain, [path / "edits", Paste(mark)], processor=to_tensor)
    assert check.table["flips"][0] == 1


def test_its_saved_edit_takes_the_mark_out_of_the_pictures_that_have_it(of_mark):
    result, path, _ = of_mark
    marked, net = list(pictures()[1::2]), network(red=3, green=3)
    check = check_model(net, marked, path / "edits", processor=to_tensor)
    assert check.table[["n", "flips"]].values.tolist() == [[60, 1]]
    with_it = check.versions.query("version == 'with'")
    for row, version in zip(with_it["row"], with_it["input"], strict=True):
        np.testing.assert_array_equal(version.open(), marked[row])
    assert result.table["flips"][0] == 1


@pytest.mark.parametrize("scale", [1, 4])
def test_arrays_of_any_range_are_edited_as_they_are(scale, tmp_path):
    arrays = scale * pictures().transpose(0, 3, 1, 2).astype(np.float32) / 255 - (scale - 1)
    net = network(red=3, green=3)
    net.register_forward_pre_hook(lambda _, batch: (batch[0] + scale - 1) / scale)
    explain_model(net, arrays, n_concepts=5, path=tmp_path, random_state=0)
    assert check_model(net, arrays[::2], tmp_path / "edits").table["flips"].item() == 1


def test_a_background_is_covered_and_has_a_control(tmp_path):
    net, inputs = network(blue=0.4), list(pictures())
    how = {"processor": to_tensor, "n_concepts": 5, "path": tmp_path, "random_state": 0}
    result = pickle.loads(pickle.dumps(explain_model(net, inputs, **how)))
    water = concept_of(result, BLUE, pictures())
    assert f"Covering \u2018{water}\u2019 changes 100% of the answers" in text_of(result)
    edits = [*load_edits(tmp_path / "edits")[:1], result.edit(water, control=True)]
    table = check_model(net, inputs, edits, processor=to_tensor).table
    assert table[["n", "flips"]].values.tolist() == [[60, 1], [60, 0]]
    elsewhere = check_model(net, list(pictures(seed=1)), edits[0], processor=to_tensor)
    assert elsewhere.table["verdict"].item() == "undecided"


def test_a_small_region_is_covered_on_request_in_the_pictures_of_its_control(of_mark):
    result, net = of_mark[0], network(red=3, green=3)
    mark = list(result.edits)
    edits = [result.edit(mark, cover=True), result.edit(mark, control=True)]
    check = check_model(net, list(pictures()), edits, processor=to_tensor)
    covered, control = (set(part["row"]) for _, part in check.versions.groupby("edit"))
    assert covered == control == set(range(1, 120, 2))
    assert check.table["flips"][0] == 1


def test_the_patches_that_only_see_a_mark_are_no_part_of_its_edit():
    arrays = np.random.default_rng(0).integers(126, 130, size=(80, 24, 24, 3), dtype=np.uint8)
    arrays[::2, 8:12, 8:12] = RED
    halo = nn.Conv2d(5, 5, 3, padding=1, bias=False)
    halo.weight.data *= 0
    halo.weight.data[1, 0], halo.weight.data[0, 0, 1, 1] = 0.1, 1
    net = network(red=6)
    net.insert(3, halo)
    result = explain_model(net, list(arrays), processor=to_tensor, n_concepts=3, random_state=0)
    ((mark, *_),) = [edit.pictures for edit in result.edits.values()]
    assert mark.getchannel("A").getbbox() == (7, 7, 13, 13)


def test_a_mark_is_no_cause_for_sharing_its_patch_with_one():
    is_red = np.arange(200) % 2 == 1
    has_mark = is_red != (np.random.default_rng(0).random(200) < 0.1)
    arrays = np.random.default_rng(0).integers(126, 130, size=(200, 24, 24, 3), dtype=np.uint8)
    arrays[has_mark, 8:11, 8:12], arrays[is_red, 11, 8:12] = GREEN, (160, 128, 128)

    def sees_red(batch):
        return [pixels[11, 10, 0] > 145 for pixels in batch]

    how = {"reader": network()[:3], "processor": to_tensor, "n_concepts": 6, "random_state": 0}
    result = explain_model(sees_red, list(arrays), **how)
    mark = result.table.set_index("concept").loc[concept_of(result, GREEN, arrays)]
    assert mark["effect"] > 0.5
    assert mark["verdict"] != "cause"


def test_a_function_of_pictures_needs_a_reader_and_gets_images(tmp_path):
    def sees_red(images):
        return [bool((np.abs(np.asarray(image, int) - RED).max(2) < 99).any()) for image in images]

    files = [str(tmp_path / f"{row}.png") for row in range(60)]
    for file, pixels in zip(files, pictures(60), strict=True):
        Image.fromarray(pixels).save(file)
    with pytest.raises(ValueError, match="Pass an encoder as reader="):
        explain_model(sees_red, files)
    how = {"reader": network()[:3], "processor": to_tensor, "n_concepts": 5, "random_state": 0}
    result = explain_model(sees_red, files, **how)
    assert list(result.edits) == [concept_of(result, RED, pictures(60))]


def test_a_function_of_arrays_gets_arrays_whatever_its_reader_takes():
    def sees_red(arrays):
        return [bool((np.abs(array.astype(int) - RED).max(2) < 99).any()) for array in arrays]

    def to_small_tensor(picture):
        return to_tensor(picture.resize((24, 24)))

    arrays = [pixels.repeat(row % 3 // 2 + 1, axis=0) for row, pixels in enumerate(pictures(60))]
    how = {"processor": to_small_tensor, "n_concepts": 5, "max_passes": 200, "random_state": 0}
    result = explain_model(sees_red, arrays, reader=network()[:3], **how)
    assert next(iter(result.edits)) == concept_of(result, RED, pictures(60))


def in_corner(n=80):
    """Half are blue below, and half of all have a red cell in the bottom right corner."""
    cells = np.full((n, 6, 6, 3), 128, np.uint8)
    cells[np.arange(n) % 4 < 2, 4:] = BLUE
    cells[1::2, 5, 5] = RED
    noise = np.random.default_rng(0).integers(4, size=(n, 24, 24, 3), dtype=np.uint8)
    return cells.repeat(4, axis=1).repeat(4, axis=2) ^ noise


def test_a_background_is_no_cause_by_the_mark_in_what_covers_it():
    # The pictures that lack the blue are the covers, and all but four of them have the mark.
    arrays = np.delete(in_corner(160), np.s_[18::4], axis=0)
    how = {"processor": to_tensor, "n_concepts": 3, "max_passes": 500, "random_state": 0}
    result = explain_model(network(red=6), list(arrays), **how)
    assert list(result.edits) == [concept_of(result, RED, arrays)]


def test_a_mark_keeps_its_corner_in_pictures_of_any_shape():
    def stretched(picture):
        return to_tensor(picture.resize((24, 24), Image.Resampling.NEAREST))

    def sees_corner(images):
        return [
            bool(stretched(image)[:, 22, 22].sub(torch.eye(3)[0]).norm() < 0.3) for image in images
        ]

    sizes = (48, 72), (72, 48), (48, 48)
    images = [
        Image.fromarray(pixels).resize(sizes[row % 3], Image.Resampling.NEAREST)
        for row, pixels in enumerate(in_corner())
    ]
    how = {"processor": stretched, "n_concepts": 3, "max_passes": 300, "random_state": 0}
    first, *_ = explain_model(sees_corner, images, reader=network()[:3], **how).edits.values()
    assert check_model(sees_corner, images[::2], first).table["flips"].item() == 1


def test_large_pictures_keep_to_the_budget_though_few_run_at_a_time(monkeypatch):
    for module in "_explain.passes", "_editing.checking.versions":
        monkeypatch.setattr(f"skanycbm.{module}.HELD_BYTES", 3 * 24 * 24 * 4)
    net, sizes, counts = network(red=6), [], []
    net.register_forward_pre_hook(lambda _, batch: sizes.append(len(batch[0])))
    for max_passes in 0, 200:
        how = {"n_concepts": 3, "max_passes": max_passes, "random_state": 0}
        result = explain_model(net, list(in_corner(160)), processor=to_tensor, **how)
        counts.append(sum(sizes))
        sizes.clear()
    assert result.edits
    assert counts[1] - counts[0] <= 200


@pytest.mark.filterwarnings("ignore:.*for every fitted row")
def test_a_network_of_many_stages_is_read_before_its_last(tiny):
    net, _ = tiny("ResNet", hidden_sizes=[4] * 4, depths=[1] * 4)
    arrays = np.random.default_rng(0).random((20, 3, 64, 64), np.float32)
    result = explain_model(net, arrays, n_concepts=2, max_passes=0, random_state=0)
    assert result.stack.names[0] == "resnet.encoder.stages.2"
