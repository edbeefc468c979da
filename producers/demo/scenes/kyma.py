"""Kyma's shoots are deleted by whatever made them: the Kyma broker, a Runtime resource or the Provisioner."""

from typing import Any

from deadhead.features.shoots.kyma.marks import MANAGER_ID
from deadhead.kube.objects import SHOOT
from deadhead.ledger.audit import AuditRecord
from deadhead.sandbox.kyma import (
    BrokerStandIn,
    InfrastructureManager,
    ProvisionerStandIn,
    TokenEndpoint,
    plant_kyma_shoot,
)
from deadhead.sandbox.web import Reply
from producers.cli.output import print_table
from producers.demo.stage import DemoStage

ORDER = 30
PROJECT = "garden-kyma"
RUNTIMES_NAMESPACE = "kcp-system"


def prepare(stage: DemoStage) -> dict[str, Any]:
    admin = stage.admin
    admin.namespace(PROJECT)
    tokens = stage.stack.enter_context(TokenEndpoint())
    broker = stage.stack.enter_context(BrokerStandIn(admin, tokens=tokens))
    provisioner = stage.stack.enter_context(ProvisionerStandIn(admin))
    manager = stage.stack.enter_context(InfrastructureManager(admin, RUNTIMES_NAMESPACE, PROJECT))
    secret_file = stage.folder / "broker-secret"
    secret_file.write_text(tokens.secret)

    # Each of the three has one shoot, and learns of it before any worker runs. The broker fails its first deletion.
    broker.add(plant_kyma_shoot(admin, PROJECT, "trial", finalizers=["gardener"]))
    broker.fail_next(Reply(500, {"description": "storage is unavailable"}), "DELETE")
    provisioner.add(plant_kyma_shoot(admin, PROJECT, "legacy", finalizers=["gardener"]))
    plant_kyma_shoot(admin, PROJECT, "managed", MANAGER_ID, finalizers=["gardener"])
    manager.add("managed")
    # This shoot has Kyma's mark, and none of the three knows it.
    plant_kyma_shoot(admin, PROJECT, "orphan", MANAGER_ID)

    kyma = {
        "brokerUrl": broker.url,
        "tokenUrl": tokens.url,
        "clientId": tokens.client_id,
        "clientSecretFile": str(secret_file),
        "runtimesCluster": "default",
        "provisionerUrl": f"{provisioner.url}/graphql",
    }
    return {
        "shoots": {"namespaces": [PROJECT], "maxAge": "2s", "kyma": kyma},
        "retries": {"shoot.deprovision": {"backoff": "300ms"}},
    }


def play(stage: DemoStage) -> None:
    stage.title("Kyma's shoots (the broker, the infrastructure manager and the Provisioner are stand-ins)")
    stage.check("each shoot that has a route is gone", lambda: stage.admin.names(SHOOT, PROJECT) == ["orphan"])

    def records() -> list[AuditRecord]:
        return [record for record in stage.audit_records() if record.namespace in (PROJECT, RUNTIMES_NAMESPACE)]

    def broker_call_results() -> list[str]:
        """Return the first word of each result. A colon and the details may follow that word."""
        return [record.result.split(":")[0] for record in records() if record.name == "trial"]

    stage.check("the broker's failed call was made again", lambda: broker_call_results() == ["unknown", "accepted"])
    rows = [(record.verb, f"{record.kind} {record.name}", record.result, record.evidence) for record in records()]
    print_table(("WRITE", "OBJECT", "RESULT", "EVIDENCE"), rows)

    stage.say("\nThis one is Kyma's too, so it is never deleted directly:")
    outcomes = [result.outcome for result in stage.submit("shoot.retire", namespace=PROJECT, name="orphan")]
    stage.check("the shoot without a route is kept", lambda: outcomes == ["kept"])
