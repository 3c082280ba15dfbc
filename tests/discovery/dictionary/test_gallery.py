"""The gallery: its examples, their marks, its order and its page."""

import io
import pickle
import re

import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image

from skanycbm import ConceptDictionary, extract_layers, find_shortcuts
from skanycbm._discovery.dictionary.gallery import cards_of
from skanycbm._report.marks import MarkedPicture, MarkedText, Thumbnail
from skanycbm.datasets import load_even_odd
from tests.reading import page_of


@pytest.fixture(scope="module")
def of_words(words):
    return words.dictionary.name(words.stack).gallery(words.stack, texts=words.texts)


@pytest.fixture(scope="module")
def coloured(squares):
    dictionary = ConceptDictionary(3, random_state=0).fit(squares.stack)
    return dictionary.name(squares.stack, {"red": squares.has[:, 0], "blue": squares.has[:, 1]})


def shown(gallery, name):
    return [marked for _, row in cards_of(gallery)[name].examples for marked in row]


def test_a_concepts_words_are_marked_in_texts_that_differ(of_words, words):
    examples = shown(of_words, "waiter")
    assert {marked.text[a:b] for marked in examples for a, b, _ in marked.marks} == {"waiter"}
    assert len({marked.text for marked in examples}) == len(examples) == 9
    line = of_words.table.set_index("concept").loc["waiter"]
    assert line["frequency"] == words.has[:, 1].mean()
    lines = of_words.examples.query("concept == 'waiter'")
    assert set(words.stack.tokens["text"][lines["row"]]) == {"waiter"}
    assert lines["kind"].tolist() == ["strongest"] * 6 + ["middling"] * 3
    assert lines["value"].is_monotonic_decreasing


def test_a_concepts_cell_is_marked_in_the_pictures_own_pixels(coloured, squares):
    gallery = coloured.gallery(squares.stack, images=squares.pictures)
    samples = gallery.examples.query("concept == 'blue'")["sample"]
    assert len(samples) == 9
    for sample, marked in zip(samples, shown(gallery, "blue"), strict=True):
        row, column = divmod(squares.cells[sample, 1], 4)
        assert marked.cells() == [(12 * column, 8 * row, 12 * column + 12, 8 * row + 8)]


def test_a_large_photo_is_marked_where_its_thumbnail_shows_the_thing(squares, tmp_path):
    paths = [tmp_path / f"{index}.jpg" for index in range(6)]
    for path, sample in zip(paths, np.flatnonzero(squares.has[:, 0]), strict=False):
        turned = Image.fromarray(squares.pictures[sample]).resize((1440, 960), Image.NEAREST)
        exif = Image.Exif()
        exif[0x0112] = 6
        turned.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)

    def processor(picture):
        return squares.processor(picture.resize((48, 32)))

    stack = extract_layers(squares.net, paths, "0", pool="tokens", processor=processor)
    gallery = ConceptDictionary(method=[[1, -1, -1]]).fit(stack).gallery(stack, images=paths)
    for marked in shown(gallery, "concept0"):
        small, (box,) = Image.open(io.BytesIO(marked.thumbnail.encoded)), marked.cells()
        assert marked.thumbnail.size == (1440, 960)
        x, y = (np.add(box[:2], box[2:]) / 2 * small.width / 1440).astype(int).tolist()
        assert small.getpixel((x, y))[0] > 200


def test_one_example_comes_from_a_group(words):
    gallery = words.dictionary.gallery(words.stack, groups=np.arange(240) % 4)
    groups = (gallery.examples["sample"] % 4).groupby(gallery.examples["concept"])
    assert (groups.size() == groups.nunique()).all()
    assert groups.size().max() == 4


def test_duplicates_punctuation_and_positions_come_last(token_stack):
    rng, pieces = np.random.default_rng(0), ["[CLS]", "new", "york", "soup", "tea", "!", "first"]
    texts = [
        " ".join([rng.choice(["soup", "tea"]), *rng.choice(["new york", "soup", "tea", "!"], 2)])
        for _ in range(200)
    ]

    def embed(tokens):
        return np.eye(7)[[6 if place == 1 else pieces.index(p) for place, p in enumerate(tokens)]]

    stack = token_stack(texts, embed)
    named = ConceptDictionary(6, random_state=0).fit(stack).name(stack)
    table = named.gallery(stack, texts=texts).table
    assert table["note"][:4].tolist() == [""] * 4
    assert set(table["note"][4:]) == {"only punctuation", "only a position"}
    assert table["duplicate_of"].astype(bool).tolist() == [False] * 3 + [True, False, False]
    assert {table["concept"][3], table["duplicate_of"][3]} == {"new", "york"}


def test_a_mark_that_keeps_to_one_corner_is_no_mere_position(squares):
    pictures = np.full((40, 32, 48, 3), 128, np.uint8)
    pictures[::2, :8, :12] = 255, 0, 0
    stack = extract_layers(
        squares.net, list(pictures), "0", pool="tokens", processor=squares.processor
    )
    dictionary = ConceptDictionary(method=[[1, -1, -1]]).fit(stack)
    assert dictionary.gallery(stack).table["note"].item() == ""
    assert dictionary.gallery(stack[stack.groups % 2 == 0]).table["note"].item() != ""
    absent = dictionary.gallery(stack[stack.groups % 2 == 1], images=list(pictures))
    assert absent.table["note"].item() == "in none of these inputs"
    assert "In none of these inputs" in absent._repr_html_()


def test_users_text_stays_text_in_the_page_the_notebook_and_the_plot(of_words, tmp_path):
    of_words.to_html(tmp_path / "gallery.html")
    page = (tmp_path / "gallery.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    assert '<h3 dir="auto">&lt;b&gt;loud&lt;/b&gt;</h3>' in page
    assert not re.search(r"(src|href)=\"(?!data:|#)", page)
    assert page_of(of_words).replace('\n<base href="about:srcdoc">', "") == page
    ax = of_words.plot(concepts=["$x$"])
    ax.figure.canvas.draw()
    assert any("$" in text.get_text() for text in ax.texts)
    assert not any(text.get_parse_math() for text in ax.texts if text.get_text())
    pyplot.close("all")
    with pytest.raises(ValueError, match="concepts='soap' is not an option"):
        of_words.plot(concepts="soap")
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(FileExistsError):
        of_words.to_html(tmp_path / "notes.html")


def test_a_page_holds_each_picture_once_and_outlives_the_files(coloured, squares, tmp_path):
    gallery = coloured.gallery(squares.stack, images=squares.pictures)
    pickle.loads(pickle.dumps(gallery)).to_html(tmp_path / "gallery.html")
    page = (tmp_path / "gallery.html").read_text(encoding="utf-8")
    assert page.count("<use ") == len(gallery.examples)
    assert 0 < page.count("data:image/webp") <= gallery.examples["sample"].nunique()
    assert len(gallery.plot().images) == (gallery.examples["kind"] == "strongest").sum()
    assert repr(gallery).startswith("Gallery: 3 concepts in 120 samples; 2 with a scored name")
    pyplot.close("all")


def test_inputs_that_do_not_match_the_rows_are_noticed(words, coloured, squares):
    with pytest.raises(ValueError, match="images has 119 entries, but X has 1920 rows from 120"):
        coloured.gallery(squares.stack, images=squares.pictures[1:])
    with pytest.raises(ValueError, match="Pass images="):
        coloured.gallery(squares.stack, texts=["a"] * 120)
    with pytest.raises(ValueError, match="Pass texts="):
        words.dictionary.gallery(words.stack, images=squares.pictures * 2)
    with pytest.raises(ValueError, match="not those that X was extracted from"):
        words.dictionary.gallery(words.stack, texts=words.texts[::-1])
    with pytest.raises(TypeError, match="apply_chat_template"):
        words.dictionary.gallery(words.stack, texts=[[{"role": "user", "content": "a"}]] * 240)
    with pytest.raises(ValueError, match="images are not those"):
        coloured.gallery(squares.stack, images=[picture[::2, ::2] for picture in squares.pictures])


def test_a_long_text_is_cut_around_its_strongest_mark():
    text = "far " * 100 + "near here " + "far " * 100
    pieces = MarkedText(text, "", [(0, 3, 0.6), (405, 409, 0.9)]).pieces(30)
    assert [piece for piece in pieces if piece[1]] == [("here", 0.9)]
    assert "".join(piece for piece, _ in pieces) == "… far near here far far far …"
    assert MarkedText("", "").pieces(30) == []


def test_neighbouring_cells_share_one_outline():
    marked = MarkedPicture(Thumbnail(b"", (30, 20)), "", np.array([[1, 1, 0], [0, 0, 0]]))
    assert len(marked.outline()) == 6
    assert (10, 0, 10, 10) not in marked.outline()


def test_the_shortcut_report_shows_both_sides_of_a_candidate(tmp_path):
    data = load_even_odd(shortcut=0.95)
    rows, path = data.test.without_concepts(), tmp_path / "report.html"
    study = find_shortcuts(data.head, rows, data.y_test, classes=data.classes, discover=1)
    study.to_html(path, texts=[f"<i>case {row}</i>" for row in range(len(rows))])
    page = path.read_text(encoding="utf-8")
    assert [*map(int, re.findall(r"&lt;i&gt;case (\d+)", page))] == study.examples["row"].tolist()
    study.to_html(path, images=rows["pixels"].reshape(-1, 8, 8))
    assert path.read_text(encoding="utf-8").count("<use ") == len(study.examples) == 16
    with pytest.raises(ValueError, match="texts has 3 entries, but X has 599 rows"):
        study.to_html(path, texts=["a"] * 3)
