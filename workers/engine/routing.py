"""Sees to it that each destination with notices has a job to send them, and posts the daily digest."""

from datetime import datetime
from zoneinfo import ZoneInfo

from deadhead.base.times import DAY
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import ROUTE_STEP, route_job_id
from deadhead.operations.report import report, summary
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.policy import Policy
from deadhead.schema.policy.notify import Digest, Notify, Route
from deadhead.schema.results import Notice
from workers.engine.delivery import Sending
from workers.engine.notifications import message_job


def tend_routes(ledger: Ledger, policy: Policy, group: str) -> None:
    """Every second, which is also how long notices gather. A command's worker sends, and decides nothing."""
    notify = policy.notify or Notify()
    if notify.digest and not group:
        _post_digest(ledger, policy, notify, notify.digest)
    for destination in ledger.outbox.in_use():
        if destination in notify.destinations:
            job = message_job(policy, ROUTE_STEP, Sending(destination=destination))
            own = {"id": route_job_id(destination), "group": group, "policy": policy.digest}
            ledger.jobs.keep_going(job.model_copy(update=own))
        elif not group:  # Its route has been edited or removed.
            orphans = ledger.outbox.take(destination, BATCH_SIZE, BATCH_SIZE)
            ledger.outbox.post(notify, (each.notice for each in orphans if each.notice.topic != "digest"))
            ledger.outbox.settle(destination, orphans, delivered=False)
            ledger.controls.cancel(route_job_id(destination), "a change to its route")


def _post_digest(ledger: Ledger, policy: Policy, notify: Notify, digest: Digest) -> None:
    local = datetime.fromtimestamp(now := ledger.store.now(), ZoneInfo(digest.timezone))
    if local.strftime("%H:%M") < digest.at or not ledger.outbox.begin_digest(day := str(local.date())):
        return
    rows = list(report(ledger, policy, now - DAY, now + DAY))
    for destination, routes in notify.destinations.items():
        takers: list[Route] = [each for each in routes if each.takes("digest")]
        lines = summary([row for row in rows if any(each.covers(row) for each in takers)])
        notices = (
            Notice(topic="digest", cluster="*", kind="Report", name=f"{day}.{place:02}", reason=line)
            for place, line in enumerate(lines)
        )
        ledger.outbox.post_to(destination, notices)
    ledger.outbox.end_digest(day)
