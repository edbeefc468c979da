"""The Kubernetes Events and the annotation by which kube-janitor's users learn of an expiry."""

import hashlib

from deadhead.kube.objects import EVENT, Obj, describe
from deadhead.outcomes import Verdict
from deadhead.text import shorten
from deadhead.times import format_time
from deadhead.ttl.rules import BY_DATE, NOTIFIED, NOTIFIED_FOR, WARN

_REASONS = {WARN: "DeleteNotification", BY_DATE: "ExpiryTimeReached"}


def notice(obj: Obj, why: Verdict, now: float) -> Obj:
    """The Event for a warning or a deletion. Its name follows from what it says, so it is posted once."""
    metadata, reason = obj["metadata"], _REASONS.get(why.rule, "TimeToLiveExpired")
    digest = hashlib.sha256(f"{metadata['uid']} {reason} {why.due}".encode()).hexdigest()[:20]
    about = {name: metadata[name] for name in ("namespace", "name", "uid") if name in metadata}
    return {
        "apiVersion": EVENT.api_version,
        "kind": EVENT.kind,
        "metadata": {"namespace": metadata.get("namespace", "default"), "name": f"deadhead-{digest}"},
        "involvedObject": {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **about},
        "type": "Normal",
        "reason": reason,
        "message": shorten(f"{describe(obj)} {why.reason}"),
        "source": {"component": "deadhead"},
        "count": 1,
        "firstTimestamp": format_time(now),
        "lastTimestamp": format_time(now),
    }


def warned(why: Verdict) -> Obj:
    """The patch that records a warning."""
    return {"metadata": {"annotations": {NOTIFIED: "yes", NOTIFIED_FOR: format_time(why.due or 0)}}}
