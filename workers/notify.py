"""Delivers notices. Each delivery is a job of its own, so it can neither hold up nor repeat a deletion."""

import os
from contextlib import suppress

from deadhead import notices
from deadhead.errors import Conflict, Transient
from deadhead.kube.objects import EVENT
from deadhead.ledger.job import EVENTS_STEP, WEBHOOK_STEP
from deadhead.notices import Notice
from deadhead.outcomes import Verdict
from deadhead.policy import Notify
from workers.chain import Next, Rest, step
from workers.news import WEBHOOK_VARIABLE
from workers.run import Run


@step(EVENTS_STEP, attempts=8, backoff="2s")
def post_events(run: Run) -> Next:
    for notice in _notices(run):
        with suppress(Conflict):
            event = notices.shoot_event(run.job.id, notice, run.now())
            run.guard.create(run.cluster, EVENT, event, Verdict(False, "notify", f"{notice.subject} {notice.topic}"))
    return Rest()


@step(WEBHOOK_STEP, attempts=12, backoff="2s")
def call_webhook(run: Run) -> Next:
    settings, action = run.policy.notify or Notify(), run.event.action
    plain = notices.plain_message(run.job.id, action, _notices(run))
    message = notices.slack_message(action, _notices(run)) if settings.format == "slack" else plain
    run.guard.announce(run.cluster, plain["summary"], _url(settings), message)
    return Rest()


def _notices(run: Run) -> list[Notice]:
    return [Notice.model_validate(each) for each in run.data["notices"]]


def _url(settings: Notify) -> str:
    if not settings.webhook_url_file:
        return os.environ.get(WEBHOOK_VARIABLE, "").strip()
    try:
        return settings.webhook_url_file.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise Transient(f"cannot read {settings.webhook_url_file}: {error.strerror}") from None
