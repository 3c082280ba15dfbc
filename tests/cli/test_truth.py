"""The true classes of a command's inputs."""

import argparse
from pathlib import Path

import numpy as np
import pytest

from skanycbm._cli.inputs import add_input_arguments, read_inputs
from skanycbm._cli.truth import add_truth_options, true_classes
from skanycbm._data.rows import Rows
from skanycbm._data.true_classes import read_truth

BIRDS = ["drake", "red-breasted merganser, Mergus serrator", "train"]
PICTURES = ["train/Mallard/a.jpg", "train/Mallard/b.jpg", "train/Red_breasted_Merganser/b.jpg"]


@pytest.fixture
def positions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(arguments, classes, table=None, pictures=PICTURES):
        for path in pictures:
            Path("photos", path).parent.mkdir(parents=True, exist_ok=True)
            Path("photos", path).touch()
        if table is not None:
            Path("table.csv").write_text(table)
            arguments += " --true-classes table.csv"
        parser = argparse.ArgumentParser()
        add_input_arguments(parser)
        add_truth_options(parser)
        options, classes = parser.parse_args(arguments.split()), np.array(classes)
        y = true_classes(options, read_inputs(options), classes)
        return None if y is None else read_truth(y, classes, Rows(len(y))).tolist()

    return read


def test_the_level_of_folders_that_names_most_classes_gives_them(positions):
    pictures = ["train/drake/1.jpg", "train/mergus_serrator/old/2.jpg", "val/Drake/3.jpg", "z.jpg"]
    assert positions("photos", BIRDS, pictures=pictures) == [0, 1, 0, -1]


def test_folders_of_other_names_give_no_classes(positions, capsys):
    assert positions("photos", ["a", "b"], pictures=["0/a.jpg", "train/b.jpg"]) is None
    assert "--true-classes" in capsys.readouterr().out


def test_a_folder_of_a_split_is_no_class(positions):
    with pytest.warns(UserWarning, match="no class 'Mallard'"):
        assert positions("photos", BIRDS) == [-1, -1, 1]


@pytest.mark.parametrize(
    ("table", "wanted"),
    [
        ("folder,class\nMallard,drake\nGull,seagull\n", [0, 0, 1]),
        ("class,folder\ndrake,Mallard\ndrake,Duck\n", [0, 0, 1]),
        ("Mallard,drake\nGull,\n", [0, 0, 1]),
        ("path,class\n./train/Mallard/,drake\ntrain\\Mallard\\b.jpg,train\n", [0, 2, 1]),
        ("id,size,Label\na,3,2\ntrain/Mallard/b.jpg,4,\n", [2, -1, 1]),
    ],
)
def test_a_table_maps_files_or_folders_to_classes(positions, table, wanted):
    assert positions("photos", BIRDS, table) == wanted


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("folder,class\nMallard,duck\n", "--true-classes has 'duck', which is none"),
        ("folder,class\nGull,drake\n", "names no picture or sub-folder"),
        ("file,class\nb.jpg,drake\n", "several pictures are called"),
        ("file,class\na,drake\na,train\n", "gives 'a' two classes"),
        ("file,size,bird\na,3,drake\n", "one called 'class'"),
    ],
)
def test_an_unclear_table_is_refused(positions, table, message):
    with pytest.raises(ValueError, match=message):
        positions("photos", BIRDS, table)


def test_a_table_settles_what_a_columns_numbers_mean(positions):
    Path("texts.txt").write_text("__label__1 awful\n__label__2 poor\n")
    arguments, stars = "texts.txt --y-column Label", ["1", "2", "3"]
    with pytest.raises(ValueError, match="may be names"):
        positions(arguments, stars)
    assert positions(arguments, stars, "label,class\n1,1\n2,2\n3,3") == [0, 1]
    assert positions(arguments, ["bad", "good"], "label,class\n1,good\n2,bad") == [1, 0]
    with pytest.raises(ValueError, match="no row for '2'"):
        positions(arguments, ["bad", "good"], "label,class\n1,good")
