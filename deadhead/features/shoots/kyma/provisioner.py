"""Reads from the GraphQL API of Kyma's Provisioner.

The Provisioner stores the tenant of every call, so even a query changes something. A dry run therefore makes no call.
"""

from typing import Any, Literal, TypeVar

import orjson
from pydantic import BaseModel, Field

from deadhead.base.errors import Permanent, Transient
from deadhead.base.text import shorten
from deadhead.features.shoots.kyma.records import OperationStatus, Phase
from deadhead.features.shoots.kyma.service import Service
from deadhead.kube.objects import dig
from deadhead.schema.policy.kyma import Kyma

_OPERATION = "{ id operation state message lastError { errMessage } }"
OPERATION_STATUS = f"query ($id: String!) {{ result: runtimeOperationStatus(id: $id) {_OPERATION} }}"
RUNTIME_STATUS = f"query ($id: String!) {{ result: runtimeStatus(id: $id) {{ lastOperationStatus {_OPERATION} }} }}"

_JSON = "application/json; charset=utf-8"
_PHASES = {"Succeeded": Phase.SUCCEEDED, "Failed": Phase.FAILED}
"""An operation in any other state is still running."""

Model = TypeVar("Model", bound=BaseModel)


class UnknownToProvisioner(Permanent):
    """The Provisioner has no such runtime or operation."""


class Operation(BaseModel):
    """One of the Provisioner's operations on a runtime, as its API describes it."""

    id: str | None = None
    operation: str = ""
    """The type of the operation, such as `Provision` or `Deprovision`."""
    state: Literal["Pending", "InProgress", "Succeeded", "Failed"]
    message: str | None = None
    error: dict[str, Any] | None = Field(None, alias="lastError")


class _RuntimeStatus(BaseModel):
    last: Operation | None = Field(None, alias="lastOperationStatus")


class _RuntimeStatusReply(BaseModel):
    result: _RuntimeStatus | None


class _OperationStatusReply(BaseModel):
    result: Operation


class Provisioner:
    """The client of the Provisioner. All routers of a process share one.

    Its public methods only query. The one mutation is `writes.deprovision_runtime`.
    """

    def __init__(self, url: str, settings: Kyma) -> None:
        self._service = Service("the Provisioner", url, settings)

    def last_operation(self, runtime_id: str, tenant: str) -> Operation | None:
        """Return the runtime's latest operation, if it has one. Raise UnknownToProvisioner for an unknown runtime."""
        status = self._ask(RUNTIME_STATUS, runtime_id, tenant, _RuntimeStatusReply).result
        return status.last if status else None

    def progress(self, operation_id: str, tenant: str) -> OperationStatus:
        """Ask how an operation is going. An operation that the Provisioner no longer knows counts as failed."""
        try:
            operation = self._ask(OPERATION_STATUS, operation_id, tenant, _OperationStatusReply).result
        except UnknownToProvisioner as error:
            return OperationStatus(Phase.FAILED, str(error))
        messages = (operation.message, dig(operation.error, "errMessage"))
        distinct_messages = dict.fromkeys(str(message) for message in messages if message)
        return OperationStatus(_PHASES.get(operation.state, Phase.RUNNING), shorten(": ".join(distinct_messages)))

    def _ask(self, document: str, subject_id: str, tenant: str, model: type[Model]) -> Model:
        """Send a GraphQL document whose one variable is `$id`, and parse the reply's data."""
        body = orjson.dumps({"query": document, "variables": {"id": subject_id}})
        response = self._service.request("POST", "", {"Content-Type": _JSON, "Accept": _JSON, "tenant": tenant}, body)
        # GraphQL reports errors in the body, whatever the HTTP status is.
        errors = dig(response.json, "errors")
        if errors and isinstance(errors, list):
            raise _classify(errors[0])
        return response.parse(model, under="data")


def _classify(error: object) -> Permanent | Transient:
    """Turn a GraphQL error into an exception, by the HTTP-like code that the Provisioner puts into the error."""
    message = f"the Provisioner answered: {shorten(str(dig(error, 'message') or 'no message'))}"
    if dig(error, "extensions", "error_reason") == "err_db_not_found":
        return UnknownToProvisioner(message)
    code = dig(error, "extensions", "error_code")
    if isinstance(code, int) and 400 <= code < 500:
        return Permanent(message, code)
    return Transient(message)
