"""The calls that make Kyma delete a cluster. Only the guard may import this, and import-linter checks that."""

from contextlib import suppress
from urllib.parse import urlencode

from pydantic import BaseModel, Field

from deadhead.base.errors import Permanent
from deadhead.features.shoots.kyma.broker import API_VERSION, Broker, instance_path
from deadhead.features.shoots.kyma.provisioner import Provisioner, UnknownToProvisioner
from deadhead.features.shoots.kyma.records import KymaTarget

SERVICE_ID = "47c9dcbf-ff30-448e-ab36-d3bad66ba281"
"""The id of the Kyma service in the Kyma broker's catalog."""
DEPROVISION = "mutation ($id: String!) { result: deprovisionRuntime(id: $id) }"


class _BrokerReply(BaseModel):
    operation: str = Field(min_length=1)


class _ProvisionerReply(BaseModel):
    result: str = Field(min_length=1)


def deprovision_instance(broker: Broker, instance: KymaTarget) -> str:
    """Ask the Kyma broker to deprovision an instance. Return the operation's id, or "" if the instance is gone already.

    The call is safe to repeat: while the operation runs, the Kyma broker answers with the same id.
    """
    if not instance.plan_id:
        raise Permanent("it has no plan id, which the broker requires: deprovision it by hand")
    query = urlencode({"service_id": SERVICE_ID, "plan_id": instance.plan_id, "accepts_incomplete": "true"})
    response = broker._request("DELETE", f"{instance_path(instance)}?{query}", API_VERSION)
    if response.status in (200, 410) and isinstance(response.json, dict):
        return ""
    # A 200 gets here only without a JSON object. Its error should then be about the body, and not about the status.
    expected_status = 200 if response.status == 200 else 202
    return response.parse(_BrokerReply, expected_status).operation


def deprovision_runtime(provisioner: Provisioner, runtime_id: str, tenant: str) -> str:
    """Ask the Provisioner to deprovision a runtime, and return the operation's id.

    A repeated mutation would start another operation. So one that is running or has succeeded is taken over instead.
    """
    # If the runtime seems unknown, the mutation has the last word on that.
    with suppress(UnknownToProvisioner):
        last = provisioner.last_operation(runtime_id, tenant)
        if last and last.id and last.operation.startswith("Deprovision") and last.state != "Failed":
            return last.id
    return provisioner._ask(DEPROVISION, runtime_id, tenant, _ProvisionerReply).result
