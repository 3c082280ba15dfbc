"""`teach`: its test, its learning and its file, with the truth standing in for a person."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import hypergeom, spearmanr
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import roc_auc_score

from skanycbm import (
    ConceptDictionary,
    ConceptProbe,
    LayerStack,
    extract_layers,
    read_concepts,
    review,
)
from skanycbm._cli.main import main
from skanycbm._data.embeddings import Embeddings
from skanycbm._numerics.solvers import bayes
from skanycbm._pages.server.database import STORE_FORMAT
from skanycbm._pages.teach.learner import Learner
from skanycbm._pages.teach.lessons import Lesson, Screen
from tests.fixtures import record

FIXTURES = Path(__file__).parents[2] / "fixtures"


def verdicts(page):
    return page.table.set_index("concept")["verdict"].to_dict()


def test_a_right_name_is_confirmed_and_a_wrong_one_is_learnt_but_never_confirmed(
    farm, school, client
):
    page = school()
    api = client(page.url)
    assert verdicts(page) == {"cow": "unchecked", "hen": "unchecked"}
    (top_yes, top_no), (other_yes, _) = api.submit("cow", farm.has["cow"])["screens"][0]["counts"]
    line = page.table.iloc[0]
    assert top_yes + top_no == 12
    assert (line["precision"], line["base_rate"]) == (top_yes / 12, other_yes / 12)
    assert line["p_value"] == pytest.approx(hypergeom.sf(top_yes - 1, 24, top_yes + other_yes, 12))
    for _ in range(4):
        api.submit("hen", farm.has["hen"])
    assert verdicts(page) == {"cow": "confirmed", "hen": "not confirmed"}
    assert page.table["n_answers"].tolist() == [24, 96]
    is_new = page.answers["hen"].isna().to_numpy()
    assert roc_auc_score(farm.has["hen"][is_new], page.concepts["hen"][is_new]) > 0.97
    assert np.mean((page.concepts["hen"] >= 0.5).to_numpy() == farm.has["hen"]) > 0.9
    answered = page.answers["hen"].to_numpy()[~is_new]
    assert (answered == farm.has["hen"][~is_new]).all()
    assert (page.concepts["hen"][~is_new] == answered).all()
    assert ConceptProbe().fit(farm.X, page.concepts).score(farm.X, page.answers) > 0.95


def run_screens(learner, lesson, truth, count):
    for entry in range(count):
        offer = learner.offer(lesson)
        tests = lesson.digest if offer.is_test else None
        lesson.screens.append(Screen(entry, offer.rows, truth[offer.rows] * 1.0, offer.top, tests))


def test_an_unrelated_column_is_seldom_confirmed_though_the_answers_are_learnt():
    rng = np.random.default_rng(0)
    X, outcomes = rng.normal(size=(400, 3)), []
    for _ in range(200):
        learner = Learner(Embeddings(X), pd.DataFrame({"a": rng.random(400)}))
        run_screens(learner, lesson := Lesson("a", "a", "digest"), X[:, 0] > 0, 3)
        outcomes.append(lesson.summary()["verdict"])
    assert 0 < outcomes.count("confirmed") <= 10
    assert lesson.screens[-1].counts()[0][0] >= 11


def test_without_a_column_the_posterior_is_scikit_learns_gaussian_process():
    rng = np.random.default_rng(0)
    X, none = rng.normal(size=(40, 4)) / 2, np.full(40, 0.5)
    y, means, evidence = 1.0 * (X[:25, 0] + rng.normal(0, 0.3, 25) > 0), [], []
    for variance in bayes.VARIANCES:
        kernel = bayes.INTERCEPT_SPREAD**2 + variance * RBF(1.0)
        peer = GaussianProcessClassifier(kernel, optimizer=None).fit(X[:25], y)
        means.append(kernel(X, X[:25]) @ (y - peer.base_estimator_.pi_))
        evidence.append(peer.log_marginal_likelihood())
    reading = bayes.fit_answers(X[:25], none[:25], y)(X, none)
    np.testing.assert_allclose(reading, softmax(evidence) @ means, atol=1e-3)


def test_one_screen_spoils_a_right_column_less_for_the_trust_in_it(monkeypatch):
    def loss():
        rng, losses = np.random.default_rng(0), []
        for _ in range(40):
            X, given = rng.normal(size=(300, 4)) / 2, expit(rng.normal(0, 2, 300))
            posterior = bayes.fit_answers(X[:24], given[:24], 1.0 * (rng.random(24) < given[:24]))
            losses.append(1 - spearmanr(posterior(X, given), given).statistic)
        return np.mean(losses)

    trusting = loss()
    monkeypatch.setattr(bayes, "TRUST", 0)
    assert trusting < min(0.05, 0.7 * loss())


def test_a_screen_is_half_from_the_top_tenth_shuffled_and_without_scores(farm, school, client):
    lesson = client(school().url).lesson("cow")
    rows = [case["row"] for case in lesson["cases"]]
    is_top = (farm.given["cow"].rank(pct=True) > 0.9)[rows].to_numpy()
    assert is_top.sum() == 12
    assert 2 < is_top[:12].sum() < 10
    assert {key for case in lesson["cases"] for key in case} == {"row", "text", "cells"}
    assert not {case["row"] for case in lesson["examples"]} & set(rows)


def test_blanks_are_read_from_the_layer_and_an_untaught_column_stays_as_given(farm, school, client):
    given = farm.given.where(np.arange(600)[:, None] % [3, 3] == 0).assign(kind=["a", "b"] * 300)
    page = school(concepts=given)
    client(page.url).submit("cow", farm.has["cow"])
    assert page.answers["cow"].notna().to_numpy()[::3].sum() == 24
    assert roc_auc_score(farm.has["cow"], page.concepts["cow"]) > 0.98
    np.testing.assert_array_equal(page.concepts["hen"], given["hen"])
    assert list(page.concepts) == ["cow", "hen", "kind::a", "kind::b"]


def test_repeats_are_harmless_and_a_screen_taken_back_is_no_new_draw(farm, school, client):
    page = school()
    api, first = client(page.url), client(page.url).lesson("hen")
    body = {
        "name": "hen",
        "rows": [case["row"] for case in first["cases"]],
        "answers": [1, None, 0] * 8,
    }
    (screen,) = [api.json("submit", body) for _ in range(2)][-1]["screens"]
    assert page.table["n_answers"][1] == 16
    assert api.send("submit", body | {"answers": [0] * 24}).status == 409
    for _ in range(2):
        again = api.json("withdraw", {"name": "hen", "screen": screen["entry"]})
    assert (again["cases"], again["earlier"]) == (first["cases"], body["answers"])
    assert page.answers.isna().all(axis=None)


def test_answers_stay_with_their_name_unless_it_means_the_same(farm, school, client):
    page = school()
    api = client(page.url)
    api.submit("hen", farm.has["hen"])
    assert api.json("rename", {"name": "hen", "to": " sheep ", "keep": False})["test"]
    api.submit("sheep", farm.has["sheep"])
    api.json("rename", {"name": "sheep", "to": "ewe", "keep": True})
    assert verdicts(page) == {"cow": "unchecked", "ewe": "confirmed", "hen": "not confirmed"}
    assert page.answers.count().to_dict() == {"cow": 0, "ewe": 24, "hen": 24}
    assert api.send("rename", {"name": "cow", "to": "hen", "keep": False}).status == 422
    assert api.send("rename", {"name": "ewe", "to": "hen", "keep": True}).status == 422
    assert not api.json("rename", {"name": "ewe", "to": "hen", "keep": False})["test"]
    assert verdicts(page)["hen"] == "not confirmed"
    for name in "COW", "", "cow::brown", "x" * 201, "\u200b", "\u2060\u3164", "c\u00adow", "ID":
        assert api.send("rename", {"name": "hen", "to": name, "keep": False}).status == 422


def test_a_file_takes_new_concepts_and_rows_in_another_order(farm, school, client):
    with school(concepts=farm.given[["cow"]]) as page:
        api = client(page.url)
        api.submit("cow", farm.has["cow"])
        api.json("add", {"name": "=sheep"})
        api.submit("=sheep", farm.has["sheep"])
    backwards = {"X": farm.X[::-1], "concepts": farm.given[::-1].reset_index(drop=True)}
    later = school(**backwards, serve=False)
    assert verdicts(later) == {"cow": "confirmed", "hen": "unchecked", "=sheep": "unchecked"}
    pd.testing.assert_frame_equal(later.answers.drop(columns="hen"), page.answers[::-1])
    changed = school(concepts=1 - farm.given)
    assert verdicts(changed)["cow"] == "unchecked"
    rows = [case["row"] for case in client(changed.url).lesson("cow")["cases"]]
    assert changed.answers["cow"].iloc[rows].isna().all()


def test_names_and_answers_do_not_pass_to_another_dictionary(school, client):
    X = np.random.default_rng(0).normal(size=(600, 8))
    first, second = (ConceptDictionary(8, random_state=seed).fit(X).label(X) for seed in (0, 1))
    named, bare, answered = first.corrwith(second).nsmallest(3).index
    with school(X=X, concepts=first) as page:
        api = client(page.url)
        api.json("rename", {"name": named, "to": "beak", "keep": False})
        api.json("rename", {"name": bare, "to": "wing", "keep": False})
        api.submit("beak", first[named] > 0.5)
        api.submit(answered, first[answered] > 0.5)
    later = school(X=X, concepts=second, serve=False)
    np.testing.assert_allclose(later.concepts[list(second)], second)
    assert later.answers.count().drop(list(second)).tolist() == [24, 24]
    assert set(later.concepts) - set(second) == {"beak", f"{answered} (earlier, 4)"}
    again = school(X=X, concepts=first * 0.99, serve=False)
    pd.testing.assert_frame_equal(again.answers, page.answers)
    np.testing.assert_allclose(again.concepts["wing"], first[bare] * 0.99)


def test_a_name_of_format_2_stays_with_the_column_that_was_tested(school, tmp_path):
    shutil.copy(FIXTURES / "answers-2" / "teaching.db", tmp_path)
    stack = LayerStack.open(FIXTURES / "layers-1")
    other = ~stack.concepts[["tone::warm"]]
    page = school(X=stack, concepts=other, texts=None, serve=False)
    assert page.answers.count().to_dict() == {"tone::warm": 0, "high": 23, "warm": 23}
    assert page.concepts["tone::warm"].tolist() == other["tone::warm"].tolist()


@pytest.mark.parametrize("kind", ["texts", "images", "table"])
def test_the_same_ids_need_the_same_embeddings_or_the_same_things_on_show(school, client, kind):
    def cases(seed):
        rng = np.random.default_rng(seed)
        X = LayerStack({f"layer{seed}": rng.normal(size=(60, 5))}, ids=range(60))
        shown = {
            "texts": [f"text {number}" for number in rng.random(60)],
            "images": rng.random((60, 8, 8)),
            "table": pd.DataFrame({"age": rng.random(60)}),
        }
        return {"X": X, "concepts": None, "texts": None, kind: shown[kind]}

    first, other = cases(0), cases(1)
    school(**other).close()
    with school(**first) as page:
        client(page.url).json("add", {"name": "rude"})
        client(page.url).submit("rude", np.arange(60) % 2)
    for wrong in other, other | {kind: None, "serve": False}:
        with pytest.raises(ValueError, match="these ids, but with other embeddings"):
            school(**wrong)
    rounded = LayerStack({"half": first["X"]["layer0"].astype(np.float16)}, ids=range(60))
    for same in first | {"X": other["X"]}, other | {"X": rounded[::-1]}:
        assert school(**same, serve=False).answers["rude"].count() == 24


def test_both_downloads_read_back(farm, school, client, tmp_path):
    page = school()
    api = client(page.url)
    api.json("add", {"name": "=sheep"})
    api.submit("=sheep", farm.has["sheep"])
    for name in "answers", "concepts":
        (tmp_path / "table.csv").write_bytes(body := api.send(f"{name}.csv").body)
        assert b",=" not in body
        downloaded = read_concepts(tmp_path / "table.csv", id_column="id", unescape=True)
        np.testing.assert_allclose(downloaded.astype(float), getattr(page, name), atol=1e-6)


@pytest.mark.parametrize("has_ids", [True, False])
def test_the_command_takes_the_pages_download(farm, client, tmp_path, monkeypatch, has_ids):
    def answer(page):
        api = client(page.url)
        api.json("add", {"name": "pig"})
        api.submit("cow", farm.has["cow"])
        Path("concepts.csv").write_bytes(api.send("concepts.csv").body)
        counts.append(page.answers.count().to_dict())

    counts, ids = [], [f"{row:04d}" for row in range(600)] if has_ids else None
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("skanycbm._pages.server.handle.Page.wait", answer)
    given = farm.given.assign(kind=["a", "b"] * 300)
    LayerStack({"final": farm.X["final"]}, concepts=given, ids=ids).save("layers")
    Path("texts.txt").write_text("\n".join(farm.texts))
    command = ["teach", "layers", "--texts", "texts.txt", "--no-browser"]
    assert main(command) == main([*command, "--concepts", "concepts.csv"]) == 0
    assert counts[1] == counts[0] | {"cow": 48}


@pytest.mark.parametrize("version", range(2, STORE_FORMAT + 1))
def test_every_format_opens_whole(school, tmp_path, version):
    folder = FIXTURES / f"answers-{version}"
    shutil.copy(folder / "teaching.db", tmp_path)
    page = school(X=LayerStack.open(FIXTURES / "layers-1"), concepts=None, texts=None, serve=False)
    assert record.describe_teaching(page) == json.loads((folder / "teaching.json").read_text())


def test_the_demo_has_a_right_name_and_a_wrong_one(client, tmp_path, monkeypatch, capsys):
    from skanycbm.datasets import load_even_odd

    def answer(page):
        digits = load_even_odd().train.concepts["digit"]
        client(page.url).submit("a zero", digits == 0)
        client(page.url).submit("a seven", digits == 7)
        seen.update(verdicts(page))

    seen = {}
    monkeypatch.setattr("skanycbm._pages.server.handle.Page.wait", answer)
    assert main(["demo", "--teach", "--no-browser", "--out", str(tmp_path)]) == 0
    assert (seen["a zero"], seen["a seven"]) == ("confirmed", "not confirmed")
    assert re.search("a seven .* not confirmed", capsys.readouterr().out)


def test_mistakes_are_named(farm, school, client, clinic, tmp_path):
    import torch

    tokens = extract_layers(
        torch.nn.Sequential(torch.nn.ReLU()), [torch.randn(5, 3, 2)], "0", pool="tokens"
    )
    for arguments, message in [
        ({"texts": None}, "nothing to show"),
        ({"texts": ["a"]}, "texts has 1 entries"),
        ({"concepts": farm.given[:5]}, "concepts has 5 rows"),
        ({"X": np.ones((600, 2))}, "the same in every row"),
        ({"X": tokens}, "X has token rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            school(**arguments)
    assert not list(tmp_path.iterdir())
    api = client(school().url)
    for body in (
        {"rows": [1], "answers": []},
        {"rows": [1], "answers": [2]},
        {"rows": 1, "answers": [1]},
    ):
        assert api.send("submit", {"name": "cow"} | body).status == 422
    assert api.send("lesson?name=pig").status == 409
    with pytest.raises(ValueError, match="belongs to teach"):
        review(clinic.model, clinic.cases, path=tmp_path / "teaching.db")
