"""`skanycbm review`, which here looks at its page and returns instead of waiting."""

import io
import re

import joblib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from skanycbm._cli.main import main
from skanycbm._pages.review.session import Review

GOOD = (
    "review model.joblib layers --no-browser --images photos --texts notes.csv --table facts.csv "
    "--id-column key --y-column diagnosis"
)


@pytest.fixture
def seen(clinic, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    joblib.dump(clinic.model, "model.joblib")
    clinic.cases[:6].save("layers")
    ids, seen = clinic.cases.ids[:6], {}
    (tmp_path / "photos" / "ward").mkdir(parents=True)
    for row, name in enumerate(ids):
        Image.new("L", (4, 4), row).save(f"photos/ward/{name}.png")
    notes = pd.DataFrame({"key": ids, "text": [f"note {name}" for name in ids]})
    notes[::-1].to_csv("notes.csv", index=False)
    facts = {"key": ids, "diagnosis": ["flu", "", *clinic.y[2:6]], "file": "ward/005.png"}
    pd.DataFrame(facts)[::-1].to_csv("facts.csv", index=False, sep=";")

    def look(page):
        api = client(page.url)
        seen["cases"] = [api.json(f"cases/{row}") for row in range(2)]
        seen["pixel"] = np.asarray(Image.open(io.BytesIO(api.send("cases/1/picture").body)))[
            0, 0, 0
        ]

    monkeypatch.setattr(Review, "wait", look)
    return seen


def test_files_are_matched_by_id(seen, capsys, tmp_path):
    assert main(GOOD.split()) == 0
    assert capsys.readouterr().err == ""
    assert [(case["text"], case["truth"]) for case in seen["cases"]] == [
        ("note 000", 2),
        ("note 001", None),
    ]
    assert seen["cases"][0]["cells"] == [["file", "ward/005.png"]]
    assert seen["pixel"] == 1
    assert (tmp_path / "corrections.db").exists()
    assert main([*GOOD.split(), "--image-column", "file"]) == 0
    assert seen["pixel"] == 5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model.joblib", "notes.csv", "MODEL 'notes.csv' cannot be loaded"),
        ("model.joblib", "gone", "MODEL 'gone' is not a file"),
        ("photos", "gone", "--images 'gone' is not a folder"),
        ("--id-column key", "", "in another order. Pass --id-column 'key'"),
        ("diagnosis", "file", "--y-column has 'ward/005.png'.*'burn'"),
        ("diagnosis", "diagnoses", "Did you mean 'diagnosis'"),
        ("diagnosis", "diagnosis --store notes.csv", "--store 'notes.csv' is no file of answers"),
        ("diagnosis", "diagnosis --port -1", "--port -1 is not valid"),
    ],
)
def test_a_mistake_gives_one_line(seen, capsys, old, new, message):
    assert main(GOOD.replace(old, new, 1).split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert re.match(f"skanycbm: error: .*{message}", line)


def test_the_demo_serves_its_digits_and_keeps_its_store(seen, tmp_path):
    for _ in range(2):
        assert main(["demo", "--review", "--no-browser"]) == 0
    assert {b["question"] for b in seen["cases"][0]["beliefs"]} == {
        "digit",
        "closed loop",
        "strokes",
    }
    assert (tmp_path / "skanycbm-demo" / "corrections.db").exists()


def test_shuffled_ids_are_noticed_though_one_is_mistyped(seen, capsys):
    notes = pd.read_csv("notes.csv", dtype=str)
    notes.replace("000", "OOO").to_csv("notes.csv", index=False)
    assert main(["review", "model.joblib", "layers", "--texts", "notes.csv", "--no-browser"]) == 1
    assert "Pass --id-column 'key'" in capsys.readouterr().err
    assert not seen
