"""Why an object went or stays: the rule's verdict now, its record, the jobs about it, and the audit log."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from deadhead.base.errors import DeadheadError, InvalidInput, Permanent, Transient
from deadhead.base.patterns import matches
from deadhead.base.times import format_duration
from deadhead.features import scopes_about
from deadhead.fleet.membership import Progress, across, contact_problem
from deadhead.fleet.owners import known_owner
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import NAMESPACE, Obj, Resource, cache_key, terminating
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Filter, Record, position
from deadhead.ledger.objects.cache import StoredClocks
from deadhead.ledger.queue.job import Job, State
from deadhead.operations.clusters import find_twins
from deadhead.operations.job_contents import uids_of
from deadhead.operations.jobs import job_json
from deadhead.operations.objects import Entry, entry_of
from deadhead.operations.plan import decided
from deadhead.operations.subjects import Subject
from deadhead.safety.decider import Decider
from deadhead.safety.decision import Decision, Stage
from deadhead.safety.decision import State as DecisionState
from deadhead.safety.protection import objection
from deadhead.safety.wording import foreseen_result
from deadhead.schema.actions import ACTIONS
from deadhead.schema.policy import Policy
from deadhead.schema.results import Outcome, Result, result_for

WRITES_SHOWN = 20
_NEVER = "; time alone will not change that"
_STAYS_THEN = "as things stand it stays then"
_UNDER_WAY = (State.HELD, State.PARKED, State.STUCK, State.RETRYING, State.WAITING)


@dataclass
class Explanation:
    results: list[Result] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    objects: list[Entry] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    writes: list[Record] = field(default_factory=list)
    """Newest first."""
    notes: list[str] = field(default_factory=list)

    def in_json(self) -> dict[str, Any]:
        return {
            "results": [result.model_dump() for result in self.results],
            "objects": [entry.model_dump() for entry in self.objects],
            "errors": self.errors,
            "notes": self.notes,
            "jobs": [job_json(job) for job in self.jobs],
            "records": [record.model_dump() for record in reversed(self.writes)],
        }


def history(ledger: Ledger, subject: Subject, only: str | None) -> list[Record]:
    """Return the newest audit records about the object, and those of the Namespaces that took it along."""

    def is_in_scope(record: Record) -> bool:
        return matches(record.cluster, [only or "*"])

    own = (record for record in ledger.audit.search(Filter(name=subject.name)) if subject.is_in(record))
    took_it = [
        record for record in _deletions_of_its_namespace(ledger, subject) if _saved_with(ledger, record, subject)
    ]
    records = [*islice(filter(is_in_scope, own), WRITES_SHOWN), *filter(is_in_scope, took_it)]
    return sorted(records, key=lambda record: position(record.id), reverse=True)[:WRITES_SHOWN]


def explain(
    local: Snapshot, ledger: Ledger, subject: Subject, only: str | None, progress: Progress | None = None
) -> Explanation:
    """By the policy that the workers have, if they agree on one."""
    in_use = ledger.policies.in_use(local.policy)
    snapshot = replace(local, policy=_with_local_files(in_use[0], local.policy)) if len(in_use) == 1 else local
    found = Explanation(writes=history(ledger, subject, only), errors=local.gaps(only))
    found.notes += filter(None, [ledger.policies.remark(local.policy)])
    deletions = {each.cluster: each for each in reversed(found.writes) if each.may_have_deleted}
    departed = only in deletions and only not in local.clusters and local.policy.source_of(only or "")
    clusters = [] if departed else local.chosen(only)

    def look(cluster: Cluster) -> list[Result]:
        try:
            if len(clusters) > 1 and (problem := contact_problem(cluster)):
                raise Transient(problem)
            if live := _live_objects(cluster, subject):
                find_twins(snapshot, [cluster.name])
                return [_outlook(snapshot, ledger, cluster, resource, obj, found) for resource, obj in live]
        except InvalidInput:
            raise
        except DeadheadError as error:
            found.errors.append(str(error) if cluster.name in str(error) else f"cluster {cluster.name}: {error}")
            return []
        return [_deleted(ledger, subject, deletions[cluster.name])] if cluster.name in deletions else []

    found.results += [result for results in across(clusters, look, progress) for result in results]
    found.results += [_deleted(ledger, subject, each) for name, each in deletions.items() if name not in local.clusters]
    if not found.results and not found.errors:
        found.errors.append(f"{subject} does not exist, and the audit log has no deletion of it")
        for record in _deletions_of_its_namespace(ledger, subject)[:1]:
            if matches(record.cluster, [only or "*"]):
                found.errors[-1] += f"; its Namespace was deleted at {record.time}, with all that it held"
    return found


def _with_local_files(theirs: Policy, local: Policy) -> Policy:
    """A published policy has only the names of its secrets' files."""
    if not (theirs.shoots and theirs.shoots.kyma and local.shoots and local.shoots.kyma):
        return theirs
    kyma = theirs.shoots.kyma.model_copy(
        update={name: each for name, each in local.shoots.kyma if isinstance(each, Path)}
    )
    return theirs.model_copy(update={"shoots": theirs.shoots.model_copy(update={"kyma": kyma})})


def _live_objects(cluster: Cluster, subject: Subject) -> list[tuple[Resource, Obj]]:
    resources = cluster.discovery().named(subject.kind)
    if subject.namespace is None and any(resource.namespaced for resource in resources):
        raise InvalidInput(f"a {resources[0].kind} has a namespace: give it with -n")
    return [(each, obj) for each in resources if (obj := cluster.get(each, subject.namespace, subject.name))]


def _outlook(
    snapshot: Snapshot, ledger: Ledger, cluster: Cluster, resource: Resource, obj: Obj, found: Explanation
) -> Result:
    """Say what the rules have in store for the object, unless its record shows that a deletion has got further."""
    uid, ruled = cache_key(obj), by_the_rules(snapshot, ledger, cluster, resource, obj, found.errors)
    under_way = (job for job in ledger.jobs.having(*_UNDER_WAY) if not job.event.spec.right)
    jobs = [job for job in under_way if job.cluster == cluster.name and uid in uids_of(job)]
    found.jobs += jobs
    record = ledger.objects.get(uid)
    if not (record and record.state):
        return ruled
    entry = entry_of(record)
    found.objects.append(entry)
    if entry.outcome is Outcome.KEPT or entry.dry_run:
        return ruled
    is_blocked_ahead = entry.cause and ruled.outcome is Outcome.KEPT and _STAYS_THEN in ruled.reason
    if ruled.outcome in (Outcome.KEPT, Outcome.BLOCKED) and ruled.action and not (terminating(obj) or is_blocked_ahead):
        return ruled
    return Result(
        **entry.model_dump(include=set(Result.model_fields)) | {"dependents": entry.dependents or ruled.dependents}
    )


def by_the_rules(
    snapshot: Snapshot,
    ledger: Ledger,
    cluster: Cluster,
    resource: Resource,
    obj: Obj,
    errors: list[str],
    *,
    pending: bool = True,
) -> Result:
    """Decide on the object now, and on its Namespace, which may take it along before its own time."""
    decider = Decider(snapshot, ledger.records(pending=pending), ledger.store.now)
    ruled = _by_its_own_rules(snapshot, ledger, decider, cluster, resource, obj, errors)
    if not (name := obj["metadata"].get("namespace")) or terminating(obj):
        return ruled
    with suppress(Permanent):
        if scopes_about(snapshot, cluster, NAMESPACE, []) and (namespace := cluster.get(NAMESPACE, None, name)):
            holder = _by_its_own_rules(snapshot, ledger, decider, cluster, NAMESPACE, namespace, [])
            return _with_its_namespace(snapshot, ruled, holder)
    return ruled


def _with_its_namespace(snapshot: Snapshot, ruled: Result, holder: Result) -> Result:
    def really_goes(result: Result) -> str | None:
        section = ACTIONS[result.action].section if result.action else None
        return None if snapshot.why_dry_run(result.cluster, section, result.rule or "") else result.due

    goes, by_itself = really_goes(holder), really_goes(ruled)
    if not goes or (by_itself and by_itself <= goes) or (ruled.outcome is Outcome.WOULD_DELETE and not ruled.due):
        return ruled
    reason = f"it goes with Namespace {holder.name} at {goes} (rule {holder.rule}); by itself: {ruled.reason}"
    return ruled.model_copy(update={"reason": reason.removesuffix(_NEVER), "due": goes})


def _by_its_own_rules(
    snapshot: Snapshot,
    ledger: Ledger,
    decider: Decider,
    cluster: Cluster,
    resource: Resource,
    obj: Obj,
    errors: list[str],
) -> Result:
    policy, now = snapshot.policy, decider.now(cluster)
    scopes = scopes_about(snapshot, cluster, resource, errors, StoredClocks(ledger, cluster.name))
    protection = objection(policy, "", obj, now)
    reason = protection.reason if protection else "no rule of this policy is about it"
    ruled = result_for("", cluster.name, obj, Outcome.KEPT, reason, owner=known_owner(policy, cluster, obj))
    for scope in scopes:
        decision = decided(scope, decider, cluster, obj)
        if not isinstance(decision, Decision):
            ruled = decision or ruled
            continue
        verdict = decision.verdict
        if verdict.deadline and not verdict.delete:
            decision = _at_its_time(decider, cluster, decision)
        ruled = foreseen_result(decision)
        ruled = ruled.model_copy(update={"reason": ruled.reason + _what_lies_ahead(snapshot, decision, now)})
        if verdict.delete or verdict.due or verdict.blocker:
            break
    if ruled.remedy:  # The rules that do not match would only bury it.
        return ruled
    remarks = [remark for each in scopes for remark in each.remarks(obj, now)]
    return ruled.model_copy(update={"reason": "; ".join([ruled.reason, *remarks])})


def _at_its_time(decider: Decider, cluster: Cluster, decision: Decision) -> Decision:
    """Add what would go with an object that is not due yet, or what would then keep, delay or block it."""
    verdict = decision.verdict
    is_overruled = verdict.origin is not verdict
    when_due = replace(verdict, delete=True)
    action, at = decision.proposal.action, verdict.deadline if is_overruled else None
    then = decider.decide(action, cluster, decision.obj, when_due, Stage.WARN, at)
    if then.verdict.delete:
        return replace(decision, dependents=then.dependents)
    obstacle, later = then.verdict.blocker or then.verdict.reason, then.verdict.deadline
    reason = f"{verdict.reason}; it waits: {obstacle}" if later else f"{verdict.reason}; {_STAYS_THEN}: {obstacle}"
    return replace(decision, verdict=replace(verdict, reason=reason, deadline=later))


def _what_lies_ahead(snapshot: Snapshot, decision: Decision, now: float) -> str:
    verdict, proposal = decision.verdict, decision.proposal
    why = snapshot.why_dry_run(proposal.clusters[0], ACTIONS[proposal.action].section, verdict.origin.rule)
    dry_run = f"; it stays while {why if snapshot.policy.enforcing else 'the mode is dry-run'}" if why else ""
    if verdict.delete:
        return dry_run
    if decision.state in (DecisionState.BLOCKED, DecisionState.STUCK):
        return ""
    if verdict.deadline and dry_run:
        return f"; this is a dry run{dry_run}"
    return f"; that changes in {format_duration(verdict.due - now)}" if verdict.due else _NEVER


def _deleted(ledger: Ledger, subject: Subject, record: Record) -> Result:
    reason = f"{record.evidence} (rule {record.rule}; asked for by {record.sender} at {record.time}; job {record.job})"
    about = record.model_dump(include={"action", "dependents", "rule"}) | record.about()
    can_come_back = "; `deadhead restore` can bring it back"
    if not subject.is_in(record):
        reason = f"it went with Namespace {record.name}: {reason}"
        about |= _saved_with(ledger, record, subject) | {"dependents": {}}
        can_come_back = f"; `deadhead restore namespace/{record.name}` can bring it back"
    if record.uid and ledger.blobs.backups.has(record.uid):
        reason += can_come_back
    return Result(outcome=Outcome.DELETED, reason=reason, **about)


def _saved_with(ledger: Ledger, deletion: Record, subject: Subject) -> dict[str, Any]:
    """Find the object in the backup of a Namespace. Empty if it is not there."""
    backup = ledger.blobs.backups.get(deletion.uid or "") or {}
    for uid, saved in backup.get("contents", {}).items():
        kind, name = saved["manifest"]["kind"], saved["manifest"]["metadata"]["name"]
        if name == subject.name and subject.is_a(kind) and subject.in_group(saved["manifest"]["apiVersion"]):
            return {"kind": kind, "namespace": deletion.name, "name": name, "uid": uid}
    return {}


def _deletions_of_its_namespace(ledger: Ledger, subject: Subject) -> list[Record]:
    wanted = Filter(name=subject.namespace, kind=NAMESPACE.kind, verb="delete")
    return list(islice(ledger.audit.search(wanted), WRITES_SHOWN)) if subject.namespace else []
