"""The Kubernetes Events and the annotations by which owners learn of an expiry, in kube-janitor's words."""

import hashlib

from deadhead.base.times import format_time
from deadhead.features.expiry.ttl.rules import BY_DATE, NOTIFIED
from deadhead.kube.mark_keys import NOTIFIED_FOR, WARNED_FOR
from deadhead.kube.objects import Obj, describe, kubernetes_event_about
from deadhead.schema.results import Verdict


def kubernetes_event(obj: Obj, verdict: Verdict, now: float, advice: str = "") -> Obj:
    """Build the Kubernetes Event for a warning or a deletion. `advice` is added to the end of its message.

    The Event's name is a hash of the object, the reason and the time. So a step that runs twice gets a Conflict, and
    does not post the Event again. A `warnFor` warning that is tried again names a later time, and so gets a new Event.
    """
    reason = _event_reason(verdict)
    digest = hashlib.sha256(f"{obj['metadata']['uid']} {reason} {verdict.due}".encode()).hexdigest()[:20]
    message = f"{describe(obj)} {verdict.reason}"
    if verdict.warned_expiry:
        message += f"; to be deleted at {format_time(verdict.due or 0)}"
    # A Namespace's warning is posted inside it, where its owner looks. The Event of its deletion would go with it.
    return kubernetes_event_about(
        obj, f"deadhead-{digest}", "Normal", reason, message + advice, now, in_own_namespace=verdict.warn_now
    )


def _event_reason(verdict: Verdict) -> str:
    if verdict.warn_now:
        return "DeleteNotification"
    if verdict.rule == BY_DATE:
        return "ExpiryTimeReached"
    return "TimeToLiveExpired"


def warning_patch(verdict: Verdict) -> Obj:
    """Build the patch that notes on an object which time its owner was warned of."""
    key = WARNED_FOR if verdict.warned_expiry else NOTIFIED_FOR
    annotations = {key: format_time(verdict.due or 0)}
    if verdict.rule.startswith("ttl."):
        annotations[NOTIFIED] = "yes"
    return {"metadata": {"annotations": annotations}}
