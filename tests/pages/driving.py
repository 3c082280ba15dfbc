"""Finding things on the pages, and a line that can be cut or held."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

LAPTOP, PHONE = (1366, 650), (360, 640)


def card(tab, question):
    return tab.get_by_role("group", name=question, exact=True)


def choice(tab, question, text):
    return card(tab, question).locator("button.choice", has=tab.get_by_text(text, exact=True))


def choose(tab, question, text):
    choice(tab, question, text).click()
    expect(tab.locator("#saved")).to_have_text("Saved")


def asks_before_leaving(tab):
    return not tab.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")


def is_whole(part):
    """None of its text is cut off."""
    return part.evaluate("e => e.scrollHeight <= e.clientHeight && e.scrollWidth <= e.clientWidth")


def download(tab, button):
    with tab.expect_download() as started:
        tab.get_by_text(button).click()
    return started.value.path()


class Line:
    """Holds the requests to some addresses, until the test says what becomes of each."""

    def __init__(self, tab, pattern):
        self.tab, self.pattern, self.held = tab, pattern, []
        tab.route(pattern, lambda route: self.held.append(route))

    def next(self):
        for _ in range(1500):
            if self.held:
                return self.held.pop(0)
            self.tab.wait_for_timeout(20)
        raise AssertionError(f"No request went to {self.pattern}.")

    def lose_reply(self):
        """The server gets the request, and the page hears nothing."""
        route = self.next()
        route.fetch()
        route.abort()

    def mend(self):
        """Whatever is held goes on its way."""
        self.tab.unroute(self.pattern)
