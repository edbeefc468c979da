"""A seed's condition follows the health of its system components."""

from typing import Any

from deadhead.base.processes import wait_for
from deadhead.features.seeds.conditions import SEED
from deadhead.features.seeds.health import MANAGED_RESOURCE
from deadhead.kube.objects import condition, dig
from deadhead.sandbox.seeds import install_seeds, plant_component, plant_seed, report_health
from producers.cli.output import print_table
from producers.demo.stage import Stage

ORDER = 40
HEALTH = "SeedSystemComponentsHealthy"


def prepare(stage: Stage) -> dict[str, Any]:
    admin = stage.admin
    install_seeds(admin)
    plant_seed(admin, "aws-eu1")
    plant_component(admin, admin.namespace("garden"), "etcd-druid")
    return {"seeds": {"members": {"aws-eu1": "default"}, "threshold": "2s", "namespaces": ["garden"]}}


def play(stage: Stage) -> None:
    admin = stage.admin

    def status(kind: str) -> object:
        seed = admin.cluster.get(SEED, None, "aws-eu1")
        return seed and dig(condition(seed, kind), "status")

    stage.title("Seed care (Seeds and ManagedResources are stand-ins)")
    wait_for(lambda: status(HEALTH) == "True", "the seed to be found healthy")
    stage.say("A system component of a healthy seed breaks, and the threshold is 2 s:")
    for component in admin.cluster.list(MANAGED_RESOURCE, "garden"):
        report_health(admin, component, "0 of 2 replicas are available")
    wait_for(lambda: status(HEALTH) == "False", "the threshold to pass")
    records = [each for each in stage.ledger.audit.newest_first() if each.kind == SEED.kind][::-1]
    print_table(("WRITE", "SEED", "CONDITION"), [(each.verb, each.name, each.evidence) for each in records])
    stage.check(
        "the seed went from True through Progressing to False, and kept its gardenlet's condition",
        lambda: (
            [each.evidence.split()[2] for each in records] == ["True", "Progressing", "False"]
            and status("GardenletReady") == "True"
        ),
    )
