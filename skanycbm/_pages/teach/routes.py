"""The teaching page's addresses. Each reads its request, and hands it to the `Tutor`."""

from collections.abc import Callable

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from skanycbm._pages.server.app import as_csv, as_json, read_object, row_of
from skanycbm._pages.teach.tutor import Tutor


def routes_of(tutor: Tutor) -> list[Route]:
    names = tutor.material.names

    def lesson(request: Request) -> Response:
        return as_json(tutor.lesson(request.query_params.get("name", "")))

    def change(path: str, apply: Callable[..., str | None], **kinds: type) -> Route:
        """It replies with the concept's lesson, under the new name if `apply` returns one."""

        async def respond(request: Request) -> Response:
            body = await read_object(request, kinds)
            name = await run_in_threadpool(apply, **body) or body["name"]
            return as_json(await run_in_threadpool(tutor.lesson, name))

        return Route(path, respond, methods=["POST"])

    async def remove(request: Request) -> Response:
        await run_in_threadpool(tutor.remove, **await read_object(request, {"name": str}))
        return as_json(await run_in_threadpool(tutor.overview))

    return [
        Route("/overview", lambda request: as_json(tutor.overview())),
        Route("/lesson", lesson),
        Route("/cases/{row}", lambda request: as_json(tutor.case(row_of(request, len(names))))),
        change("/submit", tutor.submit, name=str, rows=list, answers=list),
        change("/withdraw", tutor.withdraw, name=str, screen=int),
        Route("/remove", remove, methods=["POST"]),
        change("/add", tutor.add, name=str),
        change("/rename", tutor.rename, name=str, to=str, keep=bool),
        Route("/answers.csv", lambda request: as_csv(tutor.answers(), names)),
        Route("/concepts.csv", lambda request: as_csv(tutor.concepts().round(6), names)),
    ]
