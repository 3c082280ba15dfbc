"""The page's addresses. Each reads its request, and hands it to the `Desk`."""

import json
import math
import mimetypes
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from skanycbm._messages import brief
from skanycbm._review import requests
from skanycbm._review.desk import Desk
from skanycbm._review.guard import Guard
from skanycbm._review.store import Conflict

STATIC = Path(__file__).with_name("static")
THUMBNAIL, FULL_SIZE = 128, 2048

# Python's own table: a system's may call JavaScript plain text, which a browser will not run.
_TYPES = mimetypes.MimeTypes()
_STATUSES = {Conflict: 409, ValueError: 422, OSError: 507, Exception: 500}


def make_app(desk: Desk, token: str) -> ASGIApp:
    api = Api(desk)
    routes = [
        Route("/", lambda request: _static("index.html")),
        *(Route(f"/{f.name}", lambda request, f=f: _static(f.name)) for f in STATIC.iterdir()),
        Route("/overview", api.overview),
        Route("/cases", api.cases),
        Route("/cases/{row}", api.case),
        Route("/cases/{row}/picture", api.picture),
        Route("/cases/{row}/changes", api.changes),
        Route("/cases/{row}/answer", api.answer, methods=["POST"]),
        Route("/cases/{row}/undo", api.undo, methods=["POST"]),
        Route("/corrections.csv", api.csv),
    ]
    handlers: dict[Any, Any] = dict.fromkeys([HTTPException, *_STATUSES], _failure)
    return Guard(
        Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=handlers), token
    )


@dataclass(frozen=True)
class Api:
    desk: Desk

    def overview(self, request: Request) -> Response:
        return _json(self.desk.overview())

    def cases(self, request: Request) -> Response:
        return _json(self.desk.cases(requests.read_query(request.query_params, self.desk)))

    def case(self, request: Request) -> Response:
        return _json(self.desk.case(self._row(request)))

    def picture(self, request: Request) -> Response:
        row, pictures = self._row(request), self.desk.material.pictures
        side = THUMBNAIL if requests.flag(request.query_params, "small") else FULL_SIZE
        if pictures is None or (png := pictures.png(row, side)) is None:
            return _static("no-picture.svg")
        return Response(png, media_type="image/png")

    def changes(self, request: Request) -> Response:
        row, given, classes = self._row(request), request.query_params, self.desk.classes
        if classes is None:
            ends = (
                requests.number(given, "low", -math.inf),
                requests.number(given, "high", math.inf),
            )
            output = requests.position(given, "output", self.desk.inputs.detour.n_outputs)
            if not ends[0] < ends[1]:
                raise HTTPException(400, "The range is empty. Put the lower number first.")
            return _json(self.desk.changes(row, ends, output))
        wanted = requests.position(given, "class", len(classes))
        return _json(self.desk.changes(row, None if wanted is None else classes[wanted], None))

    async def answer(self, request: Request) -> Response:
        row, body = self._row(request), await self._change(request, "answer")
        await run_in_threadpool(self.desk.answer, row, **body)
        return await run_in_threadpool(self.case, request)

    async def undo(self, request: Request) -> Response:
        row, body = self._row(request), await self._change(request)
        await run_in_threadpool(self.desk.store.undo, row, **body)
        return await run_in_threadpool(self.case, request)

    def csv(self, request: Request) -> Response:
        # With a byte-order mark, without which Excel misreads accents.
        headers = {"Content-Disposition": 'attachment; filename="corrections.csv"'}
        return Response(self.desk.csv().encode("utf-8-sig"), headers=headers, media_type="text/csv")

    def _row(self, request: Request) -> int:
        return requests.position(request.path_params, "row", len(self.desk.inputs), 404) or 0

    async def _change(self, request: Request, *fields: str) -> dict[str, Any]:
        body = await requests.read_object(request, ["question", "seen", *fields])
        if not isinstance(name := body["question"], str) or name not in self.desk.form.questions:
            raise HTTPException(422, f"There is no question {brief(name)}.")
        if body["seen"] is not None and type(body["seen"]) is not int:
            raise HTTPException(422, "seen must be the number of the last entry, or null.")
        return body


def _static(name: str) -> Response:
    return FileResponse(STATIC / name, media_type=_TYPES.guess_type(name)[0])


def _json(content: Any, status: int = 200) -> Response:
    """In ASCII, which carries even text that is not valid Unicode."""
    return Response(json.dumps(content, allow_nan=False), status, media_type="application/json")


def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return _json({"error": str(error) or type(error).__name__}, status)
