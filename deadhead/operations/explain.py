"""Explains why one object went, or why it stays.

An explanation draws on three sources. The rules say what the policy makes of the live object now. The object's record
and its jobs say how far a deletion has really got. The audit log says what was done, and is all that is left of an
object that has gone.

`explain` puts these together, and needs access to the clusters. So `deadhead explain` calls it directly, while the API
and the client ask a worker to call it (see `via_worker`). The worker does not read the archive, so that its answer
never waits for that. Whoever has asked adds what the archive knows, with `add_archived_history`.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from deadhead.base.errors import DeadheadError, InvalidInput, Permanent, Transient
from deadhead.base.patterns import matches
from deadhead.base.times import format_duration
from deadhead.features import scopes_about
from deadhead.fleet.membership import ProgressCallback, contact_problem, map_clusters
from deadhead.fleet.owners import owner_if_known
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.helm.reading import resources_meant_by
from deadhead.kube.objects import NAMESPACE, Obj, Resource, cache_key, terminating
from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditFilter, AuditRecord
from deadhead.ledger.objects.cache import StoredClocks
from deadhead.ledger.queue.job import Job, State
from deadhead.operations.archive_access import noting_gaps, without_archive
from deadhead.operations.clusters import find_twins
from deadhead.operations.history import as_far_as_readable, has_a_backup, records_about
from deadhead.operations.job_contents import uids_of
from deadhead.operations.jobs import job_json
from deadhead.operations.objects import Entry, entry_of
from deadhead.operations.plan import decide_or_report_error
from deadhead.operations.subjects import Subject
from deadhead.safety.decider import Decider
from deadhead.safety.decision import Decision, DecisionState
from deadhead.safety.proposal import Stage
from deadhead.safety.protection import protection_of
from deadhead.safety.wording import planned_result
from deadhead.schema.actions import ACTIONS
from deadhead.schema.policy import Policy
from deadhead.schema.results import NO_RULE_IS_ABOUT_IT, Outcome, Result, result_for
from deadhead.schema.savings import Prices

MAX_AUDIT_RECORDS = 20
"""An explanation has at most this many audit records, the newest."""

# These two phrases are added to reasons, and other functions of this module look for them there.
_TIME_CHANGES_NOTHING = "; time alone will not change that"
_STAYS_WHEN_DUE = "it will not be deleted at that time, unless something changes"

_IS_UNKNOWN = "does not exist, and the audit log has no deletion of it"
"""Follows the object's name in the error for an object of which nothing is known."""

_SAVINGS_FIELDS = {"freed", "retained", "currency"}

_SHOWN_JOB_STATES = (State.HELD, State.PARKED, State.STUCK, State.RETRYING, State.WAITING)
"""The states of a job that has begun, and is waiting for something or someone."""


@dataclass
class Explanation:
    """All that is known about one named object. `explain` makes it, and the commands, API and console show it."""

    results: list[Result] = field(default_factory=list)
    """One result for each object of that name. There can be several, in different clusters or API groups."""
    errors: list[str] = field(default_factory=list)
    objects: list[Entry] = field(default_factory=list)
    """The object records of those objects."""
    jobs: list[Job] = field(default_factory=list)
    writes: list[AuditRecord] = field(default_factory=list)
    """The audit records, the newest first."""
    notes: list[str] = field(default_factory=list)
    """Remarks that are no errors, such as that the workers have another policy than the caller."""

    def as_json(self) -> dict[str, Any]:
        """Return what `deadhead explain -o json` prints. There the audit records are in the order of time."""
        return {
            "results": [result.model_dump() for result in self.results],
            "objects": [entry.model_dump() for entry in self.objects],
            "errors": self.errors,
            "notes": self.notes,
            "jobs": [job_json(job) for job in self.jobs],
            "records": [record.model_dump() for record in reversed(self.writes)],
        }


def explain(
    local: Snapshot,
    ledger: Ledger,
    subject: Subject,
    only: str | None,
    progress: ProgressCallback | None = None,
    *,
    reads_archive: bool = False,
) -> Explanation:
    """Explain the object in the clusters that `only` names or matches, or in all clusters if `only` is None.

    `local` is the caller's own snapshot. Its clusters are read, but the objects are judged by the workers' policy if
    the workers agree on one, since that is the policy which deletes.
    """
    if not reads_archive:
        ledger = without_archive(ledger)
    snapshot = _with_workers_policy(local, ledger)
    explanation = Explanation(errors=local.source_problems_for(only))
    archive_errors: list[str] = []
    prices = snapshot.policy.prices
    explanation.writes = audit_records_about(ledger, subject, only, archive_errors, prices)
    if local.selector:
        explanation.writes = [record for record in explanation.writes if local.is_selected(record.cluster, only)]
    if archive_errors:
        ledger = without_archive(ledger)  # Waiting for it once is enough.
    if remark := ledger.policies.mismatch_warning(local.policy):
        explanation.notes.append(remark)
    latest_deletions = {record.cluster: record for record in reversed(explanation.writes) if record.may_have_deleted}

    # A discovered cluster may have left the fleet since the deletion. Naming it is no mistake then.
    cluster_has_left = only in latest_deletions and only not in local.clusters and local.policy.source_of(only or "")
    clusters = [] if cluster_has_left else local.select_clusters(only)

    def results_in(cluster: Cluster) -> list[Result]:
        try:
            # Among several clusters, a quick probe keeps one that does not answer from holding up the rest.
            if len(clusters) > 1 and (problem := contact_problem(cluster)):
                raise Transient(problem)
            live_objects = _get_live_objects(cluster, subject)
            if live_objects:
                find_twins(snapshot, [cluster.name])
                return [
                    _explain_live_object(snapshot, ledger, cluster, resource, obj, explanation)
                    for resource, obj in live_objects
                ]
        except InvalidInput:
            raise
        except DeadheadError as error:
            message = str(error)
            explanation.errors.append(message if cluster.name in message else f"cluster {cluster.name}: {message}")
            return []
        if cluster.name in latest_deletions:
            return [_explain_deletion(ledger, latest_deletions[cluster.name])]
        return []

    for results in map_clusters(clusters, results_in, progress):
        explanation.results += results

    # For a cluster that is not in service, the audit log is the only source.
    for cluster_name, deletion in latest_deletions.items():
        if cluster_name not in local.clusters:
            explanation.results.append(_explain_deletion(ledger, deletion))

    if not explanation.results and not explanation.errors:
        explanation.errors.append(_describe_absence(ledger, subject, only))
    explanation.errors += archive_errors
    return explanation


def add_archived_history(
    ledger: Ledger, subject: Subject, cluster: str | None, answer: dict[str, Any], prices: Prices | None
) -> None:
    """Complete an explanation that was made from Redis alone. `answer` is in the form of `Explanation.as_json`."""
    archive_errors: list[str] = []
    writes = audit_records_about(ledger, subject, cluster, archive_errors, prices)
    if archive_errors:
        answer["errors"] += archive_errors
        return
    answer["records"] = [record.model_dump() for record in reversed(writes)]

    deletion = next((record for record in writes if record.may_have_deleted), None)
    is_unknown = is_not_found(answer["errors"])
    is_known_to_be_deleted = [result["outcome"] for result in answer["results"]] == [Outcome.DELETED]
    if deletion and (is_unknown or is_known_to_be_deleted):
        answer["results"] = [_explain_deletion(ledger, deletion).model_dump()]
        answer["errors"] = [error for error in answer["errors"] if _IS_UNKNOWN not in error]


def audit_records_about(
    ledger: Ledger, subject: Subject, only: str | None, errors: list[str], prices: Prices | None
) -> list[AuditRecord]:
    """Return the newest audit records about the object. If the archive is away, say so in `errors`."""
    records = (record for record in records_about(ledger, subject) if matches(record.cluster, [only or "*"]))
    return [record.as_shown(prices) for record in islice(noting_gaps(records, errors), MAX_AUDIT_RECORDS)]


def forecast_by_rules(
    snapshot: Snapshot,
    ledger: Ledger,
    cluster: Cluster,
    resource: Resource,
    obj: Obj,
    errors: list[str],
    *,
    pending: bool = True,
) -> Result:
    """Say what the rules have in store for a live object, whose Namespace may take it along before its own time.

    Problems with the cluster's kinds are appended to `errors`. Without `pending`, a postponement counts only once a
    worker has written it on the object.
    """
    decider = Decider(snapshot, ledger.records(pending=pending), ledger.store.now)
    own_forecast = _forecast_by_own_rules(snapshot, ledger, decider, cluster, resource, obj, errors)
    namespace_name = obj["metadata"].get("namespace")
    if not namespace_name or terminating(obj):
        return own_forecast

    # The account may not be allowed to read the Namespace. The object's own forecast is still worth having.
    with suppress(Permanent):
        policy_deletes_namespaces = scopes_about(snapshot, cluster, NAMESPACE, [])
        if policy_deletes_namespaces and (namespace := cluster.get(NAMESPACE, None, namespace_name)):
            namespace_forecast = _forecast_by_own_rules(snapshot, ledger, decider, cluster, NAMESPACE, namespace, [])
            return _combine_with_namespace(snapshot, own_forecast, namespace_forecast)
    return own_forecast


def _with_workers_policy(local: Snapshot, ledger: Ledger) -> Snapshot:
    """Return the local clusters under the workers' policy. If the workers' policies differ, keep the local one."""
    policies = ledger.policies.in_use(local.policy)
    if len(policies) != 1:
        return local
    return replace(local, policy=_with_local_secret_files(policies[0], local.policy))


def _with_local_secret_files(published: Policy, local: Policy) -> Policy:
    """Give a published policy the local paths of Kyma's secret files, since it has only the names of those files."""
    if not (published.shoots and published.shoots.kyma and local.shoots and local.shoots.kyma):
        return published
    local_paths = {key: value for key, value in local.shoots.kyma if isinstance(value, Path)}
    kyma = published.shoots.kyma.model_copy(update=local_paths)
    shoots = published.shoots.model_copy(update={"kyma": kyma})
    return published.model_copy(update={"shoots": shoots})


def _get_live_objects(cluster: Cluster, subject: Subject) -> list[tuple[Resource, Obj]]:
    """Read the named object from each resource that the kind may stand for, as two API groups can share a kind."""
    resources = resources_meant_by(subject.kind, cluster.discovery(), subject.namespace)
    if subject.namespace is None and any(resource.namespaced for resource in resources):
        raise InvalidInput(f"a {resources[0].kind} has a namespace: give it with -n")
    live_objects = []
    for resource in resources:
        if obj := _get_or_find(cluster, resource, subject):
            live_objects.append((resource, obj))
    return live_objects


def _get_or_find(cluster: Cluster, resource: Resource, subject: Subject) -> Obj | None:
    """Read an object by its name. For a kind that only goes along with others, the roles grant `list` and no `get`."""
    try:
        return cluster.get(resource, subject.namespace, subject.name)
    except Permanent as error:
        if error.status != 403:
            raise
        return cluster.find(resource, subject.namespace, subject.name)


def _explain_live_object(
    snapshot: Snapshot, ledger: Ledger, cluster: Cluster, resource: Resource, obj: Obj, explanation: Explanation
) -> Result:
    """Return the rules' forecast for the object, unless the object's record shows that a deletion has got further.

    The object's jobs and its record are added to `explanation`.
    """
    uid = cache_key(obj)
    forecast = forecast_by_rules(snapshot, ledger, cluster, resource, obj, explanation.errors)
    explanation.jobs += _jobs_about(ledger, cluster.name, uid)

    record = ledger.objects.get(uid)
    if not (record and record.state):
        return forecast
    entry = entry_of(record, snapshot.policy.prices)
    explanation.objects.append(entry)
    if not _record_says_more(entry, forecast, obj):
        return forecast

    fields = entry.model_dump(include=set(Result.model_fields))
    fields["dependents"] = entry.dependents or forecast.dependents
    if forecast.freed is not None:
        fields |= forecast.model_dump(include=_SAVINGS_FIELDS)
    return Result(**fields)


def _jobs_about(ledger: Ledger, cluster_name: str, uid: str) -> list[Job]:
    """Return the jobs that are held up with the object.

    An action with a `required_right` is a person's act on one object, such as this very explanation, and is left out.
    """
    return [
        job
        for job in ledger.jobs.in_states(*_SHOWN_JOB_STATES)
        if not job.event.spec.required_right and job.cluster == cluster_name and uid in uids_of(job)
    ]


def _record_says_more(entry: Entry, forecast: Result, obj: Obj) -> bool:
    """Tell whether the object's record knows what the rules cannot: a hold, a refusal or a deletion under way."""
    if entry.outcome is Outcome.KEPT or entry.dry_run:
        return False
    # A forecast has an action only if some rule is about the object.
    rule_spares_object = forecast.action and forecast.outcome in (Outcome.KEPT, Outcome.BLOCKED)
    if not rule_spares_object:
        return True
    # The forecast is the newer word then. But an accepted deletion cannot be taken back, and for a blocker that lies
    # ahead only the record has the cause and the remedy.
    is_blocked_ahead = entry.cause and forecast.outcome is Outcome.KEPT and _STAYS_WHEN_DUE in forecast.reason
    return bool(terminating(obj) or is_blocked_ahead)


def _forecast_by_own_rules(
    snapshot: Snapshot,
    ledger: Ledger,
    decider: Decider,
    cluster: Cluster,
    resource: Resource,
    obj: Obj,
    errors: list[str],
) -> Result:
    """Judge the object in each scope that has its kind, until one scope has plans for it. Ignore its Namespace."""
    policy = snapshot.policy
    now = decider.now(cluster)
    scopes = scopes_about(snapshot, cluster, resource, errors, StoredClocks(ledger, cluster.name))

    # This is the answer if no scope has a verdict.
    protection = protection_of(policy, "", obj, now)
    reason = protection.reason if protection else NO_RULE_IS_ABOUT_IT
    forecast = result_for("", cluster.name, obj, Outcome.KEPT, reason, owner=owner_if_known(policy, cluster, obj))

    for scope in scopes:
        decision = decide_or_report_error(scope, decider, cluster, obj)
        if decision is None:
            continue
        if isinstance(decision, Result):
            forecast = decision
            continue
        verdict = decision.verdict
        if verdict.deadline and not verdict.delete:
            decision = _decide_as_if_due(decider, cluster, decision)
        forecast = planned_result(decision)
        forecast = forecast.model_copy(update={"reason": forecast.reason + _future_clause(snapshot, decision, now)})
        if verdict.delete or verdict.due or verdict.blocker:
            break

    # Add why each other rule does not match, unless that would bury the remedy for a blocked object.
    if forecast.remedy:
        return forecast
    mismatches = [remark for scope in scopes for remark in scope.describe_mismatches(obj, now)]
    return forecast.model_copy(update={"reason": "; ".join([forecast.reason, *mismatches])})


def _decide_as_if_due(decider: Decider, cluster: Cluster, decision: Decision) -> Decision:
    """Complete the decision on an object that is not due yet: add what would go with it, or what would stop it then."""
    verdict = decision.verdict
    # Whatever has deferred the rule's own verdict, such as a postponement, would only defer it again now. So a deferred
    # verdict is decided as of its deadline.
    is_deferred = verdict.original is not verdict
    as_of = verdict.deadline if is_deferred else None
    due_verdict = replace(verdict, delete=True)
    when_due = decider.decide(decision.proposal.action, cluster, decision.obj, due_verdict, Stage.WARN, as_of)
    if when_due.verdict.delete:
        return replace(decision, dependents=when_due.dependents, savings=when_due.savings)

    obstacle = when_due.verdict.blocker or when_due.verdict.reason
    later_deadline = when_due.verdict.deadline
    consequence = "it waits" if later_deadline else _STAYS_WHEN_DUE
    reason = f"{verdict.reason}; {consequence}: {obstacle}"
    return replace(decision, verdict=replace(verdict, reason=reason, deadline=later_deadline))


def _future_clause(snapshot: Snapshot, decision: Decision, now: float) -> str:
    """Return the end of a reason, which says whether time will change the verdict, or that a dry run stops it."""
    verdict = decision.verdict
    proposal = decision.proposal
    section = ACTIONS[proposal.action].section
    dry_run_reason = snapshot.why_dry_run(proposal.clusters[0], section, verdict.original.rule)
    dry_run_clause = ""
    if dry_run_reason:
        condition = dry_run_reason if snapshot.policy.enforcing else "the mode is dry-run"
        dry_run_clause = f"; it stays while {condition}"

    if verdict.delete:
        return dry_run_clause
    if decision.state in (DecisionState.BLOCKED, DecisionState.STUCK):
        return ""
    if verdict.deadline and dry_run_clause:
        return f"; this is a dry run{dry_run_clause}"
    if verdict.due:
        return f"; that changes in {format_duration(verdict.due - now)}"
    return _TIME_CHANGES_NOTHING


def _combine_with_namespace(snapshot: Snapshot, own_forecast: Result, namespace_forecast: Result) -> Result:
    """Give the object the time of its Namespace, if the Namespace really goes first."""
    # The times are RFC 3339 text in UTC, which sorts in the order of time.
    namespace_due = _due_unless_dry_run(snapshot, namespace_forecast)
    own_due = _due_unless_dry_run(snapshot, own_forecast)
    if not namespace_due:
        return own_forecast
    goes_earlier = own_due and own_due <= namespace_due
    goes_now = own_forecast.outcome is Outcome.WOULD_DELETE and not own_forecast.due
    if goes_earlier or goes_now:
        return own_forecast

    reason = (
        f"it goes with Namespace {namespace_forecast.name} at {namespace_due} (rule {namespace_forecast.rule}); "
        f"by itself: {own_forecast.reason}"
    )
    return own_forecast.model_copy(update={"reason": reason.removesuffix(_TIME_CHANGES_NOTHING), "due": namespace_due})


def _due_unless_dry_run(snapshot: Snapshot, forecast: Result) -> str | None:
    section = ACTIONS[forecast.action].section if forecast.action else None
    if snapshot.why_dry_run(forecast.cluster, section, forecast.rule or ""):
        return None
    return forecast.due


def _explain_deletion(ledger: Ledger, deletion: AuditRecord) -> Result:
    """Make the result for an object that has gone, from the audit record of its deletion."""
    origin = f"rule {deletion.rule}; asked for by {deletion.sender} at {deletion.time}; job {deletion.job}"
    if deletion.approver:
        origin += f"; approved by {deletion.approver}"
    reason = f"{deletion.evidence} ({origin})"
    if has_a_backup(ledger, deletion):
        reason += "; `deadhead restore` can bring it back"
    fields = (
        deletion.model_dump(include={"action", "dependents", "rule", *_SAVINGS_FIELDS}) | deletion.identifying_fields()
    )
    return Result(outcome=Outcome.DELETED, reason=reason, **fields)


def not_found_message(subject: Subject) -> str:
    return f"{subject} {_IS_UNKNOWN}"


def is_not_found(errors: list[str]) -> bool:
    """Tell whether an explanation's errors say that nothing is known of its object."""
    return any(_IS_UNKNOWN in error for error in errors)


def _describe_absence(ledger: Ledger, subject: Subject, only: str | None) -> str:
    """Say that nothing is known of the object. It may still have gone with a Namespace whose backup lacks it."""
    message = not_found_message(subject)
    namespace_deletions = _namespace_deletions(ledger, subject)
    if namespace_deletions:
        latest = namespace_deletions[0]
        if matches(latest.cluster, [only or "*"]):
            message += f"; its Namespace was deleted at {latest.time}, with all that it held"
    return message


def _namespace_deletions(ledger: Ledger, subject: Subject) -> list[AuditRecord]:
    """Return the newest deletions, in any cluster, of a Namespace with the name of the object's namespace."""
    if not subject.namespace:
        return []
    wanted = AuditFilter(name=subject.namespace, kind=NAMESPACE.kind, verb="delete")
    return list(islice(as_far_as_readable(ledger.audit.search(wanted), problems=[]), MAX_AUDIT_RECORDS))
