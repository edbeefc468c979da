"""The rights that the retirement of shoots needs on a garden, and on Kyma's control plane."""

from collections.abc import Iterator

from deadhead.base.patterns import matches, namespaces_to_list
from deadhead.features.contract import READ_VERBS, ClusterView, Permission, Purpose, evidence_permissions
from deadhead.features.shoots.gardener import MANAGED_SEED, SEEDS_NAMESPACE
from deadhead.features.shoots.kyma.runtimes import RUNTIME
from deadhead.features.shoots.stages import has_stages
from deadhead.kube.objects import EVENT, NAMESPACE, SHOOT
from deadhead.safety.gardener import LISTED_BY_PROJECT_MEMBERS
from deadhead.schema.policy import Policy, switched_on

_WITHOUT_EVENTS = "a project member cannot be given Events: warn by notify.webhookUrlFile, with notify.events: false"


def permissions(view: ClusterView) -> Iterator[Permission]:
    """Yield what the `shoots` section needs on this cluster, which may be the garden, Kyma's or both."""
    settings = switched_on(view.policy.shoots)
    if view.cluster == settings.cluster:
        for project in namespaces_to_list(settings.namespaces):
            yield from _in_project(view.policy, project)
        if matches(SEEDS_NAMESPACE, settings.namespaces):
            yield Permission(MANAGED_SEED, ("list",), SEEDS_NAMESPACE, optional=True)

    kyma = settings.kyma
    if kyma and view.cluster == kyma.runtimes_cluster:
        deletion = Permission(RUNTIME, ("get", "list", "delete"), kyma.runtimes_namespace, section="shoots.kyma")
        yield deletion
        yield from evidence_permissions(deletion)


def _in_project(policy: Policy, project: str | None) -> Iterator[Permission]:
    """Yield the rights in one project's namespace, or in all namespaces if `project` is None."""
    yield Permission(SHOOT, (*READ_VERBS, "patch", "delete"), project)
    if _posts_events(policy):
        yield Permission(EVENT, ("create",), project, advice_if_missing=_WITHOUT_EVENTS)

    # A shoot's evidence is limited to what a member of its project may read.
    yield Permission(NAMESPACE, ("get",), project, purpose=Purpose.EVIDENCE)
    for resource in LISTED_BY_PROJECT_MEMBERS:
        yield Permission(resource, ("list",), project, purpose=Purpose.DEPENDENTS)


def _posts_events(policy: Policy) -> bool:
    """Tell whether Kubernetes Events are posted. Without a `notify` section, only the stages post them."""
    if policy.notify:
        return policy.notify.events
    settings = switched_on(policy.shoots)
    # The empty name stands for the section's own settings.
    rule_names = ["", *(rule.name for rule in settings.rules)]
    return any(has_stages(settings.with_overrides_of(name)) for name in rule_names)
