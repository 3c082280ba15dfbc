"""Opening pictures."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

from skanycbm._data.inputs.pictures import PictureList

PIXELS = np.random.default_rng(0).integers(256, size=(20, 40, 3), dtype=np.uint8)


def opened(entry):
    return np.asarray(PictureList([entry], "images").open(0))


def test_every_form_gives_the_same_pixels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("photo.png")
    channels_first = torch.tensor(PIXELS).permute(2, 0, 1)
    arrays = PIXELS, PIXELS / 255, PIXELS.astype(int), channels_first, channels_first / 255
    for entry in "photo.png", tmp_path / "photo.png", Image.fromarray(PIXELS), *arrays:
        assert_array_equal(opened(entry), PIXELS)


def test_a_series_goes_by_position_and_a_path_by_the_folder_it_was_given_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for shade in 0, 1:
        Image.new("L", (2, 2), shade).save(f"{shade}.png")
    pictures = PictureList(pd.Series(["0.png", "1.png"], index=[1, 0]), "images")
    monkeypatch.chdir(tmp_path.parent)
    assert [pictures.open(row).getpixel((0, 0)) for row in (0, 1)] == [0, 1]


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_a_photo_is_upright_by_path_and_as_a_pil_image(tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(PIXELS).save(path := tmp_path / "photo.png", exif=exif)
    with Image.open(path) as stored:
        for entry in path, stored, stored:
            assert_array_equal(opened(entry), np.rot90(PIXELS, turns))


def test_sixteen_bits_are_not_clipped_to_white(tmp_path):
    Image.fromarray(np.array([[0, 20_000, 60_000]], dtype=np.uint16)).save(tmp_path / "scan.png")
    assert opened(tmp_path / "scan.png").tolist() == [[0, 85, 255]]


class SlowFile(io.BytesIO):
    """Two threads that read it at once are sure to take turns."""

    def read(self, size=-1):
        time.sleep(0.005)
        return super().read(size)


def test_an_unloaded_pil_image_survives_several_threads():
    pixels = np.random.default_rng(0).integers(256, size=(500, 500, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := SlowFile(), "PNG")
    pictures = PictureList([Image.open(file)], "images")
    with ThreadPoolExecutor(3) as pool:
        for picture in pool.map(pictures.open, [0, 0, 0]):
            assert_array_equal(picture, pixels)


@pytest.mark.parametrize("ending", ["jpg", "png"])
@pytest.mark.parametrize("kept", [None, 0, 0.01, 0.7])
def test_a_missing_or_cut_file_is_named_by_the_quick_check(tmp_path, ending, kept):
    good, bad = tmp_path / f"good.{ending}", tmp_path / f"bad.{ending}"
    Image.fromarray(PIXELS).save(good)
    if kept is not None:
        bad.write_bytes(good.read_bytes()[: int(kept * good.stat().st_size)])
    with pytest.raises(ValueError, match=rf"Picture 1, '.*bad\.{ending}', cannot be read"):
        PictureList([good, bad], "images").check()


def test_a_jpeg_with_bytes_after_its_end_is_readable(tmp_path):
    """Phones append a film or a depth map."""
    Image.fromarray(PIXELS).save(path := tmp_path / "photo.jpg")
    expected = opened(path)
    path.write_bytes(path.read_bytes() + b"more")
    PictureList([path], "images").check()
    assert_array_equal(opened(path), expected)


@pytest.mark.parametrize(
    ("pictures", "message"),
    [
        ("photo.png", "images='photo.png' is not a list"),
        ([PIXELS, None], "images is blank in row 1"),
        ([np.zeros((5, 6, 7))], r"images has shape \(5, 6, 7\) in row 0"),
        (PIXELS[0], r"images has shape \(3,\) in row 0"),
        ([{"image": PIXELS}], "in row 0. Give a path"),
    ],
)
def test_what_is_no_list_of_pictures_is_refused(pictures, message):
    with pytest.raises((TypeError, ValueError), match=message):
        PictureList(pictures, "images").check()
