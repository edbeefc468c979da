"""The health of a custom resource of any kind, from what statuses have in common: conditions, and words for a state.

Each part of a status may give a finding, and the worst one decides. A status that gives none is UnKnown.
"""

import re
from collections.abc import Iterator
from typing import Any

from deadhead.features.kubevela.health.codes import HEALTHY, Code, Health, as_stated, progressing
from deadhead.kube.objects import Obj, dig

DEPTH = 3

_BAD = """
    abort aborted broken crash crashed degraded denied err error errored errors exceeded fail failed failing failure
    failures faulted invalid lost noncompliant red refused rejected stalled unavailable unhealthy unreachable
    unschedulable violations
"""
_BUSY = """
    creating deleting deploying disabled draining hibernated inactive initializing installing issuing migrating paused
    pending preparing processing progress progressing provisioning queued reconciling restarting restoring scaling
    starting stopped stopping suspended syncing terminating updating upgrading waiting warn warning yellow
"""
_GOOD = """
    accepted active admitted applied available bound complete completed compliant configured connected created deployed
    done established exists finished green healthy initialized installed ok online operational programmed provisioned
    ready reconciled resolved running stable succeeded success successful successfully synced up valid
"""
_MEANINGS = {
    word: code
    for code, words in ((Code.UNHEALTHY, _BAD), (Code.PROGRESSING, _BUSY), (Code.HEALTHY, _GOOD))
    for word in words.split()
}
_SUMMARIES = ("Ready", "Available", "Healthy", "Synced", "Succeeded")
"""Conditions that speak for the whole object."""
_UNDER_WAY = ("Reconciling", "Issuing", "Paused", "Suspended")
"""Not Progressing, which stays True on a Deployment and its imitators."""
_STATE = re.compile(r"(^(phase|state|status|health)|(Phase|State|Status|Health))$")
_COMPLAINT = re.compile(r"(last)?(error|failure)s?(message|reason|description)?", re.IGNORECASE)
_HISTORY = re.compile(r"history|previous|past|events|spec$", re.IGNORECASE)
_BOOKKEEPING = re.compile(r"generation|time|(?-i:At)$", re.IGNORECASE)
_RANKS = (Code.UNHEALTHY, Code.PROGRESSING, Code.UNKNOWN, Code.HEALTHY)


def by_convention(obj: Obj) -> Health:
    """Healthy without a status, as many kinds have none."""
    status = obj.get("status") or {}
    if not any(value or value is False for key, value in status.items() if not _BOOKKEEPING.search(key)):
        return unobserved(obj) or HEALTHY
    conditions = list(_conditions(status, DEPTH))
    ready = any((each.get("type"), str(each.get("status"))) == ("Ready", "True") for each in conditions)
    # Beside Ready, a nested state is about some detail.
    findings = [
        *filter(None, (_of_condition(each, ready) for each in conditions)),
        *_of_fields(status, 1 if ready else DEPTH),
    ]
    unreadable = Health(Code.UNKNOWN, message="its status follows no known convention")
    return unobserved(obj) or min(findings, key=lambda each: _RANKS.index(each.code), default=unreadable)


def unobserved(obj: Obj) -> Health | None:
    """A status about an older spec says nothing of this one."""
    summaries = [each for each in _conditions(obj.get("status") or {}, 1) if each.get("type") in _SUMMARIES]
    for source in (obj.get("status"), *summaries):
        seen = str(dig(source, "observedGeneration"))
        if re.fullmatch(r"-?[0-9]{1,9}", seen) and int(seen) < obj["metadata"].get("generation", 0):
            return progressing("the latest generation has not been observed")
    return None


def _meaning(text: object) -> Code | None:
    """Of `ReconcileError`, `NOT_READY` or `in progress`."""
    words = [each.lower() for each in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(text)[:100])]
    codes = {_MEANINGS[word] for word in words if word in _MEANINGS}
    if not {"not", "non", "no", "partially", "partial"}.isdisjoint(words):
        return Code.UNHEALTHY if Code.HEALTHY in codes else None
    return min(codes, key=_RANKS.index, default=None)


def _conditions(status: Any, depth: int) -> Iterator[Obj]:
    """Nested ones too, as a route has them for each gateway. Where a list is a history, its last entry counts."""
    for key, value in status.items() if isinstance(status, dict) and depth else ():
        if key == "conditions" and isinstance(value, list):
            yield from {str(each.get("type")): each for each in value if isinstance(each, dict)}.values()
        else:
            for inner in value if isinstance(value, list) else [value]:
                yield from _conditions(inner, depth - 1)


def _of_condition(condition: Obj, ready: bool) -> Health | None:
    kind, status, why = condition.get("type"), str(condition.get("status")).title(), _meaning(condition.get("reason"))
    means, code = _meaning(kind), None
    if means is Code.UNHEALTHY:
        code = {"True": Code.UNHEALTHY, "False": Code.HEALTHY}.get(status)
    elif kind in _UNDER_WAY and status == "True":
        code = Code.PROGRESSING
    elif kind == "Progressing" and why is Code.UNHEALTHY and status == "False":
        code = Code.UNHEALTHY
    elif means is Code.HEALTHY and status == "True":
        code = Code.UNHEALTHY if why is Code.UNHEALTHY and not ready else Code.HEALTHY
    elif kind in _SUMMARIES or (means is Code.HEALTHY and not ready):
        otherwise = {"False": Code.UNHEALTHY, "Unknown": Code.PROGRESSING}.get(status, Code.UNKNOWN)
        code = why if why in (Code.UNHEALTHY, Code.PROGRESSING) else otherwise
    return as_stated(code, condition) if code else None


def _of_fields(status: Obj, depth: int, top: bool = True) -> Iterator[Health]:
    for key, value in status.items() if depth else ():
        if _COMPLAINT.fullmatch(key) and value and isinstance(value, str | list):
            yield Health(Code.UNHEALTHY, message=str(value))
        elif isinstance(value, dict | list):
            past = key == "conditions" or _HISTORY.search(key)
            for inner in () if past else value if isinstance(value, list) else [value]:
                yield from _of_fields(inner, depth - 1, top=False) if isinstance(inner, dict) else ()
        elif isinstance(value, bool) and key in ("ready", "healthy", "available", "readyToUse") and top:
            yield HEALTHY if value else progressing(f"{key} is false")
        elif isinstance(value, str) and _STATE.search(key) and (code := _of_state(key, value)):
            yield Health(code, value, status.get("message") or status.get("reason"))


def _of_state(key: str, text: str) -> Code | None:
    """A good word in a sentence proves nothing."""
    code = _meaning(text)
    if text.lower() == "unknown" and key.lower().endswith("health"):
        return Code.UNKNOWN
    return None if code is Code.HEALTHY and len(text.split()) > 4 else code
