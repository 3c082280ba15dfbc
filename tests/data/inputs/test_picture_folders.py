"""Finding the pictures in a folder, and their classes."""

import pytest

from skanycbm._data.inputs.picture_folders import classes_of, find_pictures


def test_a_folders_pictures_and_classes(tmp_path):
    wanted = ["cat/img2.JPG", "cat/img10.png", "dog/old/a.webp", "loose.jpeg"]
    others = ["cat/._img2.JPG", "cat/Thumbs.db", ".trash/b.png", "labels.csv", "paper.pdf"]
    for name in wanted + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "dog/again").symlink_to(tmp_path, target_is_directory=True)
    assert find_pictures(tmp_path) == wanted
    assert classes_of(wanted).codes.tolist() == [0, 0, 1, -1]
    assert classes_of(wanted).categories.tolist() == ["cat", "dog"]
    (tmp_path / "cat/logo.svg").touch()
    with pytest.warns(UserWarning, match=r"left out: 'cat/logo\.svg'"):
        assert find_pictures(tmp_path) == wanted


@pytest.mark.parametrize(
    ("paths", "wanted"),
    [
        (["Val/cat/1.png", "test_2/dog/old/2.png"], ["cat", "dog"]),
        (["train/1.png", "bus/2.png"], ["train", "bus"]),
        (["train/1.png", "test/2.png"], ["train", "test"]),
    ],
)
def test_class_folders_may_be_inside_those_of_a_split(paths, wanted):
    assert classes_of(paths).tolist() == wanted
