"""How long the expert waits: for an answer on CUB-100, and for a list of 100,000 cases on disk.

Times are taken in Chromium, from the click or the address to the changed page.
"""

import shutil
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

from benchmarks.common import command, report
from benchmarks.common.cached import load_cub
from benchmarks.common.timing import timed
from skanycbm import AnyCBMClassifier, LayerStack, review

CLICK_TO_PAINT = """(button) => new Promise((resolve) => {
    const start = performance.now();
    const done = () => requestAnimationFrame(() => resolve(performance.now() - start));
    const status = document.getElementById("saved");
    new MutationObserver(() => status.textContent === "Saved" && done())
        .observe(status, { childList: true });
    button.click();
})"""


def answers(tab, page, n_cases):
    tab.goto(page.url)
    for _ in range(n_cases):
        before = tab.locator("#name:not(:empty)").inner_text()
        for place in range(3):
            yield (
                tab.locator(".question")
                .nth(place)
                .locator("button.choice")
                .first.evaluate(CLICK_TO_PAINT)
            )
        tab.keyboard.press("j")
        tab.locator("#name").filter(has_not_text=before).wait_for()


def long_list(tab, start):
    returned, page = timed(start)
    with page:
        began = time.perf_counter()
        tab.goto(page.url)
        tab.locator("#cases li").first.wait_for(timeout=600_000)
        yield "review returns", 1000 * returned
        yield "start-up", 1000 * (time.perf_counter() - began)
        began = time.perf_counter()
        tab.reload()
        tab.locator("#cases li").first.wait_for()
        yield "the list opens", 1000 * (time.perf_counter() - began)
        with tab.expect_response("**/cases?*") as reply:
            tab.get_by_label("Search").fill("seen 7")
        yield "a search", reply.value.request.timing["responseStart"]


def main(argv=None):
    options = command.parser_for(__doc__).parse_args(argv)
    cub, n_rows = load_cub(options.data), 100_000
    model = AnyCBMClassifier(cub.head, random_state=0).fit(cub.train)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        serve = partial(review, model, open_browser=False)
        with serve(cub.test, y=cub.y_test, path=Path(folder, "birds.db")) as page:
            waits = list(answers(tab, page, 30))
        lines = [("an answer, median", np.median(waits)), ("an answer, slowest", max(waits))]
        rows = np.arange(n_rows) % len(cub.test)
        LayerStack({"final": cub.test["final"][rows]}, ids=range(n_rows)).save(Path(folder, "many"))
        many, texts = LayerStack.open(Path(folder, "many")), [f"Seen on day {r}" for r in rows]
        start = partial(serve, many, texts=texts, y=cub.y_test[rows], path=Path(folder, "many.db"))
        lines += [(f"{n_rows:,} rows: {name}", ms) for name, ms in long_list(tab, start)]
    table = pd.DataFrame(lines, columns=["measure", "milliseconds"])
    report.publish("review", table, None, options, digits=0)
    return table


if __name__ == "__main__":
    main()
