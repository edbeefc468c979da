"""What every built-in rule and the unused check find on a cluster, and what dangles there. It only reads."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import get_args

from deadhead.base.errors import DeadheadError
from deadhead.base.text import shorten
from deadhead.features.contract import View
from deadhead.features.expiry import scopes, unused
from deadhead.features.expiry.scan.dangling import dangling
from deadhead.features.expiry.scan.totals import Totals
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.kube.recorded import Recorded
from deadhead.kube.secrets import is_secret_kind
from deadhead.safety.decider import Decider
from deadhead.safety.records import Records
from deadhead.safety.scope import Scope
from deadhead.safety.wording import foreseen_result
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.general import OptedIn
from deadhead.schema.policy.rules import built_in_rules
from deadhead.schema.results import Outcome, Result, Verdict, result_for

UNUSED, DANGLING = "unused", "dangling"
_SEARCHED = {each.kind for each in unused.KINDS}


@dataclass
class Scan:
    results: list[Result] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    totals: Totals = field(default_factory=Totals)


def scan(live: Cluster, own: Policy, namespace: str | None, progress: Callable[[int, int], None]) -> Scan:
    """Of the `own` policy, only the protected namespaces count."""
    fallback = namespace or live.default_namespace()
    cluster = Recorded(live, fallback, is_secret_kind, progress)
    policy, found = _policy(own, live.name, namespace), Scan(errors=_unseen(cluster))
    view = View(Snapshot(policy, {live.name: cluster}), live.name, cluster.discovery())
    # The errors name what could not be listed. A finding is shown all the same, with the kinds that went unseen.
    tolerant = policy.model_copy(update={"protect": policy.protect.model_copy(update={"ignore_unlistable": ["*"]})})
    decider = Decider(Snapshot(tolerant, {live.name: cluster}), Records(), time.time)
    for scope in scopes.scopes(view):
        for obj in _as_far_as_seen(scope, cluster):
            if result := _judged(scope, decider, cluster, obj):
                found.results.append(result)
                if result.outcome is Outcome.WOULD_DELETE:
                    found.totals.add(live.name, obj)
    for obj, reason in dangling(cluster, namespace):
        why = Verdict(False, DANGLING, f"dangling: {reason}")
        found.results.append(result_for("", live.name, obj, Outcome.KEPT, why.reason, why=why))
    return found


def _policy(own: Policy, cluster: str, namespace: str | None) -> Policy:
    """With no ledger, a first match is taken to be as old as its object. What is unreferenced is shown at once."""
    place = {"clusters": [cluster], "namespaces": [namespace or "*"]}
    rules = [{"since": "object.metadata.creationTimestamp"} | each | place for each in built_in_rules().values()]
    rules.append(
        {"name": UNUSED, "kinds": [each.kind for each in unused.KINDS], "unused": True, "after": "0s", **place}
    )
    protect = {"namespaces": own.protect.namespaces, "allowKinds": list(get_args(OptedIn))}
    return validate(Policy, {"clusters": {cluster: {}}, "rules": rules, "protect": protect}, "the scan")


def _judged(scope: Scope, decider: Decider, cluster: Cluster, obj: Obj) -> Result | None:
    try:
        usage = scope.mismatches(obj, decider.now(cluster)).get(UNUSED) if scope.resource.kind in _SEARCHED else None
        if not usage:
            decision = scope.decide(decider, cluster, obj)
            if not (decision and decision.verdict.rule == UNUSED and decision.verdict.blocker):
                return foreseen_result(decision) if decision else None
            usage = f"unknown: {decision.verdict.blocker.problem}"
        why = Verdict(False, UNUSED, usage)
    except DeadheadError as error:
        why = Verdict(False, "", f"unknown: {error}")
    return result_for(scope.action, cluster.name, obj, Outcome.KEPT, why.reason, why=why)


def _as_far_as_seen(scope: Scope, cluster: Recorded) -> Iterator[Obj]:
    with suppress(DeadheadError):  # `_unseen` says so.
        yield from scope.objects(cluster)


def _unseen(cluster: Recorded) -> list[str]:
    forbidden = sorted(kind for kind, error in cluster.failures.items() if error.status == 403)
    others = [f"{kind} cannot be listed: {error}" for kind, error in cluster.failures.items() if error.status != 403]
    refusal = [f"not allowed to list in all namespaces: {shorten(', '.join(forbidden), 2000)}"] if forbidden else []
    return [f"cluster {cluster.name}: {each}" for each in (*refusal, *others, *cluster.discovery().gaps())]
