"""Who gets an answer from the server, and what a malformed request gets."""

import json
import socket
from urllib.parse import urlsplit

import numpy as np
import pytest

from skanycbm import review

GOOD = {"question": "fever", "answer": {"levels": ["yes"]}, "seen": None}


@pytest.fixture(scope="module")
def page(clinic, tmp_path_factory):
    """No test may leave an answer here."""
    path = tmp_path_factory.mktemp("server") / "answers.db"
    images = [np.eye(8)] * len(clinic.cases)
    with review(clinic.model, clinic.cases, images=images, path=path, open_browser=False) as page:
        yield page
    assert page.corrections.isna().all(axis=None)


@pytest.mark.parametrize(
    "path", ["", "review.js", "overview", "cases/0/picture", "corrections.csv"]
)
def test_every_address_needs_the_token_and_a_local_host(page, client, path):
    root = page.url.removesuffix(urlsplit(page.url).path)
    for wrong in f"{root}/", f"{root}/{'0' * 32}/", f"{page.url[:-2]}/", f"{root}/%C3%A9/":
        assert client(wrong).send(path).status == 403
    for host in "other.example", "localhost.other.example", "127.0.0.1.other.example:80":
        assert client(page.url).send(path, Host=host).status == 403
    tunnelled = client(page.url).send(path, Host="localhost:9000")
    assert tunnelled.status == 200
    assert "default-src 'self'" in tunnelled.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("cases/0/answer", GOOD, {"Origin": "http://other.example"}, 403),
        ("cases/0/answer", GOOD, {"Origin": "null"}, 403),
        ("cases/0/answer", GOOD, {"Sec-Fetch-Site": "same-site"}, 403),
        ("cases/0/answer", GOOD, {"Content-Type": "text/plain"}, 415),
        ("cases/0/answer", None, {}, 405),
        pytest.param("cases/0/answer", b" " * (2**20 + 1), {}, 413, id="oversized"),
        pytest.param("cases/0/answer", b"[" * 100_000, {}, 400, id="nested"),
        *(("cases/0/answer", body, {}, 400) for body in (b"", b"\xff", [], GOOD | {"more": 1})),
        *(
            ("cases/0/answer", GOOD | change, {}, 422)
            for change in (
                *({"question": name} for name in ("cough", ["fever"])),
                {"seen": "1"},
                *({"answer": a} for a in ("yes", {"number": 1}, {"levels": "yes"})),
                *({"answer": {"levels": some}} for some in ([], ["yes", "no"], ["maybe"], [{}])),
                *(
                    {"question": "age", "answer": {"number": number}}
                    for number in (float("nan"), float("inf"), 10**400, "5", True, None)
                ),
            )
        ),
        *((f"cases/{row}", None, {}, 404) for row in ("90", "-1", "x", "9" * 5000, "%C2%B2")),
        *((path, None, {}, 404) for path in ("answers.db", "..%2Fstore.py", "cases/0/picture/a")),
        *(
            (f"cases?{query}", None, {}, 400)
            for query in ("sort=x", "column=99", "low=nan", "reviewed=1", "search=" + "a" * 501)
        ),
        ("cases/0/changes?class=3", None, {}, 400),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_its_status_and_a_reason(page, client, path, body, headers, status):
    reply = client(page.url).send(path, body, **headers)
    assert reply.status == status
    assert len(json.loads(reply.body)["error"]) > 8


def test_it_listens_on_loopback_and_gives_its_port_back(clinic, serve, tmp_path):
    first = serve(clinic.model, clinic.cases)
    port = urlsplit(first.url).port
    assert first._listener.getsockname() == ("127.0.0.1", port)
    with pytest.raises(OSError, match=f"port={port} is in use"):
        serve(clinic.model, clinic.cases, port=port, path=tmp_path / "other.db")
    assert not (tmp_path / "other.db").exists()
    first.close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    assert serve(clinic.model, clinic.cases, port=port).url != first.url


def test_it_serves_where_asyncio_run_is_patched(clinic, serve, client, monkeypatch):
    """nest_asyncio does that in notebooks, with a function that takes no loop_factory."""
    monkeypatch.setattr("asyncio.run", None)
    monkeypatch.setattr("uvicorn.server.asyncio_run", None, raising=False)
    assert client(serve(clinic.model, clinic.cases).url).send("").status == 200
