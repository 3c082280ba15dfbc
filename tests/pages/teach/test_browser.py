"""The teaching page in Chromium."""

import numpy as np
import pandas as pd

from tests.pages.driving import Line, expect


def ticks(tab):
    return tab.locator("#tiles").get_by_role("checkbox")


def tick_all(tab, word):
    for tick in ticks(tab).filter(has_text=word).all():
        tick.click()


def test_checking_renaming_adding_and_downloading_by_mouse(farm, school, visit, tmp_path):
    page = school()
    tab = visit(page.url)
    expect(tab.locator("#question")).to_have_text("Tick every case that shows “cow”")
    expect(tab.locator("#workspace b")).to_have_count(0)
    tick_all(tab, "cow")
    tab.locator("#submit").dblclick()
    expect(tab.locator("#verdict")).to_contain_text("The name is confirmed")
    expect(tab.locator("#history li")).to_have_count(1)
    tab.get_by_role("button", name="hen", exact=True).click()
    expect(tab.locator("#name")).to_have_text("hen")
    tab.locator("#rename").click()
    for name in "cow", "sheep":
        tab.get_by_label("New name").fill(name)
        tab.keyboard.press("Enter")
        expect(tab.locator("#rename-note")).to_contain_text("already")
    expect(tab.locator("#name")).to_have_text("sheep")
    tab.get_by_label("Find or add a concept").fill("hen")
    tab.keyboard.press("Enter")
    for count in 1, 2, 3:
        expect(tab.locator("#name")).to_have_text("hen")
        tick_all(tab, "hen")
        tab.locator("#submit").click()
        expect(tab.locator("#saved")).to_have_text(f"Screen {count} is saved")
    expect(tab.locator("#examples button", has_text="hen")).to_have_count(6)
    with tab.expect_download() as download:
        tab.get_by_text("Download answers").click()
    table = pd.read_csv(download.value.path(), index_col="id")
    assert table.count().to_dict() == {"cow": 24, "sheep": 0, "hen": 72}
    assert not (table.reset_index(drop=True) - farm.has).fillna(0).to_numpy().any()


def test_the_keyboard_is_enough_and_no_key_submits_an_unseen_screen(school, visit):
    page = school(images=[np.eye(8)] * 600, texts=None)
    tab = visit(page.url)
    for key in "ArrowRight", "Space", "ArrowRight", "c", "ArrowDown", "e":
        tab.keyboard.press(key)
    expect(tab.locator("#large img")).to_be_visible()
    for key in "Tab", "Enter":
        tab.keyboard.press(key)
    expect(tab.locator("#submit")).to_have_text("Submit: 2 yes, 21 no, 1 can't tell")
    tab.reload()
    expect(tab.locator("#submit")).to_have_text("Submit: 2 yes, 21 no, 1 can't tell")
    tab.keyboard.press("s")
    expect(tab.locator("#saved")).to_have_text("Screen 1 is saved")
    tab.keyboard.press("s")
    expect(tab.get_by_text("Nothing is ticked")).to_be_visible()
    tab.keyboard.press("Enter")
    assert page.answers["cow"].value_counts().to_dict() == {0: 21, 1: 2}
    tab.locator("#withdraw").dblclick()
    expect(tab.locator("#submit")).to_have_text("Submit: 2 yes, 21 no, 1 can't tell")
    assert page.answers.isna().all(axis=None)


def test_a_lost_reply_loses_no_tick_and_stores_one_screen_in_a_narrow_window(school, visit):
    page = school()
    tab = visit(page.url, size=(360, 640))
    tab.get_by_role("button", name="cow", exact=True).click()
    expect(tab.locator("#submit")).to_be_enabled()
    ticks(tab).first.dblclick()
    line = Line(tab, "**/submit")
    tab.locator("#submit").click()
    expect(tab.locator("#saved")).to_have_text("Saving…")
    line.lose_reply()
    expect(tab.get_by_role("alert")).to_contain_text("your ticks are still here")
    expect(ticks(tab).first).to_be_checked()
    line.mend()
    tab.get_by_text("Try again").click()
    expect(tab.locator("#saved")).to_have_text("Screen 1 is saved")
    assert page.answers["cow"].agg(["count", "sum"]).tolist() == [24, 1]
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    expect(tab.locator("#submit")).to_be_in_viewport(ratio=1)
