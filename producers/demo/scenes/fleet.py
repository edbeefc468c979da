"""A cluster joins the fleet, is cleaned, and leaves, with no restart."""

import base64
import time
from typing import Any

import orjson

from deadhead.base.processes import wait_for
from deadhead.kube.objects import Obj
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.control_plane import ControlPlane
from producers.demo.stage import DemoStage

ORDER = 15
NEW_CLUSTER = "capi.edge-1"
"""A discovered cluster is named after its source and its Secret."""


def prepare(stage: DemoStage) -> dict[str, Any]:
    secrets = {"namespace": stage.admin.namespace("fleet"), "selector": "fleet=true"}
    return {"discover": {"capi": {"secrets": secrets, "mode": "enforce"}}, "pods": {"clusters": ["default", "capi.*"]}}


def play(stage: DemoStage) -> None:
    stage.title("A cluster joins")
    with ControlPlane(stage.folder / "edge-1") as edge:
        pod = edge.admin.pod(edge.admin.namespace("shop"), "evicted", EVICTED)
        stage.say("A second API server is up, with a dead pod. Its kubeconfig goes into a Secret, as Cluster API's do.")
        secret = stage.admin.create(_kubeconfig_secret(edge))
        joined_at = time.monotonic()
        wait_for(lambda: not edge.admin.get(pod), "the new cluster's dead pod to go")
        stage.say(f"The pod was gone {time.monotonic() - joined_at:.1f} s later.")

        wait_for(lambda: _is_watched(stage), "its watches to show")
        stage.command("clusters")

        stage.admin.delete(secret)
        stage.check(
            "without its Secret it is no longer watched, and its audit record stays",
            lambda: not _is_watched(stage) and _has_audit_record(stage),
        )


def _kubeconfig_secret(plane: ControlPlane) -> Obj:
    metadata = {"namespace": "fleet", "name": "edge-1", "labels": {"fleet": "true"}}
    data = {"value": base64.b64encode(orjson.dumps(plane.inline_kubeconfig())).decode()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}


def _is_watched(stage: DemoStage) -> bool:
    return any(cluster == NEW_CLUSTER for cluster, _watch in stage.ledger.watchers.syncs())


def _has_audit_record(stage: DemoStage) -> bool:
    return any(record.cluster == NEW_CLUSTER for record in stage.audit_records())
