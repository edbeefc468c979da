"""The Kyma Environment Broker: Open Service Broker deprovisioning, and the instance lookup at /runtimes."""

from itertools import count
from typing import Literal
from urllib.parse import quote, urlencode

from pydantic import BaseModel, Field

from deadhead.base.errors import Transient
from deadhead.features.shoots.kyma.credentials import Tokens, read_token
from deadhead.features.shoots.kyma.records import Phase, Progress, Target
from deadhead.features.shoots.kyma.service import Answer, Service
from deadhead.schema.policy.kyma import Kyma

API_VERSION = {"X-Broker-API-Version": "2.14"}

_PHASES = {"in progress": Phase.RUNNING, "succeeded": Phase.SUCCEEDED, "failed": Phase.FAILED}


class _Instance(BaseModel):
    id: str = Field(alias="instanceID", min_length=1)
    runtime_id: str = Field("", alias="runtimeID")
    plan_id: str = Field("", alias="servicePlanID")
    shoot_name: str = Field("", alias="shootName")


class _Page(BaseModel):
    data: list[_Instance] | None
    total: int = Field(alias="totalCount")


class _LastOperation(BaseModel):
    state: Literal["in progress", "succeeded", "failed"]
    description: str | None = None


class Broker:
    def __init__(self, url: str, settings: Kyma) -> None:
        self._service = Service("the broker", url.rstrip("/"), settings)
        self._tokens = Tokens(settings.token_url, settings) if settings.token_url else None
        self._lookup_token_file = settings.lookup_token_file

    def instances(self, runtime_ids: list[str], shoot_name: str) -> list[Target]:
        """Those with one of the ids or, given none, with about that name: the broker reads it as a pattern."""
        wanted = {"runtime_id": runtime_ids} if runtime_ids else {"shoot": [shoot_name]}
        token = read_token(self._lookup_token_file) if self._lookup_token_file else ""
        found: dict[str, Target] = {}
        for number in count(1):
            query = urlencode(wanted | {"state": "all", "op_detail": "last", "page": number}, doseq=True)
            page, before = self._request("GET", f"/runtimes?{query}", {}, token).read(_Page), len(found)
            if number == 1:
                total = page.total
            found |= {each.id: Target(**each.model_dump()) for each in page.data or ()}
            # A row that goes between two pages shifts another one out of sight.
            if page.total != total or before == len(found) < total:
                raise Transient(f"the broker's list of instances changed or ended early, at {len(found)} of {total}")
            if len(found) >= total:
                break
        return list(found.values())

    def progress(self, instance: Target) -> Progress:
        query = urlencode({"operation": instance.operation})
        answer = self._request("GET", f"{instance_path(instance)}/last_operation?{query}", API_VERSION)
        if answer.status == 410 and isinstance(answer.json, dict):
            return Progress(Phase.SUCCEEDED)
        if answer.status in (400, 404) and isinstance(answer.json, dict):
            return Progress(Phase.FAILED, str(answer.failure()))
        last = answer.read(_LastOperation)
        return Progress(_PHASES[last.state], answer.quote(last.description or ""))

    def _request(self, method: str, path: str, headers: dict[str, str], token: str = "") -> Answer:
        def send(token: str) -> Answer:
            bearer = {"Authorization": f"Bearer {token}"} if token else {}
            return self._service.request(method, path, headers | bearer, secrets=(token,))

        if token or not self._tokens:
            return send(token)
        answer = send(token := self._tokens.current())
        return send(self._tokens.current(refused=token)) if answer.status == 401 else answer


def instance_path(instance: Target) -> str:
    return f"/oauth/v2/service_instances/{quote(instance.id, safe='')}"
