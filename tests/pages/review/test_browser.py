"""The page in Chromium, used as an expert would use it."""

import re

import numpy as np
import pandas as pd

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, LayerStack, read_concepts
from tests.pages.driving import PHONE, card, choice, choose, expect, is_whole

KEPT = {"residual": "keep", "realign": True}


def assert_shows(tab, model, row, told):
    """Both columns, as the expert reads them, against `intervene`."""
    for side, corrections in ("before", {}), ("after", told):
        proba = model.intervene_proba(row, corrections, **KEPT)[0]
        for name, chance in zip(model.classes_, proba, strict=True):
            text = {"0%": "<1%", "100%": ">99%"}.get(f"{chance:.0%}", f"{chance:.0%}")
            line = tab.locator("#prediction tr", has=tab.get_by_text(name, exact=True))
            expect(line.locator(f".{side}")).to_have_text(text)
        expect(tab.locator(f".side.{side} strong")).to_have_text(model.classes_[proba.argmax()])


def assert_lists(tab, names):
    expect(tab.locator("#cases strong")).to_have_text([f"Case {name}" for name in names])


def test_answering_a_case_with_a_picture(clinic, serve, visit, tmp_path):
    images = [np.eye(20), None] * 45
    page, model = serve(clinic.model, clinic.cases, images=images, y=clinic.y), clinic.model
    row = int(abs(model.transform(clinic.cases)[::2, 3] - 0.4).argmin()) * 2
    tab, case = visit(page.url, row), clinic.cases[[row]]
    expect(tab.locator("#material img")).to_have_js_property("naturalWidth", 20)
    first = model.suggest(case, policy="expected_change", **KEPT).item()
    rest = model.explain(case, residual="keep").sort_values("effect", key=abs, ascending=False)
    expect(tab.locator("h4")).to_have_text(list(dict.fromkeys([first, *rest["concept_group"]])))

    choose(tab, "fever", "yes")
    assert_shows(tab, model, case, {"fever": 1})
    expect(card(tab, "age")).to_contain_text("Moved with your answers")
    choose(tab, "site", "leg")
    choose(tab, "skin", "red")
    choose(tab, "skin", "dry")
    card(tab, "age").get_by_role("textbox").fill("70.5")
    tab.keyboard.press("Enter")
    expect(tab.locator("#first-title")).to_have_text("Every question is answered")
    told = {"fever": 1, "site": "leg", "skin": {"red", "dry"}, "age": 70.5}
    assert_shows(tab, model, case, told)
    choose(tab, "site", "Can't tell")
    assert_shows(tab, model, case, told | {"site": None})
    tab.get_by_role("button", name="Undo").click()
    expect(tab.locator("#saved")).to_have_text("Undone: “site” was can't tell, and is leg again")
    expect(choice(tab, "site", "leg")).to_have_attribute("aria-pressed", "true")
    card(tab, "fever").get_by_role("button", name="Clear").click()
    expect(tab.locator("#saved")).to_have_text("Saved")

    tab.reload()
    assert_shows(tab, model, case, told | {"fever": None})
    expect(tab.locator("#progress-text")).to_have_text("1 of 90 reviewed")
    with tab.expect_download() as download:
        tab.get_by_text("Download answers").click()
    download.value.save_as(tmp_path / "answers.csv")
    table = read_concepts(tmp_path / "answers.csv", id_column="id", unescape=True)
    assert table.iloc[row].dropna().tolist() == ["leg", 1, 1, 70.5]
    assert table.notna().sum().sum() == 4
    tab.goto(f"{page.url}?sort=row#1")
    for without_a_link in "#material > img", "#case-1 img":
        expect(tab.locator(without_a_link)).to_have_attribute("src", "no-picture.svg")


def test_finding_cases_by_their_texts(clinic, serve, visit):
    texts, ids = (
        [f"Fell off a {('ladder', 'horse')[row < 4]}" for row in range(90)],
        clinic.cases.ids,
    )
    further = pd.DataFrame({"found0": np.linspace(0, 1, 90)})
    tab = visit(serve(clinic.model, clinic.cases, texts=texts, y=clinic.y, concepts=further).url)
    proba = clinic.model.intervene_proba(clinic.cases, {}, residual="keep")
    said, beliefs = (
        clinic.model.classes_[proba.argmax(axis=1)],
        clinic.model.transform(clinic.cases),
    )
    assert_lists(tab, ids[proba.max(axis=1).argsort()][:40])
    tab.get_by_text("Show more").click()
    expect(tab.locator("#cases li")).to_have_count(80)
    tab.get_by_label("Order", exact=True).select_option(label="Highest first: found0")
    assert_lists(tab, ids[::-1][:40])
    tab.get_by_label("Reverse the order").click()
    tab.get_by_label("Search").fill("HORSE")
    assert_lists(tab, ids[:4])
    tab.locator("#cases button").nth(2).click()
    expect(tab.locator("#name")).to_have_text("Case 002")
    expect(tab.locator("#material .text")).to_have_text("Fell off a horse")
    choose(tab, "fever", "no")
    expect(tab.locator("#cases li").nth(2)).to_contain_text("reviewed")
    tab.get_by_label("Reviewed or not").select_option("no")
    assert_lists(tab, ids[[0, 1, 3]])
    tab.get_by_label("Reviewed or not").select_option("")
    tab.get_by_label("Search").fill("")
    tab.get_by_label("Mistakes").check()
    assert_lists(tab, ids[said != clinic.y])
    tab.get_by_label("Mistakes").uncheck()
    tab.locator("#filters [name=class]").select_option("predicted=2")
    tab.get_by_label("Filter by feature").select_option(label="Belief in site")
    tab.get_by_label("Its value").select_option(label="neck")
    assert_lists(tab, ids[(said == "flu") & (beliefs[:, :3].argmax(axis=1) == 2)])
    tab.get_by_label("Filter by feature").select_option(label="Belief in age")
    tab.get_by_label("To", exact=True).fill("50")
    assert_lists(tab, ids[(said == "flu") & (beliefs[:, 6] <= 50)])


def test_what_would_have_to_change_beyond_the_answers(clinic, serve, visit):
    said = clinic.model.intervene(clinic.cases, {}, residual="keep")
    row = int(np.flatnonzero(said == "burn")[0])
    tab = visit(serve(clinic.model, clinic.cases).url, row)
    lines = clinic.model.counterfactual(clinic.cases[[row]], "bite", realign=True)
    site = lines.set_index("concept_group").loc["site"]
    for wanted, text in {
        "bite": f"site: {site['new_value']} instead of {site['value']}",
        "burn": "is “burn” already",
    }.items():
        tab.get_by_label("The prediction to reach").select_option(label=f"For {wanted}")
        tab.get_by_text("Find out").click()
        expect(tab.locator("#changes")).to_contain_text(text)
    choose(tab, "site", "arm")
    tab.get_by_label("The prediction to reach").select_option(label="For flu")
    tab.get_by_text("Find out").click()
    expect(tab.locator("#changes")).to_contain_text("“flu”")
    expect(tab.locator("#changes")).not_to_contain_text("site")
    tab.get_by_label("The prediction to reach").select_option(label="For bite")
    expect(tab.locator("#changes")).to_be_empty()


def test_a_regressor_with_a_table(clinic, serve, visit):
    table = pd.DataFrame({"ward": ["north", None] * 45, "nights": np.arange(90) / 10})
    model, case = clinic.regressor, clinic.cases[[3]]
    tab = visit(serve(model, clinic.cases, table=table, y=clinic.cost).url, 3)
    expect(tab.locator("#material td")).to_have_text(["", "0.3"])
    choose(tab, "site", "neck")
    for side, told in ("before", {}), ("after", {"site": "neck"}):
        value = model.intervene(case, told, **KEPT).item()
        expect(tab.locator(f".side.{side} strong")).to_have_text(f"{value:.4g}")
    low = round(model.intervene(case, {}, **KEPT).item() - 8)
    tab.get_by_label("At most").fill(str(low))
    tab.get_by_text("Find out").click()
    names = model.counterfactual(case, (None, low), realign=True)["concept_group"]
    assert len(names) > 0
    expect(tab.locator("#changes li")).to_have_text([re.compile(f"^{name}: ") for name in names])
    card(tab, "age").get_by_role("textbox").fill("700")
    tab.keyboard.press("Tab")
    expect(card(tab, "age")).to_contain_text("far outside")


def test_numbers_read_back_stay_on_one_line_and_fill_both_boxes(serve, visit, linear):
    X = np.random.default_rng(0).normal(size=(100, 2))
    model = AnyCBMRegressor(concept_types={"price": "continuous"}, **linear)
    model.fit(X, 1e5 * X + 123456789, concepts={"price": 1213 + 20 * X[:, 0]})
    page = serve(model, X, table={"a long heading, " * 4: [1234567.25] * 100})
    tab = visit(page.url, 0, PHONE)
    shown = tab.locator(".estimate").inner_text().split()[-1]
    card(tab, "price").get_by_role("textbox").fill(shown)
    tab.keyboard.press("Enter")
    expect(tab.locator("#saved")).to_have_text("Saved")
    assert page.corrections["price"][0] == round(model.transform(X)[0, 0])
    for side, told in ("before", {}), ("after", {"price": float(shown)}):
        numbers = tab.locator(f".side.{side} strong").inner_text().split("; ")
        np.testing.assert_allclose(
            [*map(float, numbers)], model.intervene(X[:1], told, realign=True)[0], atol=20
        )
    lines = "numbers => numbers.map((number) => number.getClientRects().length)"
    assert tab.locator("main .number").evaluate_all(lines) == [1] * 5


def test_the_keyboard_is_enough(clinic, serve, visit):
    page = serve(clinic.model, clinic.cases)
    tab = visit(page.url)
    second = tab.locator("#cases strong").nth(1).inner_text()
    for key in "jjk":
        tab.keyboard.press(key)
    expect(tab.locator("#name")).to_have_text(second)
    expect(tab.locator("#answering")).not_to_have_attribute("inert", "")
    for n_answers in range(1, 5):
        tab.keyboard.press("n")
        focused = tab.locator("#first .question:not(.answered) :focus")
        is_number = focused.evaluate("field => field.type") == "text"
        for key in ["5", "0", "Enter", "Escape"] if is_number else ["ArrowRight", "Space"]:
            tab.keyboard.press(key)
        expect(tab.locator(".answered")).to_have_count(n_answers)
    assert page.corrections.loc[second.removeprefix("Case ")].tolist() == ["leg", 0, 0, 1, 50]
    tab.keyboard.press("u")
    expect(tab.locator(".answered")).to_have_count(3)
    tab.keyboard.press("/")
    tab.keyboard.type("042")
    assert_lists(tab, ["042"])


def test_two_tabs_lose_nothing_and_a_failed_write_shows(clinic, serve, visit, tmp_path):
    page = serve(clinic.model, clinic.cases)
    first, second = visit(page.url, 0), visit(page.url, 0)
    second.evaluate("window.onfocus = null")
    choose(first, "skin", "red")
    choice(second, "skin", "dry").click()
    expect(second.get_by_role("alert")).to_contain_text("changed in another window")
    expect(choice(second, "skin", "red")).to_have_attribute("aria-pressed", "true")
    second.get_by_text("Try again").click()
    expect(second.locator("#saved")).to_have_text("Saved")
    choose(first, "site", "arm")
    assert page.corrections.iloc[0].dropna().tolist() == ["arm", 1, 1]

    (tmp_path / "answers.db").rename(tmp_path / "away.db")
    choice(first, "fever", "yes").click()
    expect(first.get_by_role("alert")).to_contain_text("Not saved: “fever” in Case 000")
    expect(choice(first, "fever", "yes")).to_have_attribute("aria-pressed", "false")
    (tmp_path / "away.db").rename(tmp_path / "answers.db")
    first.get_by_text("Try again").click()
    expect(choice(first, "fever", "yes")).to_have_attribute("aria-pressed", "true")
    expect(first.get_by_role("alert")).to_be_hidden()
    page.close()
    choice(first, "fever", "no").click()
    expect(first.get_by_role("alert")).to_contain_text("does not answer")


def test_markup_stays_text_and_long_names_fit_a_narrow_window(serve, visit, linear):
    markup, long = "<img src=x onerror=alert(1)><b>", "very_long_name_" * 8
    X = np.random.default_rng(0).normal(size=(300, 40))
    table = {f"{long}{i // 4}::{markup}{i}": X[:, i % 40] > 0 for i in range(88)}
    table["__proto__"] = [f"{markup}{level}" for level in X[:, :20].argmax(axis=1)]
    stack = LayerStack({"X": X}, concepts=table, ids=[f"{markup}{long}{i}" for i in range(300)])
    head, classes = (np.eye(2, 40), np.zeros(2)), [markup, long]
    model = AnyCBMClassifier(head, classes=classes, C=1.0, **linear).fit(stack)
    page = serve(model, stack, texts=[markup + long] * 300, table={markup: [markup] * 300})
    tab = visit(page.url)
    tab.set_viewport_size({"width": 360, "height": 700})
    assert is_whole(tab.locator("#cases strong").first)
    tab.locator("#cases button").first.click()
    expect(tab.locator("#material .text")).to_have_text(markup + long)
    card(tab, "__proto__").get_by_role("combobox").select_option(index=1)
    choose(tab, f"{long}21", f"{markup}87")
    assert page.corrections.notna().sum().sum() == 5
    expect(tab.locator("#prediction")).to_be_in_viewport()
    expect(tab.locator("#workspace img, #workspace b")).to_have_count(0)
    too_wide = """() => [...document.querySelectorAll("main, main *:not(option, optgroup)")]
        .filter((part) => part.getBoundingClientRect().right > innerWidth).length"""
    assert tab.evaluate(too_wide) == 0
    tab.locator("#back").click()
    expect(tab.get_by_label("Search")).to_be_visible()
