"""A cluster joins the fleet, is cleaned, and leaves, with no restart."""

import base64
import time
from typing import Any

import orjson

from deadhead.base.processes import wait_for
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.control_plane import ControlPlane
from producers.demo.stage import Stage

ORDER = 15


def prepare(stage: Stage) -> dict[str, Any]:
    secrets = {"namespace": stage.admin.namespace("fleet"), "selector": "fleet=true"}
    return {"discover": {"capi": {"secrets": secrets, "mode": "enforce"}}, "pods": {"clusters": ["default", "capi.*"]}}


def play(stage: Stage) -> None:
    stage.title("A cluster joins")
    with ControlPlane(stage.folder / "edge-1") as edge:
        pod = edge.admin.pod(edge.admin.namespace("shop"), "evicted", EVICTED)
        stage.say("A second API server is up, with a dead pod. Its kubeconfig goes into a Secret, as Cluster API's do.")
        metadata = {"namespace": "fleet", "name": "edge-1", "labels": {"fleet": "true"}}
        data = {"value": base64.b64encode(orjson.dumps(edge.inline_kubeconfig())).decode()}
        secret = stage.admin.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
        began = time.monotonic()
        wait_for(lambda: not edge.admin.get(pod), "the new cluster's dead pod to go")
        stage.say(f"The pod was gone {time.monotonic() - began:.1f} s later.")
        wait_for(lambda: _is_watched(stage), "its watches to show")
        stage.command("clusters")
        stage.admin.delete(secret)
        stage.check(
            "without its Secret it is no longer watched, and its audit record stays",
            lambda: (
                not _is_watched(stage)
                and any(each.cluster == "capi.edge-1" for each in stage.ledger.audit.newest_first())
            ),
        )


def _is_watched(stage: Stage) -> bool:
    return any(name == "capi.edge-1" for name, _ in stage.ledger.watchers.syncs())
