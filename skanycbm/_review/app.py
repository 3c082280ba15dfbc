"""What both pages serve alike: their files, pictures, JSON, tables and failures."""

import json
import mimetypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from skanycbm._io.sheets.formulas import to_csv
from skanycbm._review import requests
from skanycbm._review.database import Conflict
from skanycbm._review.guard import Guard, failure
from skanycbm._review.material import Material

STATIC = Path(__file__).with_name("static")
THUMBNAIL, FULL_SIZE = 256, 2048

# Python's own table: a system's may call JavaScript plain text, which a browser will not run.
_TYPES = mimetypes.MimeTypes()
_STATUSES = {Conflict: 409, ValueError: 422, OSError: 507, Exception: 500}


def make_app(page: str, own: Sequence[Route], material: Material, token: str) -> ASGIApp:
    def picture(request: Request) -> Response:
        row = requests.row_of(request, len(material.names))
        side = THUMBNAIL if requests.flag(request.query_params, "small") else FULL_SIZE
        if material.pictures is None or (png := material.pictures.png(row, side)) is None:
            return _static("no-picture.svg")
        return Response(png, media_type="image/png")

    routes = [
        Route("/", lambda request: _static(page)),
        *(Route(f"/{f.name}", lambda request, f=f: _static(f.name)) for f in STATIC.iterdir()),
        Route("/cases/{row}/picture", picture),
        *own,
    ]
    handlers: dict[Any, Any] = dict.fromkeys([HTTPException, *_STATUSES], _failure)
    return Guard(
        Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=handlers), token
    )


def as_json(content: Any) -> Response:
    """In ASCII, which carries even text that is not valid Unicode."""
    return Response(json.dumps(content, allow_nan=False), media_type="application/json")


def as_csv(table: pd.DataFrame, names: pd.Index) -> Response:
    """Each row's name comes first, in a column called "id" if no other is."""
    table = table.copy()
    table.insert(0, free_name("id", table), names.to_numpy())
    # With a byte-order mark, without which Excel misreads accents.
    return Response(to_csv(table).encode("utf-8-sig"), media_type="text/csv")


def free_name(name: str, table: pd.DataFrame) -> str:
    while name in [own.lower() for own in table]:
        name += "_"
    return name


def _static(name: str) -> Response:
    return FileResponse(STATIC / name, media_type=_TYPES.guess_type(name)[0])


def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return failure(request.headers, error.detail, error.status_code)
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return failure(request.headers, str(error) or type(error).__name__, status)
