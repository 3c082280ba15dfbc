"""The teaching page in Chromium."""

import numpy as np
import pandas as pd

from skanycbm import LayerStack
from tests.pages.driving import LAPTOP, PHONE, Line, download, expect, is_whole


def ticks(tab):
    return tab.locator("#tiles").get_by_role("checkbox")


def tick_all(tab, word):
    """In one call, since a click for each takes long."""
    ticks(tab).filter(has_text=word).evaluate_all("ticks => ticks.forEach((tick) => tick.click())")


def see_all(tab):
    """Presses the button for as long as it offers more cases."""
    button = tab.locator("#submit")
    expect(button).to_be_enabled()
    press = "button => !button.textContent.startsWith('Show') || void button.click()"
    tab.wait_for_function(press, arg=button.element_handle())


def submit(tab, word, number):
    tick_all(tab, word)
    see_all(tab)
    tab.locator("#submit").click()
    expect(tab.locator("#saved")).to_have_text(f"Screen {number} is saved")


def screen(tab):
    """Each case's text, and whether it is ticked."""
    expect(tab.locator("#submit")).to_be_enabled()
    return ticks(tab).evaluate_all("all => all.map((t) => [t.textContent, t.ariaChecked])")


def rename(tab, name, keep=False):
    tab.locator("#rename").click()
    tab.get_by_label("New name").fill(name)
    if keep:
        tab.get_by_label("It means the same").check()
    tab.get_by_text("Save the name").click()


def find(tab, text):
    tab.get_by_label("Find or add a concept").fill(text)
    tab.keyboard.press("Enter")


def test_checking_renaming_adding_and_downloading(farm, school, visit):
    tab = visit(school().url)
    expect(tab.locator("#question")).to_have_text("Tick every case that shows “cow”")
    expect(tab.locator("#workspace b")).to_have_count(0)
    tick_all(tab, "cow")
    see_all(tab)
    tab.locator("#submit").dblclick()
    expect(tab.locator("#verdict")).to_contain_text("The name is confirmed")
    expect(tab.locator("#history li")).to_have_count(1)
    tab.get_by_role("button", name="hen", exact=True).click()
    expect(tab.locator("#name")).to_have_text("hen")
    picked = tab.locator("#examples button").all_inner_texts()
    for number in 1, 2:
        submit(tab, "hen", number)
    expect(tab.locator("#verdict")).to_contain_text("not confirmed")
    assert tab.locator("#given button").all_inner_texts() == picked
    assert all("sheep" in text for text in picked)

    rename(tab, "sheep")
    expect(tab.locator("#saved")).to_have_text("Renamed. Your answers stay with “hen”")
    expect(tab.locator("#cases li", has_text="hen")).to_contain_text("48 answers")
    find(tab, "co")
    expect(tab.locator("#name")).to_have_text("cow")
    rename(tab, "hen")
    expect(tab.locator("#rename-note")).to_contain_text("already")
    tab.keyboard.press("Escape")
    table = pd.read_csv(download(tab, "Download answers"), index_col="id")
    assert table.count().to_dict() == {"cow": 24, "sheep": 0, "hen": 48}
    assert not (table.reset_index(drop=True) - farm.has).fillna(0).to_numpy().any()
    assert set(pd.read_csv(download(tab, "Download concepts"), index_col="id")) == set(table)


def test_a_new_name_keeps_the_screen_and_its_ticks(school, visit):
    tab = visit(school(concepts=None).url)
    find(tab, "hne")
    expect(tab.locator("#name")).to_have_text("hne")
    tick_all(tab, "hen")
    first = screen(tab)
    rename(tab, "hens")
    expect(tab.locator("#saved")).to_have_text("Renamed")
    assert screen(tab) == first
    submit(tab, "no such word", 1)
    tick_all(tab, "hen")
    second = screen(tab)
    rename(tab, "hen", keep=True)
    expect(tab.locator("#saved")).to_have_text("Renamed")
    assert screen(tab) == second
    tab.locator("#withdraw").dblclick()
    expect(tab.locator("#saved")).to_contain_text("Screen 1 is taken back")
    assert screen(tab) == first


def test_the_keyboard_is_enough_and_no_key_submits_an_unseen_case(school, visit):
    images = [np.eye(8)] * 600
    page = school(images=images, texts=None)
    tab = visit(page.url, size=(1366, 500))
    expect(tab.locator("img[alt*='r1'], img[alt*='r2']")).to_have_count(0)
    for key in "ArrowRight", "Space", "ArrowRight", "c", "ArrowRight", "e":
        tab.keyboard.press(key)
    expect(tab.locator("#large img")).to_be_visible()
    for key in "Tab", "Enter":
        tab.keyboard.press(key)
    expect(tab.locator(".tile.yes")).to_have_count(2)
    expect(ticks(tab).last).not_to_be_in_viewport()
    expect(tab.locator("#submit")).to_contain_text("more cases")
    tab.keyboard.press("s")
    expect(tab.locator("#saved")).to_be_empty()
    assert page.answers.isna().all(axis=None)
    see_all(tab)
    expect(ticks(tab).last).to_be_in_viewport()
    tab.reload()
    expect(tab.locator("#submit")).to_have_text("Submit: 2 yes, 21 no, 1 can't tell")
    expect(tab.locator("#submit")).to_be_enabled()
    tab.keyboard.press("s")
    expect(tab.locator("#saved")).to_have_text("Screen 1 is saved")
    see_all(tab)
    tab.keyboard.press("s")
    expect(tab.get_by_text("Nothing is ticked")).to_be_visible()
    tab.keyboard.press("Enter")
    assert page.answers["cow"].value_counts().to_dict() == {0: 21, 1: 2}


def test_a_second_window_is_told_the_truth(school, visit):
    page = school()
    first, second = visit(page.url), visit(page.url)
    tick_all(first, "cow")
    stored = screen(first)
    submit(first, "no such word", 1)
    tick_all(second, "sheep")
    see_all(second)
    second.locator("#submit").click()
    expect(second.get_by_role("alert")).to_contain_text("This is the screen that comes now")
    cases, alert = (second.locator(part).bounding_box() for part in ("#answering", "#problem"))
    assert cases["y"] + cases["height"] <= alert["y"]
    second.locator("#withdraw").click()
    expect(second.locator("#saved")).to_contain_text("taken back")
    assert screen(second) == stored
    rename(first, "cattle", keep=True)
    expect(first.locator("#saved")).to_have_text("Renamed")
    rename(second, "hen")
    expect(second.locator("#saved")).to_have_text("Not renamed")
    expect(second.locator("#cases strong")).to_have_text(["cattle", "hen"])


def test_finding_and_removing_in_a_long_list(farm, school, visit):
    names = [*(f"noise {number}" for number in range(40)), "mood::happy"]
    page = school(concepts=dict.fromkeys(names, farm.given["cow"].to_numpy()))
    tab = visit(page.url, "noise%2039", LAPTOP)
    current = tab.locator("#cases [aria-current=true]")
    expect(current).to_be_in_viewport(ratio=0.9)
    tab.get_by_role("button", name="noise 38").press("Enter")
    expect(current).to_have_text("noise 38")
    expect(current).to_be_focused()
    find(tab, "noise")
    expect(tab.locator("#name")).to_have_text("noise 0")
    tab.get_by_label("Find or add a concept").fill("Mood: happy")
    tab.locator("#add").click()
    expect(tab.locator("#saved")).to_have_text("This concept was there already")
    assert list(page.concepts) == names
    tab.locator("#remove").dblclick()
    expect(tab.locator("#saved")).to_contain_text("is removed")
    assert list(page.concepts) == names[:-1]
    find(tab, "mood: happy")
    expect(tab.locator("#saved")).to_have_text("Added")
    np.testing.assert_array_equal(page.concepts["mood::happy"], farm.given["cow"])


def test_the_history_says_when_to_stop_and_long_texts_are_marked(farm, school, client, visit):
    is_rare = np.arange(600) < 5
    X = LayerStack({"final": np.c_[is_rare, farm.X["final"] / 10]})
    texts = [f"{row} " + "word " * 100 if row else "" for row in range(600)]
    page = school(X=X, concepts={"rare": is_rare}, texts=texts)
    api = client(page.url)
    lesson = api.submit("rare", is_rare)
    rows = [case["row"] for case in lesson["cases"]]
    api.json("submit", {"name": "rare", "rows": rows, "answers": [None] * 24})
    api.submit("rare", is_rare)
    tab = visit(page.url)
    expect(tab.locator("#history li").nth(1)).to_have_text(
        "Screen 2: you could not tell for any case."
    )
    expect(tab.locator("#history li").nth(2)).to_have_text(
        "Screen 3: no more cases of it turned up."
    )
    expect(tab.locator("#advice")).to_contain_text("the examples and the 5 cases that you ticked")
    expect(ticks(tab).first).to_contain_text("…")
    expect(tab.locator("#remove")).to_be_disabled()


def test_a_picture_that_is_late_lost_or_damaged_is_not_a_no(school, visit, tmp_path):
    (tmp_path / "damaged.png").write_text("no picture")
    page = school(images=[np.eye(8), tmp_path / "damaged.png"] * 300, texts=None, concepts=None)
    tab = visit(page.url, size=(1366, 1200))
    line = Line(tab, "**/picture?*")
    find(tab, "hen")
    tab.locator("#submit").click()
    expect(tab.locator("#submit")).to_have_text("Show 24 more cases")
    addresses = tab.locator("#tiles img").evaluate_all("all => all.map(({ src }) => src)")
    readable = [address for address in addresses if int(address.split("/")[-2]) % 2 == 0]
    while (request := line.next()).request.url != readable[0]:
        request.continue_()
    request.abort()
    line.mend()
    n_seen = len(readable) - 1
    told = f"Submit: 0 yes, {n_seen} no, {24 - n_seen} can't tell"
    expect(tab.locator("#submit")).to_have_text(told)
    expect(tab.locator("#tiles img[src='no-picture.svg']")).to_have_count(24 - n_seen)


def test_on_a_phone_a_bad_line_loses_no_tick_and_a_missing_picture_is_no_answer(school, visit):
    page = school(images=[np.eye(8), None] * 300, texts=None)
    tab = visit(page.url, size=PHONE)
    tab.get_by_role("button", name="cow", exact=True).click()
    see_all(tab)
    tab.locator(".tile.no .tick").first.dblclick()
    line = Line(tab, "**/submit")
    tab.locator("#submit").click()
    expect(tab.locator("#saved")).to_have_text("Saving…")
    line.next().abort()
    expect(tab.get_by_role("alert")).to_contain_text("Your ticks are still here")
    tab.get_by_text("Try again").click()
    line.lose_reply()
    line.next().continue_()
    expect(tab.locator("#saved")).to_have_text("Screen 1 is saved")
    assert page.answers["cow"].sum() == 1
    assert page.answers["cow"][1::2].isna().all()
    tab.locator("#withdraw").click()
    expect(tab.locator("#saved")).to_contain_text("submit it again")
    assert is_whole(tab.locator("#saved"))
    assert tab.evaluate("document.documentElement.scrollWidth") == PHONE[0]
    expect(tab.locator("#submit")).to_be_in_viewport(ratio=1)
    sides = "all => all.flatMap((button) => [button.offsetWidth, button.offsetHeight])"
    assert min(tab.locator("button:visible").evaluate_all(sides)) >= 44
