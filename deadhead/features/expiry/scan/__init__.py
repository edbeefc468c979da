"""`deadhead scan`: shows what the built-in rules and the unused check find on a cluster. It only reads.

A scan needs no policy and no Redis. It lists the whole cluster once, makes up a policy with every built-in rule, and
judges each object by the same scopes and the same decider as a real run does.

It adds the objects whose target is gone, and `releases` adds Helm's releases. `totals` sums up what the findings take,
and `proposal` turns the findings into a policy.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import get_args

from deadhead.base.errors import DeadheadError
from deadhead.base.text import shorten
from deadhead.features.contract import ClusterView
from deadhead.features.expiry import scopes, unused
from deadhead.features.expiry.dangling.check import check_targets
from deadhead.features.expiry.dangling.references import TARGET_KINDS
from deadhead.features.expiry.scan.releases import describe_releases
from deadhead.features.expiry.scan.totals import Totals
from deadhead.features.expiry.surroundings import Surroundings, Unanswered
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.kube.recorded import RecordedCluster
from deadhead.kube.secrets import is_secret_kind
from deadhead.safety.decider import Decider
from deadhead.safety.readings import Readings
from deadhead.safety.records import RecordSource
from deadhead.safety.scope import Scope
from deadhead.safety.wording import planned_result
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.general import OptInKind
from deadhead.schema.policy.rules import built_in_rules
from deadhead.schema.results import Outcome, Result, Verdict, result_for

# The `rule` of the results that come from no built-in rule.
UNUSED = "unused"
DANGLING = "dangling"
HELM_RELEASE = "helm-release"

_KINDS_THAT_CAN_BE_UNUSED = [resource.kind for resource in unused.KINDS]


@dataclass
class Scan:
    """What a scan has found. `scan` makes it, and the command prints it."""

    results: list[Result] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """What the scan could not see."""
    totals: Totals = field(default_factory=Totals)
    """What the objects take that would be deleted."""


def scan(live: Cluster, user_policy: Policy, namespace: str | None, progress: Callable[[int, int], None]) -> Scan:
    """Scan a cluster, or one namespace of it. Of the user's policy, only the protected namespaces count.

    `progress` is called with the number of kinds that have been listed, and the number of all kinds.
    """
    fallback_namespace = namespace or live.default_namespace()
    cluster = RecordedCluster(live, fallback_namespace, is_secret_kind, progress)
    policy = _scan_policy(user_policy, live.name, namespace)
    findings = Scan(errors=_what_went_unseen(cluster))
    view = ClusterView(Snapshot(policy, {live.name: cluster}), live.name, cluster.discovery())

    # The errors name what could not be listed. A finding is shown all the same, with the kinds that went unseen. The
    # scopes keep the strict policy, so that an incomplete search calls nothing unreferenced.
    tolerant_protect = policy.protect.model_copy(update={"ignore_unlistable": ["*"]})
    tolerant_policy = policy.model_copy(update={"protect": tolerant_protect})
    decider = Decider(Snapshot(tolerant_policy, {live.name: cluster}), RecordSource(), time.time)

    for scope in scopes.scopes(view):
        for obj in _listed_objects(scope, cluster):
            if result := _judge(scope, decider, cluster, obj):
                findings.results.append(result)
                if result.outcome is Outcome.WOULD_DELETE:
                    findings.totals.add(live.name, obj)
    for obj, reason in _find_dangling(cluster, policy, namespace):
        findings.results.append(_kept(cluster, obj, action="", rule=DANGLING, reason=f"dangling: {reason}"))
    for release, description in describe_releases(cluster, namespace):
        findings.results.append(_kept(cluster, release, action="", rule=HELM_RELEASE, reason=description))
    return findings


def _find_dangling(cluster: Cluster, policy: Policy, namespace: str | None) -> Iterator[tuple[Obj, str]]:
    """Yield each object that has lost a target, with the reason. With a namespace, cluster-scoped ones are left out."""
    surroundings = Surroundings(Readings.once(cluster), policy)
    for resource in cluster.discovery().preferred("list"):
        if str(resource) not in TARGET_KINDS or (namespace and not resource.namespaced):
            continue
        # A list that fails skips the rest of its kind, and a check that fails skips its object.
        with suppress(DeadheadError):
            for obj in cluster.list(resource, namespace):
                with suppress(DeadheadError, Unanswered):
                    targets = check_targets(obj, surroundings)
                    if targets.dangles or targets.is_partly_broken:
                        yield obj, targets.evidence


def _scan_policy(user_policy: Policy, cluster: str, namespace: str | None) -> Policy:
    """Make up a policy with every built-in rule and one `unused` rule, which allows every kind.

    A scan has no clocks. So a match is taken to be as old as its object, and what is unreferenced is shown at once.
    """
    where = {"clusters": [cluster], "namespaces": [namespace or "*"]}
    default_since = {"since": "object.metadata.creationTimestamp"}
    rules = [default_since | rule | where for rule in built_in_rules().values()]
    rules.append({"name": UNUSED, "kinds": _KINDS_THAT_CAN_BE_UNUSED, "unused": True, "after": "0s", **where})
    protect = {"namespaces": user_policy.protect.namespaces, "allowKinds": list(get_args(OptInKind))}
    return validate(Policy, {"clusters": {cluster: {}}, "rules": rules, "protect": protect}, "the scan")


def _judge(scope: Scope, decider: Decider, cluster: Cluster, obj: Obj) -> Result | None:
    """Return the result for an object, or None if no rule matches it.

    An object that the unused check covers always has a result, which says what uses it or why that is unknown.
    """
    try:
        if scope.resource.kind in _KINDS_THAT_CAN_BE_UNUSED:
            mismatches = scope.mismatches(obj, decider.now(cluster))
            if usage := mismatches.get(UNUSED):
                return _kept(cluster, obj, action=scope.action, rule=UNUSED, reason=usage)

        decision = scope.decide(decider, cluster, obj)
        if not decision:
            return None
        blocker = decision.verdict.blocker
        if blocker and decision.verdict.rule == UNUSED:
            return _kept(cluster, obj, action=scope.action, rule=UNUSED, reason=f"unknown: {blocker.problem}")
        return planned_result(decision)
    except DeadheadError as error:
        return _kept(cluster, obj, action=scope.action, rule="", reason=f"unknown: {error}")


def _kept(cluster: Cluster, obj: Obj, *, action: str, rule: str, reason: str) -> Result:
    verdict = Verdict(delete=False, rule=rule, reason=reason)
    return result_for(action, cluster.name, obj, Outcome.KEPT, reason, why=verdict)


def _listed_objects(scope: Scope, cluster: RecordedCluster) -> Iterator[Obj]:
    """Yield a scope's objects, as far as they could be listed. `_what_went_unseen` reports the failure."""
    with suppress(DeadheadError):
        yield from scope.list_objects(cluster)


def _what_went_unseen(cluster: RecordedCluster) -> list[str]:
    """Word the errors of the lists. All forbidden kinds share one line, as there may be hundreds."""
    problems = []
    forbidden = sorted(kind for kind, error in cluster.failures.items() if error.status == HTTPStatus.FORBIDDEN)
    if forbidden:
        problems.append(f"not allowed to list in all namespaces: {shorten(', '.join(forbidden), 2000)}")
    for kind, error in cluster.failures.items():
        if error.status != HTTPStatus.FORBIDDEN:
            problems.append(f"{kind} cannot be listed: {error}")
    problems += cluster.discovery().unavailable_api_problems()
    return [f"cluster {cluster.name}: {problem}" for problem in problems]
