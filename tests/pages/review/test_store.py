"""Answers are kept, come back as they were given, and never go to other rows."""

import csv
import io
import json
import re
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path, PureWindowsPath

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, LayerStack, read_concepts
from skanycbm._pages.server.database import STORE_FORMAT, _address

FIXTURES = Path(__file__).parents[2] / "fixtures"


def test_acknowledged_answers_survive_a_kill(clinic, client, serve, tmp_path):
    joblib.dump(clinic.model, tmp_path / "model.joblib")
    clinic.cases.save(tmp_path / "layers")
    options = "--store answers.db --no-browser"
    command = f"-m skanycbm review model.joblib layers {options}".split()
    acknowledged = {}
    with subprocess.Popen(
        [sys.executable, *command], cwd=tmp_path, stdout=subprocess.PIPE
    ) as child:
        api = client(re.search(r"http\S+", child.stdout.readline().decode())[0])

        def answer(row):
            api.answer(row, "age", {"number": 30.0 + row})
            acknowledged[row] = 30.0 + row
            if len(acknowledged) >= 12:
                child.kill()

        with ThreadPoolExecutor(4) as pool:
            attempts = [pool.submit(answer, row) for row in range(90)]
        child.kill()
    assert len(acknowledged) >= 12
    assert any(attempt.exception() for attempt in attempts)
    ages = serve(clinic.model, clinic.cases).corrections["age"]
    assert ages.iloc[list(acknowledged)].tolist() == list(acknowledged.values())


@pytest.mark.filterwarnings("ignore:classes=.* is not sorted")
def test_answers_follow_ids_to_another_order_and_to_a_model_fitted_on_them(clinic, serve, client):
    with serve(clinic.model, clinic.cases) as page:
        api = client(page.url)
        for row, line in clinic.cases.concepts[:30].iterrows():
            api.answer(row, "site", {"levels": [line["site"]]})
        api.answer(2, "skin", {"levels": ["red"]})
    table = page.corrections
    assert list(table) == list(clinic.cases.concepts)
    assert table.notna().sum().tolist() == [30, 0, 1, 1, 0]
    with pytest.warns(UserWarning, match="at most one observed value"):
        refitted = clone(clinic.model).fit(clinic.cases, concepts=table)
    assert list(refitted.concept_names_) == list(clinic.model.concept_names_)
    pd.testing.assert_frame_equal(serve(refitted, clinic.cases[::-1]).corrections, table[::-1])


def test_a_writer_must_have_seen_the_last_answer_and_undo_deletes_nothing(
    clinic, serve, client, tmp_path
):
    first, second = (client(serve(clinic.model, clinic.cases).url) for _ in range(2))
    first.answer(0, "site", {"levels": ["arm"]})
    stale = {"question": "site", "answer": {"levels": ["leg"]}, "seen": None}
    assert second.send("cases/0/answer", stale).status == 409
    second.answer(0, "site", stale["answer"])
    state = first.answer(0, "site", None)
    assert state["reviewed"] == 0
    for action, expected in [
        *(("undo", question) for question in ("leg", "arm", None)),
        *(("redo", question) for question in ("arm", "leg")),
        ("undo", "arm"),
    ]:
        request = {"entry": state[action]["number"]}
        for api in first, second:  # The second is a repeat.
            state = api.json("cases/0/undo", request)
            assert state["entries"][0]["answer"] == (expected and {"levels": [expected]})
    assert first.answer(0, "fever", {})["redo"] is None
    assert first.send("cases/0/undo", {"entry": 1}).status == 200
    assert first.send("cases/0/undo", {"entry": state["undo"]["number"]}).status == 409
    with closing(sqlite3.connect(tmp_path / "answers.db")) as database:
        assert database.execute("SELECT count(*) FROM answers").fetchone() == (10,)


def test_a_repeated_answer_is_no_new_entry(clinic, serve, client):
    api = client(serve(clinic.model, clinic.cases).url)
    states = [api.json("cases/0/answer", FEVER) for _ in range(2)]
    assert states[0] == states[1]
    assert api.json("cases/0/undo", {"entry": states[1]["undo"]["number"]})["reviewed"] == 0


def test_the_right_class_is_kept_apart_from_the_concepts(clinic, serve, client):
    page = serve(clinic.model, clinic.cases)
    api = client(page.url)
    assert b"right class" not in api.send("corrections.csv").body
    assert api.answer(3, "(right class)", {"levels": ["flu"]})["answers"] == 0
    assert page.labels.dropna().to_dict() == {"003": "flu"}
    assert page.corrections.isna().all(axis=None)
    assert api.send("corrections.csv").body.decode().splitlines()[4] == "003,,,,,,flu"
    assert api.rows("reviewed=yes") == [3]
    assert serve(clinic.regressor, clinic.cases).labels is None


def test_a_file_is_read_without_a_server_and_is_not_created(clinic, serve, client, tmp_path):
    with pytest.raises(FileNotFoundError, match="is not a file"):
        serve(clinic.model, clinic.cases, serve=False)
    with serve(clinic.model, clinic.cases) as page:
        client(page.url).json("cases/0/answer", FEVER)
    read = serve(clinic.model, clinic.cases, serve=False)
    assert read.url is None
    assert read.corrections["fever"].iloc[0] == 1
    read.wait()


@pytest.mark.filterwarnings("ignore:classes=.* is not sorted")
def test_a_store_of_anything_else_is_refused_and_left_alone(clinic, serve, client, tmp_path):
    X, model, path = clinic.cases["final"], clinic.model, tmp_path / "answers.db"

    def assert_refused(model, X, message):
        before = path.read_bytes()
        with pytest.raises(ValueError, match=message):
            serve(model, X)
        assert path.read_bytes() == before

    def run(statement):
        with closing(sqlite3.connect(path)) as database:
            database.execute(statement)

    client(serve(model, X).url).answer(1, "age", {"number": 50})
    assert serve(clinic.regressor, X.astype(float)).corrections["age"][1] == 50
    for other in X[::-1], X[:-1], X + 1, clinic.cases:
        assert_refused(model, other, "other rows")
    fewer = clone(model).fit(X, concepts=clinic.cases.concepts.drop(columns="fever"))
    assert_refused(fewer, X, "other concepts: 'fever'")
    run(f"PRAGMA user_version = {STORE_FORMAT + 1}")
    assert_refused(model, X, "Upgrade skanycbm")
    run("PRAGMA application_id = 0")
    assert_refused(model, X, "another program's database")
    path.write_text("id,fever\n" * 50)
    assert_refused(model, X, "no file of answers")
    path.unlink()
    serve(model, clinic.cases)
    assert_refused(model, clinic.cases[1:], "Pass the same ids")
    with pytest.raises(OSError, match="its folder exists"):
        serve(model, X, path=tmp_path / "nowhere" / "answers.db")


def test_answers_do_not_pass_to_rows_or_concepts_that_are_numbered_alike(serve, client, linear):
    X, other = np.random.default_rng(0).normal(size=(2, 200, 6))
    stack = LayerStack({"X": X}, ids=range(200))

    def fitted(rows, columns):
        return AnyCBMRegressor(**linear).fit(stack[rows], concepts=X[rows, columns] > 0)

    model = fitted(slice(None), slice(3))
    client(serve(model, stack).url).answer(0, "concept1", {"levels": ["yes"]})
    assert serve(fitted(slice(60), slice(3)), stack).corrections["concept1"].iloc[0] == 1
    with pytest.raises(ValueError, match="other concepts, which are numbered like"):
        serve(fitted(slice(None), slice(3, 6)), stack)
    with pytest.raises(ValueError, match="with other embeddings"):
        serve(model, LayerStack({"X": other}, ids=range(200)))


def test_levels_that_are_numbers_are_downloaded_as_they_are(serve, client, tmp_path, linear):
    X = np.random.default_rng(0).normal(size=(90, 3))
    levels = {"digit": [3, 8, 9], "code": [900000000000207008 + step for step in range(3)]}
    table = {name: pd.Categorical.from_codes(X.argmax(axis=1), levels[name]) for name in levels}
    stack = LayerStack({"X": X}, concepts=table, ids=range(90))
    model = AnyCBMClassifier((np.eye(2, 3), np.zeros(2)), **linear).fit(stack)
    page = serve(model, stack)
    api = client(page.url)
    for question, level in ("digit", "8"), ("code", "900000000000207009"), ("(right class)", "1"):
        api.answer(0, question, {"levels": [level]})
    (tmp_path / "c.csv").write_bytes(body := api.send("corrections.csv").body)
    assert body.splitlines()[1] == b"0,8,900000000000207009,1"
    read = read_concepts(tmp_path / "c.csv", id_column="id", unescape=True, text_columns=[*levels])
    read, kept = read[list(levels)], page.corrections
    np.testing.assert_array_equal(
        model.intervene_proba(stack, read.notna(), read),
        model.intervene_proba(stack, kept.notna(), kept),
    )
    both = LayerStack.concat([stack[30:], LayerStack(stack, concepts=read)[:30]])
    assert sorted(clone(model).fit(both).concept_names_) == sorted(model.concept_names_)


def test_the_csv_reads_back_and_holds_no_formula(serve, client, tmp_path, linear):
    X = np.random.default_rng(0).normal(size=(60, 3))
    levels = np.array(["=1+1", 'say "é", twice', "'-x"])
    table = {"@kind": levels[X.argmax(axis=1)], "ID": X[:, 0] > 0, "-size": X[:, 1]}
    ids = ["=cmd()", "007", "+1", *map(str, range(100, 157))]
    stack = LayerStack({"X": X}, concepts=table, ids=ids)
    page = serve(AnyCBMRegressor(concept_types={"-size": "continuous"}, **linear).fit(stack), stack)
    api = client(page.url)
    for row, level in enumerate(levels):
        api.answer(row, "@kind", {"levels": [level]})
    api.answer(0, "-size", {"number": -1.234})
    api.answer(1, "ID", {"levels": ["no"]})
    (tmp_path / "c.csv").write_bytes(body := api.send("corrections.csv").body)
    cells = [cell for line in csv.reader(io.StringIO(body.decode("utf-8-sig"))) for cell in line]
    assert [cell for cell in cells if cell.startswith(tuple("=+-@"))] == ["-1.234"]
    downloaded = read_concepts(tmp_path / "c.csv", id_column="id_", ids=ids, unescape=True)
    assert downloaded.rename_axis("id").to_csv() == page.corrections.to_csv()


@pytest.mark.parametrize("version", range(1, STORE_FORMAT + 1))
@pytest.mark.parametrize("keys", ["ids", "positions"])
@pytest.mark.parametrize("serves", [True, False])
def test_every_store_format_opens_whole(serve, client, tmp_path, version, keys, serves):
    folder, stack = FIXTURES / f"answers-{version}", LayerStack.open(FIXTURES / "layers-1")
    shutil.copy(folder / f"{keys}.db", tmp_path / "answers.db")
    X = stack if keys == "ids" else LayerStack({name: stack[name] for name in stack.names})
    page = serve(joblib.load(FIXTURES / "models-2" / "own-nets.joblib"), X, serve=serves)
    table, recorded = page.corrections, json.loads((folder / "corrections.json").read_text())
    assert table.reset_index(drop=True).dropna(how="all").to_csv(lineterminator="\n") == recorded
    if serves:
        assert client(page.url).json("cases/0")["undo"]["before"] == {"levels": ["S"]}
    else:
        assert (tmp_path / "answers.db").read_bytes() == (folder / f"{keys}.db").read_bytes()


FEVER = {"question": "fever", "answer": {"levels": ["yes"]}, "seen": None}


def test_an_open_page_does_not_write_into_another_reviews_file(clinic, serve, client, tmp_path):
    """The file is moved aside for a second batch, while the first page is still open."""
    first = serve(clinic.model, clinic.cases[:20])
    (tmp_path / "answers.db").rename(tmp_path / "first-batch.db")
    second = serve(clinic.model, clinic.cases[20:])
    assert b"other rows" in client(first.url).send("cases/0/answer", FEVER).body
    assert second.corrections.isna().all(axis=None)


def test_a_locked_file_is_not_blamed_on_its_folder(clinic, serve, client, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, timeout=0.1))
    page = serve(clinic.model, clinic.cases)
    with closing(sqlite3.connect(tmp_path / "answers.db", isolation_level=None)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        assert b"Another program" in client(page.url).send("cases/0/answer", FEVER).body


def test_sqlite_is_given_windows_paths_without_a_host():
    assert _address(PureWindowsPath(r"\\server\share\a b.db")) == "file:////server/share/a%20b.db"
    assert _address(PureWindowsPath(r"C:\work\a#1.db")) == "file:///C:/work/a%231.db"
