"""Delivers notices. Each delivery is a job of its own, so it can neither hold up nor repeat a deletion."""

import os
from contextlib import suppress

from deadhead.base.errors import Conflict, Transient
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import EVENT, event_about
from deadhead.ledger.queue.job import EVENTS_STEP, WEBHOOK_STEP
from deadhead.monitoring.messages import plain_message, slack_message
from deadhead.schema.fields import StepData
from deadhead.schema.policy.general import Notify
from deadhead.schema.results import Notice, Verdict
from workers.engine.context import Context
from workers.engine.step import Done, Next, step
from workers.guard import services

WEBHOOK_VARIABLE = "DEADHEAD_WEBHOOK_URL"


class Delivery(StepData):
    notices: list[Notice]
    action: str = ""
    """What the message is about, if not its job's action."""


@step(EVENTS_STEP, Delivery, backoff="2s")
def post_events(ctx: Context[Delivery]) -> Next:
    action = ctx.event.spec
    for notice in ctx.data.notices:
        metadata = notice.model_dump(include={"namespace", "name", "uid"})
        obj = {"apiVersion": action.api_version, "kind": notice.kind, "metadata": metadata}
        name, severity = f"deadhead.{ctx.job.id}.{notice.topic}", "Normal" if notice.topic == "deleted" else "Warning"
        event = event_about(obj, name, severity, action.event_reasons[notice.topic], notice.reason, ctx.now())
        with suppress(Conflict):
            ctx.guard.create(ctx.cluster, EVENT, event, Verdict(False, "notify", f"{notice.subject} {notice.topic}"))
    return Done()


@step(WEBHOOK_STEP, Delivery, attempts=12, backoff="2s")
def call_webhook(ctx: Context[Delivery]) -> Next:
    settings, action = ctx.policy.notify or Notify(), ctx.data.action or ctx.event.action
    plain = plain_message(ctx.job.id, action, ctx.data.notices)
    message = slack_message(action, ctx.data.notices) if settings.format == "slack" else plain
    cluster = ctx.snapshot.clusters.get(ctx.job.cluster) or Cluster.absent(ctx.job.cluster)
    services.call_webhook(ctx.guard, cluster, plain["summary"], _url(settings), settings.ca_file, message)
    return Done()


DELIVERIES = (post_events, call_webhook)


def _url(settings: Notify) -> str:
    if not settings.webhook_url_file:
        return os.environ.get(WEBHOOK_VARIABLE, "").strip()
    try:
        return settings.webhook_url_file.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise Transient(f"cannot read {settings.webhook_url_file}: {error.strerror}") from None
