"""The watches for `idle` rules. Each deploy asks for a look at the Namespace, release or workload that it is part of.

No deletion depends on these, as a worker looks for the last deploy again before it deletes. They keep the time that
people are shown up to date, and they let a worker see a deploy whose workload is soon removed again.
"""

from collections.abc import Hashable, Iterator
from itertools import product

from deadhead.base.patterns import matches, namespaces_to_list
from deadhead.features.contract import Watch
from deadhead.features.expiry.idle.deploys import WITH_A_TEMPLATE, is_deployed_by_people, template_digest
from deadhead.kube.helm.releases import DRIVERS, RECORDS, RELEASE_NAME, holds_releases
from deadhead.kube.objects import JOB, NAMESPACE, Obj, Resource, annotations
from deadhead.safety.scope import Scope
from deadhead.schema.events import Event
from deadhead.schema.policy.rules import Rule


def kinds_that_show_deploys(idle_kind: Resource) -> list[Resource]:
    """List the kinds that are watched for a rule about Namespaces, Helm releases or one kind of workload."""
    if str(idle_kind) == str(NAMESPACE):
        return [*WITH_A_TEMPLATE, JOB, *DRIVERS.values()]
    return list(WITH_A_TEMPLATE) if holds_releases(idle_kind) else [idle_kind]


def watch_deploys(scope: Scope, cluster: str, rules: list[Rule]) -> Iterator[Watch]:
    namespaces = [name for rule in rules for name in rule.namespaces or ["*"]]

    def change_key(obj: Obj) -> Hashable:
        if not (matches(obj["metadata"]["namespace"], namespaces) and is_deployed_by_people(obj)):
            return None
        return template_digest(obj)

    def event(obj: Obj) -> Event | None:
        namespace = obj["metadata"]["namespace"]
        if not scope.resource.namespaced:
            return scope.event_for(cluster, {"metadata": {"name": namespace}})
        name = annotations(obj).get(RELEASE_NAME) if holds_releases(scope.resource) else obj["metadata"]["name"]
        return scope.event_for(cluster, {"metadata": {"namespace": namespace, "name": name}}) if name else None

    for kind, namespace in product(kinds_that_show_deploys(scope.resource), namespaces_to_list(namespaces)):
        holds_records = kind in DRIVERS.values()
        yield Watch(
            kind,
            scope.sweep_event(cluster),
            change_key=change_key,
            event_for=event,
            namespace=namespace,
            selector=RECORDS if holds_records else None,
            metadata_only=holds_records or kind == JOB,
            sends_event_on_deletion=False,
            relists_on_resync=False,
            is_one_of_many=True,
        )
