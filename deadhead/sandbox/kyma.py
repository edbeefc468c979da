"""Stand-ins for Kyma's broker, token endpoint, Provisioner and infrastructure manager. They delete real shoots."""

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
from deadhead.sandbox.garden import HANGS, plant_shoot, remove_shoot
from deadhead.sandbox.web import Reply, Request, WebServer


def plant_kyma_shoot(admin: Admin, namespace: str, name: str, mark: str = PROVISIONER_ID, **metadata: object) -> Obj:
    """A shoot whose runtime id is `runtime-NAME`."""
    marks: Obj = {"annotations": {mark: f"runtime-{name}"}, "labels": {ACCOUNT: "account-1"}}
    return plant_shoot(admin, namespace, name, None, **(marks | metadata))


class StandIn(WebServer):
    def __init__(self, latency: float = 0) -> None:
        super().__init__(self._serve)
        self.latency = latency
        self.intercept = _let_through
        """Sees each request first. It may answer, or act and return None to let the request through."""
        self._lock = threading.RLock()
        self._faults: list[tuple[str, Reply]] = []

    def fail_next(self, reply: Reply, matching: str = "", times: int = 1) -> None:
        """Answers so, and does nothing else, where method, target or body holds `matching`."""
        self._faults += [(matching, reply)] * times

    def answer(self, request: Request) -> Reply:
        raise NotImplementedError

    def _serve(self, request: Request) -> Reply:
        time.sleep(self.latency)
        if reply := self.intercept(request):
            return reply
        text = f"{request.method} {request.target} {request.body.decode()}"
        with self._lock:
            if fault := next((fault for fault in self._faults if fault[0] in text), None):
                self._faults.remove(fault)
                return fault[1]
            return self.answer(request)


def _let_through(request: Request) -> Reply | None:
    return None


class TokenEndpoint(StandIn):
    def __init__(self, lifetime: float = 3600) -> None:
        super().__init__()
        self.client_id, self.secret, self.lifetime = "deadhead", f"s3+{secrets.token_hex(8)}", lifetime
        self.expiries: dict[str, float] = {}
        """Of the tokens issued. Clear it to revoke them."""

    def admits(self, request: Request) -> bool:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        return time.monotonic() < self.expiries.get(token, 0)

    def answer(self, request: Request) -> Reply:
        pair = b64decode(request.headers.get("authorization", "").removeprefix("Basic ")).decode()
        if [unquote_plus(part) for part in pair.split(":")] != [self.client_id, self.secret]:
            return Reply(401, {"error": "invalid_client"})
        if parse_qs(request.body.decode()) != {"grant_type": ["client_credentials"], "scope": ["broker:write"]}:
            return Reply(400, {"error": "invalid_request"})
        token = secrets.token_hex(16)
        self.expiries[token] = time.monotonic() + self.lifetime
        return Reply(200, {"access_token": token, "token_type": "bearer", "expires_in": self.lifetime})


@dataclass
class Operation:
    id: str
    subject: str
    state: str = "in progress"
    words: str = "removing the cluster"


class Deprovisioner(StandIn):
    """An operation takes `duration` seconds, and then confirms and deletes the shoot."""

    def __init__(self, admin: Admin, latency: float = 0, duration: float = 0.1) -> None:
        super().__init__(latency)
        self.duration = duration
        self.started: Counter[str] = Counter()
        """How many operations were started for each instance or runtime."""
        self.failing: dict[str, str] = {}
        """The instances or runtimes whose next operation fails, each with its words."""
        self.may_finish = threading.Event()
        """Clear it to keep operations running."""
        self.may_finish.set()
        self._admin, self._closed = admin, False
        self._shoots: dict[str, Obj] = {}
        self._operations: dict[str, Operation] = {}
        self._latest: dict[str, Operation] = {}

    def __exit__(self, *details: object) -> None:
        self._closed = True
        self.may_finish.set()
        super().__exit__(*details)

    def _start(self, subject: str) -> Operation:
        operation = Operation(f"op-{len(self._operations) + 1}", subject)
        self._operations[operation.id] = self._latest[subject] = operation
        self.started[subject] += 1
        threading.Thread(target=self._work, args=[operation], daemon=True).start()
        return operation

    def _work(self, operation: Operation) -> None:
        time.sleep(self.duration)
        self.may_finish.wait()
        if words := self.failing.pop(operation.subject, None):
            operation.words, operation.state = words, "failed"
        while operation.state == "in progress" and not self._closed:
            try:
                with suppress(Gone):
                    remove_shoot(self._admin, self._shoots[operation.subject])
                operation.words, operation.state = "", "succeeded"
            except (Transient, Conflict):
                time.sleep(0.2)


class Broker(Deprovisioner):
    def __init__(
        self, admin: Admin, latency: float = 0, duration: float = 0.1, tokens: TokenEndpoint | None = None
    ) -> None:
        super().__init__(admin, latency, duration)
        self.tokens, self.page_size = tokens, 100
        self.instances: dict[str, dict[str, str]] = {}

    def add(self, shoot: Obj, instance: str = "", **fields: str) -> str:
        """Gives a shoot an instance: by default `instance-NAME`, with the runtime id `runtime-NAME`."""
        name = shoot["metadata"]["name"]
        instance = instance or f"instance-{name}"
        row = {"instanceID": instance, "runtimeID": f"runtime-{name}", "servicePlanID": "plan-1", "shootName": name}
        with self._lock:
            self.instances[instance], self._shoots[instance] = row | fields, shoot
        return instance

    def answer(self, request: Request) -> Reply:
        if self.tokens and not self.tokens.admits(request):
            return Reply(401, b"Jwt is expired")
        if (request.method, request.path) == ("GET", "/runtimes"):
            return self._list(request.query)
        if not (found := re.fullmatch(r"/oauth/v2/service_instances/([^/]+)(/last_operation)?", request.path)):
            return Reply(404, b"404 page not found")
        if not request.headers.get("x-broker-api-version", "").startswith("2."):
            return Reply(412, {"Description": "X-Broker-API-Version Header not set"})
        if request.method != ("GET" if found[2] else "DELETE"):
            return Reply(405)
        query = {name: values[0] for name, values in request.query.items()}
        return (self._last_operation if found[2] else self._deprovision)(unquote(found[1]), query)

    def _exists(self, instance: str) -> bool:
        latest = self._latest.get(instance)
        return instance in self.instances and not (latest and latest.state == "succeeded")

    def _list(self, query: dict[str, list[str]]) -> Reply:
        ids, patterns = query.get("runtime_id"), query.get("shoot")
        rows = [
            row
            for instance, row in self.instances.items()
            if (ids is None or row["runtimeID"] in ids)
            and (patterns is None or any(re.fullmatch(each, row["shootName"]) for each in patterns))
            and self._exists(instance)
        ]
        first = (int(query.get("page", ["1"])[0]) - 1) * self.page_size
        page = rows[first : first + self.page_size]
        return Reply(200, {"data": page, "count": len(page), "totalCount": len(rows)})

    def _deprovision(self, instance: str, query: dict[str, str]) -> Reply:
        for name in ("service_id", "plan_id"):
            if not query.get(name):
                return Reply(400, {"description": f"{name} missing"})
        if not self._exists(instance):
            return Reply(200)
        latest = self._latest.get(instance)
        return Reply(202, {"operation": (latest if latest and latest.state != "failed" else self._start(instance)).id})

    def _last_operation(self, instance: str, query: dict[str, str]) -> Reply:
        if not (operation := self._operations.get(query.get("operation", ""))):
            return Reply(404, {"description": "no such operation"})
        if operation.subject != instance:
            return Reply(400, {"description": "the operation belongs to another instance"})
        return Reply(200, {"state": operation.state} | ({"description": operation.words} if operation.words else {}))


def graphql_error(message: str, code: int | None, reason: str = "err_provisioner_internal") -> Reply:
    return Reply(200, {"errors": [{"message": message, "extensions": {"error_code": code, "error_reason": reason}}]})


class Provisioner(Deprovisioner):
    """Answers three fields, each aliased to `result` and with the variable `id`."""

    def add(self, shoot: Obj) -> str:
        runtime: str = shoot["metadata"]["annotations"][PROVISIONER_ID]
        self._shoots[runtime] = shoot
        return runtime

    def answer(self, request: Request) -> Reply:
        document, subject = request.json()["query"], request.json()["variables"]["id"]
        if not request.headers.get("tenant"):
            return graphql_error("the tenant header is empty", 400)
        if subject not in (self._operations if "runtimeOperationStatus" in document else self._shoots):
            return graphql_error(f"{subject} was not found", 2, "err_db_not_found")
        latest = self._latest.get(subject)
        result: object
        if "runtimeOperationStatus" in document:
            result = _status(self._operations[subject])
        elif "runtimeStatus" in document:
            provisioned = {"id": "op-0", "operation": "ProvisionNoInstall", "state": "Succeeded"}
            result = {"lastOperationStatus": _status(latest) if latest else provisioned}
        elif latest and latest.state == "in progress":
            return graphql_error("another operation is in progress", 400)
        else:
            result = self._start(subject).id
        return Reply(200, {"data": {"result": result}})


def _status(operation: Operation) -> Obj:
    state, words = operation.state.title().replace(" ", ""), operation.words
    error = {"errMessage": words} if state == "Failed" else None
    return {
        "id": operation.id,
        "operation": "DeprovisionNoInstall",
        "state": state,
        "message": words,
        "lastError": error,
    }


FINALIZER = "runtime-controller.infrastructure-manager.kyma-project.io/deletion-hook"


class InfrastructureManager:
    """Serves the Runtimes in `namespace`, whose shoots are in `project`."""

    def __init__(self, admin: Admin, namespace: str, project: str) -> None:
        self._admin, self._namespace, self._project = admin, admin.namespace(namespace), project
        self._stopped = threading.Event()
        admin.define(RUNTIME)

    def add(self, shoot_name: str, name: str = "", **metadata: object) -> Obj:
        """Gives a shoot a Runtime, by default with the name and id `runtime-SHOOT`."""
        name = name or f"runtime-{shoot_name}"
        usual = {"namespace": self._namespace, "name": name, "labels": {RUNTIME_ID: name}, "finalizers": [FINALIZER]}
        head = {"apiVersion": RUNTIME.api_version, "kind": RUNTIME.kind}
        return self._admin.create(head | {"metadata": usual | metadata, "spec": {"shoot": {"name": shoot_name}}})

    def __enter__(self) -> Self:
        threading.Thread(target=self._serve, name="infrastructure-manager", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def _serve(self) -> None:
        while not self._stopped.wait(0.2):
            with suppress(DeadheadError):
                for runtime in self._admin.cluster.list(RUNTIME, self._namespace):
                    if terminating(runtime) and HANGS not in annotations(runtime):
                        self._finalize(runtime)

    def _finalize(self, runtime: Obj) -> None:
        shoot = self._admin.cluster.get(SHOOT, self._project, runtime["spec"]["shoot"]["name"])
        if shoot is None:
            self._admin.patch(runtime, {"metadata": {"finalizers": None}})
        elif not terminating(shoot):
            remove_shoot(self._admin, shoot)
