"""The Provisioner's GraphQL API. It stores the tenant of every call, so a dry run makes none, not even a query."""

from typing import Any, Literal, TypeVar

import orjson
from pydantic import BaseModel, Field

from deadhead.base.errors import Permanent, Transient
from deadhead.base.text import shorten
from deadhead.features.shoots.kyma.records import Phase, Progress
from deadhead.features.shoots.kyma.service import Service
from deadhead.kube.objects import dig
from deadhead.schema.policy.kyma import Kyma

_OPERATION = "{ id operation state message lastError { errMessage } }"
OPERATION_STATUS = f"query ($id: String!) {{ result: runtimeOperationStatus(id: $id) {_OPERATION} }}"
RUNTIME_STATUS = f"query ($id: String!) {{ result: runtimeStatus(id: $id) {{ lastOperationStatus {_OPERATION} }} }}"

_JSON = "application/json; charset=utf-8"
_PHASES = {"Succeeded": Phase.SUCCEEDED, "Failed": Phase.FAILED}

Model = TypeVar("Model", bound=BaseModel)


class Unknown(Permanent):
    """The Provisioner has no such runtime or operation."""


class Operation(BaseModel):
    id: str | None = None
    operation: str = ""
    state: Literal["Pending", "InProgress", "Succeeded", "Failed"]
    message: str | None = None
    error: dict[str, Any] | None = Field(None, alias="lastError")


class _RuntimeStatus(BaseModel):
    last: Operation | None = Field(None, alias="lastOperationStatus")


class _Runtime(BaseModel):
    result: _RuntimeStatus | None


class _Status(BaseModel):
    result: Operation


class Provisioner:
    def __init__(self, url: str, settings: Kyma) -> None:
        self._service = Service("the Provisioner", url, settings)

    def last_operation(self, runtime_id: str, tenant: str) -> Operation | None:
        status = self._ask(RUNTIME_STATUS, runtime_id, tenant, _Runtime).result
        return status.last if status else None

    def progress(self, operation_id: str, tenant: str) -> Progress:
        try:
            operation = self._ask(OPERATION_STATUS, operation_id, tenant, _Status).result
        except Unknown as error:
            return Progress(Phase.FAILED, str(error))
        words = dict.fromkeys(str(each) for each in (operation.message, dig(operation.error, "errMessage")) if each)
        return Progress(_PHASES.get(operation.state, Phase.RUNNING), shorten(": ".join(words)))

    def _ask(self, document: str, subject: str, tenant: str, model: type[Model]) -> Model:
        body = orjson.dumps({"query": document, "variables": {"id": subject}})
        answer = self._service.request("POST", "", {"Content-Type": _JSON, "Accept": _JSON, "tenant": tenant}, body)
        if (errors := dig(answer.json, "errors")) and isinstance(errors, list):
            raise _failure(errors[0])
        return answer.read(model, under="data")


def _failure(error: object) -> Permanent | Transient:
    message = f"the Provisioner answered: {shorten(str(dig(error, 'message') or 'no message'))}"
    code = dig(error, "extensions", "error_code")
    if dig(error, "extensions", "error_reason") == "err_db_not_found":
        return Unknown(message)
    return Permanent(message, code) if isinstance(code, int) and 400 <= code < 500 else Transient(message)
