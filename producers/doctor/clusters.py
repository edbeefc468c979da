"""Each cluster: whether it answers, serves the kinds that the policy is about, and allows what the chains will ask."""

import time
from collections import Counter
from collections.abc import Iterator

from deadhead.base.clocks import skew_warning
from deadhead.base.errors import DeadheadError, Transient
from deadhead.features import FEATURES, features_on
from deadhead.features.contract import Permission, View
from deadhead.fleet.membership import Progress, across, contact_problem
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.operations.clusters import clusters
from deadhead.operations.permissions import permissions
from deadhead.schema.policy import Policy
from producers.doctor import Finding
from producers.doctor.proxies import examine_proxies
from producers.doctor.rights import AccessReviews, examine_rights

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
        reviews = AccessReviews(cluster)
        yield from examine_rights(cluster, snapshot.policy, discovery, wanted, reviews)
        yield from examine_proxies(cluster, wanted, reviews)
    except DeadheadError as error:
        source = snapshot.policy.source_of(cluster.name)
        access = f"what discover.{source} gives for it" if source else f"the kubeconfig of clusters.{cluster.name}"
        yield Finding("failed", check, str(error), f"check the network, and {access}")


def _unserved(check: str, wanted: list[Permission], discovery: Discovery) -> Iterator[Finding]:
    served = {(each.api_version, each.plural) for each in discovery.resources}
    missing = {
        need.resource: need.section
        for need in wanted
        if not (need.optional or need.is_wildcard or need.is_evidence)
        and (need.resource.api_version, need.resource.plural) not in served
    }
    for resource, section in missing.items():
        if resource.api_version in discovery.broken:
            problem = f"`{section}` needs {resource}, and {discovery.broken[resource.api_version]}"
            yield Finding("failed", check, problem, "bring back the API server behind its APIService")
            continue
        remedy = f"install its CRD, or point `{section}` at the cluster that has it"
        yield Finding("failed", check, f"it does not serve {resource} in {resource.api_version}", remedy)
