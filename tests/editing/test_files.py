"""Edits as JSON that a person can read, write and commit."""

import json

import numpy as np
import pytest
from PIL import Image

from skanycbm import check_model
from skanycbm.edits import Add, Custom, Paste, Remove, Swap, load_edits
from tests.fixtures import record

MARK = np.uint8([[[255, 0, 0, 128], [0, 0, 255, 255]]])
REGION = {"box": [0, 0, 1, 1], "cells": ["#.", ".."]}
EDITS = {
    "add": Add(["Posted via Yelp.", "好吃"], where="start", name="yelp"),
    "ages": Swap([20, 60.5], column="age"),
    "remove": Remove("not", column=1, name="remove \u2018not\u2019"),
    "swap": Swap(["Iran", "Peru"], templates="Filmed in {}."),
    "watermark": Paste(MARK, where="top left", size=0.5),
}


def assert_are_the_edits(loaded):
    assert loaded[:-1] == list(EDITS.values())[:-1]
    assert (loaded[-1].name, loaded[-1].where, loaded[-1].size) == ("paste a mark", "top left", 0.5)
    np.testing.assert_array_equal(loaded[-1].pictures, [MARK])


def test_a_saved_folder_loads_after_it_is_moved(tmp_path):
    for name, edit in EDITS.items():
        edit.save(tmp_path / "new" / f"{name}.json")
    assert_are_the_edits(load_edits((tmp_path / "new").rename(tmp_path / "moved")))
    assert "好吃" in (tmp_path / "moved" / "add.json").read_text("utf-8")


def test_format_1_opens_whole():
    assert_are_the_edits(load_edits(record.HERE / "edits-1"))


def test_format_1_still_covers_the_known_pictures_and_marks_the_others():
    net, pictures = record.make_mark_reader(), record.make_marked_pictures()
    table = check_model(net, pictures, record.HERE / "edits-1-regions").table
    assert table[["edit", "n", "flips"]].values.tolist() == [["cover", 30, 1], ["mark", 60, 1]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_a_person_types_it(tmp_path, encoding):
    typed = '[{"edit": "add", "phrases": "Très bon."},\r\n {"edit": "remove", "words": ["a"]}]'
    (tmp_path / "edits.json").write_text(typed, encoding=encoding)
    assert load_edits(tmp_path / "edits.json") == [Add("Très bon."), Remove("a")]


def test_saving_replaces_nothing_else_unasked(tmp_path):
    Add("a").save(tmp_path / "edit.json")
    Add("a").save(tmp_path / "edit.json")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        Paste(MARK).save(tmp_path / "edit.json")
    assert [file.name for file in tmp_path.iterdir()] == ["edit.json"]
    Add("b").save(tmp_path / "edit.json", overwrite=True)
    assert load_edits(tmp_path) == [Add("b")]
    with pytest.raises(TypeError, match="is code"):
        Custom(max, name="x").save(tmp_path / "custom.json")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"edit": "add", "phrases": ["a",]}', "Save it as JSON.*line 1"),
        ('{"edit": "add", "phrases": "a", "phrases": "b"}', "'phrases' twice"),
        ("[" * 100_000, "no valid file"),
        ('"add"', "Write each as"),
        ("[]", "holds no edits"),
        ({"version": 2, "edit": "add", "phrases": "a"}, "Upgrade skanycbm"),
        ({"edit": "custom", "function": "os.system"}, "edit='custom' is not an option"),
        ({"edit": "add", "phrase": "a"}, "Did you mean 'phrases'"),
        ({"edit": "swap"}, "needs 'words'"),
        ({"edit": "add", "phrases": {"a": 1}}, "phrases="),
        ({"edit": "add", "phrases": "a", "name": 3}, "name=3"),
        ({"edit": "paste", "pictures": ["../outside.png"]}, "outside its folder"),
        ({"edit": "paste", "pictures": ["link.png"]}, "outside its folder"),
        ({"edit": "paste", "pictures": ["missing.png"]}, "is missing"),
        ({"edit": "paste", "pictures": ["edit.json"]}, "is no PNG"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_malformed_file_gets_a_clear_error(tmp_path, content, message):
    Image.fromarray(MARK).save(tmp_path / "outside.png")
    (folder := tmp_path / "edits").mkdir()
    (folder / "link.png").symlink_to(tmp_path / "outside.png")
    (folder / "edit.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(ValueError, match=message):
        load_edits(folder)


@pytest.mark.parametrize(
    ("fillers", "region", "message"),
    [
        ([], REGION, "A mark needs the fillers"),
        (["a.png"], REGION | {"cells": [[1, 0], [0, 0]]}, "regions="),
        (["a.png"], REGION | {"cells": ["x.", ".."]}, "regions="),
        (["a.png"], REGION | {"cells": "#..."}, "regions="),
        (["a.png"], REGION | {"box": [1, 1, 0, 0]}, "regions="),
    ],
)
def test_a_damaged_mark_is_refused(tmp_path, fillers, region, message):
    Image.fromarray(MARK).save(tmp_path / "a.png")
    file, whole = tmp_path / "mark.json", {"edit": "mark", "pictures": ["a.png"]}
    file.write_text(json.dumps(whole | {"fillers": ["a.png"], "regions": {"key": REGION}}))
    assert len(load_edits(file)) == 1
    file.write_text(json.dumps(whole | {"fillers": fillers, "regions": {"key": region}}))
    with pytest.raises(ValueError, match=message):
        load_edits(file)
