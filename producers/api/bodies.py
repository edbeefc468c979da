"""Reads the body of an HTTP request, up to the size that its caller may send.

A route does not declare its body as a FastAPI body parameter, for these reasons:

- FastAPI reads and parses such a body before it runs any dependency. So it would parse what anyone sends, with no
  token, and answer malformed JSON before it answers 401.
- The size limit depends on the caller's token. Starlette's limit is the same for every caller, and its refusal is plain
  text, where this API promises `{"detail": "text"}`.
- A large event must be checked against the token before its manifests are built (see `jobs`).
- FastAPI answers 422 both to malformed JSON and to another Content-Type, where this API promises 400 and 415.

So the body is read by a dependency that runs after the caller is known. `validate` then words any problem with it in
the same way as for an event from the stream or from a file.
"""

from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from starlette.requests import ClientDisconnect

from deadhead.base.errors import InvalidInput
from deadhead.client.submission import PREPARE
from deadhead.schema.events import MAX_EVENT_BYTES, read_json
from deadhead.schema.fields import Strict, validate
from producers.api.auth import CurrentCaller
from producers.api.problems import documented_errors

MIB = 2**20
MAX_BODY_BYTES = 8 * MIB
"""The limit for a caller who may send manifests. Other callers, and events without them, have `MAX_EVENT_BYTES`."""


async def read_body(request: Request, limit: int) -> bytes:
    """Read the body, and refuse it with 413 as soon as it is known to have more than `limit` bytes."""
    too_large = HTTPException(413, f"the body is larger than the limit of {limit / MIB:g} MiB")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large

    # A chunked body declares no length, so the bytes are counted too.
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    return bytes(body)


async def _read_json_body(request: Request, caller: CurrentCaller) -> bytes:
    media_type, _, _ = request.headers.get("content-type", "").partition(";")
    if media_type.strip().lower() != "application/json":
        raise HTTPException(415, "send the body with Content-Type: application/json")
    may_send_manifests = any(caller.may_use(action) for action in PREPARE)
    limit = MAX_BODY_BYTES if may_send_manifests else MAX_EVENT_BYTES
    return await read_body(request, limit)


JsonBody = Annotated[bytes, Depends(_read_json_body)]
"""A route's parameter of this type gets the unparsed body, once its Content-Type and its size have been checked."""


def body_of(model: type[Strict]) -> Any:
    """Make a dependency that parses the body as `model`. No body at all counts as an empty JSON object."""

    async def parse(request: Request, caller: CurrentCaller) -> Strict:
        has_body = request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
        if not has_body:
            return validate(model, {}, "body")
        try:
            data = read_json(await _read_json_body(request, caller), "body")
        except InvalidInput as error:
            raise HTTPException(400, str(error)) from None
        return validate(model, data, "body")

    return Depends(parse)


def documented_body(model: type[Strict], *statuses: int) -> dict[str, Any]:
    """Return the arguments by which a route's decorator describes `body_of(model)`, which FastAPI cannot see into.

    `statuses` are the route's error statuses, beside those that any body can cause.
    """
    content = {"application/json": {"schema": model.model_json_schema()}}
    return {
        "responses": documented_errors(400, 413, 415, *statuses),
        "openapi_extra": {"requestBody": {"content": content}},
    }
