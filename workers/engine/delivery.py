"""Delivers notices. Each delivery is a job of its own, so it can neither hold up nor repeat a deletion."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from deadhead.base.errors import Conflict, Transient
from deadhead.base.times import MINUTE
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import EVENT, event_about
from deadhead.ledger.queue.job import EVENTS_STEP, ROUTE_STEP, WEBHOOK_STEP
from deadhead.monitoring.messages import LISTED, apprise_message, plain_message, slack_message
from deadhead.schema.fields import StepData
from deadhead.schema.policy.notify import Notify
from deadhead.schema.results import Notice, Verdict
from workers.engine.context import Context
from workers.engine.step import Done, Next, RequeueAfter, step
from workers.guard import services

WEBHOOK_VARIABLE = "DEADHEAD_WEBHOOK_URL"
COUNTED = 500
"""How many deletions and failures one message of a route covers."""


class Delivery(StepData):
    notices: list[Notice]
    action: str = ""
    """What the message is about, if not its job's action."""


class Sending(StepData):
    destination: str
    taken: list[str] = Field(default=[])
    """The notices of the message under way, so that a repeat is the same message."""


@step(EVENTS_STEP, Delivery, backoff="2s")
def post_events(ctx: Context[Delivery]) -> Next:
    action = ctx.event.spec
    for notice in ctx.data.notices:
        metadata = notice.model_dump(include={"namespace", "name", "uid"})
        obj = {"apiVersion": action.api_version, "kind": notice.kind, "metadata": metadata}
        name, severity = f"deadhead.{ctx.job.id}.{notice.topic}", "Normal" if notice.topic == "deleted" else "Warning"
        event = event_about(
            obj, name, severity, action.event_reasons[notice.topic], notice.reason + notice.advice, ctx.now()
        )
        with suppress(Conflict):
            ctx.guard.create(ctx.cluster, EVENT, event, Verdict(False, "notify", f"{notice.subject} {notice.topic}"))
    return Done()


@step(WEBHOOK_STEP, Delivery, attempts=12, backoff="2s")
def call_webhook(ctx: Context[Delivery]) -> Next:
    settings, action = ctx.policy.notify or Notify(), ctx.data.action or ctx.event.action
    plain = plain_message(ctx.job.id, action, ctx.data.notices)
    message = slack_message(action, ctx.data.notices) if settings.format == "slack" else plain
    url = _url(settings.webhook_url_file) if settings.webhook_url_file else os.environ.get(WEBHOOK_VARIABLE, "").strip()
    services.call_webhook(ctx.guard, _own_cluster(ctx), plain["summary"], url, settings.ca_file, message)
    return Done()


@step(ROUTE_STEP, Sending, attempts=12, backoff="2s")
def send_to_route(ctx: Context[Sending]) -> Next:
    """One message at a time, until the destination has none left. Each object that a person can act on is named."""
    settings, destination = ctx.policy.notify or Notify(), ctx.data.destination
    taken = ctx.outbox.take_again(destination, ctx.data.taken) or ctx.outbox.take(destination, LISTED, COUNTED)
    if not (routes := settings.destinations.get(destination)) or not taken:
        ctx.outbox.settle(destination, [])
        return Done()
    url, notices, form = _url(routes[0].url_file), [each.notice for each in taken], routes[0].format
    if wait := ctx.outbox.wait_for_turn(url, MINUTE / min(each.per_minute for each in routes)):
        return RequeueAfter(wait, ctx.job.problem)
    ctx.data.taken = [each.name for each in taken]
    message_id = hashlib.sha256(" ".join([destination, *(each.stored for each in taken)]).encode()).hexdigest()[:20]
    if form == "apprise":
        services.call_apprise(ctx.guard, _own_cluster(ctx), url, *apprise_message(notices))
    else:
        plain = plain_message(message_id, "", notices, len(notices))
        message = slack_message("", notices) if form == "slack" else plain
        services.call_webhook(ctx.guard, _own_cluster(ctx), plain["summary"], url, settings.ca_file, message)
    ctx.outbox.settle(destination, taken)
    ctx.data.taken = []
    return RequeueAfter(0) if destination in ctx.outbox.in_use() else Done()


DELIVERIES = (post_events, call_webhook, send_to_route)


def _own_cluster(ctx: Context[StepData]) -> Cluster:
    return ctx.snapshot.clusters.get(ctx.job.cluster) or Cluster.absent(ctx.job.cluster)


def _url(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise Transient(f"cannot read {file}: {error.strerror}") from None
