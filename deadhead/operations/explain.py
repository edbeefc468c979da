"""Why an object went or stays: the rule's verdict now, the jobs about it, and the audit log."""

from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from deadhead.base.errors import DeadheadError, InvalidInput, Transient
from deadhead.base.patterns import matches
from deadhead.base.times import format_duration
from deadhead.features import scopes_about
from deadhead.fleet.membership import Progress, across, contact_problem
from deadhead.fleet.owners import known_owner
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, cache_key, terminating
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Filter, Record
from deadhead.ledger.clocks import StoredClocks
from deadhead.ledger.queue.job import Job, State
from deadhead.operations.clusters import find_twins
from deadhead.operations.jobs import job_json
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
_UNDER_WAY = (State.HELD, State.PARKED, State.STUCK, State.RETRYING, State.WAITING)


@dataclass
class Explanation:
    results: list[Result] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    writes: list[Record] = field(default_factory=list)
    """Newest first."""
    notes: list[str] = field(default_factory=list)

    def in_json(self) -> dict[str, Any]:
        return {
            "results": [result.model_dump() for result in self.results],
            "errors": self.errors,
            "notes": self.notes,
            "jobs": [job_json(job) for job in self.jobs],
            "records": [record.model_dump() for record in reversed(self.writes)],
        }


def history(ledger: Ledger, subject: Subject, only: str | None) -> list[Record]:
    """The newest records about it."""
    records = (each for each in ledger.audit.search(Filter(name=subject.name)) if subject.is_in(each))
    return list(islice((each for each in records if matches(each.cluster, [only or "*"])), WRITES_SHOWN))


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
        return [_deleted(ledger, deletions[cluster.name])] if cluster.name in deletions else []

    found.results += [result for results in across(clusters, look, progress) for result in results]
    found.results += [_deleted(ledger, each) for name, each in deletions.items() if name not in local.clusters]
    if not found.results and not found.errors:
        found.errors.append(f"{subject} does not exist, and the audit log has no deletion of it")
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
    """What the rules say, unless a job is already at work on it."""
    uid, ruled = cache_key(obj), _by_the_rules(snapshot, ledger, cluster, resource, obj, found.errors)
    under_way = (job for job in ledger.jobs.having(*_UNDER_WAY) if not job.event.spec.right)
    jobs = [job for job in under_way if job.cluster == cluster.name and job.is_about(uid)]
    found.jobs += jobs
    if not jobs or (ruled.outcome in (Outcome.KEPT, Outcome.BLOCKED) and ruled.action and not terminating(obj)):
        return ruled
    job, outcomes = jobs[0], {State.HELD: Outcome.HELD, State.STUCK: Outcome.STUCK, State.WAITING: Outcome.DELETING}
    outcome, noted = outcomes.get(job.state, Outcome.FAILED), ledger.upcoming.get(uid)
    own = next((each.held for each in job.objects if each.uid == uid and outcome is Outcome.HELD), "")
    # What a batch says may be about another team's object.
    shared = f"its batch, job {job.id}, is {job.state}" if len(job.objects) > 1 else job.problem or job.reason
    reason, due = own or shared, noted.due if noted and noted.outcome is outcome else None
    dependents = ruled.dependents if outcome is Outcome.HELD else {}
    changes = {"action": job.event.action, "outcome": outcome, "reason": reason, "due": due, "dependents": dependents}
    return ruled.model_copy(update=changes)


def _by_the_rules(
    snapshot: Snapshot, ledger: Ledger, cluster: Cluster, resource: Resource, obj: Obj, errors: list[str]
) -> Result:
    policy, decider = snapshot.policy, Decider(snapshot, ledger.records(), ledger.store.now)
    now = decider.now(cluster)
    scopes = scopes_about(snapshot, cluster, resource, errors, StoredClocks(ledger.store, cluster.name, writing=False))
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
    """Add what would go with an object that is not due yet, or what would then keep or block it."""
    verdict = decision.verdict
    when_due = replace(verdict, delete=True)
    then = decider.decide(decision.proposal.action, cluster, decision.obj, when_due, Stage.WARN, verdict.deadline)
    if then.verdict.delete:
        return replace(decision, dependents=then.dependents)
    obstacle = then.verdict.blocker or then.verdict.reason
    return replace(
        decision, verdict=replace(verdict, reason=f"{verdict.reason}; as things stand it stays then: {obstacle}")
    )


def _what_lies_ahead(snapshot: Snapshot, decision: Decision, now: float) -> str:
    verdict, proposal = decision.verdict, decision.proposal
    if verdict.delete:
        why = snapshot.why_dry_run(proposal.clusters[0], ACTIONS[proposal.action].section, verdict.rule)
        return f"; it stays while {why if snapshot.policy.enforcing else 'the mode is dry-run'}" if why else ""
    if decision.state in (DecisionState.BLOCKED, DecisionState.STUCK):
        return ""
    return f"; that changes in {format_duration(verdict.due - now)}" if verdict.due else _NEVER


def _deleted(ledger: Ledger, record: Record) -> Result:
    reason = f"{record.evidence} (rule {record.rule}; asked for by {record.sender} at {record.time}; job {record.job})"
    if record.uid and ledger.blobs.backups.get(record.uid):
        reason += "; `deadhead restore` can bring it back"
    about = record.model_dump(include={"action", "dependents", "rule"}) | record.about()
    return Result(outcome=Outcome.DELETED, reason=reason, **about)
