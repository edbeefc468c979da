"""The Kubernetes Events and the annotation by which owners learn of an expiry, in kube-janitor's words."""

import hashlib

from deadhead.base.times import format_time
from deadhead.features.expiry.ttl.rules import BY_DATE, NOTIFIED
from deadhead.kube.objects import Obj, describe, event_about
from deadhead.safety.marks import NOTIFIED_FOR, WARNED_FOR
from deadhead.schema.results import Verdict


def notice(obj: Obj, why: Verdict, now: float, advice: str = "") -> Obj:
    """The Event for a warning or a deletion. Its name follows from what it says, so it is posted once."""
    reason = "DeleteNotification" if why.warn else "ExpiryTimeReached" if why.rule == BY_DATE else "TimeToLiveExpired"
    digest = hashlib.sha256(f"{obj['metadata']['uid']} {reason} {why.due}".encode()).hexdigest()[:20]
    outlook = f"; to be deleted at {format_time(why.due or 0)}" if why.promised_for else ""
    message = f"{describe(obj)} {why.reason}{outlook}{advice}"
    return event_about(obj, f"deadhead-{digest}", "Normal", reason, message, now, inside=why.warn)


def warned(why: Verdict) -> Obj:
    """The patch that records a warning."""
    marks = {WARNED_FOR: format_time(why.due or 0)} if why.promised_for else {NOTIFIED_FOR: format_time(why.due or 0)}
    return {"metadata": {"annotations": marks | ({NOTIFIED: "yes"} if why.rule.startswith("ttl.") else {})}}
