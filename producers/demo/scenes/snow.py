"""A Snow cluster's configs are applied, changed and deleted, but never from under a live Cluster."""

from typing import Any

import yaml

from deadhead.features.snow import prepare as prepare_request
from deadhead.features.snow.kinds import DATACENTER, MACHINE_CONFIG
from deadhead.kube.objects import SECRET, Obj
from deadhead.sandbox.snow import cluster_file, install_snow
from deadhead.sandbox.snow_device import SnowDevice, environment_for
from deadhead.schema.results import Outcome, Result
from producers.demo.stage import DemoStage

ORDER = 70


def prepare(stage: DemoStage) -> dict[str, Any]:
    install_snow(stage.admin)
    stage.admin.namespace("snow")
    device = stage.stack.enter_context(SnowDevice(stage.folder))
    stage.env |= environment_for(stage.folder, [device])
    stage.grant("snow", ("get", "create", "patch"), SECRET)
    return {"snow": {"cluster": "default"}}


def play(stage: DemoStage) -> None:
    admin = stage.admin
    file = stage.folder / "edge.yaml"
    objects = cluster_file("snow")
    cluster, _datacenter, _control_plane_machines, worker_machines = objects

    stage.title("EKS Anywhere on Snow (the CRDs and the device are stand-ins)")
    worker_machines["spec"]["containersVolume"] = {"size": 50}
    file.write_text(yaml.safe_dump_all(objects))
    stage.command("snow", "validate", str(file), "--online", "--skip-ip-check")
    _submit_request(stage, "snow.apply", objects)

    stage.say("\nThe workers get a larger instance type and lose their volume:")
    worker_machines["spec"]["instanceType"] = "sbe-c.xlarge"
    del worker_machines["spec"]["containersVolume"]
    file.write_text(yaml.safe_dump_all(objects))
    stage.command("snow", "diff", str(file))

    stage.say("\nDeleting the configs, while their Cluster exists and after it has gone:")
    admin.create(cluster)
    outcomes = {result.outcome for result in _submit_request(stage, "snow.delete", objects)}
    stage.check("configs in use are kept", lambda: outcomes == {Outcome.KEPT} and admin.get(worker_machines))

    admin.delete(cluster)
    _submit_request(stage, "snow.delete", objects)
    stage.check(
        "they are gone now", lambda: not admin.names(MACHINE_CONFIG, "snow") and not admin.names(DATACENTER, "snow")
    )


def _submit_request(stage: DemoStage, action: str, objects: list[Obj]) -> list[Result]:
    """Store the manifests in Redis, and submit a request that names them by their digest."""
    namespace, name, manifests = prepare_request(objects)
    with stage.ledger.manifests.reserved(manifests) as digest:
        return stage.submit(action, namespace=namespace, name=name, params={"manifests": digest})
