"""Asks a cluster about each right that the policy needs, and says what a missing one would stop."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from deadhead.base.text import counted, shorten
from deadhead.features.contract import Permission, Purpose
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.operations.permissions import kind_by_kind
from deadhead.schema.policy import Policy
from producers.doctor import Finding, Status

_KINDS_NAMED = 8


class AccessReviews:
    """Remembers a cluster's answers to access reviews. `doctor` makes one for each cluster, and its checks share it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._answers: dict[tuple[str, ...], bool] = {}

    @property
    def asked(self) -> int:
        return len(self._answers)

    def denied(self, needs: Iterable[Permission]) -> list[Permission]:
        """Return what the cluster denies of `needs`, as permissions with one verb each."""
        questions = [replace(need, verbs=(verb,)) for need in needs for verb in need.verbs]
        unanswered = list({_attributes(question) for question in questions} - self._answers.keys())
        with ThreadPoolExecutor(8) as pool:
            self._answers.update(zip(unanswered, pool.map(self._ask, unanswered), strict=True))
        return [question for question in questions if not self._answers[_attributes(question)]]

    def _ask(self, attributes: tuple[str, ...]) -> bool:
        names = ("verb", "group", "resource", "subresource", "namespace", "name")
        return self._cluster.allows(dict(zip(names, attributes, strict=True)))


def _attributes(question: Permission) -> tuple[str, ...]:
    [verb] = question.verbs
    resource = question.resource
    return verb, resource.group, resource.plural, question.subresource, question.namespace or "", question.object_name


def examine_rights(
    cluster: Cluster, policy: Policy, discovery: Discovery, needs: list[Permission], reviews: AccessReviews
) -> Iterator[Finding]:
    """Yield a finding for each group of missing rights with one consequence, or one that says that none is missing."""
    denied = []
    for need in reviews.denied(_worth_asking(cluster, policy, discovery, needs, reviews)):
        if need.is_wildcard:
            # An account without the wildcard may still have the right on every kind that is served.
            denied += reviews.denied(kind_by_kind(need, policy, discovery))
        else:
            denied.append(need)

    check = f"cluster {cluster.name}"
    grant_it = f"grant it: `deadhead policy rbac --cluster {cluster.name}` prints the roles"
    yield from _missing_for_work(check, grant_it, denied, cluster, policy)
    yield from _missing_for_evidence(check, grant_it, denied)
    yield from _missing_for_restore(check, grant_it, denied)
    if reviews.asked and not denied:
        yield Finding("ok", check, f"it grants the {counted(reviews.asked, 'permission')} that this policy needs")


def _worth_asking(
    cluster: Cluster, policy: Policy, discovery: Discovery, needs: list[Permission], reviews: AccessReviews
) -> Iterator[Permission]:
    served = {str(resource) for resource in discovery.resources}
    for need in needs:
        if need.is_evidence and not (need.is_wildcard or str(need.resource) in served):
            continue  # A kind that is not served has no objects to read.
        if need.purpose is Purpose.RESTORE and not need.verbs_in_force(policy, cluster.name):
            continue  # A dry run leaves nothing to restore.
        if need.by_request and not (need.is_evidence and _may_delete_everywhere(need.section, needs, reviews)):
            continue  # Only a request will name the namespace to ask about.
        yield need


def _may_delete_everywhere(section: str, needs: list[Permission], reviews: AccessReviews) -> bool:
    deletions = [need for need in needs if need.section == section and "delete" in need.verbs]
    return not reviews.denied(replace(deletion, verbs=("delete",)) for deletion in deletions)


def _missing_for_work(
    check: str, grant_it: str, denied: list[Permission], cluster: Cluster, policy: Policy
) -> Iterator[Finding]:
    groups = defaultdict[tuple[str, bool], list[Permission]](list)
    for need in denied:
        if need.purpose is Purpose.WORK:
            needed_now = not need.optional and bool(need.verbs_in_force(policy, cluster.name))
            groups[need.section, needed_now].append(need)
    for (section, needed_now), group in groups.items():
        status: Status = "failed" if needed_now else "warning"
        urgency = "needs" if needed_now else "may later need"
        alternatives = dict.fromkeys(need.otherwise for need in group if need.otherwise)
        remedy = "; ".join([grant_it, *alternatives])
        yield Finding(status, check, f"not permitted: `{section}` {urgency} to {_spell(group)}", remedy)


def _missing_for_evidence(check: str, grant_it: str, denied: list[Permission]) -> Iterator[Finding]:
    groups = defaultdict[tuple[str, bool], list[Permission]](list)
    for need in denied:
        if need.is_evidence:
            groups[_consequence(need), need.optional].append(need)
    for (consequence, optional), group in groups.items():
        status: Status = "warning" if optional else "failed"
        remedy = grant_it
        if any(need.can_be_ignored and need.is_blocking for need in group):
            remedy += "; or name the kinds that may go unseen in protect.ignoreUnlistable"
        yield Finding(status, check, f"not permitted: cannot {_spell(group)}, so {consequence}", remedy)


def _consequence(need: Permission) -> str:
    if not need.is_blocking:
        return "an API group that discovery leaves out may go unnoticed"
    deleter = f"rule {need.rule}" if need.section == "rules" else f"`{need.section}`"
    if need.blocks:
        return f"{need.blocks} are blocked for {deleter}"
    if need.namespace:
        return f"deletions by {deleter} there are blocked"
    return f"deletions by {deleter} are blocked wherever that right is missing"


def _missing_for_restore(check: str, grant_it: str, denied: list[Permission]) -> Iterator[Finding]:
    group = [need for need in denied if need.purpose is Purpose.RESTORE]
    if group:
        detail = f"not permitted: cannot {_spell(group)}, so `deadhead restore` cannot bring those back in full"
        yield Finding("warning", check, detail, grant_it)


def _spell(questions: list[Permission]) -> str:
    """Write permissions with one verb each as a phrase, such as `list, watch pods, services in shop`."""
    verbs_by_target = defaultdict[tuple[str, str | None], dict[str, None]](dict)
    for question in questions:
        kind = str(replace(question, namespace=None))
        verbs_by_target[kind, question.namespace].update(dict.fromkeys(question.verbs))

    kinds_by_terms = defaultdict[tuple[str, str | None], list[str]](list)
    for (kind, namespace), verbs in verbs_by_target.items():
        kinds_by_terms[", ".join(verbs), namespace].append(kind)

    phrases = []
    for (verb_list, namespace), kinds in kinds_by_terms.items():
        phrase = f"{verb_list} {', '.join(kinds[:_KINDS_NAMED])}"
        if len(kinds) > _KINDS_NAMED:
            phrase += f" and {counted(len(kinds) - _KINDS_NAMED, 'more kind')}"
        if namespace:
            phrase += f" in {namespace}"
        phrases.append(phrase)
    return shorten("; ".join(phrases), 600)
