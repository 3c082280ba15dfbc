"""What the server says of cases, against the model's public methods."""

import io
import threading

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, extract_layers, review
from skanycbm._pages.review import catalogue

KEPT = {"residual": "keep", "realign": True}


def outputs(state, side="after"):
    lines = sorted(state["prediction"]["outputs"], key=lambda line: line["output"])
    return [line[side] for line in lines]


@pytest.mark.parametrize("settings", [KEPT, {"residual": "drop", "realign": False}])
def test_each_answer_gives_what_intervene_gives(clinic, serve, client, settings):
    page = serve(clinic.model, clinic.cases, **settings)
    api, row, told = client(page.url), clinic.cases[[7]], {}
    for name, answer, value in [
        ("site", {"levels": ["neck"]}, "neck"),
        ("skin", {"levels": ["dry"]}, {"dry"}),
        ("fever", {}, None),
        ("age", {"number": 66.5}, 66.5),
        ("fever", {"levels": ["no"]}, 0),
        ("skin", {"levels": []}, set()),
    ]:
        state, told[name] = api.answer(7, name, answer), value
        expected = clinic.model.intervene_proba(row, told, **settings)[0]
        np.testing.assert_allclose(outputs(state), expected, rtol=1e-6)
        best = clinic.model.suggest(row, told, policy="expected_change", **settings).item()
        assert state["next"] == best
    original = clinic.model.intervene_proba(row, {}, **settings)[0]
    np.testing.assert_allclose(outputs(state, "before"), original, rtol=1e-6)
    table = page.corrections
    corrected = clinic.model.intervene_proba(clinic.cases, table.notna(), table, **settings)
    np.testing.assert_allclose(corrected[7], expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["model", "regressor"])
def test_influence_is_that_of_explain(clinic, serve, client, name):
    beliefs = client(serve(clinic[name], clinic.cases).url).json("cases/3")["beliefs"]
    table = clinic[name].explain(clinic.cases[[3]], residual="keep")
    table = table.sort_values("effect", key=abs, ascending=False)
    assert [belief["question"] for belief in beliefs] == table["concept_group"].tolist()
    np.testing.assert_allclose([b["effect"] for b in beliefs], table["effect"], atol=1e-4)


def test_filters_and_orders_agree_with_pandas(clinic, serve, client):
    y = np.where(np.arange(90) % 9, clinic.y, None)
    further = pd.DataFrame({"found0": np.linspace(1, 0, 90), "ward": ["a", "b", None] * 30})
    texts = [f"Seen in Straße {row % 7}" for row in range(90)]
    api = client(serve(clinic.model, clinic.cases, y=y, texts=texts, concepts=further).url)
    proba = clinic.model.intervene_proba(clinic.cases, {}, residual="keep")
    said = clinic.model.classes_[proba.argmax(axis=1)]
    beliefs = pd.DataFrame(
        clinic.model.transform(clinic.cases), columns=clinic.model.concept_names_
    )
    api.answer(5, "fever", {})
    place = {column["name"]: i for i, column in enumerate(api.json("overview")["columns"])}
    assert api.rows() == np.argsort(proba.max(axis=1), kind="stable").tolist()
    assert api.rows(f"sort={place['age']}&ascending=yes") == beliefs["age"].argsort().tolist()
    assert api.rows(f"sort={place['found0']}") == list(range(90))
    for query, expected in {
        "mistakes=yes": pd.notna(y) & (y != said),
        "predicted=2": said == "flu",
        "truth=0&predicted=0": (y == "burn") & (said == "burn"),
        "reviewed=yes": np.arange(90) == 5,
        "reviewed=no": np.arange(90) != 5,
        "search=FLU+strasse": said == "flu",
        "search=042": np.arange(90) == 42,
        f"column={place['fever']}&low=0.5": beliefs["fever"] >= 0.5,
        f"column={place['age']}&low=45&high=60": beliefs["age"].between(45, 60),
        f"column={place['site']}&low=1&high=1": beliefs.iloc[:, :3].idxmax(axis=1) == "site::leg",
        f"column={place['ward']}&low=1&high=1": further["ward"] == "b",
    }.items():
        assert 0 < expected.sum() < 90
        assert sorted(api.rows(query)) == np.flatnonzero(expected).tolist(), query


def test_reviewing_does_not_make_the_next_page_skip_cases(clinic, serve, client):
    api = client(serve(clinic.model, clinic.cases).url)
    query = "cases?reviewed=no&sort=row&ascending=yes"
    last = api.json(query)["cases"][-1]["row"]
    for row in 0, last:
        api.answer(row, "fever", {})
    assert api.json(f"{query}&after={last}")["cases"][0]["row"] == last + 1


def test_a_regressors_mistakes_are_its_larger_errors(clinic, serve, client):
    api = client(serve(clinic.regressor, clinic.cases, y=[None, *clinic.cost[1:]]).url)
    errors = (clinic.regressor.intervene(clinic.cases, {}, residual="keep").ravel() - clinic.cost)[
        1:
    ] ** 2
    assert api.rows("sort=error") == [*(1 + np.argsort(-errors)), 0]
    assert sorted(api.rows("mistakes=yes")) == list(1 + np.flatnonzero(errors > errors.mean()))


def test_quantities_in_a_group_are_asked_one_by_one_of_a_model_without_a_head(
    serve, client, linear
):
    X = np.random.default_rng(0).normal(size=(200, 4))
    table = {"size::width": 10 * X[:, 0], "size::large": X[:, 1] > 0, "sign": np.sign(X[:, 2])}
    kinds = {"size::width": "continuous", "sign": "binary"}
    model = AnyCBMRegressor(concept_types=kinds, **linear).fit(X, X[:, :2], concepts=table)
    page = serve(model, X)
    api = client(page.url)
    api.answer(0, "sign", {"levels": ["no"]})
    state = api.answer(0, "size::width", {"number": 900})
    with pytest.warns(UserWarning, match="far outside"):
        expected = model.intervene(X[:1], {"size::width": 900, "sign": 0}, realign=True)
    np.testing.assert_allclose(outputs(state), expected[0], rtol=1e-6)
    assert [b["question"] for b in state["beliefs"] if b["unusual"]] == ["size::width"]
    assert state["next"] == "size::large"
    assert page.corrections["sign"][0] == -1
    changes = api.json(f"cases/{X[:, 0].argmin()}/changes?low=1&output=0")["changes"]
    assert [change["question"] for change in changes] == ["size::width", "size::large"]


def test_token_rows_share_their_samples_text_and_keep_their_own_answers(serve, client, linear):
    x = torch.randn(30, 3, 4, generator=torch.Generator().manual_seed(0))
    net, ids = torch.nn.Sequential(torch.nn.Identity()), [f"s{i}" for i in range(30)]
    stack = extract_layers(net, [x], "0", pool="tokens", channel_axis=-1, ids=ids)
    model = AnyCBMRegressor(**linear).fit(stack, concepts={"up": stack["0"][:, 0] > 0})
    page = serve(model, stack, texts=ids)
    state = client(page.url).answer(4, "up", {"levels": ["yes"]})
    assert (state["name"], state["text"]) == ("s1:1", "s1")
    assert page.corrections["up"].dropna().to_dict() == {4: 1}


def test_pictures_come_in_every_usual_form_and_other_files_do_not(clinic, serve, client, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)
    pixels[0, :2] = [[0], [255]]
    Image.fromarray(pixels).save(tmp_path / "a.tiff")
    Image.fromarray(pixels[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    upright = Image.Exif()
    upright[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "turned.png", exif=upright)
    (tmp_path / "notes.txt").write_text("private")
    same = [
        *(tmp_path / "a.tiff", str(tmp_path / "turned.png"), Image.fromarray(pixels), pixels),
        *(pixels / 255, torch.tensor(pixels).permute(2, 0, 1) / 50 - 2, tmp_path / "deep.png"),
    ]
    lacking = [None, np.nan, "", tmp_path / "gone.png", tmp_path / "notes.txt", tmp_path]
    api = client(serve(clinic.model, clinic.cases[:13], images=same + lacking).url)
    for row in range(13):
        reply = api.send(f"cases/{row}/picture")
        if row < len(same):
            assert (np.asarray(Image.open(io.BytesIO(reply.body)))[..., 0] == pixels[..., 0]).all()
        else:
            assert reply.status == 404
    assert api.rows("search=turned") == [1]


def test_the_start_up_runs_in_the_background_and_tells_of_a_fault(clinic, serve, client, linear):
    go_on, is_fitted = threading.Event(), []

    def head(rows):
        if is_fitted and len(rows) > 1:
            go_on.wait(30)
            raise RuntimeError("out of memory")
        return rows[:, :3]

    model = AnyCBMClassifier(head, **linear).fit(
        clinic.cases, concepts=clinic.cases.concepts[["site"]]
    )
    is_fitted.append(True)
    page = serve(model, clinic.cases)
    assert client(page.url).json("overview") == {"total": 90, "read": 0, "ready": False}
    go_on.set()
    with pytest.raises(ValueError, match="out of memory"):
        page.wait()
    assert b"out of memory" in client(page.url).send("overview").body


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": "photos/"}, "images='photos/' is not a list"),
        ({"images": ["a.png"]}, "images has 1 entries, but X has 90"),
        ({"images": np.zeros((90, 64))}, r"images has shape \(64,\)"),
        ({"images": ["gone.png"] * 90}, "images names no file that exists"),
        ({"texts": "one"}, "texts='one' is not a list"),
        ({"texts": list(range(90))}, "texts has 0, which is no string"),
        ({"table": pd.DataFrame({"a": [1]})}, "table has 1 rows"),
        ({"concepts": np.zeros((3, 2))}, "concepts has 3 rows"),
        ({"y": ["cold"] * 90}, "y has 'cold'"),
        ({"port": 70000}, "port=70000 is not valid"),
        ({"residual": "both"}, "residual='both'"),
        ({"realign": "no"}, "realign='no'"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_file(clinic, serve, tmp_path, arguments, message):
    with pytest.raises((TypeError, ValueError, FileNotFoundError), match=message):
        serve(clinic.model, clinic.cases, **arguments)
    assert not list(tmp_path.iterdir())


def test_limits_are_told_at_once(clinic, serve, monkeypatch):
    with pytest.raises(ValueError, match="the row '000' twice"):
        review(clinic.model, clinic.cases[[0, 0]])
    monkeypatch.setattr(catalogue, "MAX_BELIEFS", 70)
    with pytest.raises(ValueError, match="takes at most 10"):
        review(clinic.model, clinic.cases)
