"""Reads whether a target exists. Each list is read through `Surroundings`, and so is shared by a whole batch.

Both public functions raise Unanswered unless they have found the target or have seen every place where it could be.
`protect.ignoreUnlistable` excuses only the custom kinds that are searched in case they hold a pod template.
"""

from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from deadhead.base.errors import DeadheadError
from deadhead.features.expiry.dangling.references import WORKLOADS, Name, template_labels_in
from deadhead.features.expiry.surroundings import Surroundings, Unanswered
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import POD, Resource, group_of, labels
from deadhead.kube.selectors import Selector
from deadhead.kube.server_warnings import collect_warnings
from deadhead.safety.gaps import EvidenceGap, groups_that_are_down, unreadable_kind
from deadhead.safety.surveys import THREADS
from deadhead.schema.results import Blocker

_Labels = dict[str, str]


class _LabelIndex:
    """The labels of a namespace's pods or pod templates, so that a selector need not be tried on all of them."""

    def __init__(self, listings: Iterable[list[_Labels] | EvidenceGap]) -> None:
        self.gaps: list[EvidenceGap] = []
        # Each set of labels stands under each of its keys and values, and also under None.
        self._label_sets = defaultdict[tuple[str, str] | None, list[_Labels]](list)
        for listing in listings:
            if isinstance(listing, EvidenceGap):
                self.gaps.append(listing)
                continue
            for label_set in listing:
                self._label_sets[None].append(label_set)
                for key, value in label_set.items():
                    self._label_sets[key, str(value)].append(label_set)

    def has_a_match(self, selector: Selector) -> bool:
        candidates = [self._label_sets.get(None, [])]
        for requirement in selector.requirements:
            if requirement.operator == "In":
                with_a_value = [self._label_sets.get((requirement.key, value), []) for value in requirement.values]
                if sum(map(len, with_a_value)) < sum(map(len, candidates)):
                    candidates = with_a_value
        return any(selector.matches(label_set) for label_sets in candidates for label_set in label_sets)


def selects_anything(selector: Selector, namespace: str, surroundings: Surroundings) -> bool:
    """Tell whether a selector matches a pod, or else the template of a workload that has no pod just now."""
    cluster = surroundings.cluster
    pods = surroundings.shared(("pod labels", namespace), partial(_index_pods, cluster, namespace))
    if pods.has_a_match(selector):
        return True
    index_templates = partial(_index_templates, cluster, surroundings.discovery(), namespace)
    templates = surroundings.shared(("template labels", namespace), index_templates)
    if templates.has_a_match(selector):
        return True
    surroundings.require_complete(pods.gaps + templates.gaps)
    return False


def exists(target: Name, surroundings: Surroundings) -> bool:
    """Tell whether an object of that name exists, in any version of its API group."""
    resource = _resource_of(target, surroundings.discovery())
    namespace = target.namespace if resource.namespaced else None
    list_names = partial(_list_names, surroundings.cluster, resource, namespace)
    names = surroundings.shared(("names", str(resource), namespace), list_names)
    if isinstance(names, EvidenceGap):
        raise Unanswered(names.blocker)
    return target.name in names


def _resource_of(target: Name, discovery: Discovery) -> Resource:
    """Find the target's kind. Discovery can lag behind a CRD, so a kind that it lacks may still have objects."""
    for resource in discovery.resources:
        if resource.group == target.group and resource.kind == target.kind:
            return resource
    raise Unanswered(_not_served(target.group, target.kind, discovery))


def _not_served(group: str, kind: str, discovery: Discovery) -> Blocker:
    for api_version, problem in discovery.broken.items():
        if group_of(api_version) == group:
            return Blocker(f"unavailable:{group}", problem, f"bring back the APIService of {group}")
    problem = f"its target cannot be looked up, as the cluster does not serve {kind} in the API group {group or 'core'}"
    return Blocker("target-not-served", problem, "install the target's kind, or delete the object by hand")


def _list_names(cluster: Cluster, resource: Resource, namespace: str | None) -> set[str] | EvidenceGap:
    try:
        return {obj["metadata"]["name"] for obj in cluster.list(resource, namespace, metadata_only=True)}
    except DeadheadError as error:
        return unreadable_kind(resource, namespace, error, excusable=False)


def _index_pods(cluster: Cluster, namespace: str) -> _LabelIndex:
    try:
        return _LabelIndex([[labels(pod) for pod in cluster.list(POD, namespace, metadata_only=True)]])
    except DeadheadError as error:
        return _LabelIndex([unreadable_kind(POD, namespace, error, excusable=False)])


def _index_templates(cluster: Cluster, discovery: Discovery, namespace: str) -> _LabelIndex:
    # The built-in workloads are listed whatever discovery says, so that a server which hides one yields a gap.
    kinds = [*WORKLOADS, *(kind for kind in discovery.stored() if kind.namespaced and kind.is_custom)]
    list_templates = partial(_list_templates, cluster, namespace)
    with ThreadPoolExecutor(THREADS) as pool:
        # A recording answers from memory, where threads would only get in each other's way.
        listings = pool.map(list_templates, kinds) if cluster.is_live else map(list_templates, kinds)
        return _LabelIndex([*listings, *groups_that_are_down(discovery)])


def _list_templates(cluster: Cluster, namespace: str, kind: Resource) -> list[_Labels] | EvidenceGap:
    try:
        # Listing every custom kind is bound to meet deprecated ones, so the server's warnings are dropped.
        with collect_warnings():
            return [found for obj in cluster.list(kind, namespace) for found in template_labels_in(obj.get("spec"))]
    except DeadheadError as error:
        return unreadable_kind(kind, namespace, error, excusable=kind.is_custom)
