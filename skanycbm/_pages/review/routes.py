"""The review page's addresses. Each reads its request, and hands it to the `Desk`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from skanycbm._messages.wording import brief
from skanycbm._pages.review.catalogue import Query
from skanycbm._pages.review.desk import Desk
from skanycbm._pages.server import app
from skanycbm._pages.server.app import as_csv, as_json, flag, free_name, number, position

MAX_SEARCH = 500


def routes_of(desk: Desk) -> list[Route]:
    api = DeskApi(desk)
    return [
        Route("/overview", api.overview),
        Route("/cases", api.cases),
        Route("/cases/{row}", api.case),
        Route("/cases/{row}/changes", api.changes),
        Route("/cases/{row}/answer", api.answer, methods=["POST"]),
        Route("/cases/{row}/undo", api.undo, methods=["POST"]),
        Route("/corrections.csv", api.csv),
    ]


@dataclass(frozen=True)
class DeskApi:
    desk: Desk

    def overview(self, request: Request) -> Response:
        return as_json(self.desk.overview())

    def cases(self, request: Request) -> Response:
        return as_json(self.desk.cases(self._query(request.query_params)))

    def case(self, request: Request) -> Response:
        return as_json(self.desk.case(self._row(request)))

    def changes(self, request: Request) -> Response:
        row, given, classes = self._row(request), request.query_params, self.desk.classes
        if classes is None:
            ends = number(given, "low", -math.inf), number(given, "high", math.inf)
            output = position(given, "output", self.desk.inputs.detour.n_outputs)
            if not ends[0] < ends[1]:
                raise HTTPException(400, "The range is empty. Put the lower number first.")
            return as_json(self.desk.changes(row, ends, output))
        wanted = position(given, "class", len(classes))
        return as_json(self.desk.changes(row, None if wanted is None else classes[wanted], None))

    async def answer(self, request: Request) -> Response:
        row = self._row(request)
        body = await app.read_object(request, ["question", "seen", "answer"])
        if not isinstance(name := body["question"], str) or name not in self.desk.questions:
            raise HTTPException(422, f"There is no question {brief(name)}.")
        if body["seen"] is not None and type(body["seen"]) is not int:
            raise HTTPException(422, "seen must be the number of the last entry, or null.")
        await run_in_threadpool(self.desk.answer, row, **body)
        return await run_in_threadpool(self.case, request)

    async def undo(self, request: Request) -> Response:
        row, body = self._row(request), await app.read_object(request, ["entry"])
        if type(body["entry"]) is not int:
            raise HTTPException(422, "entry must be the number of the entry to reverse.")
        await run_in_threadpool(self.desk.store.undo, row, body["entry"])
        return await run_in_threadpool(self.case, request)

    def csv(self, request: Request) -> Response:
        table, labels = self.desk.corrections(), self.desk.labels()
        if labels is not None and labels.notna().any():
            table[free_name("right class", table)] = labels
        return as_csv(table, self.desk.material.names)

    def _row(self, request: Request) -> int:
        return app.row_of(request, len(self.desk.inputs))

    def _query(self, given: Mapping[str, str]) -> Query:
        desk = self.desk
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
