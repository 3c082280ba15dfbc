"""The teaching page's addresses. Each reads its request, and hands it to the `Tutor`."""

from dataclasses import dataclass
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from skanycbm._pages.server import app
from skanycbm._pages.server.app import as_csv, as_json
from skanycbm._pages.teach.tutor import Tutor


def routes_of(tutor: Tutor) -> list[Route]:
    api, names = TutorApi(tutor), tutor.material.names
    return [
        Route("/overview", lambda request: as_json(tutor.overview())),
        Route("/lesson", api.lesson),
        Route("/cases/{row}", api.case),
        Route("/submit", api.submit, methods=["POST"]),
        Route("/withdraw", api.withdraw, methods=["POST"]),
        Route("/add", api.add, methods=["POST"]),
        Route("/rename", api.rename, methods=["POST"]),
        Route("/answers.csv", lambda request: as_csv(tutor.answers(), names)),
        Route("/concepts.csv", lambda request: as_csv(tutor.concepts().round(6), names)),
    ]


@dataclass(frozen=True)
class TutorApi:
    tutor: Tutor

    def lesson(self, request: Request) -> Response:
        return as_json(self.tutor.lesson(request.query_params.get("name", "")))

    def case(self, request: Request) -> Response:
        return as_json(self.tutor.case(app.row_of(request, len(self.tutor.material.names))))

    async def submit(self, request: Request) -> Response:
        body = await _read(request, name=str, rows=list, answers=list)
        is_valid = all(type(row) is int for row in body["rows"]) and all(
            own is None or (type(own) is int and own in (0, 1)) for own in body["answers"]
        )
        if not is_valid or len(body["rows"]) != len(body["answers"]):
            raise HTTPException(422, "Each of rows needs one of answers: 1, 0 or null.")
        await run_in_threadpool(self.tutor.submit, **body)
        return await self._state(body["name"])

    async def withdraw(self, request: Request) -> Response:
        body = await _read(request, name=str, screen=int)
        await run_in_threadpool(self.tutor.withdraw, **body)
        return await self._state(body["name"])

    async def add(self, request: Request) -> Response:
        body = await _read(request, name=str)
        return await self._state(await run_in_threadpool(self.tutor.add, **body))

    async def rename(self, request: Request) -> Response:
        body = await _read(request, name=str, to=str, keep=bool)
        return await self._state(await run_in_threadpool(self.tutor.rename, **body))

    async def _state(self, name: str) -> Response:
        return as_json(await run_in_threadpool(self.tutor.lesson, name))


async def _read(request: Request, **kinds: type) -> dict[str, Any]:
    body = await app.read_object(request, kinds)
    for field, kind in kinds.items():
        if type(body[field]) is not kind:
            raise HTTPException(422, f"{field} must be of the type {kind.__name__}.")
    return body
