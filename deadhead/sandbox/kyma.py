"""Stand-ins for the systems through which Kyma deletes its shoots. They delete real shoots on the sandbox.

- `BrokerStandIn` is the Kyma broker, which speaks the Open Service Broker API. `TokenEndpoint` issues its OAuth tokens.
- `ProvisionerStandIn` is Kyma's older service, which speaks GraphQL.
- `InfrastructureManager` is the controller that deletes a shoot when its Runtime resource is deleted.

The broker and the Provisioner answer a deletion at once with the id of an operation, which they carry out in the
background. A test can delay them, make them fail, or hold their operations.
"""

import re
import secrets
import threading
import time
from base64 import b64decode
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import parse_qs, unquote, unquote_plus

from deadhead.base.errors import Conflict, DeadheadError, Gone, Transient
from deadhead.features.shoots.kyma.marks import ACCOUNT, PROVISIONER_ID
from deadhead.features.shoots.kyma.runtimes import RUNTIME, RUNTIME_ID
from deadhead.kube.objects import SHOOT, Obj, annotations, terminating
from deadhead.sandbox.admin import Admin
from deadhead.sandbox.garden import HANG_ANNOTATION, plant_shoot, remove_shoot
from deadhead.sandbox.web import Reply, Request, WebServer

RUNTIME_FINALIZER = "runtime-controller.infrastructure-manager.kyma-project.io/deletion-hook"

_INSTANCE_PATH = re.compile(r"/oauth/v2/service_instances/(?P<instance>[^/]+)(?P<last_operation>/last_operation)?")


def plant_kyma_shoot(admin: Admin, namespace: str, name: str, mark: str = PROVISIONER_ID, **metadata: object) -> Obj:
    """Create a shoot that Kyma has made. `mark` is the annotation that holds its runtime id, `runtime-NAME`."""
    kyma_metadata: Obj = {"annotations": {mark: f"runtime-{name}"}, "labels": {ACCOUNT: "account-1"}}
    return plant_shoot(admin, namespace, name, spec=None, **(kyma_metadata | metadata))


@dataclass(frozen=True)
class _Fault:
    """A reply that is given once, in place of the real one, to a request that contains a text."""

    matching: str
    reply: Reply


class StandIn(WebServer):
    """The base of Kyma's HTTP services, with the means for a test to inject faults. A subclass implements `answer`."""

    def __init__(self, latency: float = 0) -> None:
        super().__init__(self._serve)
        self.latency = latency
        """The seconds by which every reply is delayed."""
        self.intercept = _let_through
        """A function that sees each request first. It may return a reply, or None to let the request through."""
        self._lock = threading.RLock()
        self._faults: list[_Fault] = []

    def fail_next(self, reply: Reply, matching: str = "", times: int = 1) -> None:
        """Give this reply to the next requests whose method, target or body contains `matching`, and do not act."""
        self._faults += [_Fault(matching, reply) for _ in range(times)]

    def answer(self, request: Request) -> Reply:
        """Answer as the real service would. This is called for one request at a time."""
        raise NotImplementedError

    def _serve(self, request: Request) -> Reply:
        time.sleep(self.latency)
        if reply := self.intercept(request):
            return reply

        request_text = f"{request.method} {request.target} {request.body.decode()}"
        with self._lock:
            for fault in self._faults:
                if fault.matching in request_text:
                    self._faults.remove(fault)
                    return fault.reply
            return self.answer(request)


def _let_through(request: Request) -> Reply | None:
    return None


class TokenEndpoint(StandIn):
    """Issues OAuth tokens to one client by its credentials.

    A `BrokerStandIn` that is given this endpoint asks for them.
    """

    LIFETIME = 3600
    """The seconds for which a new token is valid."""

    def __init__(self) -> None:
        super().__init__()
        self.client_id = "deadhead"
        # The plus sign gives away a client that does not URL-encode its credentials.
        self.secret = f"s3+{secrets.token_hex(8)}"
        self.expiries: dict[str, float] = {}
        """When each token expires, in `time.monotonic` seconds. Clear this to revoke all tokens."""

    def admits(self, request: Request) -> bool:
        """Tell whether a request has a valid bearer token from this endpoint."""
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        return time.monotonic() < self.expiries.get(token, 0)

    def answer(self, request: Request) -> Reply:
        id_and_secret = b64decode(request.headers.get("authorization", "").removeprefix("Basic ")).decode()
        if [unquote_plus(part) for part in id_and_secret.split(":")] != [self.client_id, self.secret]:
            return Reply(401, {"error": "invalid_client"})
        if parse_qs(request.body.decode()) != {"grant_type": ["client_credentials"], "scope": ["broker:write"]}:
            return Reply(400, {"error": "invalid_request"})

        token = secrets.token_hex(16)
        self.expiries[token] = time.monotonic() + self.LIFETIME
        return Reply(200, {"access_token": token, "token_type": "bearer", "expires_in": self.LIFETIME})


@dataclass
class _Operation:
    """One deletion that the broker or the Provisioner carries out in the background."""

    id: str
    target: str
    """The id of the instance or runtime that is being deleted."""
    state: str = "in progress"
    """In the broker's words: `in progress`, `succeeded` or `failed`."""
    description: str = "removing the cluster"

    def finish(self, state: str, description: str) -> None:
        # The state comes last, so that a poll on another thread never sees the new state with the old description.
        self.description = description
        self.state = state


class Deprovisioner(StandIn):
    """What the broker and the Provisioner share: operations that take a while, and then delete a shoot.

    The target of an operation is an instance for the broker, and a runtime for the Provisioner.
    """

    def __init__(self, admin: Admin, latency: float = 0, duration: float = 0.1) -> None:
        super().__init__(latency)
        self.duration = duration
        """The seconds after which an operation confirms and deletes its shoot."""
        self.started: Counter[str] = Counter()
        """How many operations were started for each target."""
        self.failing: dict[str, str] = {}
        """The targets whose next operation fails, each with the description of that failure."""
        self.may_finish = threading.Event()
        """Clear this to keep operations in progress, and set it to let them finish."""
        self.may_finish.set()
        self._admin = admin
        self._is_closed = False
        self._shoots_by_target: dict[str, Obj] = {}
        self._operations_by_id: dict[str, _Operation] = {}
        self._latest_by_target: dict[str, _Operation] = {}

    def __exit__(self, *details: object) -> None:
        """Let the threads of unfinished operations end without deleting anything, and stop serving."""
        self._is_closed = True
        self.may_finish.set()
        super().__exit__(*details)

    def _start_operation(self, target: str) -> _Operation:
        operation = _Operation(f"op-{len(self._operations_by_id) + 1}", target)
        self._operations_by_id[operation.id] = operation
        self._latest_by_target[target] = operation
        self.started[target] += 1
        threading.Thread(target=self._run_operation, args=[operation], daemon=True).start()
        return operation

    def _run_operation(self, operation: _Operation) -> None:
        time.sleep(self.duration)
        self.may_finish.wait()
        if failure := self.failing.pop(operation.target, None):
            operation.finish("failed", failure)
            return

        while not self._is_closed:
            try:
                with suppress(Gone):
                    remove_shoot(self._admin, self._shoots_by_target[operation.target])
            except (Transient, Conflict):
                time.sleep(0.2)
            else:
                operation.finish("succeeded", "")
                return


class BrokerStandIn(Deprovisioner):
    """The Kyma broker: it lists instances, deprovisions them and reports on that. Tests and the demo run it."""

    def __init__(
        self, admin: Admin, latency: float = 0, duration: float = 0.1, tokens: TokenEndpoint | None = None
    ) -> None:
        """Start with no instances. With `tokens`, each request needs a token from that endpoint."""
        super().__init__(admin, latency, duration)
        self.tokens = tokens
        self.page_size = 100
        self.instances: dict[str, dict[str, str]] = {}
        """Each instance as `/runtimes` lists it, by its id."""

    def add(self, shoot: Obj, instance: str = "", **fields: str) -> str:
        """Give a shoot an instance, and return the instance's id.

        By default that is `instance-NAME`, with the runtime id `runtime-NAME`. `fields` override what is listed for it.
        """
        name = shoot["metadata"]["name"]
        instance = instance or f"instance-{name}"
        row = {"instanceID": instance, "runtimeID": f"runtime-{name}", "servicePlanID": "plan-1", "shootName": name}
        with self._lock:
            self.instances[instance] = row | fields
            self._shoots_by_target[instance] = shoot
        return instance

    def answer(self, request: Request) -> Reply:
        if self.tokens and not self.tokens.admits(request):
            return Reply(401, b"Jwt is expired")
        if request.method == "GET" and request.path == "/runtimes":
            return self._list_runtimes(request.query)

        route = _INSTANCE_PATH.fullmatch(request.path)
        if not route:
            return Reply(404, b"404 page not found")
        if not request.headers.get("x-broker-api-version", "").startswith("2."):
            return Reply(412, {"Description": "X-Broker-API-Version Header not set"})

        instance = unquote(route["instance"])
        query = {name: values[0] for name, values in request.query.items()}
        if request.method == "GET" and route["last_operation"]:
            return self._last_operation(instance, query)
        if request.method == "DELETE" and not route["last_operation"]:
            return self._deprovision(instance, query)
        return Reply(405)

    def _exists(self, instance: str) -> bool:
        """Tell whether the instance was added, and has not been deprovisioned yet."""
        latest = self._latest_by_target.get(instance)
        is_deprovisioned = latest is not None and latest.state == "succeeded"
        return instance in self.instances and not is_deprovisioned

    def _list_runtimes(self, query: dict[str, list[str]]) -> Reply:
        """List one page of the instances. The filter by shoot takes regular expressions."""
        runtime_ids = query.get("runtime_id")
        shoot_patterns = query.get("shoot")

        def passes_filters(row: dict[str, str]) -> bool:
            if runtime_ids is not None and row["runtimeID"] not in runtime_ids:
                return False
            return shoot_patterns is None or any(re.fullmatch(pattern, row["shootName"]) for pattern in shoot_patterns)

        rows = [row for instance, row in self.instances.items() if passes_filters(row) and self._exists(instance)]
        page_number = int(query["page"][0]) if "page" in query else 1
        start = (page_number - 1) * self.page_size
        page = rows[start : start + self.page_size]
        return Reply(200, {"data": page, "count": len(page), "totalCount": len(rows)})

    def _deprovision(self, instance: str, query: dict[str, str]) -> Reply:
        """Start an operation. A repeated request gets the same operation, unless that has failed."""
        for name in ("service_id", "plan_id"):
            if not query.get(name):
                return Reply(400, {"description": f"{name} missing"})
        if not self._exists(instance):
            return Reply(200)

        operation = self._latest_by_target.get(instance)
        if not operation or operation.state == "failed":
            operation = self._start_operation(instance)
        return Reply(202, {"operation": operation.id})

    def _last_operation(self, instance: str, query: dict[str, str]) -> Reply:
        operation = self._operations_by_id.get(query.get("operation", ""))
        if not operation:
            return Reply(404, {"description": "no such operation"})
        if operation.target != instance:
            return Reply(400, {"description": "the operation belongs to another instance"})

        body = {"state": operation.state}
        if description := operation.description:
            body["description"] = description
        return Reply(200, body)


def graphql_error(message: str, code: int | None, reason: str = "err_provisioner_internal") -> Reply:
    """Build an error as the Provisioner sends it: with HTTP status 200, and the real code in the body."""
    return Reply(200, {"errors": [{"message": message, "extensions": {"error_code": code, "error_reason": reason}}]})


class ProvisionerStandIn(Deprovisioner):
    """Kyma's Provisioner, as far as Deadhead's client uses it. Tests and the demo run it.

    It does not parse GraphQL. It tells the client's three documents apart by the field that each names, and relies on
    each to alias its field to `result` and to have the one variable `id`.
    """

    def add(self, shoot: Obj) -> str:
        """Register the runtime that the shoot's annotation names, and return the runtime's id."""
        runtime_id: str = shoot["metadata"]["annotations"][PROVISIONER_ID]
        self._shoots_by_target[runtime_id] = shoot
        return runtime_id

    def answer(self, request: Request) -> Reply:
        body = request.json()
        document = body["query"]
        requested_id = body["variables"]["id"]
        if not request.headers.get("tenant"):
            return graphql_error("the tenant header is empty", 400)

        if "runtimeOperationStatus" in document:
            return self._operation_status(requested_id)
        if requested_id not in self._shoots_by_target:
            return _graphql_not_found(requested_id)
        if "runtimeStatus" in document:
            return self._runtime_status(requested_id)
        return self._deprovision(requested_id)

    def _operation_status(self, operation_id: str) -> Reply:
        operation = self._operations_by_id.get(operation_id)
        return _graphql_result(_as_graphql(operation)) if operation else _graphql_not_found(operation_id)

    def _runtime_status(self, runtime_id: str) -> Reply:
        """Report the runtime's last operation. Before any deletion, that is the one which provisioned it."""
        latest = self._latest_by_target.get(runtime_id)
        provisioning = {"id": "op-0", "operation": "ProvisionNoInstall", "state": "Succeeded"}
        return _graphql_result({"lastOperationStatus": _as_graphql(latest) if latest else provisioning})

    def _deprovision(self, runtime_id: str) -> Reply:
        latest = self._latest_by_target.get(runtime_id)
        if latest and latest.state == "in progress":
            return graphql_error("another operation is in progress", 400)
        return _graphql_result(self._start_operation(runtime_id).id)


def _graphql_result(result: object) -> Reply:
    return Reply(200, {"data": {"result": result}})


def _graphql_not_found(requested_id: str) -> Reply:
    return graphql_error(f"{requested_id} was not found", 2, "err_db_not_found")


def _as_graphql(operation: _Operation) -> Obj:
    """Describe an operation as the Provisioner does, which spells the state `in progress` as `InProgress`."""
    state = operation.state.title().replace(" ", "")
    description = operation.description
    return {
        "id": operation.id,
        "operation": "DeprovisionNoInstall",
        "state": state,
        "message": description,
        "lastError": {"errMessage": description} if state == "Failed" else None,
    }


class InfrastructureManager:
    """The controller of Kyma's Runtime resources, for the length of a `with` block. Tests and the demo run it.

    When a Runtime is deleted, it deletes the Runtime's shoot. Once that shoot is gone, it removes the finalizer.
    """

    def __init__(self, admin: Admin, namespace: str, project: str) -> None:
        """Define the kind, and prepare to serve the Runtimes in `namespace`. Their shoots are in `project`."""
        self._admin = admin
        self._namespace = admin.namespace(namespace)
        self._project = project
        self._stopped = threading.Event()
        admin.define(RUNTIME)

    def add(self, shoot_name: str, name: str = "", **metadata: object) -> Obj:
        """Create a Runtime for a shoot. By default its name and its id are `runtime-SHOOT`."""
        name = name or f"runtime-{shoot_name}"
        defaults = {
            "namespace": self._namespace,
            "name": name,
            "labels": {RUNTIME_ID: name},
            "finalizers": [RUNTIME_FINALIZER],
        }
        runtime = {
            "apiVersion": RUNTIME.api_version,
            "kind": RUNTIME.kind,
            "metadata": defaults | metadata,
            "spec": {"shoot": {"name": shoot_name}},
        }
        return self._admin.create(runtime)

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, name="infrastructure-manager", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.wait(0.2):
            with suppress(DeadheadError):
                for runtime in self._admin.cluster.list(RUNTIME, self._namespace):
                    if terminating(runtime) and HANG_ANNOTATION not in annotations(runtime):
                        self._finalize(runtime)

    def _finalize(self, runtime: Obj) -> None:
        shoot = self._admin.cluster.get(SHOOT, self._project, runtime["spec"]["shoot"]["name"])
        if shoot is None:
            self._admin.patch(runtime, {"metadata": {"finalizers": None}})
        elif not terminating(shoot):
            remove_shoot(self._admin, shoot)
