"""Judges a recorded cluster by the built-in rules, the unused check and the dangling check.

It makes up a policy with all of those, and uses the same scopes and the same decider as a real run does. So what it
calls safe is what a proposed rule would delete.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, get_args

from deadhead.base.errors import DeadheadError
from deadhead.base.text import counted
from deadhead.features.contract import ClusterView
from deadhead.features.expiry import scopes, unused
from deadhead.features.expiry.dangling.check import check_targets
from deadhead.features.expiry.dangling.references import TARGET_KINDS
from deadhead.features.expiry.scan.findings import MAY_BE_WANTED, Suspicion
from deadhead.features.expiry.scan.inventory import Inventory
from deadhead.features.expiry.scan.marks import MarkReaders
from deadhead.features.expiry.surroundings import Surroundings, Unanswered
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import CLAIM, CONFIG_MAP, SECRET, Obj, is_a
from deadhead.safety.decider import Decider
from deadhead.safety.decision import Decision
from deadhead.safety.evidence import Evidence
from deadhead.safety.protection import EXPIRE
from deadhead.safety.readings import Readings
from deadhead.safety.records import RecordSource
from deadhead.safety.scope import Scope
from deadhead.safety.wording import planned_result
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.general import OptInKind
from deadhead.schema.policy.rules import built_in_rules
from deadhead.schema.results import Outcome, Result, Verdict

# The `rule` of the results that come from no built-in rule.
UNUSED = "unused"
DANGLING = "dangling"
PARTLY_BROKEN = "broken-ingress"
"""The category of an Ingress that has lost only some of its backends, which no rule deletes."""


class _BuiltIn(NamedTuple):
    """How a scan words what one built-in rule matches."""

    category: str
    evidence: str
    doubt: str | None = None
    """Why a person must look. A rule without a doubt is safe."""
    only_when_due: bool = False
    """The rule also matches healthy objects, which never stay like that until their time is up."""


BUILT_IN = {
    "finished-jobs": _BuiltIn("finished-job", "it has finished, and nothing will clean it up"),
    "failed-pods": _BuiltIn("failed-pod", "it has failed, and will not run again"),
    "succeeded-pods": _BuiltIn("succeeded-pod", "it has succeeded, and has no controller"),
    "unpullable-pods": _BuiltIn("unpullable", "it has never started", MAY_BE_WANTED),
    "pending-pods": _BuiltIn("pending-pod", "it is still Pending", "it may be waiting for a node", only_when_due=True),
    "orphaned-replicasets": _BuiltIn("orphaned-replicaset", "it has no replicas and no Deployment"),
    "released-volumes": _BuiltIn("released-volume", "nothing can claim it as it is", "its data may be wanted"),
    "stale-leases": _BuiltIn("stale-lease", "no one renews it", only_when_due=True),
    "empty-namespaces": _BuiltIn("empty-namespace", "it is empty", "it may have been made ahead for a team"),
}
_NOT_SEEN = "a program outside the cluster may use it, which a scan cannot see"
_READ_FROM_ELSEWHERE = "its namespace has no workload, so it may be there to be read from elsewhere"
_KINDS_THAT_CAN_BE_UNUSED = [resource.kind for resource in unused.KINDS]


class Judged(NamedTuple):
    """What the rules say about one object. `RuleJudge` makes it, and the scan turns it into a result."""

    obj: Obj
    rule: str | None
    reason: str
    suspicion: Suspicion | None = None
    planned: Result | None = None
    """What a plan would show, if a rule matches the object."""
    usage: unused.Usage | None = None
    """What the unused check has found, unless that is nothing."""


class _DeciderWithoutSurveys(Decider):
    """Decides on an object that is known to have no dependents. Surveying every namespace would slow a scan down."""

    def _evidence(self, action: str, cluster: Cluster, obj: Obj, verdict: Verdict) -> Evidence:
        return self._reader(cluster).ahead_of_time(obj)


class RuleJudge:
    """Applies the scan's own policy to one recorded cluster. `scan` makes it."""

    def __init__(self, inventory: Inventory, user_policy: Policy) -> None:
        """Make up the policy. Of the user's own, only the protected namespaces count."""
        cluster = inventory.cluster
        self._inventory = inventory
        self._policy = _scan_policy(user_policy, cluster.name, inventory.namespace)
        self._readings = Readings.once(cluster)
        self._surroundings = Surroundings(self._readings, self._policy)
        self._mark_readers = MarkReaders(inventory)
        # The search comes first, as it can work on each list while the server is still sending the others.
        self._search = self._surroundings.search()

        # The scan's errors name what could not be listed, and a finding is shown all the same. The scopes keep the
        # strict policy, so that an incomplete search calls nothing unreferenced.
        tolerant_protect = self._policy.protect.model_copy(update={"ignore_unlistable": ["*"]})
        tolerant_policy = self._policy.model_copy(update={"protect": tolerant_protect})
        snapshot = Snapshot(tolerant_policy, {cluster.name: cluster})
        self._decider = Decider(snapshot, RecordSource(), time.time)
        self._decider_without_surveys = _DeciderWithoutSurveys(snapshot, RecordSource(), time.time)

    def judge_all(self) -> Iterator[Judged]:
        """Yield each object that a rule matches, each that the unused check covers, and each that dangles."""
        cluster = self._inventory.cluster
        snapshot = Snapshot(self._policy, {cluster.name: cluster})
        for scope in scopes.scopes(ClusterView(snapshot, cluster.name, cluster.discovery()), readings=self._readings):
            # A list that fails is among the scan's errors.
            with suppress(DeadheadError):
                yield from self._judge_scope(scope)
        yield from self._dangling()

    def _judge_scope(self, scope: Scope) -> Iterator[Judged]:
        can_be_unused = scope.resource.kind in _KINDS_THAT_CAN_BE_UNUSED
        # Of all but a Secret, whose type matters, the unused check reads only the metadata.
        if can_be_unused and scope.resource.kind != SECRET.kind:
            scope = replace(scope, metadata_only=True)
        for obj in scope.list_objects(self._inventory.cluster):
            try:
                judged = self._by_its_use(obj) if can_be_unused else self._by_built_in_rules(scope, obj)
            except DeadheadError as error:
                judged = Judged(obj, None, f"unknown: {error}")
            if judged:
                yield judged

    def _by_built_in_rules(self, scope: Scope, obj: Obj) -> Judged | None:
        decision = scope.decide(self._decider, self._inventory.cluster, obj)
        if not decision:
            return None
        planned = planned_result(decision)
        return Judged(obj, planned.rule, planned.reason, self._suspicion_by(decision, planned), planned)

    def _suspicion_by(self, decision: Decision, planned: Result) -> Suspicion | None:
        """Make a finding of what a built-in rule will delete, now or once it is old enough."""
        verdict = decision.verdict
        rule = next((rule for rule in self._policy.rules if rule.name == verdict.rule), None)
        is_due = planned.outcome is Outcome.WOULD_DELETE
        if not (rule and verdict.expiry and (is_due or planned.due)):
            return None
        wording = BUILT_IN[verdict.rule]
        if wording.only_when_due and not is_due:
            return None

        # What goes along is read only for an object that is due, so a younger one is decided on as if it were.
        when_due = decision
        if not is_due:
            when_due = self._decider.decide(
                EXPIRE, self._inventory.cluster, decision.obj, replace(verdict, delete=True)
            )
            if not when_due.verdict.delete:
                return None
        against = ([wording.doubt] if wording.doubt else []) + _data_taken_along(when_due.dependents)
        since = verdict.expiry - rule.after
        return Suspicion(decision.obj, wording.category, wording.evidence, against, since, is_safe=not against)

    def _by_its_use(self, obj: Obj) -> Judged:
        """Say what uses an object, or why that is unknown, or else what an `unused` rule would do with it."""
        usage = self._search.usage_of(obj)
        category = f"unused-{obj['kind'].lower()}"
        # A finder judges claims, by what mounts them.
        is_a_claim = is_a(CLAIM, obj)

        if usage.status != "unreferenced":
            suspicion = None
            if usage.doubts and not is_a_claim and self._is_probably_unused(obj):
                suspicion = Suspicion(obj, category, "no object that could be searched names it", usage.doubts)
            return Judged(obj, UNUSED, str(usage), suspicion, usage=usage)

        # Whatever an object owns names it, so only a claim can take anything along: its volume.
        verdict = Verdict(delete=True, rule=UNUSED, reason=str(usage))
        decider = self._decider if is_a_claim else self._decider_without_surveys
        decision = decider.decide(EXPIRE, self._inventory.cluster, obj, verdict)
        planned = planned_result(decision)
        suspicion = None
        if planned.outcome is Outcome.WOULD_DELETE:
            against = []
            if not is_a(CONFIG_MAP, obj):
                against.append(_NOT_SEEN)
            elif not self._has_workloads(obj["metadata"]["namespace"]):
                against.append(_READ_FROM_ELSEWHERE)
            suspicion = Suspicion(obj, category, usage.evidence, against, is_safe=not against)
        return Judged(obj, planned.rule, planned.reason, suspicion, planned)

    def _has_workloads(self, namespace: str) -> bool:
        return bool(self._inventory.workloads[namespace] or self._inventory.pods[namespace])

    def _is_probably_unused(self, obj: Obj) -> bool:
        """Tell whether an object that nothing names is worth a person's look, in spite of the search's doubts."""
        try:
            return not self._mark_readers.have_a_reader(obj)
        except DeadheadError:
            return False  # The workloads could not be listed, so being named by none of them means nothing.

    def _dangling(self) -> Iterator[Judged]:
        for resource in self._inventory.kinds.values():
            if str(resource) in TARGET_KINDS:
                # A list that fails skips the rest of its kind.
                with suppress(DeadheadError):
                    yield from filter(None, map(self._by_its_targets, self._inventory.objects(resource)))

    def _by_its_targets(self, obj: Obj) -> Judged | None:
        try:
            targets = check_targets(obj, self._surroundings)
        except (DeadheadError, Unanswered):
            return None
        if not (targets.dangles or targets.is_partly_broken):
            return None
        category = DANGLING if targets.dangles else PARTLY_BROKEN
        suspicion = Suspicion(obj, category, targets.evidence, ["its target may come back"])
        return Judged(obj, DANGLING, f"dangling: {targets.evidence}", suspicion)


def _data_taken_along(dependents: dict[str, int]) -> list[str]:
    """Word a doubt for each kind among an object's dependents that must not go without a person's approval."""
    kinds = [kind for kind in get_args(OptInKind) if kind in dependents]
    return [f"it takes {counted(dependents[kind], kind)} with it" for kind in kinds]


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
