"""Sees to it that each destination with notices has a job to send them, and posts the notices about the whole fleet."""

from datetime import datetime
from zoneinfo import ZoneInfo

from deadhead.base.times import DAY
from deadhead.ledger import Ledger
from deadhead.ledger.continuity import LOST_REASON
from deadhead.ledger.outbox import sender_of
from deadhead.ledger.queue.job import Job, Kind, Memory, Origin, new_job
from deadhead.operations.report import report, summary
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.policy import Policy
from deadhead.schema.policy.notify import WEBHOOK, Digest, Notify
from deadhead.schema.results import Notice
from workers.engine.delivery import Sending, send_to_route, send_to_webhook


def tend_routes(ledger: Ledger, policy: Policy, group: str) -> None:
    """Run every second, which is also how long notices gather. A command's worker sends, and decides nothing."""
    notify = policy.notify or Notify()
    destinations = policy.notify.destinations if policy.notify else {}
    if notify.digest and not group:
        _post_digest(ledger, policy, notify, notify.digest)
    if destinations and not group and (since := ledger.continuity.lost()):
        _post_loss(ledger, notify, since)
    for destination in ledger.outbox.in_use():
        if destination in destinations:
            ledger.jobs.keep_going(_sending_job(policy, destination, group))
        elif not group and not (destination == WEBHOOK and policy.notify):  # Another worker may have that URL.
            _reroute(ledger, policy.notify, destination)


def _sending_job(policy: Policy, destination: str, group: str) -> Job:
    # Every job needs an event, so this one borrows the first action that needs no object.
    action = next(name for name, spec in ACTIONS.items() if not spec.request)
    job = new_job(
        Event(action=action, cluster=next(iter(policy.clusters))),
        Kind.BACKGROUND,
        first_step=(send_to_webhook if destination == WEBHOOK else send_to_route).name,
        origin=Origin(group=group),
        memory=Memory(Sending(destination=destination).stored(), policy=policy.digest),
    )
    job.id = sender_of(destination)
    return job


def _reroute(ledger: Ledger, notify: Notify | None, destination: str) -> None:
    """Pass on the notices of a route that has been edited or removed, to whichever routes take them now."""
    orphans = ledger.outbox.take(destination, BATCH_SIZE, BATCH_SIZE)
    if notify:
        ledger.outbox.post(notify, (orphan.notice for orphan in orphans if orphan.notice.topic != "digest"))
    ledger.outbox.settle(destination, orphans)
    ledger.controls.cancel(sender_of(destination), "a change to its route")


def _post_loss(ledger: Ledger, notify: Notify, since: float) -> None:
    if ledger.outbox.begin_announcing(loss := f"loss-{since}"):
        notice = Notice(topic="data-lost", action="ledger", cluster="*", kind="Redis", reason=LOST_REASON)
        ledger.outbox.post(notify, [notice])
        ledger.outbox.end_announcing(loss)


def _post_digest(ledger: Ledger, policy: Policy, notify: Notify, digest: Digest) -> None:
    now = ledger.store.now()
    local = datetime.fromtimestamp(now, ZoneInfo(digest.timezone))
    day = str(local.date())
    if local.strftime("%H:%M") < digest.at or not ledger.outbox.begin_announcing(day):
        return
    rows = list(report(ledger, policy, now - DAY, now + DAY))
    for destination, routes in notify.destinations.items():
        takers = [route for route in routes if route.takes("digest")]
        lines = summary([row for row in rows if any(route.covers(row) for route in takers)])
        notices = (
            Notice(topic="digest", cluster="*", kind="Report", name=f"{day}.{place:02}", reason=line)
            for place, line in enumerate(lines)
        )
        ledger.outbox.post_to(destination, notices)
    ledger.outbox.end_announcing(day)
