"""Who may speak to the page's server: a browser on this machine that was given the address."""

import html
import json
import re
import secrets
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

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


def failure(headers: Headers, message: str, status: int) -> Response:
    """In words for a browser that was sent to the address, and as JSON for the page's script."""
    if "text/html" in headers.get("accept", ""):
        return HTMLResponse(NOTICE.format(html.escape(message)).encode(errors="replace"), status)
    return Response(json.dumps({"error": message}), status, media_type="application/json")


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
        app = self.app if refusal is None else failure(Headers(scope=scope), refusal, 403)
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
        is_own = headers.get("origin", f"http://{host}") == f"http://{host}" and (
            headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        )
        if scope["method"] not in ("GET", "HEAD") and not is_own:
            return "Answers are taken only from the page itself, and not from another site."
        return None
