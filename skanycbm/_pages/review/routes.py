"""The review page's addresses. Each reads its request, and hands it to the `Desk`."""

import math
from collections.abc import Mapping
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from skanycbm._pages.review.catalogue import Query
from skanycbm._pages.review.desk import Desk
from skanycbm._pages.review.questions import Change
from skanycbm._pages.server import app
from skanycbm._pages.server.app import as_csv, as_json, flag, free_name, number, position

MAX_SEARCH = 500
CHANGE = {"question": str, "answer": dict | None, "seen": int | None}


def routes_of(desk: Desk) -> list[Route]:
    def row(request: Request) -> int:
        return app.row_of(request, len(desk.inputs))

    def case(request: Request) -> Response:
        return as_json(desk.case(row(request)))

    async def answer(request: Request) -> Response:
        change = Change(**await app.read_object(request, CHANGE))
        await run_in_threadpool(desk.answer, row(request), [change])
        return await run_in_threadpool(case, request)

    async def apply(request: Request) -> Response:
        body = await app.read_object(request, {"changes": list})
        changes = [Change(**app.with_fields(given, CHANGE)) for given in body["changes"]]
        await run_in_threadpool(desk.answer, row(request), changes)
        return await run_in_threadpool(case, request)

    async def undo(request: Request) -> Response:
        body = await app.read_object(request, {"entry": int})
        await run_in_threadpool(desk.store.undo, row(request), body["entry"])
        return await run_in_threadpool(case, request)

    def changes(request: Request) -> Response:
        return as_json(desk.changes(row(request), *_goal(desk, request.query_params)))

    def csv(request: Request) -> Response:
        table, labels = desk.corrections(), desk.labels()
        if labels is not None and labels.notna().any():
            table[free_name("right class", table)] = labels
        return as_csv(table, desk.material.names)

    return [
        Route("/overview", lambda request: as_json(desk.overview())),
        Route("/cases", lambda request: as_json(desk.cases(_query(desk, request.query_params)))),
        Route("/cases/{row}", case),
        Route("/cases/{row}/changes", changes),
        Route("/cases/{row}/answer", answer, methods=["POST"]),
        Route("/cases/{row}/apply", apply, methods=["POST"]),
        Route("/cases/{row}/undo", undo, methods=["POST"]),
        Route("/corrections.csv", csv),
    ]


def _goal(desk: Desk, given: Mapping[str, str]) -> tuple[Any, int | None]:
    """The class that changes should reach, or a range and the output that it is for."""
    if desk.classes is not None:
        wanted = position(given, "class", len(desk.classes))
        return None if wanted is None else desk.classes[wanted], None
    low, high = number(given, "low", -math.inf), number(given, "high", math.inf)
    output = position(given, "output", desk.inputs.detour.n_outputs)
    if not low < high:
        raise HTTPException(400, "The range is empty. Put the lower number first.")
    return (low, high), output


def _query(desk: Desk, given: Mapping[str, str]) -> Query:
    n_columns, n_classes = len(desk.catalogue.result().columns), len(desk.classes or ())
    if len(search := given.get("search", "")) > MAX_SEARCH:
        raise HTTPException(400, f"The search is over {MAX_SEARCH} characters long.")
    sort: Any = given.get("sort", "doubt")
    if sort not in ("doubt", "error", "row"):
        sort = position(given, "sort", n_columns)
    return Query(
        search=search,
        mistakes=bool(flag(given, "mistakes")),
        reviewed=flag(given, "reviewed"),
        predicted=position(given, "predicted", n_classes),
        truth=position(given, "truth", n_classes),
        column=position(given, "column", n_columns),
        low=number(given, "low", -math.inf),
        high=number(given, "high", math.inf),
        sort=sort,
        ascending=bool(flag(given, "ascending")),
        after=position(given, "after", len(desk.inputs)),
    )
