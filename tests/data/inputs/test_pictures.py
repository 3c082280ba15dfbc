"""Opening pictures."""

import io
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageOps

from skanycbm._data.inputs.pictures import FULL_SIZE, PictureList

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


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("ending", ["png", "tiff"])
def test_a_photo_is_turned_once_as_pillow_turns_it(tmp_path, orientation, ending):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(PIXELS).save(path := tmp_path / f"photo.{ending}", exif=exif)
    with Image.open(path) as stored, Image.open(path) as reference:
        upright, ours = ImageOps.exif_transpose(reference), PictureList([path], "images").open(0)
        assert ours.info[FULL_SIZE] == upright.size
        for entry in path, stored, stored, ours:
            assert_array_equal(opened(entry), upright)


def test_odd_exif_tags_do_not_stop_a_photo(tmp_path):
    # The orientation, and a resolution unit that was stored as text.
    tags = struct.pack("<HHI4sHHI4s", 0x0112, 3, 1, b"\6", 0x0128, 2, 2, b"2")
    odd = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    for exif, turns in (odd, -1), (b"Exif\0\0no tags at all", 0):
        Image.fromarray(PIXELS).save(path := tmp_path / "photo.png", exif=exif)
        assert_array_equal(opened(path), np.rot90(PIXELS, turns))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "array"])
@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (128, 255), (255, 0)])
def test_a_drawing_on_a_transparent_ground_can_be_seen(tmp_path, mode, ink, ground):
    is_drawn = np.eye(6, dtype=bool)
    entry = pixels = np.dstack([np.full((6, 6, 3), ink), 255 * is_drawn]).astype(np.uint8)
    if mode != "array":
        Image.fromarray(pixels).convert(mode).save(entry := tmp_path / "drawing.png")
    pictures = PictureList([entry], "images")
    for picture in pictures.open(0), pictures.preview(0, 96):
        assert_array_equal(picture.convert("L"), np.where(is_drawn, ink, ground))


def test_values_just_beyond_0_and_1_are_black_and_white():
    assert_array_equal(opened(np.array([[-1e-8, -0.04, 0.2, 1.04]])), [[0, 0, 51, 255]])


@pytest.mark.parametrize("ending", ["png", "pgm"])
def test_sixteen_bit_pictures_keep_their_brightness_beside_each_other(tmp_path, ending):
    scans = 257 * np.array([[[0, 1]], [[0, 10]], [[100, 255]]], dtype=np.uint16)
    paths = [tmp_path / f"{row}.{ending}" for row in range(3)]
    for scan, path in zip(scans, paths, strict=True):
        Image.fromarray(scan.astype("i4") if ending == "pgm" else scan).save(path)
    for given in paths, scans, scans.astype(">u2"):
        pictures = PictureList(given, "images")
        assert_array_equal([pictures.open(row) for row in range(3)], scans // 257)


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (np.array([[0, 4000]], np.uint16), "no picture has a value above 4095"),
        (np.array([[-1000, 3000]], np.int16), "from -1000 to 3000"),
        (np.array([[-0.5, 0.5]]), r"from -0\.5 to 0\.5"),
    ],
)
def test_an_unknown_range_is_shown_but_given_to_no_model(pixels, message):
    pictures = PictureList([pixels], "images")
    assert_array_equal(pictures.preview(0, 96), [[0, 255]])
    with pytest.raises(ValueError, match=message):
        pictures.open(0)


@pytest.mark.parametrize("ending", ["jpg", "bmp"])
def test_only_a_huge_picture_is_reduced_for_a_model(tmp_path, monkeypatch, ending):
    Image.fromarray(PIXELS).resize((400, 200)).save(path := tmp_path / f"photo.{ending}")
    pictures = PictureList([path], "images")
    assert_array_equal(pictures.open(0, 10), opened(path))
    monkeypatch.setattr("skanycbm._data.inputs.pictures.HUGE", 50_000)
    for picture in pictures.open(0, 10), pictures.preview(0, 40):
        assert 40 <= picture.height <= 50
        assert picture.info[FULL_SIZE] == (400, 200)
    assert pictures.open(0).size == (400, 200)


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
