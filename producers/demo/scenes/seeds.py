"""A seed's condition follows the health of its system components."""

from typing import Any

from deadhead.base.processes import wait_for
from deadhead.features.seeds.conditions import SEED
from deadhead.features.seeds.health import MANAGED_RESOURCE
from deadhead.kube.objects import condition, dig
from deadhead.sandbox.seeds import install_seeds, plant_component, plant_seed, report_health
from producers.cli.output import print_table
from producers.demo.stage import DemoStage

ORDER = 40
HEALTH_CONDITION = "SeedSystemComponentsHealthy"


def prepare(stage: DemoStage) -> dict[str, Any]:
    admin = stage.admin
    install_seeds(admin)
    plant_seed(admin, "aws-eu1")
    plant_component(admin, admin.namespace("garden"), "etcd-druid")
    return {"seeds": {"members": {"aws-eu1": "default"}, "threshold": "2s", "namespaces": ["garden"]}}


def play(stage: DemoStage) -> None:
    admin = stage.admin

    def status_of(condition_type: str) -> object:
        seed = admin.cluster.get(SEED, None, "aws-eu1")
        return dig(condition(seed, condition_type), "status") if seed else None

    stage.title("Seed care (Seeds and ManagedResources are stand-ins)")
    wait_for(lambda: status_of(HEALTH_CONDITION) == "True", "the seed to be found healthy")

    stage.say("A system component of a healthy seed breaks, and the threshold is 2 s:")
    for component in admin.cluster.list(MANAGED_RESOURCE, "garden"):
        report_health(admin, component, "0 of 2 replicas are available")
    wait_for(lambda: status_of(HEALTH_CONDITION) == "False", "the threshold to pass")

    records = [record for record in stage.audit_records() if record.kind == SEED.kind]
    print_table(("WRITE", "SEED", "CONDITION"), [(record.verb, record.name, record.evidence) for record in records])
    # The third word of a record's evidence is the status that was written.
    written_statuses = [record.evidence.split()[2] for record in records]
    stage.check(
        "the seed went from True through Progressing to False, and kept its gardenlet's condition",
        lambda: written_statuses == ["True", "Progressing", "False"] and status_of("GardenletReady") == "True",
    )
