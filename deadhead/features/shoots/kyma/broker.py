"""Reads from the Kyma Environment Broker, in which each cluster is a service instance.

`/runtimes` finds the instances of a shoot, and the Open Service Broker API tells how a deprovisioning is going.
"""

from itertools import count
from typing import Literal
from urllib.parse import quote, urlencode

from pydantic import BaseModel, Field

from deadhead.base.errors import Transient
from deadhead.features.shoots.kyma.credentials import Tokens, read_token
from deadhead.features.shoots.kyma.records import KymaTarget, OperationStatus, Phase
from deadhead.features.shoots.kyma.service import Response, Service
from deadhead.schema.policy.kyma import Kyma

API_VERSION = {"X-Broker-API-Version": "2.14"}
"""The header that every call to the Open Service Broker API must carry."""

_PHASES = {"in progress": Phase.RUNNING, "succeeded": Phase.SUCCEEDED, "failed": Phase.FAILED}


class _Instance(BaseModel):
    id: str = Field(alias="instanceID", min_length=1)
    runtime_id: str = Field("", alias="runtimeID")
    plan_id: str = Field("", alias="servicePlanID")
    shoot_name: str = Field("", alias="shootName")


class _Page(BaseModel):
    data: list[_Instance] | None
    total: int = Field(alias="totalCount")
    """The number of instances on all pages together."""


class _LastOperation(BaseModel):
    state: Literal["in progress", "succeeded", "failed"]
    description: str | None = None


class Broker:
    """The client of the Kyma broker. All routers of a process share one, with its connections and its token.

    Its public methods only read. The one write is `writes.deprovision_instance`.
    """

    def __init__(self, url: str, settings: Kyma) -> None:
        self._service = Service("the broker", url.rstrip("/"), settings)
        self._tokens = Tokens(settings.token_url, settings) if settings.token_url else None
        self._lookup_token_file = settings.lookup_token_file

    def instances(self, runtime_ids: list[str], shoot_name: str) -> list[KymaTarget]:
        """List the instances that have one of the runtime ids or, if no id is given, the shoot's name.

        The Kyma broker reads the name as a pattern, so the caller must check each instance. Raise Transient if the
        list may be incomplete.
        """
        filters = {"runtime_id": runtime_ids} if runtime_ids else {"shoot": [shoot_name]}
        token = read_token(self._lookup_token_file) if self._lookup_token_file else ""
        instances: dict[str, KymaTarget] = {}
        for page_number in count(1):
            query = urlencode(filters | {"state": "all", "op_detail": "last", "page": page_number}, doseq=True)
            page = self._request("GET", f"/runtimes?{query}", {}, token).parse(_Page)
            if page_number == 1:
                total = page.total
            count_before = len(instances)
            instances |= {instance.id: KymaTarget(**instance.model_dump()) for instance in page.data or ()}

            # An instance that is removed between two pages shifts another one out of sight.
            has_changed = page.total != total
            ended_early = len(instances) == count_before and len(instances) < total
            if has_changed or ended_early:
                raise Transient(
                    f"the broker's list of instances changed or ended early, at {len(instances)} of {total}"
                )
            if len(instances) >= total:
                break
        return list(instances.values())

    def progress(self, instance: KymaTarget) -> OperationStatus:
        """Ask how the instance's deprovisioning is going."""
        query = urlencode({"operation": instance.operation})
        response = self._request("GET", f"{instance_path(instance)}/last_operation?{query}", API_VERSION)
        # Without a JSON object, the status may come from a proxy, and proves nothing about the instance.
        is_from_the_broker = isinstance(response.json, dict)
        if response.status == 410 and is_from_the_broker:
            return OperationStatus(Phase.SUCCEEDED)
        if response.status in (400, 404) and is_from_the_broker:
            return OperationStatus(Phase.FAILED, str(response.as_error()))
        operation = response.parse(_LastOperation)
        return OperationStatus(_PHASES[operation.state], response.redact(operation.description or ""))

    def _request(self, method: str, path: str, headers: dict[str, str], token: str = "") -> Response:
        """Send a request with the given token, or else with the OAuth2 token, which is renewed once after a 401."""

        def send(bearer_token: str) -> Response:
            authorization = {"Authorization": f"Bearer {bearer_token}"} if bearer_token else {}
            return self._service.request(method, path, headers | authorization, secrets=(bearer_token,))

        if token or not self._tokens:
            return send(token)
        oauth_token = self._tokens.current()
        response = send(oauth_token)
        if response.status == 401:
            return send(self._tokens.current(refused=oauth_token))
        return response


def instance_path(instance: KymaTarget) -> str:
    return f"/oauth/v2/service_instances/{quote(instance.id, safe='')}"
