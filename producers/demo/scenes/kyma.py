"""Kyma's shoots go the way they came: through the broker, a Runtime resource or the Provisioner."""

from typing import Any

from deadhead.features.shoots.kyma.marks import MANAGER_ID
from deadhead.kube.objects import SHOOT
from deadhead.ledger.audit import Record
from deadhead.sandbox.kyma import Broker, InfrastructureManager, Provisioner, TokenEndpoint, plant_kyma_shoot
from deadhead.sandbox.web import Reply
from producers.cli.output import print_table
from producers.demo.stage import Stage

ORDER = 30
PROJECT = "garden-kyma"


def prepare(stage: Stage) -> dict[str, Any]:
    admin, project = stage.admin, stage.admin.namespace(PROJECT)
    tokens = stage.stack.enter_context(TokenEndpoint())
    broker = stage.stack.enter_context(Broker(admin, tokens=tokens))
    provisioner = stage.stack.enter_context(Provisioner(admin))
    manager = stage.stack.enter_context(InfrastructureManager(admin, "kcp-system", project))
    secret_file = stage.folder / "broker-secret"
    secret_file.write_text(tokens.secret)

    # Kyma learns of each shoot before any worker runs.
    broker.add(plant_kyma_shoot(admin, project, "trial", finalizers=["gardener"]))
    broker.fail_next(Reply(500, {"description": "storage is unavailable"}), "DELETE")
    provisioner.add(plant_kyma_shoot(admin, project, "legacy", finalizers=["gardener"]))
    plant_kyma_shoot(admin, project, "managed", MANAGER_ID, finalizers=["gardener"])
    manager.add("managed")
    plant_kyma_shoot(admin, project, "orphan", MANAGER_ID)
    kyma = {
        "brokerUrl": broker.url,
        "tokenUrl": tokens.url,
        "clientId": tokens.client_id,
        "clientSecretFile": str(secret_file),
        "runtimesCluster": "default",
        "provisionerUrl": f"{provisioner.url}/graphql",
    }
    return {
        "shoots": {"namespaces": [project], "maxAge": "2s", "kyma": kyma},
        "retries": {"shoot.deprovision": {"backoff": "300ms"}},
    }


def play(stage: Stage) -> None:
    stage.title("Kyma's shoots (the broker, the infrastructure manager and the Provisioner are stand-ins)")
    stage.check("each shoot that has a route is gone", lambda: stage.admin.names(SHOOT, PROJECT) == ["orphan"])

    def records() -> list[Record]:
        return [each for each in stage.ledger.audit.newest_first() if each.namespace in (PROJECT, "kcp-system")][::-1]

    def calls() -> list[str]:
        return [each.result.partition(":")[0] for each in records() if each.name == "trial"]

    stage.check("the broker's failed call was made again", lambda: calls() == ["unknown", "accepted"])
    print_table(
        ("WRITE", "OBJECT", "RESULT", "EVIDENCE"),
        [(each.verb, f"{each.kind} {each.name}", each.result, each.evidence) for each in records()],
    )
    stage.say("\nThis one is Kyma's too, so it is never deleted directly:")
    results = stage.submit("shoot.retire", namespace=PROJECT, name="orphan")
    stage.check("the shoot without a route is kept", lambda: [each.outcome for each in results] == ["kept"])
