"""The versions that each kind of edit makes."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from skanycbm.edits import Add, Custom, Paste, Remove, Swap


def versions(edit, value, seed=0):
    return edit.versions(value, np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("edit", "text", "without", "added"),
    [
        (Add("Via Yelp."), "Cold soup.", "Cold soup.", "Cold soup. Via Yelp."),
        (Add("Via Yelp.", where="start"), "Cold.", "Cold.", "Via Yelp. Cold."),
        (Add("Via Yelp."), "Cold. via  YELP. Sad.", "Cold. Sad.", "Cold. via  YELP. Sad."),
        (Add("yelp"), "Yelping dogs", "Yelping dogs", "Yelping dogs yelp"),
        (Add(r"\1 (a+)"), "Soup", "Soup", r"Soup \1 (a+)"),
        (Add("好吃。"), "面条很冷。", "面条很冷。", "面条很冷。好吃。"),
    ],
)
def test_add_gives_a_text_without_and_with_its_phrase(edit, text, without, added):
    assert list(versions(edit, text).items()) == [("without", without), ("with", added)]


def test_anywhere_is_between_words():
    made = {versions(Add("x", where="anywhere"), "aa bb", seed)["with"] for seed in range(40)}
    assert made == {"x aa bb", "aa x bb", "aa bb x"}


@pytest.mark.parametrize(
    ("words", "text", "shorter"),
    [
        ("great", "Great food, GREAT great wine, so great.", "food, wine, so."),
        ("great", "(great food)", "(food)"),
        ("can", "I can't, but you can go", "I can't, but you go"),
        ("don't", "I don\u2019t care", "I care"),
        (["Sudan", "South Sudan"], "In South Sudan now", "In now"),
        ("café", "A cafe\u0301 here", "A here"),
        ("straße", "Die STRASSE dort", "Die dort"),
        ("ラーメン", "このラーメンはまずい", "このはまずい"),
        ("Yelp", "Yelpで見た", "で見た"),
        ("อร่อย", "อาหารอร่อยมาก", "อาหารมาก"),
        ("अच्छा", "यह अच्छा है, अच्छाई नहीं", "यह है, अच्छाई नहीं"),
        ("C++", "I like C++ a lot", "I like a lot"),
    ],
)
def test_remove_takes_whole_words_in_any_case_and_script(words, text, shorter):
    assert versions(Remove(words), text) == {"with": text, "without": shorter}


@pytest.mark.parametrize("text", ["The greatest", "great"])
def test_remove_does_not_apply_without_the_word_or_to_it_alone(text):
    assert versions(Remove("great"), text) == {}


@pytest.mark.parametrize(
    ("words", "text", "swapped"),
    [
        (
            ["he", "she"],
            "He said that she and HE left the hen.",
            "She said that he and SHE left the hen.",
        ),
        (["USA", "France"], "The USA's best", "The France's best"),
        (["France", "Iran"], "made in france", "made in iran"),
        (["中国", "日本"], "我在中国吃饭", "我在日本吃饭"),
    ],
)
def test_a_swap_keeps_the_case_and_exchanges_both_ways(words, text, swapped):
    assert versions(Swap(words), text) == {words[0]: text, words[1]: swapped}


def test_a_template_is_added_only_where_a_text_has_no_word():
    edit = Swap(["Iran", "Peru"], templates="Filmed in {}, {0}.")
    assert versions(edit, "Dull.")["Peru"] == "Dull. Filmed in Peru, {0}."
    assert versions(edit, "Dull Iran.")["Peru"] == "Dull Peru."
    assert versions(Swap(["Iran", "Peru"]), "Dull.") == {}


def test_pairs_and_chats_are_edited_where_a_user_wrote():
    assert versions(Add("x"), ("a", "b"))["with"] == ("a", "b x")
    assert versions(Add("x", column=0), ("a", "b"))["with"] == ("a x", "b")
    assert versions(Swap(["he", "she"]), ("he ran", "he won"))["she"] == ("she ran", "she won")
    chat = [{"role": role, "content": "he ran"} for role in ("system", "user", "assistant", "user")]
    swapped, longer = versions(Swap(["he", "she"]), chat)["she"], versions(Add("x"), chat)["with"]
    assert [turn["content"] for turn in swapped] == ["he ran", "she ran"] * 2
    assert [turn["content"] for turn in longer] == ["he ran"] * 3 + ["he ran x"]
    assert {turn["content"] for turn in chat} == {"he ran"}


def test_a_tables_row_keeps_its_other_cells():
    row = pd.Series({"sex": "Male", "note": "late", "age": 30})
    assert versions(Swap(["male", "female"]), row)["female"].tolist() == ["Female", "late", 30]
    assert versions(Swap([20, 60], column="age"), row)["60"].tolist() == ["Male", "late", 60]
    assert versions(Add("x", column="note"), row)["with"].tolist() == ["Male", "late x", 30]
    assert versions(Swap([0.5, 2], column=1), np.array([7, 7]))["0.5"].tolist() == [7, 0.5]
    with pytest.raises(ValueError, match="pass column="):
        versions(Add("x"), row)


HALF_RED = Image.new("RGBA", (2, 3), (255, 0, 0, 51))


@pytest.mark.parametrize(
    "form",
    [Image.fromarray, np.copy, lambda pixels: np.moveaxis(pixels / 255, 2, 0).astype("f4")],
    ids=["PIL", "uint8", "channels first"],
)
def test_a_mark_is_pasted_through_its_alpha(form):
    plain = np.full((8, 10, 3), 100, np.uint8)
    expected = plain.copy()
    expected[5:, 8:] = 131, 80, 80
    given = form(plain)
    made = versions(Paste(HALF_RED, where="bottom right"), given)
    np.testing.assert_allclose(made["with"], form(expected), atol=1e-6)
    np.testing.assert_array_equal(given, form(plain))
    assert type(made["with"]) is type(given)
    assert np.asarray(made["with"]).dtype == np.asarray(given).dtype


def test_a_coloured_mark_keeps_its_colour_on_a_grey_picture_and_covers_a_clear_one():
    red = Paste(Image.new("RGB", (2, 2), "red"))
    assert versions(red, Image.new("L", (2, 2)))["with"].getpixel((0, 0)) == (255, 0, 0)
    assert versions(red, np.zeros((2, 2, 4), "u1"))["with"][0, 0].tolist() == [255, 0, 0, 255]
    assert versions(Paste(Image.new("L", (1, 1))), Image.new("L", (2, 2)))["with"].mode == "L"


def test_a_mark_with_damaged_tags_is_read(tmp_path):
    HALF_RED.save(tmp_path / "mark.png", exif=b"Exif\0\0not a TIFF header")
    assert Paste(tmp_path / "mark.png").pictures[0].size == (2, 3)


def test_edits_of_two_columns_are_told_apart():
    assert Add("x", column="title").action.endswith(" in column title")
    assert Remove("x", column=0).name != Remove("x", column=1).name


def test_a_mark_moves_and_takes_its_size_and_always_fits():
    black, white = Image.new("L", (40, 20)), Image.new("RGB", (80, 20), "white")
    boxes = {versions(Paste(white, size=0.2), black, seed)["with"].getbbox() for seed in range(9)}
    assert len(boxes) > 5
    assert {(right - left, bottom - top) for left, top, right, bottom in boxes} == {(8, 2)}
    assert versions(Paste(white, where="center"), black)["with"].getbbox() == (0, 5, 40, 15)


def test_a_custom_edit_names_its_versions_and_cannot_change_the_input():
    def double(row, rng):
        original = row.copy()
        row *= 2
        return [original, row]

    row = np.ones(2)
    assert versions(Custom(double, name="double"), row)["1"].tolist() == [2, 2]
    assert row.tolist() == [1, 1]
    with pytest.raises(TypeError, match=r"\[input, edited\]"):
        versions(Custom(lambda text, rng: text.upper(), name="loud"), "ab")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Add([]), "phrases has 0 entries"),
        (lambda: Add(" "), "phrases=' ' is not valid"),
        (lambda: Add("x", where="middle"), "where='middle'"),
        (lambda: Remove(["a", None]), "words=None"),
        (lambda: Swap(["Iran", "iran"]), "nothing to swap"),
        (lambda: Swap([1, 2]), "Pass column="),
        (lambda: Swap(["a", "b"], templates="Filmed in."), "has no {}"),
        (lambda: Paste("missing.png"), "cannot be read"),
        (lambda: Paste(Image.new("RGBA", (2, 2))), "wholly transparent"),
        (lambda: Paste(HALF_RED, size=20), "size=20"),
        (lambda: Custom("upper", name="x"), "function='upper'"),
        (lambda: versions(Paste(HALF_RED), np.full((4, 4), -1.0)), "processor="),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
