"""Makes sure that each destination with waiting notices has a job that sends them.

Steps only put their notices into the outbox. The dispatcher calls `reconcile_routes` every second, so notices gather
for that long, and those that come together share a message. `delivery` has the step that sends them.

This module also posts the two kinds of notice that are about the whole fleet: the daily digest, and the loss of
Redis's data.
"""

from datetime import datetime
from zoneinfo import ZoneInfo

from deadhead.base.times import DAY
from deadhead.ledger import Ledger
from deadhead.ledger.continuity import LOST_REASON
from deadhead.ledger.outbox import delivery_job_id
from deadhead.ledger.queue.job import Job, JobKind, Memory, Origin, new_job
from deadhead.operations.report import report, summary
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.policy import Policy
from deadhead.schema.policy.notify import WEBHOOK, Digest, Notify
from deadhead.schema.results import Notice
from workers.engine.delivery import SendingData, send_to_route, send_to_webhook


def reconcile_routes(ledger: Ledger, policy: Policy, group: str) -> None:
    """Post the notices about the fleet that are due, and start a job for each destination that has notices.

    `group` is the caller's worker group. A command's temporary worker only sends what is waiting: its policy is not the
    fleet's, so it neither posts nor reroutes notices.
    """
    is_regular_worker = not group
    notify = policy.notify or Notify()
    destinations = policy.notify.destinations if policy.notify else {}
    if is_regular_worker and notify.digest:
        _post_digest(ledger, policy, notify, notify.digest)
    if is_regular_worker and destinations and (lost_at := ledger.continuity.lost()):
        _post_data_loss(ledger, notify, lost_at)

    for destination in ledger.outbox.in_use():
        if destination in destinations:
            ledger.jobs.ensure_started(_sending_job(policy, destination, group))
            continue
        # The plain webhook's URL comes from the environment, so another worker may have it where this one has not.
        another_worker_may_send = destination == WEBHOOK and policy.notify
        if is_regular_worker and not another_worker_may_send:
            _reroute(ledger, policy.notify, destination)


def _sending_job(policy: Policy, destination: str, group: str) -> Job:
    """Make the one job that sends a destination's notices."""
    # Every job needs an event, so this job borrows the first cluster and the first action that needs no object.
    action = next(name for name, spec in ACTIONS.items() if not spec.request)
    cluster = next(iter(policy.clusters))
    step = send_to_webhook if destination == WEBHOOK else send_to_route
    job = new_job(
        Event(action=action, cluster=cluster),
        JobKind.BACKGROUND,
        first_step=step.name,
        origin=Origin(group=group),
        memory=Memory(SendingData(destination=destination).stored(), policy=policy.digest),
    )
    job.id = delivery_job_id(destination)
    return job


def _reroute(ledger: Ledger, notify: Notify | None, destination: str) -> None:
    """Pass on the notices of a route that has been edited or removed, to whichever routes take them now."""
    orphans = ledger.outbox.take(destination, BATCH_SIZE, BATCH_SIZE)
    if notify:
        # A digest was written for its own destination, and is not passed on.
        ledger.outbox.post(notify, (orphan.notice for orphan in orphans if orphan.notice.topic != "digest"))
    ledger.outbox.settle(destination, orphans)
    ledger.controls.cancel(delivery_job_id(destination), "a change to its route")


def _post_data_loss(ledger: Ledger, notify: Notify, lost_at: float) -> None:
    """Post the notice that Redis has lost its data, unless a worker has done so for this loss."""
    announcement = f"loss-{lost_at}"
    if ledger.outbox.begin_announcing(announcement):
        notice = Notice(topic="data-lost", action="ledger", cluster="*", kind="Redis", reason=LOST_REASON)
        ledger.outbox.post(notify, [notice])
        ledger.outbox.end_announcing(announcement)


def _post_digest(ledger: Ledger, policy: Policy, notify: Notify, digest: Digest) -> None:
    """Post today's digest if its time has come, unless a worker has done so. Each of its lines is one notice."""
    now = ledger.store.now()
    local_time = datetime.fromtimestamp(now, ZoneInfo(digest.timezone))
    day = str(local_time.date())
    if local_time.strftime("%H:%M") < digest.at or not ledger.outbox.begin_announcing(day):
        return

    rows = list(report(ledger, policy, now - DAY, now + DAY))
    for destination, routes in notify.destinations.items():
        digest_routes = [route for route in routes if route.takes("digest")]
        covered_rows = [row for row in rows if any(route.covers(row) for route in digest_routes)]
        notices = (
            Notice(topic="digest", cluster="*", kind="Report", name=f"{day}.{line_number:02}", reason=line)
            for line_number, line in enumerate(summary(covered_rows, policy.prices))
        )
        ledger.outbox.post_to(destination, notices)
    ledger.outbox.end_announcing(day)
