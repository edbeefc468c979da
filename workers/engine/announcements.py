"""Counts a step's results, and posts the notices that follow from them.

Both go into the transaction that ends the step, so neither is lost or repeated. An object's record says which of its
notices have been posted before: a question, a refusal and being stuck are each announced once.
"""

from typing import Any

from deadhead.base.times import parse_time
from deadhead.ledger import Ledger
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.record import UNKNOWN_TERMS, ObjectRecord
from deadhead.ledger.objects.transitions import APPROVAL, Transition, if_recorded
from deadhead.ledger.queue.job import Job, Kind, Memory, State
from deadhead.ledger.queue.storage import Change
from deadhead.schema.results import Notice, Outcome, Result, Topic
from workers.engine.context import Context
from workers.engine.delivery import Posting, post_events

_TOPICS: dict[Outcome, Topic] = {Outcome.DELETED: "deleted", Outcome.FAILED: "failed", Outcome.STUCK: "stuck"}


class Announcements:
    """What one step has to tell. The engine makes it once the step's records are written."""

    def __init__(self, ledger: Ledger, ctx: Context[Any], repeats: bool) -> None:
        """`repeats` says that the step will run again, so that a failure is not its last word."""
        self._ledger = ledger
        self._ctx = ctx
        self._job = ctx.job
        self._repeats = repeats
        self._results = list(ctx.findings.results.values())
        self._is_silent = ctx.guard.dry_run or ctx.job.is_incidental
        self._told: dict[str, list[str]] = {}
        """What is announced now, of the things that are announced once, by UID."""
        guard = ctx.guard
        troubled = [result.uid for result in self._results if result.outcome in (Outcome.STUCK, Outcome.FAILED)]
        uids = [*guard.notices.questions, *(verdict.uid for verdict in guard.dry_run_verdicts), *troubled]
        self._records = ledger.objects.get_all(set(filter(None, uids)))
        self._keep_promises()

    def add_to(self, change: Change) -> None:
        """Add the counts and the notices to the transaction in which the job has been moved on."""
        results = self._ledger.totals.without_repeated_deletions(change.pipe, self._results)
        self._count(change, results)
        if self._is_silent:
            return
        notify, action = self._ctx.policy.notify, self._job.event.spec
        notices = [*self._ctx.guard.notices.given, *self._questions()]
        if notify:
            notices += self._about_results(change.job, results)
        notices = [notice.model_copy(update={"action": self._job.event.action}) for notice in notices]
        if notify and notices:
            self._ledger.outbox.post(notify, notices, change.pipe)
        # A warning that no one can see is none, so it is posted even without a `notify` section.
        events = [
            notice
            for notice in notices
            if notice.topic in action.event_reasons and notice.kind == action.kind and notice.name and notice.uid
            if (notify.events if notify else notice.topic in ("warned", "hibernated"))
        ]
        if events:
            memory = Memory(Posting(notices=events).stored())
            self._ledger.jobs.start_beside(change, Kind.SIDE_EFFECT, post_events.name, memory)

    def remember(self) -> None:
        """Call this once the notices are stored, so that a crash can repeat an announcement but not lose one."""
        verdicts = self._ctx.guard.dry_run_verdicts
        once_each = {(verdict.uid or "", f"dry-run {verdict.rule}"): verdict for verdict in verdicts}
        new = [
            verdict for (uid, token), verdict in once_each.items() if uid in self._records and self._is_news(uid, token)
        ]
        self._ledger.dry_runs.note(new, self._ctx.policy.retention.audit)
        self._ledger.objects.change({uid: _telling(tokens) for uid, tokens in self._told.items()})
        self._ctx.guard.notices.remember_announced_causes()

    def _keep_promises(self) -> None:
        """Note the time that each warning names, before anyone is told of it."""
        warnings = (notice for notice in self._ctx.guard.notices.given if notice.topic in ("warned", "hibernated"))
        times = {notice.uid: moment for notice in warnings if notice.uid and (moment := parse_time(notice.due))}
        self._ledger.objects.change({uid: _promising(moment) for uid, moment in times.items()})

    def _count(self, change: Change, results: list[Result]) -> None:
        job, totals = self._job, self._ledger.totals
        retried = change.job.progress.attempts > job.progress.attempts
        counted_elsewhere = {
            Outcome.FAILED: retried,
            Outcome.DELETING: job.progress.polls > 0,
            Outcome.STUCK: job.summary.outcome is Outcome.STUCK,
        }
        totals.count(change.pipe, job.event.action, [one for one in results if not counted_elsewhere.get(one.outcome)])
        if retried:
            totals.count_retry(change.pipe, job.event.action)

    def _questions(self) -> list[Notice]:
        """Word the questions that are new. Each command names the version of the record that it is about."""
        notices = []
        for uid, (terms, notice) in self._ctx.guard.notices.questions.items():
            record = self._records.get(uid)
            if not (record and record.plan and record.plan.question == terms):
                continue
            was_asked_by_an_earlier_release = f"{APPROVAL} {UNKNOWN_TERMS}" in record.told
            if self._is_news(uid, f"{APPROVAL} {terms}") and not was_asked_by_an_earlier_release:
                notices.append(notice.model_copy(update={"command": f"{notice.command} --version {record.version}"}))
        return notices

    def _about_results(self, after: Job, results: list[Result]) -> list[Notice]:
        is_parked = after.state is State.PARKED
        failure_is_known = is_parked and after.progress.parkings > 1
        notices = [
            Notice.of(result, topic)
            for result in results
            if (topic := _TOPICS.get(result.outcome)) and not (topic == "failed" and failure_is_known)
            if self._is_worth_a_notice(result)
        ]
        if is_parked and not failure_is_known and not any(notice.topic == "failed" for notice in notices):
            notices.append(Notice.of(after.result(Outcome.FAILED, after.summary.problem), "failed"))
        return notices

    def _is_worth_a_notice(self, result: Result) -> bool:
        uid, is_repeated = result.uid or "", result.outcome is self._job.summary.outcome
        if result.outcome is Outcome.STUCK:
            return not is_repeated and self._is_news(uid, "stuck")
        if result.outcome is Outcome.FAILED and uid in self._ctx.recorder.refusals:
            return self._is_news(uid, "refused")
        if result.outcome is Outcome.FAILED and self._repeats:
            return False
        return not (is_repeated and self._job.event.spec.periodic)

    def _is_news(self, uid: str, token: str) -> bool:
        """Tell whether this has not been announced about the object yet, and note that it is now."""
        if (record := self._records.get(uid)) and token in record.told:
            return False
        self._told.setdefault(uid, []).append(token)
        return True


def _telling(tokens: list[str]) -> Transition:
    def edit(record: ObjectRecord, _now: float) -> ObjectRecord:
        # An object that has been rescued in the meantime must be asked about anew.
        question = record.plan and record.plan.question
        return transitions.told(record, [one for one in tokens if not one.startswith(APPROVAL) or question])

    return if_recorded(edit)


def _promising(moment: float) -> Transition:
    return if_recorded(lambda record, now: transitions.announced(record, moment, now))
