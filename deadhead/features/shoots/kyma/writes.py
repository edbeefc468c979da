"""The calls that make Kyma delete a cluster. Only the guard may import this, and import-linter checks that."""

from contextlib import suppress
from urllib.parse import urlencode

from pydantic import BaseModel, Field

from deadhead.base.errors import Permanent
from deadhead.features.shoots.kyma.broker import API_VERSION, Broker, instance_path
from deadhead.features.shoots.kyma.provisioner import Provisioner, Unknown
from deadhead.features.shoots.kyma.records import Target

SERVICE_ID = "47c9dcbf-ff30-448e-ab36-d3bad66ba281"
DEPROVISION = "mutation ($id: String!) { result: deprovisionRuntime(id: $id) }"


class _Accepted(BaseModel):
    operation: str = Field(min_length=1)


class _Started(BaseModel):
    result: str = Field(min_length=1)


def deprovision_instance(broker: Broker, instance: Target) -> str:
    """The operation's id, which is the same one while it runs. Empty if the instance is gone already."""
    if not instance.plan_id:
        raise Permanent("it has no plan id, which the broker requires")
    query = urlencode({"service_id": SERVICE_ID, "plan_id": instance.plan_id, "accepts_incomplete": "true"})
    answer = broker._request("DELETE", f"{instance_path(instance)}?{query}", API_VERSION)
    if answer.status in (200, 410) and isinstance(answer.json, dict):
        return ""
    return answer.read(_Accepted, 200 if answer.status == 200 else 202).operation


def deprovision_runtime(provisioner: Provisioner, runtime_id: str, tenant: str) -> str:
    """The operation's id. One that runs or has succeeded is taken over, as a repeat would start another."""
    with suppress(Unknown):  # The mutation has the last word on that.
        last = provisioner.last_operation(runtime_id, tenant)
        if last and last.id and last.operation.startswith("Deprovision") and last.state != "Failed":
            return last.id
    return provisioner._ask(DEPROVISION, runtime_id, tenant, _Started).result
