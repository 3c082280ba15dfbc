"""The review page in a hurry: wrong keys, double clicks, a small window and a bad line."""

import numpy as np
import pytest

from skanycbm import AnyCBMClassifier, LayerStack
from tests.pages.driving import PHONE, Line, asks_before_leaving, card, choice, choose, expect

SMALL = 683, 641


@pytest.fixture
def page(clinic, serve):
    return serve(clinic.model, clinic.cases, images=[np.eye(20)] * 90, y=clinic.y)


def stored(page, row=0):
    return page.corrections.iloc[row].dropna().to_dict()


def type_over(tab, text, key="Enter"):
    card(tab, "age").get_by_role("textbox").click()
    tab.keyboard.press("Control+a")
    tab.keyboard.type(text)
    tab.keyboard.press(key)


def test_only_what_is_clearly_a_number_is_stored(page, visit):
    tab = visit(page.url, 0)
    type_over(tab, "4.5")
    expect(tab.locator("#saved")).to_have_text("Saved")
    for text in "high", "1,2", "2k", "1 000", "0x10", "1e999", "-":
        type_over(tab, text, "Tab")
        expect(card(tab, "age")).to_contain_text(f"Not saved. “{text}” is not clearly a number")
    type_over(tab, "9", "Escape")
    field = card(tab, "age").get_by_role("textbox")
    field.click()
    tab.keyboard.press("ArrowUp")
    tab.mouse.wheel(0, -200)
    tab.keyboard.press("Tab")
    expect(field).to_have_value("4.5")
    assert stored(page) == {"age": 4.5}
    type_over(tab, "−3")
    expect(field).to_have_value("-3")
    expect(tab.locator("#saved")).to_have_text("Saved")
    assert not asks_before_leaving(tab)
    field.fill("5")
    assert asks_before_leaving(tab)
    for button, number in ("#undo", "4.5"), ("#redo", "-3"):
        type_over(tab, "old", "Tab")
        expect(tab.locator("#saved")).to_have_text("Not saved")
        expect(tab.get_by_role("alert")).to_be_in_viewport()
        tab.locator(button).click()
        expect(field).to_have_value(number)
        expect(tab.get_by_role("alert")).to_be_hidden()
    type_over(tab, "old", "Tab")
    choice(tab, "fever", "yes").click()
    expect(tab.locator("#saved")).to_have_text("Saved, but another answer is not saved")
    tab.keyboard.press("j")
    expect(tab.get_by_role("alert")).to_contain_text("Not saved: “age” in Case 000")
    assert stored(page) == {"fever": 1, "age": -3}


@pytest.mark.parametrize("size", [None, SMALL])
def test_clicks_store_what_was_meant_and_move_nothing(page, visit, size):
    tab = visit(page.url, 0, size)
    places = """() => [...document.querySelectorAll(".choice")].map((choice) =>
        [choice.offsetLeft, choice.offsetTop, choice.offsetWidth])"""
    before = tab.evaluate(places)
    choice(tab, "skin", "red").dblclick()
    expect(tab.locator("#saved")).to_have_text("Saved")
    assert stored(page) == {"skin::red": 1, "skin::dry": 0}
    choose(tab, "skin", "red")
    assert stored(page) == {}
    for _ in range(2):
        choose(tab, "fever", "yes")
    type_over(tab, "7000")
    expect(card(tab, "age")).to_contain_text("far outside")
    assert tab.evaluate(places) == before
    tab.keyboard.press("Escape")
    for told in "“age” was 7000, and is unanswered", "“fever” was yes, and is unanswered":
        tab.keyboard.press("u")
        expect(tab.locator("#saved")).to_have_text(f"Undone: {told} again")
    expect(card(tab, "fever")).to_be_in_viewport()
    tab.keyboard.press("r")
    expect(tab.locator("#saved")).to_contain_text("Redone")
    assert stored(page) == {"fever": 1}


def test_on_a_slow_line_ticks_add_up_and_nothing_is_called_saved(page, visit):
    tab = visit(page.url, 0)
    choose(tab, "site", "arm")
    line = Line(tab, "**/answer")
    for level in "red", "dry":
        choice(tab, "skin", level).click()
    for _ in range(2):
        request = line.next()
        expect(tab.locator("#saved")).to_have_text("Saving…")
        request.continue_()
    expect(tab.locator("#saved")).to_have_text("Saved")
    assert stored(page) == {"site": "arm", "skin::red": 1, "skin::dry": 1}
    line = Line(tab, "**/undo")
    tab.locator("#undo").dblclick()
    for _ in range(2):
        line.next().continue_()
    expect(tab.locator("#saved")).to_have_text("Undone: “skin” was red, and is unanswered again")
    assert stored(page) == {"site": "arm"}


def test_a_lost_reply_is_checked_and_a_failure_yields_to_a_newer_answer(page, visit):
    tab = visit(page.url, 0)
    line = Line(tab, "**/answer")
    choice(tab, "site", "arm").click()
    line.lose_reply()
    expect(tab.locator("#saved")).to_have_text("Saved")
    choice(tab, "site", "neck").click()
    line.next().abort()
    expect(tab.get_by_role("alert")).to_contain_text("Not saved: “site”")
    assert asks_before_leaving(tab)
    check = Line(tab, "**/cases/0?")
    tab.get_by_text("Try again").click()
    for cut in line, check:
        cut.next().abort()
        cut.mend()
    expect(tab.locator("#saved")).to_have_text("Perhaps not saved")
    choose(tab, "site", "leg")
    expect(tab.get_by_role("alert")).to_be_hidden()

    line = Line(tab, "**/undo")
    tab.keyboard.press("u")
    line.lose_reply()
    line.mend()
    expect(tab.locator("#saved")).to_contain_text("Undone")
    assert stored(page) == {"site": "arm"}

    line = Line(tab, "**/undo")
    tab.keyboard.press("u")
    line.next().abort()
    expect(tab.get_by_role("alert")).to_contain_text("Not undone")
    choose(tab, "site", "neck")
    expect(tab.get_by_role("alert")).to_be_hidden()


def test_keys_do_nothing_to_a_case_that_is_out_of_sight(page, visit):
    tab = visit(page.url, 0, SMALL)
    choose(tab, "fever", "yes")
    tab.locator("#back").click()
    tab.keyboard.press("u")
    tab.locator("#cases button").first.click()
    name = tab.locator("#cases strong").first.inner_text()
    expect(tab.locator("#name")).to_have_text(name)
    choose(tab, "fever", "no")
    line = Line(tab, "**/cases/*")
    tab.keyboard.press("j")
    request = line.next()
    tab.keyboard.press("u")
    request.continue_()
    expect(tab.locator("#name")).not_to_have_text(name)
    assert page.corrections["fever"].count() == 2


def test_in_a_small_window_the_question_the_picture_and_the_winner_are_in_view(page, visit, clinic):
    said = clinic.model.intervene(clinic.cases, {}, residual="keep")
    tab = visit(page.url, int(np.flatnonzero(said == "burn")[0]), SMALL)
    tab.get_by_label("The prediction to reach").select_option(label="For bite")
    tab.get_by_text("Find out").click()
    expect(tab.locator("#changes")).to_contain_text("For “bite”")
    expect(tab.locator("#changes")).to_be_in_viewport(ratio=0.99)
    tab.get_by_role("button", name="Apply").click()
    expect(tab.locator(".side.after strong")).to_have_text("bite")
    expect(tab.locator("#changes")).to_be_empty()
    tab.keyboard.press("n")
    winner = tab.locator("#prediction th", has_text="bite")
    for part in tab.locator("#first :focus"), tab.locator("#material img"), winner:
        expect(part).to_be_in_viewport(ratio=0.99)
    is_on_top = """(part) => { const { x, y } = part.getBoundingClientRect();
        return part.contains(document.elementFromPoint(x + 5, y + 5)) }"""
    assert tab.locator("#first :focus").evaluate(is_on_top)


def test_apply_spares_a_cant_tell_and_is_one_step(serve, visit, linear):
    X = np.random.default_rng(0).choice([-1.0, 1.0], size=(200, 5))
    X[0] = -1
    model = AnyCBMClassifier((np.array([[1.1, 1, 1, 1, 1]]), np.zeros(1)), **linear)
    page = serve(model.fit(X, concepts=dict(zip("abcde", X.T > 0, strict=True))), X, realign=False)
    tab = visit(page.url, 0)
    choose(tab, "a", "Can't tell")
    tab.get_by_text("Find out").click()
    tab.get_by_role("button", name="Apply").click()
    expect(tab.locator(".answered")).to_have_count(4)
    for key, told, n_stored in ("u", "Undone", 0), ("r", "Redone", 3):
        tab.keyboard.press(key)
        expect(tab.locator("#saved")).to_have_text(f"{told}: 3 changes")
        assert len(stored(page)) == n_stored
        expect(choice(tab, "a", "Can't tell")).to_have_attribute("aria-pressed", "true")


def test_the_list_keeps_its_place_and_a_name_finds_its_case(clinic, serve, visit):
    cases = LayerStack(clinic.cases, ids=[f"Image {row}" for row in range(90)])
    tab = visit(serve(clinic.model, cases).url)
    names = tab.locator("#cases strong")
    tab.get_by_text("Show more").click()
    names.nth(60).click()
    listed = names.all_inner_texts()
    expect(tab.locator("#name")).to_have_text(listed[60])
    tab.locator("#next").dblclick()
    expect(tab.locator("#name")).to_have_text(listed[61])
    for move in tab.go_back, tab.reload:
        move()
        expect(tab.locator("#name")).to_have_text(listed[60])
        expect(names.nth(60)).to_be_in_viewport()
    tab.set_viewport_size(dict(zip(["width", "height"], PHONE, strict=True)))
    tab.locator("#back").click()
    names.nth(70).click()
    expect(tab.locator("#name")).to_have_text(listed[70])
    tab.go_back()
    expect(names.nth(70)).to_be_in_viewport()
    tab.get_by_label("Search").fill("image 5")
    expect(names).to_have_count(18)
    expect(names.first).to_have_text("Image 5")


def test_letters_and_arrows_do_not_answer_in_a_closed_menu(serve, visit, linear):
    X = np.random.default_rng(0).normal(size=(200, 20))
    levels = np.array([f"{letter}ay" for letter in "abcdefghijklmnopqrsu"])
    model = AnyCBMClassifier((np.eye(2, 20), np.zeros(2)), classes=["jay", "nay"], C=1.0, **linear)
    page = serve(model.fit(X, concepts={"word": levels[X.argmax(axis=1)]}), X)
    tab = visit(page.url, 0)
    for menu in card(tab, "word").get_by_role("combobox"), tab.get_by_label("The right class"):
        menu.focus()
        for key in "Space", "ArrowDown", "Enter":
            tab.keyboard.press(key)
        expect(tab.locator("#saved")).to_have_text("Saved")
        for key in "n", "b", "ArrowDown", "End":
            tab.keyboard.press(key)
    tab.keyboard.press("j")
    expect(tab.locator("#name")).not_to_have_text("Case 0")
    assert stored(page) == {"word": "aay"}
    assert page.labels.dropna().to_dict() == {0: "jay"}


def test_the_address_keeps_the_filters_and_the_list_follows_them(page, visit):
    tab = visit(page.url)
    search, order = tab.get_by_label("Search"), tab.get_by_label("Order", exact=True)
    line = Line(tab, "**/cases?*after*")
    tab.get_by_text("Show more").click()
    late = line.next()
    search.click()
    tab.keyboard.type("Case 042")
    tab.keyboard.press("Escape")
    late.continue_()
    expect(tab.locator("#cases strong")).to_have_text(["Case 042"])
    expect(search).to_have_value("Case 042")
    search.fill("")
    tab.get_by_label("Prediction", exact=True).first.select_option(label="The model says flu")
    tab.get_by_label("Reverse the order").click()
    expect(tab.locator("#cases .says").first).to_contain_text("flu (>99%)")
    listed = tab.locator("#cases strong").all_inner_texts()
    tab.reload()
    expect(tab.locator("#cases strong")).to_have_text(listed)
    expect(order.locator("option:checked")).to_have_text("Least doubtful first")
    tab.go_back()
    expect(order.locator("option:checked")).to_have_text("Most doubtful first")
    expect(tab.locator("#filters [name=class] option:checked")).to_have_text("The model says flu")


def test_on_a_phone_an_error_covers_neither_the_toolbar_nor_the_questions(page, visit):
    tab = visit(page.url, 0, PHONE)
    type_over(tab, "old")
    expect(tab.get_by_role("alert")).to_be_in_viewport(ratio=1)
    toolbar, alert, watch = (
        tab.locator(part).bounding_box() for part in (".toolbar", "#problem", ".watch")
    )
    assert round(alert["y"]) == round(toolbar["y"] + toolbar["height"])
    assert alert["y"] + alert["height"] <= watch["y"] + watch["height"]


def test_a_failed_download_and_an_old_address_say_so_in_words(page, visit, serve, clinic):
    tab = visit(page.url, 0)
    page.close()
    tab.get_by_text("Download answers").click()
    expect(tab.get_by_role("alert")).to_contain_text("Not downloaded")
    serve(clinic.model, clinic.cases, port=int(page.url.split(":")[2].split("/")[0]))
    tab.reload()
    expect(tab.locator("body > p")).to_contain_text("This address is incomplete or out of date")
