"""The writes to systems other than Kubernetes, each by way of the guard."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from deadhead.features.shoots.kyma import writes as kyma
from deadhead.features.shoots.kyma.broker import Broker
from deadhead.features.shoots.kyma.marks import account
from deadhead.features.shoots.kyma.provisioner import Provisioner
from deadhead.features.shoots.kyma.records import Target
from deadhead.features.snow import writes as snow
from deadhead.features.snow.devices import Device
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.monitoring import writes as webhook
from deadhead.safety.decision import Decision
from deadhead.schema.results import Verdict
from workers.guard import First, Guard


def deprovision(
    guard: Guard, garden: Cluster, decision: Decision, service: Broker | Provisioner, target: Target, first: First
) -> str:
    """Ask Kyma to delete the decision's shoot. Return the operation's id, or nothing if it had nothing to do."""
    if isinstance(service, Broker):
        call = partial(kyma.deprovision_instance, service, target)
    else:
        call = partial(kyma.deprovision_runtime, service, target.id, account(decision.obj))
    return guard.delete_through(garden, decision, "deprovision", call, first)


def import_key(guard: Guard, cluster: Cluster, key: Obj, why: Verdict, device: Device, name: str, public: str) -> None:
    guard.call(cluster, key, "import", why, lambda: snow.import_key(device, name, public))


def call_webhook(guard: Guard, cluster: Cluster, summary: str, url: str, ca_file: Path | None, message: Obj) -> None:
    _tell(guard, cluster, summary, lambda: webhook.post(url, ca_file, message))


def call_apprise(guard: Guard, cluster: Cluster, url: str, title: str, body: str) -> None:
    _tell(guard, cluster, title, lambda: webhook.through_apprise(url, title, body))


def _tell(guard: Guard, cluster: Cluster, summary: str, call: Callable[[], None]) -> None:
    """Tells people what has happened. A pause does not silence that."""
    about, why = {"apiVersion": "", "kind": "Webhook", "metadata": {}}, Verdict(False, "notify", summary)
    guard.call(cluster, about, "notify", why, call, pausable=False)
