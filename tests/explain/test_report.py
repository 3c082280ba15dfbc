"""What an explanation's page says of its own limits, and how it behaves in a browser."""

import io
import re

import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image
from scipy.special import expit

from skanycbm import explain_model
from tests.explain.planted import reviews, weighing
from tests.reading import part_of, text_of

SMALL = {"n_concepts": 4, "max_passes": 300, "random_state": 0}

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(for every fitted row|one observed value)"),
    pytest.mark.usefixtures("few_epochs"),
]


def test_it_says_that_texts_were_cut(tiny, texts):
    net, reader = tiny("Bert")
    with pytest.warns(UserWarning, match="truncated to 5 tokens"):
        result = explain_model(net, texts, **reader, max_length=5, **SMALL)
    n_cut = sum(len(text.split()) > 3 for text in texts)
    assert f"{n_cut} of the 160 texts were cut to the 5 tokens" in text_of(result)
    assert "unknown" not in text_of(result)


def test_it_says_that_the_tokenizer_knows_none_of_the_words(tiny):
    net, reader = tiny("Bert")
    result = explain_model(net, ["菜" * length for length in range(2, 42)], **reader, **SMALL)
    assert "100% of the tokens are unknown" in text_of(result)


@pytest.mark.parametrize(
    ("y", "told"),
    [
        (None, "were not given"),
        ([1] * 160, "are of one class"),
        ([0, 1, 1] + [None] * 157, "known for only 3 inputs"),
        ([None] * 160, "Every true answer is blank"),
    ],
)
def test_it_says_how_few_true_classes_it_has(texts, y, told):
    def model(batch):
        return [int("good" in text) for text in batch]

    page = text_of(explain_model(model, texts, y=y, classes=[0, 1], **SMALL))
    assert told in page
    assert ("were not given" in page) == (y is None)


@pytest.mark.parametrize(("weight", "is_doubtful"), [(40, False), (1, True)])
def test_only_a_close_call_is_doubtful(bag, tokenizer, texts, weight, is_doubtful):
    net = bag({"good": 3 * weight, "the": -weight})
    texts = [f"the {text.replace('the', '')}" for text in texts]
    how = {"classes": [0, 1], "n_concepts": 6, "random_state": 0}
    result = explain_model(net, texts, tokenizer=tokenizer, **how)
    assert ("Doubtful" in part_of(result, "A few cases")) == is_doubtful
    assert "good" in [label.get_text() for label in result.plot().texts]
    pyplot.close("all")


@pytest.mark.parametrize(
    ("answers", "kind"), [(([0.6, 0.4], [0.3, 0.7]), "Doubtful"), (("no", "yes"), "Answered")]
)
def test_only_a_high_probability_is_sure(texts, answers, kind):
    result = explain_model(lambda batch: [answers["good" in t] for t in batch], texts, **SMALL)
    assert set(re.findall(r">(\w+): \w+</h3>", part_of(result, "A few cases"))) == {kind}


def test_a_cause_that_flips_nothing_says_how_far_it_moves_and_mends_count_their_sample():
    texts, is_good = reviews(agreement=0.5)
    told = text_of(explain_model(weighing(5), texts, y=1 * is_good, random_state=0))
    moved = 100 * (expit(-1) - expit(-2.5))
    sizes = re.findall(r"Yet it moves the outputs by ([\d.]+) points", told)
    assert len(sizes) == told.count("none of the answers") == 2
    assert all(0 < float(size) <= moved for size in sizes)
    n_wrong = sum(("phone" in text) != good for text, good in zip(texts, is_good, strict=True))
    assert f"of 100 sampled from the {n_wrong} mistakes" in told


def test_the_task_of_a_function_that_answers_with_names_is_no_guess(texts):
    def model(batch):
        return ["long" if len(text) > len(texts[0]) else "short" for text in batch]

    assert "give the task" not in text_of(explain_model(model, texts, max_passes=0))


def test_too_few_passes_clear_no_concept():
    told = text_of(explain_model(weighing(5), reviews()[0], max_passes=10, random_state=0))
    assert "the passes were too few to tell for 23." in told.partition("Where it goes wrong")[0]


def test_users_words_stay_text_in_the_page_and_in_file_names(tmp_path):
    mark = "<b>../$(x)</b> 'a'"
    texts = [f"dish {n} " + mark * (n % 2) for n in range(60)]
    result = explain_model(lambda batch: ["$(x)" in text for text in batch], texts, path=tmp_path)
    assert list(result.edits) == [mark]
    assert "<b>../" not in (tmp_path / "report.html").read_text("utf-8")
    assert [file.name for file in (tmp_path / "edits").iterdir()] == ["01-b-x-b-a.json"]


def test_in_a_browser_links_stay_in_the_frame_and_pictures_enlarge(spots, browser):
    page = browser.new_page()
    result = explain_model(spots.net, spots.pictures, n_concepts=3, random_state=0)
    page.set_content(f'<base href="file:///notebook/">{result._repr_html_()}')
    frame = page.frame_locator("iframe")
    picture = frame.locator(".pictures svg").first
    small = picture.bounding_box()["width"]
    # A frame keeps a white mark at the picture's edge apart from the page.
    assert Image.open(io.BytesIO(picture.screenshot())).convert("L").getpixel((1, 20)) == 0x77
    picture.click()
    assert picture.bounding_box()["width"] > 3 * small
    page.mouse.click(40, 40)
    assert picture.bounding_box()["width"] == small
    frame.get_by_role("link", name="All concepts").click()
    assert frame.locator("body").evaluate("() => location.href").startswith("about:srcdoc#part")
    style = "element => getComputedStyle(element).printColorAdjust"
    assert frame.locator(".bars i").first.evaluate(style) == "exact"
    assert np.sum([card.is_visible() for card in frame.locator(".card").all()]) < 10
    command = frame.locator(".card pre").first
    assert not command.is_visible()
    page.emulate_media(media="print")
    assert command.evaluate("element => element.checkVisibility()")
    page.close()
