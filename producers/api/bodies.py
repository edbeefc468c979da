"""Reads a request's body, up to what its caller may send."""

from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from starlette.requests import ClientDisconnect

from deadhead.base.errors import InvalidInput
from deadhead.client.submission import PREPARE
from deadhead.schema.events import MAX_EVENT_BYTES, read_json
from deadhead.schema.fields import Strict, validate
from producers.api.auth import Calling
from producers.api.problems import documented

MAX_BODY_BYTES = 8 * 2**20


async def _json_body(request: Request, caller: Calling) -> bytes:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "send the body with Content-Type: application/json")
    limit = MAX_BODY_BYTES if any(map(caller.may_use, PREPARE)) else MAX_EVENT_BYTES  # Only manifests are large.
    return await read_body(request, limit)


async def read_body(request: Request, limit: int) -> bytes:
    too_large = HTTPException(413, f"the body is larger than the limit of {limit / 2**20:g} MiB")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    return bytes(body)


JsonBody = Annotated[bytes, Depends(_json_body)]


def body_of(model: type[Strict]) -> Any:
    """A dependency. No body at all reads as an empty object."""

    async def read(request: Request, caller: Calling) -> Strict:
        if request.headers.get("content-length", "0") == "0" and "transfer-encoding" not in request.headers:
            return validate(model, {}, "body")
        try:
            data = read_json(await _json_body(request, caller), "body")
        except InvalidInput as error:
            raise HTTPException(400, str(error)) from None
        return validate(model, data, "body")

    return Depends(read)


def documented_body(model: type[Strict], *statuses: int) -> dict[str, Any]:
    """For a route that takes `body_of(model)`."""
    content = {"application/json": {"schema": model.model_json_schema()}}
    return {"responses": documented(400, 413, 415, *statuses), "openapi_extra": {"requestBody": {"content": content}}}
