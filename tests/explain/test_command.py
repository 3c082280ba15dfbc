"""``skanycbm explain``, and the commands that its report goes on to."""

import html
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from skanycbm import LayerStack
from skanycbm._cli.main import main

# The commands print the package's warnings, which untrained models give.
pytestmark = [
    pytest.mark.filterwarnings("default::UserWarning"),
    pytest.mark.usefixtures("few_epochs"),
]


@pytest.fixture
def here(tiny, texts, tmp_path, monkeypatch):
    """A folder with a model of texts, one that judges phrases, and reviews."""
    monkeypatch.chdir(tmp_path)
    for name, labels in ("model", ["sad", "glad"]), ("judge", ["entailment", "not_entailment"]):
        net, reader = tiny("Bert", id2label=dict(enumerate(labels)))
        net.save_pretrained(name)
        reader["tokenizer"].save_pretrained(name)
    moods = np.where(["good" in text for text in texts[:60]], "Glad", "sad")
    table = {
        "text": texts[:60],
        "reply": texts[60:120],
        "mood": moods,
        "author": np.arange(60) // 2,
    }
    pd.DataFrame(table).to_csv("reviews.csv", index=False)
    return tmp_path


def commands_in(report):
    page = report.read_text(encoding="utf-8")
    lines = re.findall("<pre>skanycbm (.*?)</pre>", page)
    return [shlex.split(html.unescape(line)) for line in lines]


def run_next_steps(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("skanycbm._pages.server.handle.Page.wait", lambda self: None)
    monkeypatch.setattr("webbrowser.open", lambda url: True)
    commands = commands_in(folder / "report.html")
    commands = [command for command in commands if command[0] not in ("check", "fix")]
    assert [main(command) for command in commands] == [0] * 3


def test_pairs_classes_and_groups_are_read_and_the_next_steps_run(here, capsys, monkeypatch):
    (here / "explanation").mkdir()
    columns = "--second-text-column reply --y-column mood --groups author --n-concepts 3"
    assert main(["explain", "model", "reviews.csv", *columns.split()]) == 0
    printed = capsys.readouterr()
    assert "Extracting" not in printed.err  # A log gets no progress bars.
    assert f"Open {here / 'explanation-2' / 'report.html'}" in printed.out
    tokens, table = LayerStack.open("explanation-2/tokens").tokens, pd.read_csv("reviews.csv")
    spans, joined = tokens.query("sample == 5 and not special"), "\n".join(table.iloc[5, :2])
    assert [joined[start:end] for start, end in spans[["start", "end"]].values] == joined.split()
    run_next_steps(here / "explanation-2", monkeypatch)


@pytest.mark.parametrize("flags", ["--concepts table.csv", "--phrases phrases.txt --labeler judge"])
def test_a_table_or_phrases_take_the_dictionarys_place(here, texts, flags):
    pd.DataFrame({"tasty": ["good" in text for text in texts[:60]]}).to_csv(
        "table.csv", index=False
    )
    (here / "phrases.txt").write_text("tasty: good food\n")
    assert main(["explain", "model", "reviews.csv", "--out", "out", *flags.split()]) == 0
    assert list(LayerStack.open("out/layers").concepts) == ["tasty"]


@pytest.mark.parametrize(
    ("flags", "told"),
    [("", "taken as quantities"), ("--task classification", "Its probability is")],
)
def test_a_checkpoint_of_one_output_is_a_quantity_unless_told(here, tiny, flags, told):
    tiny("Bert", num_labels=1)[0].save_pretrained("model")
    assert main(["explain", "model", "reviews.csv", "--n-concepts", "3", *flags.split()]) == 0
    assert told in (here / "explanation" / "report.html").read_text(encoding="utf-8")


def test_a_checkpoint_of_several_labels_is_explained_and_the_next_steps_run(
    here, tiny, monkeypatch
):
    net, _ = tiny("Bert", num_labels=3, problem_type="multi_label_classification")
    net.save_pretrained("model")
    assert main(["explain", "model", "reviews.csv", "--n-concepts", "3"]) == 0
    assert "High: LABEL" in (here / "explanation" / "report.html").read_text(encoding="utf-8")
    run_next_steps(here / "explanation", monkeypatch)


def test_a_head_of_another_size_than_stated_is_named(here, tiny, capsys):
    tiny("Bert", num_labels=3)[0].config.save_pretrained("model")
    assert main(["explain", "model", "reviews.csv"]) == 1
    assert "'classifier.weight' in other sizes" in capsys.readouterr().err


def test_sub_folders_give_the_true_classes_of_pictures(tiny, spots, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    net, reader = tiny("ViT", id2label={0: "plain, grey", 1: "red"})
    net.save_pretrained("model")
    reader["processor"].save_pretrained("model")
    names = np.where(spots.has[:, 0], "Red", "grey")
    names[:3] = "7"
    for row, pixels in enumerate(spots.pictures[:40]):
        folder = tmp_path / "photos" / names[row]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * pixels.transpose(1, 2, 0))).save(folder / f"{row}.png")
    assert main(["explain", "model", "photos", "--n-concepts", "3"]) == 0
    assert "no class '7'" in capsys.readouterr().err
    records = pd.read_json("explanation/inputs.jsonl", lines=True)
    assert (records["true_class"] == "red").sum() == spots.has[3:40, 0].sum()
    run_next_steps(tmp_path / "explanation", monkeypatch)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model reviews.csv --y-column text", "--y-column has"),
        ("model reviews.csv --groups writer", "--groups 'writer' is not a column"),
        ("model reviews.csv --groups mood", "INPUTS has 2 groups"),
        ("model reviews.csv --phrases phrases.txt", "Name one with --labeler"),
        ("model reviews.csv --phrases phrases.txt --labeler judge --n-concepts 3", "not given"),
        ("model reviews.csv --labeler judge", "are for --phrases or --vocabulary"),
        ("model reviews.csv --out judge", "'judge' exists and is no explanation"),
        ("body reviews.csv", "has no trained classifier"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(here, tiny, capsys, arguments, message):
    net, reader = tiny("Bert")
    net.bert.save_pretrained("body")
    reader["tokenizer"].save_pretrained("body")
    before = sorted(here.iterdir())
    assert main(["explain", *arguments.split()]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert sorted(here.iterdir()) == before


def test_a_json_array_with_half_an_emoji_and_classes_as_floats_is_read(here, texts, monkeypatch):
    table = pd.DataFrame({"text": texts[:30], "label": [None, *[0, 1] * 14, 1]})
    cut_short = table.to_json(orient="records").replace('","', r' \ud83d","', 1)
    (here / "reviews.json").write_text(cut_short)
    arguments = "explain model reviews.json --y-column Label --n-concepts 3"
    assert main(arguments.split()) == 0
    records = pd.read_json("explanation/inputs.jsonl", lines=True)
    assert records["text"][0] == f"{texts[0]} \ufffd"
    assert records["true_class"][:3].fillna("").tolist() == ["", "sad", "glad"]
    run_next_steps(here / "explanation", monkeypatch)
