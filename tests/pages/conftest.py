import json
import urllib.error
import urllib.parse
import urllib.request
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.utils import Bunch

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, LayerStack, review, teach


@pytest.fixture(scope="session")
def clinic(linear):
    """Every kind of question. Older patients have fever, so an answer moves other concepts."""
    rng, n = np.random.default_rng(0), 500
    fever, site, marks = rng.random(n) < 0.5, rng.integers(3, size=n), rng.random((n, 2)) < 0.5
    age = 40 + 25 * fever + 4 * rng.normal(size=n)
    table = pd.DataFrame(
        {
            "site": np.array(["arm", "leg", "neck"])[site],
            "fever": fever,
            "skin::red": marks[:, 0],
            "skin::dry": marks[:, 1],
            "age": age,
        }
    )
    cells = np.column_stack([np.eye(3)[site], fever, marks, (age - 40) / 25])
    X = (cells + 0.45 * rng.normal(size=cells.shape)).astype(np.float32)
    weight = np.array([[4, 0, 0, 0, 1, 0, 0], [0, 4, 0, 0, 0, 1, 0], [0, 0, 2, 3, 0, 0, 1.0]])
    classes = np.array(["burn", "bite", "flu"])
    stack = LayerStack({"final": X}, concepts=table, ids=[f"{row:03d}" for row in range(n)])
    options = {"concept_types": {"age": "continuous"}, **linear}
    with pytest.warns(UserWarning, match="is not sorted"):
        model = AnyCBMClassifier((weight, np.zeros(3)), classes=classes, **options).fit(stack)
    return Bunch(
        model=model,
        regressor=AnyCBMRegressor((10 * weight[2:], np.zeros(1)), **options).fit(stack),
        cases=stack[:90],
        y=classes[(cells @ weight.T).argmax(axis=1)][:90],
        cost=cells[:90] @ (10 * weight[2]),
    )


@pytest.fixture
def serve(tmp_path):
    """`review` with a store of this test's own, closed at its end."""
    with ExitStack() as stack:

        def start(model, X, **arguments):
            arguments = {"path": tmp_path / "answers.db", "open_browser": False} | arguments
            return stack.enter_context(review(model, X, **arguments))

        yield start


@pytest.fixture(scope="session")
def farm():
    """Three animals, each in a feature. The column "cow" is right, and "hen" follows the sheep."""
    rng = np.random.default_rng(0)
    has = pd.DataFrame(rng.random((600, 3)) < 0.25, columns=["cow", "sheep", "hen"])
    X = np.hstack([has, np.zeros((600, 9))]) + rng.normal(0, 0.25, (600, 12))
    given = pd.DataFrame(expit(4 * X[:, :2] - 2), columns=["cow", "hen"])
    texts = [
        f"#{row} <b>" + " ".join(has.columns[present]) for row, present in enumerate(has.to_numpy())
    ]
    stack = LayerStack({"final": X}, ids=[f"r{row}" for row in range(600)])
    return Bunch(X=stack, has=has, given=given, texts=texts)


@pytest.fixture
def school(farm, tmp_path):
    """`teach` on the farm, with a file of this test's own, closed at its end."""
    with ExitStack() as stack:

        def start(**arguments):
            usual = {"X": farm.X, "concepts": farm.given, "texts": farm.texts}
            usual |= {"path": tmp_path / "teaching.db", "open_browser": False}
            return stack.enter_context(teach(**usual | arguments))

        yield start


class Client:
    """What the page's script does, without a browser."""

    def __init__(self, url):
        self.url, self.opener = url, urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send(self, path, body=None, **headers):
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"} | headers
        try:
            reply = self.opener.open(urllib.request.Request(self.url + path, data, headers))
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return Bunch(status=reply.status, headers=reply.headers, body=reply.read())

    def json(self, path, body=None):
        reply = self.send(path, body)
        assert reply.status == 200, reply.body
        return json.loads(reply.body)

    def answer(self, row, question, answer):
        seen = {e["question"]: e["number"] for e in self.json(f"cases/{row}")["entries"]}
        body = {"question": question, "answer": answer, "seen": seen.get(question)}
        return self.json(f"cases/{row}/answer", body)

    def lesson(self, name):
        return self.json(f"lesson?{urllib.parse.urlencode({'name': name})}")

    def submit(self, name, truth):
        """Answer the next screen from a column of the truth."""
        rows = [case["row"] for case in self.lesson(name)["cases"]]
        return self.json(
            "submit", {"name": name, "rows": rows, "answers": [int(truth[r]) for r in rows]}
        )

    def rows(self, query=""):
        rows, more = [], True
        while more:
            reply = self.json(f"cases?{query}" + (f"&after={rows[-1]}" if rows else ""))
            rows, more = rows + [line["row"] for line in reply["cases"]], reply["more"]
        assert reply["matching"] == len(rows)
        return rows


@pytest.fixture(scope="session")
def client():
    return Client


@pytest.fixture
def visit(browser):
    """Open a tab. The test fails if a script does, or if anything comes from another address.

    The browser is German, where "1.213" is over a thousand.
    """
    context = browser.new_context(locale="de-DE", viewport={"width": 1300, "height": 800})
    context.set_default_timeout(60_000)
    faults = []

    def open_tab(url, row=None, size=None):
        tab = context.new_page()
        if size is not None:
            tab.set_viewport_size({"width": size[0], "height": size[1]})
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("dialog", lambda dialog: faults.append(dialog.message))
        tab.on(
            "request",
            lambda request: request.url.startswith((url, "blob:")) or faults.append(request.url),
        )
        tab.goto(url + ("" if row is None else f"#{row}"))
        tab.locator("#starting").wait_for(state="hidden")
        return tab

    yield open_tab
    context.close()
    assert not faults
