"""Gathers what a pass has to announce, so that a batch makes one summary however many steps it takes."""

import os
from typing import Any

from deadhead.ledger import Ledger
from deadhead.ledger.continuity import LOST_REASON
from deadhead.ledger.queue.job import EVENTS_STEP, WEBHOOK_STEP, Job, State, new_job
from deadhead.ledger.queue.storage import LIFETIME
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.fields import StepData
from deadhead.schema.policy import Policy
from deadhead.schema.results import Notice, Outcome, Topic
from workers.engine.context import Context
from workers.engine.delivery import WEBHOOK_VARIABLE, Delivery

POLLS_BEFORE_DELIVERY = 5
"""Notices wait this many looks, some three seconds, for objects that are slow to go."""

_TOPICS: dict[Outcome, Topic] = {Outcome.DELETED: "deleted", Outcome.FAILED: "failed", Outcome.STUCK: "stuck"}


def gather(ctx: Context[Any]) -> None:
    """Adds this step's notices to the job's. A later result about an object replaces an earlier one."""
    job = ctx.job
    if ctx.guard.dry_run or job.is_delivery:
        return
    for notice in ctx.guard.notices.given:
        job.notices[f"{notice.topic} {notice.subject}"] = notice
    for subject, result in ctx.findings.results.items() if ctx.policy.notify else ():
        job.notices.pop(subject, None)
        # What is stuck, and a failure that comes back each period, are announced only the first time.
        if result.outcome is job.outcome and (job.event.spec.periodic or result.outcome is Outcome.STUCK):
            continue
        if result.outcome is Outcome.STUCK and ctx.blobs.stuck.get(result.uid or subject):
            continue
        if topic := _TOPICS.get(result.outcome):
            job.notices[subject] = Notice.of(result, topic)


def remember(ctx: Context[Any]) -> None:
    """Call once the notices are stored, so that a crash can repeat an announcement but not lose one."""
    for subject, result in ctx.findings.results.items() if ctx.policy.notify and not ctx.guard.dry_run else ():
        if result.outcome is Outcome.STUCK:
            ctx.blobs.stuck.put(result.uid or subject, True, LIFETIME)
    gone = [each.uid for each in ctx.findings.results.values() if each.uid and each.outcome is Outcome.DELETED]
    if gone and ctx.policy.notify and ctx.policy.notify.warns:
        ctx.outbox.drop_receipt(*gone)
    ctx.guard.notices.remember_announcements()


def deliveries(ledger: Ledger, policy: Policy, job: Job) -> list[tuple[str, dict[str, Any]]]:
    """Once the pass has ended or drags on: the step and data of each job that is to deliver its notices."""
    if job.state.active and job.polls < POLLS_BEFORE_DELIVERY:
        return []
    notices, job.notices, notify, action = list(job.notices.values()), {}, policy.notify, job.event.spec
    if job.state is State.PARKED:
        real = not (policy.why_dry_run(job.cluster, action.section) or job.event.dry_run or job.is_delivery)
        if job.parkings > 1:  # Its failure has been announced.
            notices = [each for each in notices if each.topic != "failed"]
        elif notify and real and not any(each.topic == "failed" for each in notices):
            notices.append(Notice.of(job.result(Outcome.FAILED, job.problem), "failed"))
    # A warning that no one can see is none, so it is posted even without a `notify` section.
    posted = [
        each
        for each in notices
        if each.topic in action.event_reasons and each.kind == action.kind and each.name and each.uid
        if (notify.events if notify else each.topic in ("warned", "hibernated"))
    ]
    if notify:  # Before the job is stored, so that a crash can repeat a message but not lose one.
        ledger.outbox.post(notify, notices)
    hooked = notices if _has_a_webhook(policy) else []
    shares = ((EVENTS_STEP, posted), (WEBHOOK_STEP, hooked))
    return [(step, Delivery(notices=share).stored()) for step, share in shares if share]


def announce_lost_data(ledger: Ledger, policy: Policy, since: float) -> None:
    notices = [Notice(topic="data-lost", cluster="*", kind="Redis", reason=LOST_REASON)]
    if _has_a_webhook(policy):
        job = message_job(policy, WEBHOOK_STEP, Delivery(notices=notices, action="ledger"), str(since))
        ledger.jobs.start_once(job, "deadhead")
    if policy.notify and policy.routes and not ledger.blobs.stuck.get(mark := f"ledger-{since}"):
        ledger.outbox.post(policy.notify, notices)
        ledger.blobs.stuck.put(mark, True, LIFETIME)


def message_job(policy: Policy, step: str, data: StepData, salt: str = "") -> Job:
    """One that comes from no other. Every job needs an action, so it borrows the first that needs no object."""
    action = next(name for name, each in ACTIONS.items() if not each.request)
    return new_job(Event(action=action, cluster=next(iter(policy.clusters))), salt, start=step, data=data.stored())


def _has_a_webhook(policy: Policy) -> bool:
    return bool(policy.notify and (policy.notify.webhook_url_file or os.environ.get(WEBHOOK_VARIABLE)))
