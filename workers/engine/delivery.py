"""Delivers notices. Each delivery is a job of its own, so it can neither hold up nor repeat a deletion."""

import hashlib
import os
from contextlib import suppress
from dataclasses import replace

from pydantic import Field

from deadhead.base.errors import Conflict, Transient
from deadhead.base.times import MINUTE
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import EVENT, event_about
from deadhead.ledger.objects.transitions import Transition, delivered, if_recorded
from deadhead.ledger.outbox import Waiting
from deadhead.monitoring.messages import LISTED, apprise_message, plain_message, slack_message
from deadhead.schema.fields import StepData
from deadhead.schema.policy.notify import WEBHOOK, WEBHOOK_VARIABLE, Notify, Route
from deadhead.schema.results import Notice, Verdict
from workers.engine.context import Context
from workers.engine.endings import Done, Next, RequeueAfter
from workers.engine.step import ends_if_denied, step
from workers.guard import services

COUNTED = 500
"""How many deletions and failures one message of a route covers."""


class Posting(StepData):
    notices: list[Notice]


class Sending(StepData):
    destination: str
    taken: list[str] = Field(default=[])
    """The notices of the message under way, so that a repeat is the same message."""


@step("notify.events", Posting, backoff="2s")
@ends_if_denied
def post_events(ctx: Context[Posting]) -> Next:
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


@step("notify.route", Sending, attempts=12, backoff="2s")
@ends_if_denied
def send_to_route(ctx: Context[Sending]) -> Next:
    """Send one message at a time, until the destination has no notice left."""
    settings, destination = ctx.policy.notify or Notify(), ctx.data.destination
    taken = ctx.outbox.take_again(destination, ctx.data.taken) or _next_message(ctx, destination)
    if not (routes := settings.destinations.get(destination)) or not taken:
        ctx.outbox.settle(destination, [])
        return Done()
    url, form = _url(routes[0]), routes[0].format
    if wait := ctx.outbox.wait_for_turn(url, MINUTE / min(route.per_minute for route in routes)):
        return RequeueAfter(wait, ctx.job.summary.problem)

    ctx.data.taken = [waiting.name for waiting in taken]
    notices = [waiting.notice for waiting in taken]
    if form == "apprise":
        services.call_apprise(ctx.guard, _own_cluster(ctx), url, *apprise_message(notices))
    else:
        message_id = hashlib.sha256(" ".join([destination, *(waiting.stored for waiting in taken)]).encode())
        action, listed = (notices[0].action, LISTED) if destination == WEBHOOK else ("", len(notices))
        plain = plain_message(message_id.hexdigest()[:20], action, notices, listed)
        message = slack_message(action, notices) if form == "slack" else plain
        services.call_webhook(ctx.guard, _own_cluster(ctx), plain["summary"], url, settings.ca_file, message)

    warnings = [notice for notice in notices if notice.topic == "warned"]
    ctx.objects.change(
        {notice.uid: _delivery(notice, destination) for notice in warnings if notice.uid and notice.promised}
    )
    ctx.outbox.settle(destination, taken)
    ctx.data.taken = []
    return RequeueAfter(0) if destination in ctx.outbox.in_use() else Done()


send_to_webhook = replace(send_to_route, name="notify.webhook")
"""The plain webhook's route has a step name of its own, so that `retries` and Flower can tell it apart."""

DELIVERIES = (post_events, send_to_route, send_to_webhook)


def _next_message(ctx: Context[Sending], destination: str) -> list[Waiting]:
    """Take the notices for one message. It names each object that a person can act on."""
    taken = ctx.outbox.take(destination, LISTED, COUNTED)
    if destination == WEBHOOK:  # Each of its messages is about one action.
        return [waiting for waiting in taken if waiting.notice.action == taken[0].notice.action]
    return taken


def _delivery(warning: Notice, destination: str) -> Transition:
    return if_recorded(lambda record, now: delivered(record, destination, warning.owner, warning.posted, now))


def _own_cluster(ctx: Context[StepData]) -> Cluster:
    return ctx.snapshot.clusters.get(ctx.job.cluster) or Cluster.absent(ctx.job.cluster)


def _url(route: Route) -> str:
    if not (file := route.url_file):  # Only the plain webhook can do without a file.
        return os.environ.get(WEBHOOK_VARIABLE, "").strip()
    try:
        return file.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise Transient(f"cannot read {file}: {error.strerror}") from None
