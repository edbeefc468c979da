"""The rights that the retirement of shoots needs on a garden, and on Kyma's control plane."""

from collections.abc import Iterator

from deadhead.base.patterns import matches, places
from deadhead.features.contract import READ, Permission, View
from deadhead.features.shoots.gardener import MANAGED_SEED, SEEDS_NAMESPACE
from deadhead.features.shoots.kyma.runtimes import RUNTIME
from deadhead.features.shoots.stages import staged
from deadhead.kube.objects import EVENT, NAMESPACE, SHOOT
from deadhead.schema.policy import switched_on
from deadhead.schema.policy.rules import NAMESPACE_OBJECT

_WITHOUT_EVENTS = "a project member cannot be given Events: warn by notify.webhookUrlFile, with notify.events: false"


def permissions(view: View) -> Iterator[Permission]:
    notify, settings = view.policy.notify, switched_on(view.policy.shoots)
    names = ["", *(each.name for each in settings.rules)]
    projects = places(settings.namespaces) if view.cluster == settings.cluster else []
    if projects and any(each.condition and each.condition.reads(NAMESPACE_OBJECT) for each in settings.rules):
        yield Permission(NAMESPACE, ("get",))
    for project in projects:
        yield Permission(SHOOT, (*READ, "patch", "delete"), project)
        if notify.events if notify else any(staged(settings.under(each)) for each in names):
            yield Permission(EVENT, ("create",), project, otherwise=_WITHOUT_EVENTS)
        if project in (SEEDS_NAMESPACE, None) and matches(SEEDS_NAMESPACE, settings.namespaces):
            yield Permission(MANAGED_SEED, ("list",), SEEDS_NAMESPACE, optional=True)
    if (kyma := settings.kyma) and view.cluster == kyma.runtimes_cluster:
        yield Permission(RUNTIME, ("get", "list", "delete"), kyma.runtimes_namespace, section="shoots.kyma")
