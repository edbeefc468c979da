"""Each cluster: whether it answers, serves the kinds that the policy is about, and allows what the chains will ask."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from deadhead.base.clocks import skew_warning
from deadhead.base.errors import DeadheadError, Transient
from deadhead.base.text import counted, shorten
from deadhead.features import FEATURES, features_on
from deadhead.features.contract import EVERY_KIND, Permission, View
from deadhead.fleet.membership import Progress, across, contact_problem
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.operations.clusters import clusters
from deadhead.operations.permissions import permissions
from deadhead.schema.policy import Policy
from producers.doctor import Finding

_TIMEOUT = 10


def examine_clusters(snapshot: Snapshot, progress: Progress | None = None) -> Iterator[Finding]:
    for findings in across(snapshot.clusters.values(), lambda each: list(_examine(snapshot, each)), progress):
        yield from findings
    if snapshot.policy.discover:
        yield from _sources(snapshot)


def examine_services(policy: Policy) -> Iterator[Finding]:
    for probe in (probe for feature in FEATURES for probe in feature.probes(policy)):
        try:
            probe.call()
            yield Finding("ok", probe.name, "it answers a look-up")
        except DeadheadError as error:
            yield Finding("failed", probe.name, str(error), f"check the network, and {probe.keys}")


def _sources(snapshot: Snapshot) -> Iterator[Finding]:
    statuses = clusters(snapshot)
    for name in snapshot.policy.discover:
        states = Counter(each.state for each in statuses if snapshot.policy.source_of(each.name) == name)
        check, found = f"discover.{name}", ", ".join(f"{count:,} {state}" for state, count in states.items())
        if problem := snapshot.problems.get(name):
            yield Finding("failed", check, problem, "check that it exists, and the right to list and watch it")
        else:
            yield Finding("ok", check, found) if found else Finding("warning", check, "it has no cluster")
    for each in statuses:
        if each.state == "refused":
            yield Finding("warning", f"cluster {each.name}", f"refused: {each.reason}", "mend it, or deselect it")
        elif each.state == "ready" and each.reason:
            yield Finding("warning", f"cluster {each.name}", each.reason, "give it one name: the stricter mode holds")


def _examine(snapshot: Snapshot, cluster: Cluster) -> Iterator[Finding]:
    check = f"cluster {cluster.name}"
    try:
        if snapshot.policy.discover and (problem := contact_problem(cluster)):
            raise Transient(problem)
        version = cluster.read("/version", timeout=_TIMEOUT).get("gitVersion")
        discovery = cluster.discovery()
        yield Finding("ok", check, f"Kubernetes {version}")
        if warning := skew_warning("its", (cluster.time() or time.time()) - time.time(), "this host's"):
            yield Finding("warning", check, warning, "synchronise the clocks: an age must have passed by the slower")
        for problem in discovery.broken.values():
            yield Finding(
                "warning",
                check,
                problem,
                "mend its APIService, or remove a dead one: until then, its kinds are unknown",
            )
        wanted = permissions(view := View(snapshot, cluster.name, discovery))
        for gap in (gap for feature in features_on(snapshot.policy, cluster.name) for gap in feature.gaps(view)):
            yield Finding("failed" if gap.is_an_error else "warning", check, gap.problem, "mend the rule's `kinds`")
        yield from _unserved(check, wanted, discovery)
        yield from _permissions(check, wanted, cluster, snapshot.policy)
    except DeadheadError as error:
        source = snapshot.policy.source_of(cluster.name)
        access = f"what discover.{source} gives for it" if source else f"the kubeconfig of clusters.{cluster.name}"
        yield Finding("failed", check, str(error), f"check the network, and {access}")


def _unserved(check: str, wanted: list[Permission], discovery: Discovery) -> Iterator[Finding]:
    served = {(each.api_version, each.plural) for each in discovery.resources}
    missing = {
        each.resource: each.section
        for each in wanted
        if not each.optional
        and each.resource != EVERY_KIND
        and (each.resource.api_version, each.resource.plural) not in served
    }
    for resource, section in missing.items():
        if resource.api_version in discovery.broken:
            problem = f"`{section}` needs {resource}, and {discovery.broken[resource.api_version]}"
            yield Finding("failed", check, problem, "bring back the API server behind its APIService")
            continue
        remedy = f"install its CRD, or point `{section}` at the cluster that has it"
        yield Finding("failed", check, f"it does not serve {resource} in {resource.api_version}", remedy)


def _permissions(check: str, wanted: list[Permission], cluster: Cluster, policy: Policy) -> Iterator[Finding]:
    questions = [replace(need, verbs=(verb,)) for need in wanted if not need.by_request for verb in need.verbs]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda question: _allowed(cluster, question), questions))
    denied: dict[tuple[str, bool], dict[str, dict[str, None]]] = {}
    for need in (question for question, allowed in zip(questions, answers, strict=True) if not allowed):
        [verb] = need.verbs
        needed_now = not need.optional and bool(need.verbs_in_force(policy, cluster.name))
        denied.setdefault((need.section, needed_now), {}).setdefault(str(need), {})[verb] = None
    for (section, needed_now), verbs in denied.items():
        listed = shorten("; ".join(f"{', '.join(each)} {what}" for what, each in verbs.items()), 600)
        detail = f"`{section}` {'needs' if needed_now else 'may later need'} to {listed}"
        remedy = f"grant it: `deadhead policy rbac --cluster {cluster.name}` prints the roles"
        remedy = "; ".join(
            dict.fromkeys([remedy, *(each.otherwise for each in wanted if each.otherwise and str(each) in verbs)])
        )
        yield Finding("failed" if needed_now else "warning", check, f"not permitted: {detail}", remedy)
    if questions and not denied:
        yield Finding("ok", check, f"it grants the {counted(len(questions), 'permission')} that this policy needs")


def _allowed(cluster: Cluster, need: Permission) -> bool:
    attributes = {
        "verb": need.verbs[0],
        "group": need.resource.group,
        "resource": need.resource.plural,
        "subresource": need.subresource,
        "namespace": need.namespace,
    }
    return cluster.allows(attributes)
