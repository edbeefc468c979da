"""Gathers what a pass has to announce, so that a batch makes one summary however many steps it takes."""

import os
from typing import Any

from deadhead.ledger.job import EVENTS_STEP, WEBHOOK_STEP, Job, State
from deadhead.ledger.records import LIFETIME
from deadhead.notices import Notice, Topic
from deadhead.outcomes import Outcome
from deadhead.policy import Policy
from workers.run import Run

WEBHOOK_VARIABLE = "DEADHEAD_WEBHOOK_URL"
POLLS_BEFORE_NEWS = 5
"""News waits this many looks, some three seconds, for objects that are slow to go."""

_TOPICS: dict[Outcome, Topic] = {Outcome.DELETED: "deleted", Outcome.FAILED: "failed", Outcome.STUCK: "stuck"}


def gather(run: Run) -> None:
    """Adds this step's news to the job's. A later result about an object replaces an earlier one."""
    job = run.job
    if run.guard.dry_run or job.delivers_news:
        return
    for notice in run.guard.notices:
        job.news[f"{notice.topic} {notice.subject}"] = notice
    for subject, result in run.findings.results.items() if run.policy.notify else ():
        job.news.pop(subject, None)
        # What is stuck is looked at again and again, and is news only the first time.
        if result.outcome is Outcome.STUCK and (
            job.outcome is Outcome.STUCK or run.ledger.shelves.stuck.get(result.uid or subject)
        ):
            continue
        # So is a failure that comes back each period.
        if job.event.spec.periodic and result.outcome is job.outcome:
            continue
        if topic := _TOPICS.get(result.outcome):
            job.news[subject] = Notice.about(result, topic)


def remember(run: Run) -> None:
    """Once the news is stored, so that a crash can repeat an announcement but not lose one."""
    for subject, result in run.findings.results.items() if run.policy.notify and not run.guard.dry_run else ():
        if result.outcome is Outcome.STUCK:
            run.ledger.shelves.stuck.put(result.uid or subject, True, LIFETIME)


def deliveries(policy: Policy, job: Job) -> list[tuple[str, dict[str, Any]]]:
    """Once the pass has ended: the step and data of each job that is to deliver its news."""
    if job.state.active and job.polls < POLLS_BEFORE_NEWS:
        return []
    notices, job.news = list(job.news.values()), {}
    if job.state is State.PARKED:
        if job.parkings > 1:  # Its failure has been announced.
            notices = [each for each in notices if each.topic != "failed"]
        elif _announces_failures(policy, job) and not any(each.topic == "failed" for each in notices):
            notices.append(Notice.about(job.result(Outcome.FAILED, job.problem), "failed"))
    # A warning that no one can see is none, so it is posted even without a `notify` section.
    posted = [
        each
        for each in notices
        if each.on_a_shoot and (policy.notify.events if policy.notify else each.topic in ("warned", "hibernated"))
    ]
    hooked = (
        notices
        if notices and policy.notify and (policy.notify.webhook_url_file or os.environ.get(WEBHOOK_VARIABLE))
        else []
    )
    return [
        (step, {"notices": [each.model_dump() for each in chosen]})
        for step, chosen in ((EVENTS_STEP, posted), (WEBHOOK_STEP, hooked))
        if chosen
    ]


def _announces_failures(policy: Policy, job: Job) -> bool:
    real = policy.enforcing and not job.event.dry_run
    return bool(policy.notify) and real and not job.delivers_news
