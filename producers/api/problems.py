"""Every refusal has one shape, `{"detail": "text"}`, and a status that OpenAPI explains."""

from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from deadhead.base.errors import InvalidInput, NotFound, StaleVersion
from deadhead.base.logs import log
from deadhead.base.text import printable, shorten

_MEANINGS = {
    400: "The body is not JSON.",
    401: "The token is missing or unknown.",
    403: "The token lacks the right, or does not cover this action, cluster or namespace.",
    404: "There is none, or none that the token covers.",
    409: "What was shown has changed, the idempotency key belongs to another event, or the job has ended.",
    413: "The body is too large.",
    415: "The body is not application/json.",
    422: "The event or a parameter is wrong.",
    429: "Too much work is waiting. Try again after Retry-After seconds.",
    503: "Redis cannot be used or is full. Try again after Retry-After seconds.",
}


class Problem(BaseModel):
    detail: str


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": _MEANINGS[status]} for status in statuses}


def classified(error: Exception) -> tuple[int, str, dict[str, str]]:
    """The status, the words and the headers for it."""
    if isinstance(error, RequestValidationError):
        faults = (f"{each['loc'][-1]}: {each['msg'].removeprefix('Value error, ')}" for each in error.errors())
        error = InvalidInput(shorten("; ".join(faults)))
    if isinstance(error, StaleVersion):
        return 409, printable(error), {}
    if isinstance(error, InvalidInput):
        return 404 if isinstance(error, NotFound) else 422, printable(error), {}
    log.error(str(error))
    wait = getattr(error, "retry_after", 0)  # Set where Redis answers, and has no room.
    detail = printable(error) if wait else "Redis cannot be used now; the API's log says why"
    return 503, detail, {"Retry-After": f"{wait or 5:.0f}"}


async def answer(_request: Request, error: Exception) -> JSONResponse:
    status, detail, headers = classified(error)
    return JSONResponse({"detail": detail}, status, headers)
