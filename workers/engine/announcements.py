"""Counts a step's results, and posts the notices that follow from them.

Both go into the transaction that ends the step, so neither is lost or repeated.

Some things stay true over many steps and jobs, and are announced once only: a question to an approver, a refusal, being
stuck, and a dry run's verdict. Each has a token, such as `stuck`, and the object's record lists the tokens that have
been announced.
"""

from typing import Any

from deadhead.base.times import parse_time
from deadhead.fleet.owners import console_link
from deadhead.ledger import Ledger
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.record import UNKNOWN_TERMS, ObjectRecord
from deadhead.ledger.objects.transitions import APPROVAL, Transition, if_recorded
from deadhead.ledger.queue.job import Job, JobKind, Memory, State
from deadhead.ledger.queue.storage import Change
from deadhead.safety.batch import Batch
from deadhead.schema.results import Notice, ObjectResult, Outcome, Result, Topic
from workers.engine.context import Context
from workers.engine.delivery import PostingData, post_events

_TOPIC_BY_OUTCOME: dict[Outcome, Topic] = {Outcome.DELETED: "deleted", Outcome.FAILED: "failed", Outcome.STUCK: "stuck"}
_WARNING_TOPICS = ("warned", "hibernated")
"""The topics of the notices that tell an owner when an object will be deleted."""


class Announcements:
    """The counts and notices of one step. `execute` makes it once the step's object records are written."""

    def __init__(self, ledger: Ledger, ctx: Context[Any], step_runs_again: bool) -> None:
        """Read the records that the notices depend on, and record the times that the step's warnings promise.

        If the step runs again, a failure is not its last word, and is not announced.
        """
        self._ledger = ledger
        self._ctx = ctx
        self._job = ctx.job
        self._step_runs_again = step_runs_again
        self._results = list(ctx.findings.results.values())
        deleted_uids = {result.uid for result in self._results if result.outcome is Outcome.DELETED}
        self._results += [result for result in ctx.recorder.late_deletions if result.uid not in deleted_uids]
        self._is_silent = ctx.guard.dry_run or ctx.job.is_incidental
        self._new_tokens: dict[str, list[str]] = {}
        """The tokens of what this step announces for the first time, by UID."""

        uids = [
            *ctx.guard.notices.questions,
            *(verdict.uid for verdict in ctx.guard.dry_run_verdicts),
            *(result.uid for result in self._results if result.outcome in (Outcome.STUCK, Outcome.FAILED)),
        ]
        self._records = ledger.objects.get_all({uid for uid in uids if uid})
        self._record_promised_times()

    def add_to(self, change: Change) -> None:
        """Add the counts and the notices to the transaction in which the job has been moved on."""
        results = self._ledger.totals.without_repeated_deletions(change.pipe, self._results)
        self._count(change, results)
        if self._is_silent:
            return

        notices = [*self._ctx.guard.notices.ready, *self._new_questions()]
        if self._ctx.policy.notify:
            notices += self._notices_about_results(change.job, results)
        notices = self._post(change, notices)

        event_notices = [notice.without_labels() for notice in notices if self._becomes_a_kubernetes_event(notice)]
        if event_notices:
            memory = Memory(PostingData(notices=event_notices).stored())
            self._ledger.jobs.start_beside(change, JobKind.SIDE_EFFECT, post_events.name, memory)

    def add_deletions_to(self, change: Change) -> None:
        """Add only the counts and notices of the step's deletions, for a step that may no longer move its job on."""
        deletions = [result for result in self._results if result.outcome is Outcome.DELETED]
        deletions = self._ledger.totals.without_repeated_deletions(change.pipe, deletions)
        self._ledger.totals.count(change.pipe, self._job.event.action, deletions, self._still_leaving(deletions))
        if not self._is_silent:
            self._post(change, [self._notice_about(result, "deleted") for result in deletions])

    def mark_as_announced(self) -> None:
        """Log the dry run's new verdicts, and note in the object records what has been announced.

        Call this after the notices are stored, so that a crash can repeat an announcement but cannot lose one.
        """
        verdict_by_uid_and_token = {
            (verdict.uid or "", f"dry-run {verdict.rule}"): verdict for verdict in self._ctx.guard.dry_run_verdicts
        }
        new_verdicts = [
            verdict
            for (uid, token), verdict in verdict_by_uid_and_token.items()
            if uid in self._records and self._note_if_new(uid, token)
        ]
        self._ledger.dry_runs.note(new_verdicts, self._ctx.policy.retention.audit)
        self._ledger.objects.change({uid: _add_tokens(tokens) for uid, tokens in self._new_tokens.items()})
        self._ctx.guard.notices.remember_announced_causes()

    def _post(self, change: Change, notices: list[Notice]) -> list[Notice]:
        """Name the job's action in each notice, and post them to the policy's channels. Return them as posted."""
        notices = [notice.model_copy(update={"action": self._job.event.action}) for notice in notices]
        notify = self._ctx.policy.notify
        if notify and notices:
            self._ledger.outbox.post(notify, notices, change.pipe)
        return notices

    def _record_promised_times(self) -> None:
        """Store the time that each warning names in its object's record, before anyone is told of that time."""
        changes = {}
        for notice in self._ctx.guard.notices.ready:
            if notice.topic in _WARNING_TOPICS and notice.uid and (promised_time := parse_time(notice.due)):
                changes[notice.uid] = _set_promised_time(promised_time)
        self._ledger.objects.change(changes)

    def _count(self, change: Change, results: list[Result]) -> None:
        """Add the results to the totals, except those that an earlier run has counted or a later run will count."""
        job = self._job
        totals = self._ledger.totals
        is_retried = change.job.progress.attempts > job.progress.attempts
        is_counted_elsewhere = {
            Outcome.FAILED: is_retried,
            Outcome.DELETING: job.progress.polls > 0,
            Outcome.STUCK: job.summary.outcome is Outcome.STUCK,
        }
        counted_results = [result for result in results if not is_counted_elsewhere.get(result.outcome)]
        totals.count(change.pipe, job.event.action, counted_results, self._still_leaving(results))
        if is_retried:
            totals.count_retry(change.pipe, job.event.action)

    def _still_leaving(self, results: list[Result]) -> list[str]:
        """Return the UIDs of the batch's objects whose deletion was accepted, and which no result shows to be gone."""
        data = self._ctx.data
        deleted_uids = {result.uid for result in results if result.outcome is Outcome.DELETED}
        return [each.uid for each in data.leaving if each.uid not in deleted_uids] if isinstance(data, Batch) else []

    def _becomes_a_kubernetes_event(self, notice: Notice) -> bool:
        action = self._job.event.spec
        is_about_an_object_of_the_action = notice.kind == action.kind and notice.name and notice.uid
        if notice.topic not in action.event_reasons or not is_about_an_object_of_the_action:
            return False
        notify = self._ctx.policy.notify
        if notify:
            return notify.events
        # A warning is useless if nobody can see it, so it is posted even without a `notify` section.
        return notice.topic in _WARNING_TOPICS

    def _new_questions(self) -> list[Notice]:
        """Return the notices that ask for an approval for the first time.

        The command in each notice names the version of the record that the question is about.
        """
        notices = []
        for uid, (terms, notice) in self._ctx.guard.notices.questions.items():
            record = self._records.get(uid)
            if not (record and record.plan and record.plan.question == terms):
                continue
            was_asked_by_an_earlier_release = f"{APPROVAL} {UNKNOWN_TERMS}" in record.told
            if self._note_if_new(uid, f"{APPROVAL} {terms}") and not was_asked_by_an_earlier_release:
                notices.append(notice.model_copy(update={"command": f"{notice.command} --version {record.version}"}))
        return notices

    def _notices_about_results(self, moved_job: Job, results: list[Result]) -> list[Notice]:
        """Return the notices about deleted, failed and stuck objects, and about a job that has just been parked."""
        is_parked = moved_job.state is State.PARKED
        is_parked_again = is_parked and moved_job.progress.parkings > 1

        notices = []
        for result in results:
            topic = _TOPIC_BY_OUTCOME.get(result.outcome)
            if topic == "failed" and is_parked_again:  # The failure was announced when the job was first parked.
                continue
            if topic and self._is_worth_a_notice(result):
                notices.append(self._notice_about(result, topic))

        if is_parked and not is_parked_again and not any(notice.topic == "failed" for notice in notices):
            notices.append(self._notice_about(moved_job.result(Outcome.FAILED, moved_job.summary.problem), "failed"))
        return notices

    def _notice_about(self, result: Result, topic: Topic) -> Notice:
        """Make the notice for a result, with the labels and the link of its object, which may be gone by now."""
        job = self._job
        notice = Notice.of(result, topic)
        if not notice.labels and result.uid and result.uid == job.memory.uid:
            notice.labels = job.memory.labels or {}

        # A result about the job's own target has no API version, which the event or its action then gives.
        if isinstance(result, ObjectResult):
            api_version = result.api_version
        else:
            api_version = job.event.params.get("apiVersion") or job.event.spec.api_version
        if api_version and result.name and result.uid:
            metadata = {"namespace": result.namespace, "name": result.name}
            outline = {"apiVersion": api_version, "kind": result.kind, "metadata": metadata}
            notice.link = console_link(self._ctx.policy, result.cluster, outline)
        return notice

    def _is_worth_a_notice(self, result: Result) -> bool:
        """Tell whether a result is final, and says something that people have not been told yet."""
        uid = result.uid or ""
        repeats_last_outcome = result.outcome is self._job.summary.outcome
        if result.outcome is Outcome.STUCK:
            return not repeats_last_outcome and self._note_if_new(uid, "stuck")
        if result.outcome is Outcome.FAILED and uid in self._ctx.recorder.refusals:
            return self._note_if_new(uid, "refused")
        if result.outcome is Outcome.FAILED and self._step_runs_again:
            return False
        return not (repeats_last_outcome and self._job.event.spec.periodic)

    def _note_if_new(self, uid: str, token: str) -> bool:
        """Return False if the object's record has the token. Otherwise note the token as announced, and return True."""
        record = self._records.get(uid)
        if record and token in record.told:
            return False
        self._new_tokens.setdefault(uid, []).append(token)
        return True


def _add_tokens(tokens: list[str]) -> Transition:
    def edit(record: ObjectRecord, _now: float) -> ObjectRecord:
        # If the object has been rescued in the meantime, its question is gone, and a later one must be asked anew.
        has_question = record.plan and record.plan.question
        return transitions.told(record, [token for token in tokens if has_question or not token.startswith(APPROVAL)])

    return if_recorded(edit)


def _set_promised_time(moment: float) -> Transition:
    return if_recorded(lambda record, now: transitions.announced(record, moment, now))
