"""Matching the true classes that a user gives to a model's classes."""

import numpy as np
import pandas as pd
import pytest

from skanycbm._data.rows import Rows
from skanycbm._data.true_classes import match_names, read_truth

STARS, MOODS = ["1", "2", "3", "4", "5"], ["bad", "good"]


def positions(y, classes):
    return read_truth(y, pd.Index(classes).to_numpy(), Rows(len(y))).tolist()


@pytest.mark.parametrize(
    ("y", "classes", "wanted"),
    [
        ([0, 1, 2, 4], STARS, [0, 1, 2, 4]),
        ([1, 2, 5.0], STARS, [0, 1, 4]),
        ([0, 1, 2], [-1, 0, 1], [0, 1, 2]),
        (["-1.0", "1"], [-1, 0, 1], [0, 2]),
        ([0, 1, 1], [1, 0], [1, 0, 0]),
        (pd.Categorical([1, 2], range(1, 6)), STARS, [0, 1]),
        (pd.Categorical([1, 2], range(5)), STARS, [1, 2]),
        (["1.0", "", "0.0", "<NA>"], MOODS, [1, -1, 0, -1]),
        (["1.000e+00", "0E+00", "n/a"], MOODS, [1, 0, -1]),
        (["cafe\u0301"], ["bar", "café"], [1]),
        (["True", "FALSE", True], MOODS, [1, 0, 1]),
        ([True, False], ["true", "false"], [0, 1]),
        ([True, False], [1, 0], [0, 1]),
        (pd.array([1, None, 0], "Int64"), MOODS, [1, -1, 0]),
        (pd.Series(["Good", pd.NA], dtype="string"), MOODS, [1, -1]),
        (["NA", None, "none", np.nan], ["none", "NA"], [1, -1, 0, -1]),
        (["+1", "-1", "1."], [-1, 1], [1, 0, 1]),
        ([1, 2, 3], ["01", "02", "03"], [0, 1, 2]),
        (["01", "1"], ["1", "01"], [1, 0]),
        ([None, None], MOODS, [-1, -1]),
    ],
)
def test_a_column_holds_names_or_positions(y, classes, wanted):
    assert positions(y, classes) == wanted


@pytest.mark.parametrize(
    ("y", "classes", "message"),
    [
        ([1, 2, 3, 4], STARS, "may be names .* or their positions"),
        ([0, 1], [-1, 0, 1], "may be names .* or their positions"),
        ([1, 2], ["01", "02", "03"], "may be names .* or their positions"),
        ([0, 5], STARS, "5, which is a class's name, and 0, which can only be a position"),
        (["good", 0], MOODS, "Give names throughout"),
        ([True, False], ["bad", "fair", "good"], "True, which is none of the model's classes"),
        ([0.5], MOODS, "0.5, which is none"),
    ],
)
def test_a_column_that_can_be_read_in_two_ways_or_in_none_is_refused(y, classes, message):
    with pytest.raises(ValueError, match=message):
        positions(y, classes)


def test_a_class_is_known_by_any_of_its_names_however_they_are_spelt():
    classes = ["red-breasted merganser, Mergus", "Brewer's gull, mew", "cat, Cat,mew", "A+", "A-"]
    names = ["Red_breasted_Merganser", "mergus", "brewers_gull", "mew", "CAT", "a-", "a", "0"]
    assert match_names(names, np.array(classes)).tolist() == [0, 0, 1, -1, 2, 4, -1, -1]
    twins = np.array(["Cardigan, corgi", "cardigan"])
    assert match_names(["Cardigan", "cardigan"], twins).tolist() == [0, 1]
