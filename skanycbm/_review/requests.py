"""Reading a request's parts. Whatever is malformed gets a 4xx that says what would do."""

import json
import math
from collections.abc import Collection, Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from skanycbm._messages import brief, listing

MAX_BODY_BYTES = 1 << 20


async def read_object(request: Request, fields: Collection[str]) -> dict[str, Any]:
    """A JSON body with exactly these fields."""
    if request.headers.get("content-type", "").partition(";")[0] != "application/json":
        raise HTTPException(415, "Send the body as application/json.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The body is over {MAX_BODY_BYTES:,} bytes.")
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        raise HTTPException(400, "The body is not valid JSON.") from None
    if not isinstance(found, dict) or set(found) != set(fields):
        raise HTTPException(400, f"The body must be an object with {listing(fields)}.")
    return found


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
