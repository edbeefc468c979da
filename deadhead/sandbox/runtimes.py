"""A stand-in for Kyma's infrastructure manager: Runtimes as a CRD, and a finalizer that deletes their shoots."""

import threading
from contextlib import suppress
from typing import Self

from deadhead.errors import DeadheadError
from deadhead.gardener.shoots import SHOOT
from deadhead.kube.objects import Obj, annotations, terminating
from deadhead.kyma.runtimes import RUNTIME, RUNTIME_ID
from deadhead.sandbox.admin import Admin
from deadhead.sandbox.garden import HANGS, remove_shoot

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
