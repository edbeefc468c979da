"""A Snow cluster's configs are applied, changed and deleted, but never from under a live Cluster."""

from typing import Any

import yaml

from deadhead.features.snow import prepare as prepare_request
from deadhead.features.snow.kinds import DATACENTER, MACHINE_CONFIG
from deadhead.kube.objects import SECRET, Obj
from deadhead.sandbox.snow import cluster_file, install_snow
from deadhead.sandbox.snow_device import SnowDevice, environment_for
from deadhead.schema.results import Outcome, Result
from producers.demo.stage import Stage

ORDER = 70


def prepare(stage: Stage) -> dict[str, Any]:
    install_snow(stage.admin)
    stage.admin.namespace("snow")
    stage.env |= environment_for(stage.folder, [stage.stack.enter_context(SnowDevice(stage.folder))])
    stage.grant("snow", ("get", "create", "patch"), SECRET)
    return {"snow": {"cluster": "default"}}


def play(stage: Stage) -> None:
    admin, objects, file = stage.admin, cluster_file("snow"), stage.folder / "edge.yaml"
    cluster, _, _, workers = objects
    stage.title("EKS Anywhere on Snow (the CRDs and the device are stand-ins)")
    workers["spec"]["containersVolume"] = {"size": 50}
    file.write_text(yaml.safe_dump_all(objects))
    stage.command("snow", "validate", str(file), "--online", "--skip-ip-check")
    _send(stage, "snow.apply", objects)

    stage.say("\nThe workers get a larger instance type and lose their volume:")
    workers["spec"]["instanceType"] = "sbe-c.xlarge"
    del workers["spec"]["containersVolume"]
    file.write_text(yaml.safe_dump_all(objects))
    stage.command("snow", "diff", str(file))

    stage.say("\nDeleting the configs, while their Cluster exists and after it has gone:")
    admin.create(cluster)
    results = _send(stage, "snow.delete", objects)
    stage.check(
        "configs in use are kept", lambda: {each.outcome for each in results} == {Outcome.KEPT} and admin.get(workers)
    )
    admin.delete(cluster)
    _send(stage, "snow.delete", objects)
    stage.check("they are gone now", lambda: not admin.names(MACHINE_CONFIG, "snow") + admin.names(DATACENTER, "snow"))


def _send(stage: Stage, action: str, objects: list[Obj]) -> list[Result]:
    namespace, name, manifests = prepare_request(objects)
    with stage.ledger.blobs.manifests.reserved(manifests) as digest:
        return stage.submit(action, namespace=namespace, name=name, params={"manifests": digest})
