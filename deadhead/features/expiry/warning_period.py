"""Delays a verdict until the object's owner has had the warning that the policy promises.

There are two promises. With `warnFor`, nothing goes until its warning has stood that long. The warning has a clock in
the object's record, with a note of the expiry that it was about. And once a warning has named a time, which is written
on the object, nothing goes before that time, even if the rule's time has since moved forward.

Nothing here gives the warning: the step `expire.warn` does, and starts its clock. `once_warned` stops the clock of a
warning that has lapsed.
"""

import math
from dataclasses import replace

from deadhead.base.times import format_time
from deadhead.fleet.clocks import WARNINGS, Clocks
from deadhead.kube.objects import Obj
from deadhead.safety.marks import announced_time
from deadhead.safety.protection import EXPIRE, protection_of
from deadhead.schema.policy import Policy
from deadhead.schema.results import Verdict


def once_warned(verdict: Verdict | None, obj: Obj, policy: Policy, clocks: Clocks, now: float) -> Verdict | None:
    """Adjust a verdict so that it asks for the warning in time, and deletes only once that has stood for `warnFor`.

    A warning counts only for the expiry that it named. It lapses when the object has no expiry or is protected.
    """
    # An early deletion skips the warning. For a blocked object, nothing has shown that the warning has lapsed.
    if verdict and (verdict.early or verdict.blocker):
        return verdict
    if not (verdict and verdict.warn_for and verdict.deadline) or protection_of(policy, EXPIRE, obj, now, verdict.rule):
        clocks.stop(WARNINGS, obj)
        return verdict
    expiry = verdict.deadline

    # The owner has been warned of this expiry.
    warning = clocks.read(WARNINGS, obj)
    if warning and warning.about == format_time(expiry):
        deadline = max(expiry, warning.since + verdict.warn_for)
        if now >= deadline:
            return verdict
        outlook = f"warned at {format_time(warning.since)}, and to be deleted at {format_time(deadline)}"
        reason = f"{verdict.reason}; {outlook}"
        return replace(verdict, delete=False, reason=reason, due=verdict.due or deadline, deadline=deadline)

    # It is too early for the warning.
    warn_at = expiry - verdict.warn_for
    if now < warn_at:
        if verdict.warn_now:  # `ttl.deleteNotification` asks for a warning of its own.
            return verdict
        return replace(verdict, due=min(warn_at, verdict.due or math.inf))

    # The warning is due. If it is late, the deletion moves back.
    deadline = max(now + verdict.warn_for, announced_time(obj))
    outlook = f"it is warned; to be deleted at {format_time(deadline)}"
    return replace(
        verdict, warn_now=True, pending_stages=outlook, due=deadline, deadline=deadline, warned_expiry=expiry
    )


def no_sooner_than_announced(verdict: Verdict, obj: Obj, now: float) -> Verdict:
    """Move a deadline back to the time that the object's owner has been told, and ask for no warning of the earlier."""
    announced = announced_time(obj)
    if verdict.early or not verdict.deadline or announced <= max(now, verdict.deadline):
        return verdict
    reason = f"{verdict.reason}; its deletion was announced for {format_time(announced)}"
    due = announced if verdict.warn_now or not verdict.due else min(verdict.due, announced)
    return replace(verdict, delete=False, warn_now=False, reason=reason, due=due, deadline=announced)
