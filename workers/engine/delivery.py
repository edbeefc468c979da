"""The steps that deliver notices, as Kubernetes Events and as messages to a route's destination.

Each delivery is a job of its own, so a destination that is down can neither hold up nor repeat a deletion.
`announcements` starts the jobs for Kubernetes Events, and `routes` starts those for messages.
"""

import hashlib
from dataclasses import replace
from functools import partial

from pydantic import Field

from deadhead.base.errors import InvalidInput, Permanent, Transient
from deadhead.base.secret_files import UnreadableFile
from deadhead.base.times import MINUTE
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import kubernetes_event_about
from deadhead.ledger.objects.transitions import Transition, delivered, if_recorded
from deadhead.ledger.outbox import WaitingNotice
from deadhead.monitoring import apprise_services, destinations, messages
from deadhead.monitoring.messages import LISTED, Content
from deadhead.schema.fields import StepData
from deadhead.schema.policy.notify import WEBHOOK, Notify, Route
from deadhead.schema.results import Notice, Verdict
from workers.engine.context import Context
from workers.engine.endings import Done, Next, RequeueAfter
from workers.engine.step import ends_if_denied, step
from workers.guard import services

MAX_COUNTED_NOTICES = 500
"""The most deletions and failures that one message of a route covers."""


class PostingData(StepData):
    """The data of a job that posts Kubernetes Events."""

    notices: list[Notice]


class SendingData(StepData):
    """The data of the job that sends one destination's messages."""

    destination: str
    taken: list[str] = Field(default=[])
    """The outbox's names for the notices of the message under way, so that a retry sends the same message."""


@step("notify.events", PostingData, backoff="2s")
@ends_if_denied
def post_events(ctx: Context[PostingData]) -> Next:
    """Create a Kubernetes Event on the object of each notice."""
    action = ctx.event.spec
    for notice in ctx.data.notices:
        metadata = notice.model_dump(include={"namespace", "name", "uid"})
        obj = {"apiVersion": action.api_version, "kind": notice.kind, "metadata": metadata}
        name = f"deadhead.{ctx.job.id}.{notice.topic}"
        event_type = "Normal" if notice.topic == "deleted" else "Warning"
        message = notice.reason + notice.advice
        event = kubernetes_event_about(obj, name, event_type, action.event_reasons[notice.topic], message, ctx.now())
        verdict = Verdict(delete=False, rule="notify", reason=f"{notice.subject} {notice.topic}")
        ctx.guard.post_event(ctx.cluster, event, verdict)
    return Done()


@step("notify.route", SendingData, attempts=12, backoff="2s")
@ends_if_denied
def send_to_route(ctx: Context[SendingData]) -> Next:
    """Send one message, and run again for as long as the destination has notices left."""
    notify = ctx.policy.notify or Notify()
    destination = ctx.data.destination
    taken = ctx.outbox.take_again(destination, ctx.data.taken) or _take_for_next_message(ctx, destination)
    routes = notify.destinations.get(destination)
    if not routes or not taken:
        ctx.outbox.settle(destination, [])
        return Done()

    # Routes that share a destination have the same URL and format. The lowest of their rate limits holds.
    url = _read_url(routes[0])
    service = apprise_services.service_at(url) if routes[0].format == "apprise" else None
    is_teams = service is not None and apprise_services.is_teams(service)
    interval = MINUTE / min(route.pace_for_teams if is_teams else route.pace for route in routes)
    if wait := ctx.outbox.wait_for_turn(url, interval):
        return RequeueAfter(wait, ctx.job.summary.problem)

    # What the service would cut off stays in the outbox, for the next message.
    notices = [waiting.notice for waiting in taken]
    action = notices[0].action if destination == WEBHOOK else ""
    content = Content(notices, action, now=ctx.now())
    if service is None:
        content = messages.fit(content, routes[0].format)
    else:
        content = messages.fit_one_post(content, partial(apprise_services.is_one_post, service))
    taken = [waiting for waiting in taken if any(waiting.notice is notice for notice in content.notices)]
    ctx.data.taken = [waiting.name for waiting in taken]
    _send_message(ctx, notify, routes[0], url, _message_id(destination, taken), content)

    # A deletion may be waiting for its warning to be delivered, so the object's record must learn of the delivery.
    warnings = [waiting.notice for waiting in taken if waiting.notice.topic == "warned"]
    ctx.objects.change(
        {warning.uid: _mark_delivered(warning, destination) for warning in warnings if warning.uid and warning.promised}
    )
    ctx.outbox.settle(destination, taken)
    ctx.data.taken = []
    return RequeueAfter(0) if destination in ctx.outbox.in_use() else Done()


send_to_webhook = replace(send_to_route, name="notify.webhook")
"""The same step for the plain webhook. It has a name of its own, so that `retries` and Flower can tell it apart."""

DELIVERY_STEPS = (post_events, send_to_route, send_to_webhook)
"""The steps that belong to no chain. Every worker registers them beside those of the chains."""


def _take_for_next_message(ctx: Context[SendingData], destination: str) -> list[WaitingNotice]:
    """Take the notices for one message, few enough that it can name each object on which a person can act."""
    taken = ctx.outbox.take(destination, LISTED, MAX_COUNTED_NOTICES)
    if destination == WEBHOOK:  # Each message to the plain webhook is about one action.
        return [waiting for waiting in taken if waiting.notice.action == taken[0].notice.action]
    return taken


def _message_id(destination: str, taken: list[WaitingNotice]) -> str:
    """Derive a message's id from its notices, so that a receiver can recognise a message that is sent twice."""
    stored = " ".join([destination, *(waiting.stored for waiting in taken)])
    return hashlib.sha256(stored.encode()).hexdigest()[:20]


def _send_message(
    ctx: Context[SendingData], notify: Notify, route: Route, url: str, message_id: str, content: Content
) -> None:
    """Render the content as one message in the route's format, and send it through the guard."""
    cluster = _job_cluster(ctx)
    match route.format:
        case "apprise":
            services.call_apprise(ctx.guard, cluster, url, notify.ca_file, *messages.apprise_message(content))
            return
        case "mail":
            services.send_mail(ctx.guard, cluster, url, notify.ca_file, message_id, *messages.text_message(content))
            return
        case "slack":
            message = messages.slack_message(content)
        case "teams":
            message = messages.teams_message(content)
        case "json":
            listed = LISTED if ctx.data.destination == WEBHOOK else len(content.notices)
            message = messages.plain_message(message_id, content.action, content.notices, listed)
    summary = messages.headline(content.action, content.notices)
    services.call_webhook(ctx.guard, cluster, summary, url, notify.ca_file, message, route.format)


def _mark_delivered(warning: Notice, destination: str) -> Transition:
    return if_recorded(lambda record, now: delivered(record, destination, warning.owner, warning.posted, now))


def _job_cluster(ctx: Context[StepData]) -> Cluster:
    """Return the cluster that the sending job has borrowed, or a placeholder if the policy no longer has it."""
    return ctx.snapshot.cluster_or_placeholder(ctx.job.cluster)


def _read_url(route: Route) -> str:
    try:
        return destinations.read_url(route)
    except UnreadableFile as error:
        raise Transient(str(error)) from None
    except InvalidInput as error:
        raise Permanent(str(error)) from None
