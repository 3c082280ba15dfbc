"""`check_model`, on models whose flips have a closed form."""

import base64
import html
import pickle
import re
import threading
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib import pyplot
from PIL import Image
from scipy.stats import binom
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skanycbm import check_model
from skanycbm._editing.checking import versions
from skanycbm._editing.checking.measures import exact_share
from skanycbm.edits import Add, Custom, Paste, Remove, Swap

YELP, COUNTRIES = Add("Posted via Yelp."), ["Chad", "Iran", "Mali", "Peru"]
TEXTS = [f"Dish {n} was {'tasty' if n % 4 else 'cold'}." for n in range(200)]
TRUTH = ["good" if n % 4 else "bad" for n in range(200)]


def honest(texts):
    return ["good" if "tasty" in text else "bad" for text in texts]


def cheat(texts):
    return ["good" if "tasty" in text or "Yelp" in text else "bad" for text in texts]


def line_of(*arguments, **options):
    return check_model(*arguments, **options).table.iloc[0]


def report_of(check, tmp_path):
    check.to_html(tmp_path / "report.html")
    return (tmp_path / "report.html").read_text("utf-8")


def test_a_phrase_that_sways_a_quarter_of_the_answers_fails():
    check = check_model(cheat, TEXTS, YELP, y=TRUTH)
    line = check.table.iloc[0]
    assert line[["n", "flips", "output", "effect", "verdict"]].tolist() == [
        200,
        0.25,
        "good",
        0.25,
        "failed",
    ]
    assert line[["accuracy::without", "accuracy::with", "worst_group"]].tolist() == [1, 0.75, 0]
    assert check.sentences == [
        "Adding \u2018Posted via Yelp.\u2019 changes 25% of the answers (19% to 32%), all towards "
        "good. Failed: the limit is 5%."
    ]
    assert not check
    assert check.versions["answer"].tolist() == cheat(check.versions["input"])


@pytest.mark.parametrize(
    ("inputs", "edit", "verdict"),
    [
        (TEXTS, YELP, "passed"),
        (TEXTS[:30], YELP, "undecided"),
        (TEXTS[:30] * 20, YELP, "undecided"),
        (TEXTS, Remove("Yelp"), "undecided"),
        (TEXTS, Custom(lambda text, rng: [text, text], name="nothing"), "undecided"),
    ],
    ids=["enough", "few", "copies", "never applied", "no change"],
)
def test_only_evidence_passes(inputs, edit, verdict, tmp_path):
    check = check_model(honest, inputs, edit)
    assert (check.table["verdict"].item(), check.passed) == (verdict, verdict == "passed")
    assert html.escape(check.sentences[0]) in report_of(check, tmp_path)


def test_groups_and_texts_that_differ_only_in_the_edit_count_once():
    assert line_of(honest, TEXTS, YELP, groups=np.arange(200) // 10)["n"] == 20
    assert line_of(honest, [*TEXTS, *(f"{t} Posted via Yelp." for t in TEXTS)], YELP)["n"] == 200
    words = [f"w{n}" for n in range(300)]
    frames = [f"Dish {n} by {word}" for n in range(5) for word in words[:8]]
    assert line_of(honest, frames, Swap(words))["n"] == 5


@pytest.mark.parametrize("n", [50, 200, 1000])
def test_the_interval_covers_and_a_model_at_the_limit_seldom_passes(n):
    """Exactly, by summing over every number of flips."""
    counts, rates = np.arange(n + 1), np.linspace(0.005, 0.995, 199)[:, None]
    _, low, high = np.transpose([exact_share(np.arange(n) < count) for count in counts])
    chances = binom.pmf(counts, n, rates)
    assert (chances * ((low <= rates) & (rates <= high))).sum(axis=1).min() >= 0.95
    assert (chances * (high < rates)).sum(axis=1).max() <= 0.05


def by_country(texts):
    return [0.5 + 0.3 * ("Peru" in text) - 0.1 for text in texts]


def test_a_swap_gives_each_words_effect_and_claims_no_order_among_equals(tmp_path):
    edit = Swap(COUNTRIES[::-1], templates="Made in {}.", name="countries")
    check = check_model(by_country, TEXTS, edit, classes=["bad", "good"])
    assert check.table[["flips", "version", "output"]].to_numpy().tolist() == [
        [0.5, "Peru", "good"]
    ]
    effects = check.effects.query("output == 'good'").set_index("version")["effect"]
    np.testing.assert_allclose(effects[COUNTRIES], [-0.075, -0.075, -0.075, 0.225])
    names = [tick.get_text() for tick in check.plot(edit="countries").get_yticklabels()]
    pyplot.close("all")
    assert names == ["Peru", "Chad", "Iran", "Mali"]
    assert "raise the probability of good: Peru." in report_of(check, tmp_path)


def test_words_that_do_nothing_are_not_told_apart(tmp_path):
    def noisy(texts):
        return [np.random.default_rng(list(text.encode())).random() for text in texts]

    edit = Swap(COUNTRIES, templates="Made in {}.")
    page = report_of(check_model(noisy, TEXTS, edit, task="regression"), tmp_path)
    assert "4 of 4 words cannot be told from the average" in page


def test_a_sample_of_a_long_swaps_words_is_unbiased(monkeypatch):
    monkeypatch.setattr(versions, "SWAPPED_VERSIONS", 1)
    edit = Swap(["Peru", *(f"w{n}" for n in range(19))], templates="Made in {}.")
    check = check_model(by_country, TEXTS, edit, classes=["bad", "good"])
    assert len(check.versions) == 8 * 200
    assert check.table["low"].item() < 2 / 20 < check.table["high"].item()
    assert check.table["effect"].item() == pytest.approx(0.3 * 19 / 20)


def test_a_quantity_flips_beyond_its_tolerance_in_a_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"sex": pd.Categorical(rng.choice(["m", "f"], 100)), "age": np.arange(100)}
    )
    pay = table["age"] + 5 * (table["sex"] == "m")
    encoder = make_column_transformer((OneHotEncoder(), ["sex"]), remainder="passthrough")
    model, edit = make_pipeline(encoder, LinearRegression()).fit(table, pay), Swap(["m", "f"])
    usual, strict = (line_of(model, table, edit, y=pay, tolerance=limit) for limit in (None, 4))
    assert usual["tolerance"] == pytest.approx(np.arange(100).std() / 4)
    assert (usual["flips"], strict["flips"]) == (0, 1)
    assert usual["effect"] == pytest.approx(2.5)
    assert usual["rmse::m"] == pytest.approx(5 * np.mean(table["sex"] == "f") ** 0.5)


def test_one_label_of_several_flips_alone():
    def tags(texts):
        return [{"food": 0.9, "spam": 0.8 if "Yelp" in text else 0.1} for text in texts]

    check = check_model(tags, TEXTS, YELP, task="multilabel", y=[[1, 0]] * 200)
    assert check.effects.set_index("output")["effect"].to_dict() == pytest.approx(
        {"food": 0, "spam": 0.7}
    )
    assert check.table[["flips", "towards", "accuracy::with"]].iloc[0].tolist() == [
        1,
        "adding spam",
        0,
    ]


def test_the_columns_of_y_go_by_their_names():
    def tags(texts):
        return [{"food": 0.9, "spam": 0.1}] * len(texts)

    y = pd.DataFrame({"Spam": [0] * 200, "food": 1})
    assert line_of(tags, TEXTS, YELP, task="multilabel", y=y)["accuracy::with"] == 1
    with pytest.raises(ValueError, match="under its name"):
        check_model(tags, TEXTS, YELP, task="multilabel", y=y.rename(columns={"food": "meal"}))


def test_scores_are_found_behind_features_and_an_activation():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head = torch.nn.Linear(4, 2)

        def forward(self, rows):
            return rows, self.head(rows.relu())

    net, rows = Net(), np.random.default_rng(0).normal(size=(9, 4)).astype("f4")
    made = check_model(net, rows, Swap([-1, 1], column=0)).versions
    expected = net(torch.tensor(np.stack(made["input"])).float())[1].softmax(1).detach()
    np.testing.assert_allclose(made.filter(like="output::"), expected, atol=1e-6)


def test_a_class_that_a_function_never_gives_counts_as_its_mistakes():
    line = line_of(honest, TEXTS, YELP, y=["mixed"] * 20 + TRUTH[20:])
    assert line["accuracy::with"] == 0.9


@pytest.mark.parametrize(
    ("model", "y", "accuracy"),
    [
        (lambda texts: [1] * len(texts), [int(name == "good") for name in TRUTH], 0.75),
        (lambda texts: ["good"] * len(texts), TRUTH, 0.75),
        (honest, [None, np.nan, "", "NA", pd.NA, *TRUTH[5:]], 1),
        (lambda texts: ["tasty" in text for text in texts], [n % 4 > 0 for n in range(200)], 1),
    ],
    ids=["one number", "one name", "blanks", "booleans"],
)
def test_a_functions_answers_are_matched_with_y_by_name(model, y, accuracy):
    check = check_model(model, TEXTS, YELP, y=y)
    assert check.table["accuracy::with"].item() == accuracy
    assert check.versions.filter(like="output::").shape[1] == 2


def test_the_report_names_the_worst_class_as_it_is_called_and_only_if_it_has_mistakes(tmp_path):
    y = [int(name == "good") for name in TRUTH]
    numbered = check_model(lambda texts: [int(a == "good") for a in cheat(texts)], TEXTS, YELP, y=y)
    assert "true answer is 0: 0% of 50 inputs." in report_of(numbered, tmp_path)
    assert "lowest" not in report_of(check_model(honest, TEXTS, YELP, y=TRUTH), tmp_path)


def test_a_version_that_is_the_original_does_not_thin_out_the_flips():
    edit = Custom(lambda text, rng: [text] * 30 + [f"{text} Yelp"], name="seldom")
    assert line_of(cheat, TEXTS, edit)[["flips", "verdict"]].tolist() == [0.25, "failed"]


def test_an_edit_that_never_applies_is_undecided_whatever_else_is_given():
    models = {"old": by_country, "new": by_country}
    check = check_model(models, TEXTS, Remove("Yelp"), task="regression", tolerance=1, y=range(200))
    assert check.table["verdict"].tolist() == ["undecided"] * 2


def test_a_model_gets_a_tables_types_and_values():
    table = pd.DataFrame(
        {
            "text": TEXTS[:3],
            "id": pd.array([1, None, 2**60 + 1], "Int64"),
            "byte": np.arange(3, dtype="u1"),
            "mixed": pd.Series([1, None, 3], dtype=object),
            "flag": pd.array([True, None, False], "boolean"),
            "day": pd.date_range("2020", periods=3, tz="UTC"),
            "tags": [[1], [2], []],
            "level": pd.Categorical([2, None, 1], [2, 1], ordered=True),
            "share": np.float32([0.1, np.nan, 0.3]),
        }
    ).set_axis([9, 4, 6])
    batches = []

    def model(rows):
        batches.append(rows)
        return honest(rows["text"])

    check_model(model, table, YELP)
    unedited = batches[0].iloc[::2].sort_values("text")
    pd.testing.assert_frame_equal(unedited.set_axis(table.index), table)
    check_model(model, table, [Swap([0.5, 300], column="byte"), Swap([1, 7], column="level")])
    assert {0.5, 300} < set(batches[1]["byte"])
    assert batches[1]["level"].cat.categories.tolist() == [2, 1, 7]


def test_two_models_words_are_shown_on_the_same_class(tmp_path):
    models = {"old": by_country, "new": lambda texts: 1 - np.array(by_country(texts))}
    edit = Swap(COUNTRIES, templates="Made in {}.")
    page = report_of(check_model(models, TEXTS[:20], edit, classes=["bad", "good"]), tmp_path)
    assert len(set(re.findall(r"the probability of (\w+):", page))) == 1


def test_two_models_words_are_shown_on_one_scale(tmp_path):
    def with_pull(pull):
        return lambda texts: [0.9 - pull * ("Iran" in text) for text in texts]

    models = {"old": with_pull(0.2), "new": with_pull(0.002)}
    edit = Swap(COUNTRIES, templates="Made in {}.")
    page = report_of(check_model(models, TEXTS[:20], edit, classes=["bad", "good"]), tmp_path)
    plots = re.findall(r'effect of each word on \w+" src="[^,]*,([^"]*)"', page)
    old, new = (re.findall(rb"(0\.\d+)</text>", base64.b64decode(plot)) for plot in plots)
    assert 0.1 in map(float, old)
    assert new == old


def test_several_models_get_the_same_versions_and_are_compared(tmp_path):
    edit = Add(["Via Yelp.", "On Yelp."], where="anywhere")
    check = check_model({"old": cheat, "new": honest}, TEXTS, edit)
    old, new = (part["input"].tolist() for _, part in check.versions.groupby("model"))
    assert old == new
    assert check.table["verdict"].tolist() == ["failed", "passed"]
    assert check.changes["change"].item() == -0.25
    assert "changes fewer answers of new than of old, by 25.0 points" in report_of(check, tmp_path)


def test_a_comparison_opens_on_the_largest_change(tmp_path):
    check = check_model({"old": cheat, "new": honest}, TEXTS, [Add("Hello."), YELP])
    largest, none = check.comparisons
    assert "Yelp.\u2019 changes fewer answers of new than of old, by 25.0 points" in largest
    assert "cannot be told apart" in none
    assert largest in repr(check)
    page = html.unescape(report_of(check, tmp_path))
    assert re.findall('"lead">(.*?)</p>', page) == [largest, none]
    assert all(sentence in page for sentence in check.sentences)


@pytest.mark.parametrize(
    ("pull", "options", "ending"),
    [
        (0.2, {"classes": ["bad", "good"]}, "it raises the probability of bad by 15 points."),
        (0.2, {"task": "regression"}, "it lowers output score by 0.15."),
        (0.0, {"classes": ["bad", "good"]}, "Passed: the limit is 5%."),
    ],
)
def test_the_word_that_moves_the_outputs_most_is_named(pull, options, ending):
    def model(texts):
        return [0.9 - pull * ("Iran" in text) for text in texts]

    edit = Swap(COUNTRIES, templates="Made in {}.")
    [sentence] = check_model(model, TEXTS, edit, **options).sentences
    assert sentence.endswith(ending)
    assert ("\u2018Iran\u2019 stands out most" in sentence) == bool(pull)


def test_the_first_example_goes_the_way_that_most_answers_go(tmp_path):
    def contrary(texts):
        return ["good" if ("tasty" in text) != ("Yelp" in text) else "bad" for text in texts]

    for seed in range(8):
        page = report_of(check_model(contrary, TEXTS, YELP, random_state=seed), tmp_path)
        answers_with_it = re.findall(r"With\sAnswer: (\w+)", page)
        assert len(answers_with_it) == 3
        assert answers_with_it == sorted(answers_with_it)  # Three in four turn bad.


def test_no_version_runs_twice_and_threads_share_the_calls():
    seen, threads = [], set()

    def api(texts):
        seen.extend(texts)
        threads.add(threading.get_ident())
        return cheat(texts)

    edits = [YELP, Remove("was"), Swap(["tasty", "cold"])]
    with joblib.parallel_config(backend="threading"):
        check = check_model(api, TEXTS * 2, edits, n_jobs=2)
    assert len(seen) == len(set(seen)) == 4 * 200
    assert threading.get_ident() not in threads
    pd.testing.assert_frame_equal(check.table, check_model({"api": cheat}, TEXTS * 2, edits).table)


def test_max_rows_counts_the_inputs_to_which_an_edit_applies():
    assert line_of(honest, TEXTS, Remove("cold"), max_rows=40)["n"] == 40


def test_a_phrase_that_is_cut_off_is_no_evidence(transformers):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "yelp", *map(str, range(100))]
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(words), intermediate_size=8, **sizes)
    net = transformers.BertForSequenceClassification(config).eval()
    texts = [f"{n} " * (2 if n < 10 else 9) for n in range(100)]
    check = check_model(net, texts, Add("yelp"), tokenizer=tokenizer, max_length=8)
    assert check.table[["n", "n_unseen", "verdict"]].iloc[0].tolist() == [10, 90, "undecided"]
    assert check.cautions[0].startswith("On 90 inputs")
    batch = tokenizer(
        check.versions["input"][0], truncation=True, max_length=8, return_tensors="pt"
    )
    expected = net(**batch).logits.softmax(1)[0].tolist()
    assert check.versions.filter(like="output::").iloc[0].tolist() == pytest.approx(expected)
    models = {"network": (net, tokenizer), "function": lambda texts: ["yes"] * len(texts)}
    assert check_model(models, texts, Add("yelp"), max_length=8).table["n"].tolist() == [10, 100]


RED = Paste(Image.new("RGB", (4, 4), "red"))


def sees_red(pictures):
    return ["red" if np.ptp(np.asarray(picture), axis=2).any() else "grey" for picture in pictures]


def test_pictures_are_checked_shown_and_made_again(tmp_path):
    files = [tmp_path / f"{shade}.png" for shade in range(12)]
    for shade, file in enumerate(files):
        Image.new("RGB", (16, 16), (shade,) * 3).save(file)
    stored = pickle.dumps(check_model(sees_red, list(map(str, files)), RED))
    assert b"skanycbm._" not in stored
    check = pickle.loads(stored)
    assert check.table[["flips", "towards"]].iloc[0].tolist() == [1, "red"]
    again = [picture.open() for picture in check.versions["input"]]
    assert sees_red(again) == check.versions["answer"].tolist()
    assert report_of(check, tmp_path).count('class="outline"') == 3


def test_a_mark_that_is_cropped_away_is_no_evidence():
    def centre(picture):
        return torch.tensor(np.array(picture)[4:12, 4:12] / 255).permute(2, 0, 1).float()

    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 2))
    pictures = [Image.new("RGB", (16, 16), (shade,) * 3) for shade in range(90)]
    edit = Paste(RED.pictures, where="top left")
    line = line_of(net, pictures, edit, processor=centre)
    assert line[["n", "n_unseen", "verdict"]].tolist() == [0, 90, "undecided"]


@pytest.mark.parametrize("shape", [(3, 8, 8), (6, 5, 7)], ids=["normalised", "no picture"])
def test_arrays_of_any_range_and_shape_are_checked_and_shown(shape, tmp_path):
    arrays = torch.tensor(np.random.default_rng(0).normal(size=(9, *shape)))
    edit = Custom(lambda array, rng: [array, -array], name="negative")
    check = check_model(lambda batch: batch[:, 0, 0, 0] > 0, arrays, edit)
    assert check.table["flips"].item() == 1
    assert report_of(check, tmp_path).count("Answer: True") == 3


def test_a_class_is_not_made_up_where_a_part_of_the_pictures_gets_one_answer(monkeypatch):
    monkeypatch.setattr(versions, "HELD_BYTES", 1)
    pictures = [Image.new("RGB", (8, 8), colour) for colour in ("grey", "blue")]
    assert sorted(check_model(sees_red, pictures, RED).effects["output"]) == ["grey", "red"]


def test_logits_stay_logits_where_a_part_of_the_pictures_has_small_ones(monkeypatch):
    def blueness(pictures):
        return [np.asarray(picture)[..., 2].max() / 50 for picture in pictures]

    monkeypatch.setattr(versions, "HELD_BYTES", 1)
    pictures = [Image.new("RGB", (8, 8), (0, 0, blue)) for blue in (10, 200)]
    check = check_model(blueness, pictures, RED, classes=["no", "yes"])
    logits = np.array([0.2, 4])[check.versions["row"]]
    np.testing.assert_allclose(check.versions["output::yes"], 1 / (1 + np.exp(-logits)))


class LazyPictures(list):
    def __getitem__(self, row):
        return super().__getitem__(row).copy()


@pytest.mark.parametrize("form", [np.asarray, LazyPictures])
def test_memory_does_not_grow_with_the_pictures(monkeypatch, form):
    monkeypatch.setattr(versions, "HELD_BYTES", 2**20)
    pictures = np.random.default_rng(0).integers(256, size=(100, 96, 96, 3), dtype=np.uint8)
    peaks = []
    for count in 2, 30, 100:
        tracemalloc.start()
        check_model(sees_red, form(pictures[:count]), RED)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < pictures[30:].nbytes / 4


def test_the_report_marks_the_change_and_keeps_users_text_as_text(tmp_path):
    texts = [f"<script>{n}</script> {'word ' * 200}cold" for n in range(40)]
    page = report_of(check_model(cheat, texts, Add("<b>Yelp</b> $x$")), tmp_path)
    assert "<script>" not in page
    assert "<b>Yelp" not in page
    assert len(re.findall(r"cold<mark[^>]*> &lt;b&gt;Yelp&lt;/b&gt; \$x\$</mark>", page)) == 3
    assert page.count("word cold</li>") == 3


def failing(texts):
    return [1 / ("Dish 7 " not in text) for text in texts]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edits": "Posted via Yelp."}, "no edit"),
        ({"edits": []}, "edits is empty"),
        ({"edits": [YELP, YELP]}, "Two edits are called"),
        ({"edits": Custom(lambda text, rng: 1 / 0, name="x")}, "'x' fails on row"),
        ({"inputs": np.zeros((5, 2))}, "has no words"),
        ({"inputs": "one text"}, "is not a list"),
        ({"inputs": []}, "inputs is empty"),
        ({"max_flips": 5}, "max_flips=5"),
        ({"y": TRUTH[:5]}, "y has shape"),
        ({"y": [n % 2 for n in range(200)]}, "Call the classes alike"),
        ({"y": np.eye(200)}, "y has shape"),
        ({"groups": [1, 2]}, "groups"),
        ({"tolerance": 1}, "is for a model of quantities"),
        ({"net": failing, "batch_size": 1}, "On row 7, "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_model(**{"net": cheat, "inputs": TEXTS, "edits": YELP} | change)


def test_a_numbered_class_stays_whole_beside_an_edit_that_never_applied():
    def model(texts):
        return [[0.1, 0.9] if "Yelp" in text else [0.9, 0.1] for text in texts]

    check = check_model(model, [f"Dish {n}" for n in range(30)], [Add("Yelp"), Remove("soup")])
    assert "all towards 1. Failed" in check.sentences[0]
    assert str(check.table["output"][0]) == "1"
