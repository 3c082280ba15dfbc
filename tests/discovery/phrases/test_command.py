"""`skanycbm label`, its file of phrases, and the commands that read what it writes."""

from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from skanycbm import AnyCBMRegressor, LayerStack, label_concepts, read_concepts
from skanycbm._cli.main import main
from skanycbm._discovery.phrases.phrases import read_phrases
from skanycbm._pages.review.session import Review

PHRASES = {"food::good": "good food", "=bad": "bad", "red soup": "red soup"}
COMMAND = "label net texts.csv --concepts phrases.txt --out labels.csv"


@pytest.fixture
def folder(classifier, texts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part in classifier():
        part.save_pretrained("net")
    pd.DataFrame({"key": [f"-{row}" for row in range(30)], "text": texts}).to_csv("texts.csv")
    Path("phrases.txt").write_text("food::good: good food\n=bad: bad\nred soup\n")
    return tmp_path


@pytest.mark.parametrize(
    ("line", "name", "phrase"),
    [
        ("The food was bad.", "The food was bad.", "The food was bad."),
        ("  food :  It was bad, cold; stale.  ", "food", "It was bad, cold; stale."),
        ("food::bad:It was bad.", "food::bad", "It was bad."),
        ("cafe\u0301:\u00a0A\u00a0cafe\u0301.", "café", "A café."),
        ("# Food\n#\nsoup: A soup.  # or a stew", "soup", "A soup."),
        ("\\#vegan, in C# or #1", *["#vegan, in C# or #1"] * 2),
        ("sign: It says: closed.", "sign", "It says: closed."),
        ("Opens at 9:30, see http://a.b", *["Opens at 9:30, see http://a.b"] * 2),
    ],
)
def test_a_line_is_a_phrase_or_a_name_and_a_phrase(tmp_path, line, name, phrase):
    (tmp_path / "phrases.txt").write_bytes(f"\ufeff{line}\r\n\r\nlast".encode())
    assert read_phrases(tmp_path / "phrases.txt", "utf-8") == {name: phrase, "last": "last"}


@pytest.mark.parametrize("by_id", ["", "--id-column key"])
def test_probe_and_review_read_its_table(folder, texts, linear, capsys, monkeypatch, by_id):
    assert main(f"{COMMAND} {by_id} --max-rows 25 --seed 3".split()) == 0
    assert "food::good: 'good food'" in capsys.readouterr().out
    expected = label_concepts(texts, PHRASES, model="net", max_rows=25, random_state=3)
    written = read_concepts("labels.csv", id_column="key" if by_id else None, unescape=True)
    assert written.columns.tolist() == list(PHRASES)
    assert_allclose(written, expected, atol=1e-6)
    assert "'=bad" in Path("labels.csv").read_text()

    X = expected.fillna(0.5).to_numpy()
    LayerStack({"final": X}, ids=[f"-{row}" for row in range(30)]).save("layers")
    assert main(f"probe layers labels.csv --out study --folds 2 {by_id}".split()) == 0
    assert "25 labelled rows" in capsys.readouterr().out
    assert pd.read_csv("study/probing.csv")["concept"].tolist() == [
        "food::good",
        "'=bad",
        "red soup",
    ]
    joblib.dump(AnyCBMRegressor(C=1.0, **linear).fit(X, concepts=expected), "model.joblib")
    monkeypatch.setattr(Review, "wait", lambda _: None)
    assert (
        main(f"review model.joblib layers --concepts labels.csv --no-browser {by_id}".split()) == 0
    )
    assert capsys.readouterr().err == ""


def test_a_folder_of_pictures_gets_its_paths_as_ids(folder, two_towers, pictures):
    model, ids = two_towers(), [f"a/{row}.png" for row in range(30)]
    for part in model:
        part.save_pretrained("clip")
    Path("photos/a").mkdir(parents=True)
    for path, pixels in zip(ids, pictures, strict=True):
        Image.fromarray(pixels).save(f"photos/{path}")
    assert main(COMMAND.replace("net texts.csv", "clip photos").split()) == 0
    written = read_concepts("labels.csv", id_column="id", ids=ids)
    assert_allclose(written, label_concepts(pictures, PHRASES, model=model), atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "phrases", "message"),
    [
        ("", "", "good\nfood:\n", "'phrases.txt' has an empty phrase for 'food'"),
        ("", "", "food: good\nfood: bad\n", "repeats the name 'food'"),
        ("", "", "good\n#vegan", "line 2, '#vegan', may be a comment or a phrase"),
        ("", "", "\n", "has no phrases"),
        ("phrases.txt", "texts.csv", "good", "it is a table"),
        ("labels.csv", "labels.xlsx", "good", "is no CSV file"),
        ("labels.csv", "texts.csv --overwrite", "good", "is the file of inputs"),
        ("labels.csv", "old.csv", "good", "pass --overwrite"),
        ("labels.csv", "labels.csv --id-column key", "key", "as the ids are"),
        ("labels.csv", "labels.csv --max-rows 0", "good", "--max-rows 0"),
        ("net texts.csv", "net photos", "good", "MODEL is an entailment model"),
    ],
)
def test_a_mistake_gives_one_line(folder, capsys, old, new, phrases, message):
    Path("phrases.txt").write_text(phrases)
    Path("old.csv").touch()
    Path("photos").mkdir()
    Image.fromarray(np.zeros((4, 4), np.uint8)).save("photos/a.png")
    capsys.readouterr()
    assert main(COMMAND.replace(old, new).split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("labels.csv").exists()
