"""What both pages serve alike, to whom, and how a request's parts are read."""

import html
import json
import math
import mimetypes
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from string import Template
from typing import Any, get_args

import pandas as pd
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from skanycbm._data.files.sheets.formulas import to_csv
from skanycbm._messages.wording import brief, listing
from skanycbm._pages.server.database import Conflict
from skanycbm._pages.server.material import Material

# Any port, since a tunnel may end at another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

NOTICE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>This page cannot be shown</title><h1>This page cannot be shown</h1><p>{}</p></html>
"""

MAX_BODY_BYTES = 1 << 20

STATIC = Path(__file__).parents[1] / "static"
TITLES = {"review": "Review cases", "teach": "Teach concepts"}
THUMBNAIL, FULL_SIZE = 256, 2048

# Python's own table: a system's may call JavaScript plain text, which a browser will not run.
_TYPES = mimetypes.MimeTypes()
_STATUSES = {Conflict: 409, ValueError: 422, OSError: 507, Exception: 500}


def make_app(page: str, page_routes: Sequence[Route], material: Material, token: str) -> ASGIApp:
    def picture(request: Request) -> Response:
        row = row_of(request, len(material.names))
        side = THUMBNAIL if flag(request.query_params, "small") else FULL_SIZE
        if material.pictures is None or (png := material.pictures.png(row, side)) is None:
            raise HTTPException(404, "The picture is missing or unreadable.")
        return Response(png, media_type="image/png")

    frame, body = ((STATIC / f"{name}.html").read_text("utf-8") for name in ("frame", page))
    document = Template(frame).substitute(page=page, title=TITLES[page], body=body)
    routes = [
        Route("/", lambda request: HTMLResponse(document)),
        *(Route(f"/{file.name}", partial(_static, file)) for file in STATIC.iterdir()),
        Route("/cases/{row}/picture", picture),
        *page_routes,
    ]
    handlers: dict[Any, Any] = dict.fromkeys([HTTPException, *_STATUSES], _on_error)
    app = Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=handlers)
    return Guard(app, token)


@dataclass(frozen=True)
class Guard:
    """The token is the first part of every path. A cookie would also go to other local ports."""

    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        refusal = self._refusal(scope)
        app = self.app if refusal is None else _failure(Headers(scope=scope), refusal, 403)
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        if not _LOOPBACK.fullmatch(host := headers.get("host", "")):
            return "This page answers only at 127.0.0.1 or localhost. From afar, use an SSH tunnel."
        token = scope["path"].removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(token.encode(errors="replace"), self.token.encode()):
            return (
                "This address is incomplete or out of date. Open the one that was shown when the "
                "program last started. Saved answers are safe."
            )
        is_from_page = headers.get("origin", f"http://{host}") == f"http://{host}" and (
            headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        )
        if scope["method"] not in ("GET", "HEAD") and not is_from_page:
            return "Answers are taken only from the page itself, and not from another site."
        return None


def _static(file: Path, request: Request) -> Response:
    return FileResponse(file, media_type=_TYPES.guess_type(file.name)[0])


def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _failure(request.headers, error.detail, error.status_code)
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return _failure(request.headers, str(error) or type(error).__name__, status)


def _failure(headers: Headers, message: str, status: int) -> Response:
    """In words for a browser that was sent to the address, and as JSON for the page's script."""
    if "text/html" in headers.get("accept", ""):
        return HTMLResponse(NOTICE.format(html.escape(message)).encode(errors="replace"), status)
    return as_json({"error": message}, status)


async def read_object(request: Request, kinds: Mapping[str, Any]) -> dict[str, Any]:
    if request.headers.get("content-type", "").partition(";")[0] != "application/json":
        raise HTTPException(415, "Send the body as application/json.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The body is over {MAX_BODY_BYTES:,} bytes.")
    try:
        content = json.loads(body)
    except (ValueError, RecursionError):
        raise HTTPException(400, "The body is not valid JSON.") from None
    return with_fields(content, kinds)


def with_fields(content: Any, kinds: Mapping[str, Any]) -> dict[str, Any]:
    """An object with exactly the fields of `kinds`, each of its type or union of types."""
    if not isinstance(content, dict) or set(content) != set(kinds):
        raise HTTPException(400, f"Send an object with {listing(kinds)}.")
    for field, kind in kinds.items():
        if type(content[field]) not in (get_args(kind) or [kind]):
            raise HTTPException(422, f"{field} cannot be {brief(content[field])}.")
    return content


def position(given: Mapping[str, str], name: str, length: int, status: int = 400) -> int | None:
    if (text := given.get(name)) is None:
        return None
    if not (text.isdecimal() and len(text) < 20 and int(text) < length):
        raise HTTPException(status, f"{name} is {brief(text)}, not a whole number below {length}.")
    return int(text)


def row_of(request: Request, n_rows: int) -> int:
    return position(request.path_params, "row", n_rows, 404) or 0


def number(given: Mapping[str, str], name: str, default: float) -> float:
    try:
        value = float(given.get(name, default))
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise HTTPException(400, f"{name} is {brief(given[name])}, which is not a number.")
    return value


def flag(given: Mapping[str, str], name: str) -> bool | None:
    if (text := given.get(name)) not in (None, "yes", "no"):
        raise HTTPException(400, f"{name} is {brief(text)}, and must be 'yes' or 'no'.")
    return None if text is None else text == "yes"


def as_json(content: Any, status: int = 200) -> Response:
    """In ASCII, which carries even text that is not valid Unicode."""
    return Response(json.dumps(content, allow_nan=False), status, media_type="application/json")


def as_csv(table: pd.DataFrame, names: pd.Index) -> Response:
    """Each row's name comes first, in a column called "id" if no other is."""
    table = table.copy()
    table.insert(0, free_name("id", table), names.to_numpy())
    # With a byte-order mark, without which Excel misreads accents.
    return Response(to_csv(table).encode("utf-8-sig"), media_type="text/csv")


def free_name(name: str, table: pd.DataFrame) -> str:
    while name in [column.lower() for column in table]:
        name += "_"
    return name
