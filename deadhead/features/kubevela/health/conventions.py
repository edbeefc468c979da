"""Judges a custom resource of any kind, by what most statuses have in common.

Two parts of a status are read: its conditions, and its fields with names such as `phase` or `state`. A condition's
type and reason, and such a field's value, are split into words. Three lists say whether a word means bad, busy or good.

Each condition and field may give a finding, and the worst finding decides. A status that gives none is UnKnown.
"""

import re
from collections.abc import Iterator
from typing import Any

from deadhead.features.kubevela.health.codes import HEALTHY, Health, HealthCode, progressing, with_reason_from
from deadhead.kube.objects import Obj, dig

DEPTH = 3
"""How many levels of a status are searched."""

_BAD_WORDS = """
    abort aborted broken crash crashed degraded denied err error errored errors exceeded fail failed failing failure
    failures faulted invalid lost noncompliant red refused rejected stalled unavailable unhealthy unreachable
    unschedulable violations
"""
_BUSY_WORDS = """
    creating deleting deploying disabled draining hibernated inactive initializing installing issuing migrating paused
    pending preparing processing progress progressing provisioning queued reconciling restarting restoring scaling
    starting stopped stopping suspended syncing terminating updating upgrading waiting warn warning yellow
"""
_GOOD_WORDS = """
    accepted active admitted applied available bound complete completed compliant configured connected created deployed
    done established exists finished green healthy initialized installed ok online operational programmed provisioned
    ready reconciled resolved running stable succeeded success successful successfully synced up valid
"""
_CODE_OF_WORD = {
    **dict.fromkeys(_BAD_WORDS.split(), HealthCode.UNHEALTHY),
    **dict.fromkeys(_BUSY_WORDS.split(), HealthCode.PROGRESSING),
    **dict.fromkeys(_GOOD_WORDS.split(), HealthCode.HEALTHY),
}
_NEGATIONS = frozenset(("not", "non", "no", "partially", "partial"))
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
"""Matches one word of `CamelCase`, `UPPER_CASE` or plain text."""
_LONGEST_TEXT = 100
"""The most characters of a text that are searched for words."""
_MOST_WORDS_IN_A_STATE = 4
"""A value with more words than this is a sentence."""

_SUMMARY_CONDITIONS = ("Ready", "Available", "Healthy", "Synced", "Succeeded")
"""The conditions that speak for the whole object."""
_BUSY_CONDITIONS = ("Reconciling", "Issuing", "Paused", "Suspended")
"""The conditions that are True during some work. Progressing is not one, as it stays True on a Deployment."""

_STATE_FIELD = re.compile(r"(^(phase|state|status|health)|(Phase|State|Status|Health))$")
_READINESS_FIELDS = ("ready", "healthy", "available", "readyToUse")
_ERROR_FIELD = re.compile(r"(last)?(error|failure)s?(message|reason|description)?", re.IGNORECASE)
_HISTORY_FIELD = re.compile(r"history|previous|past|events|spec$", re.IGNORECASE)
"""Matches the fields that tell of the past, or repeat the spec."""
_BOOKKEEPING_FIELD = re.compile(r"generation|time|(?-i:At)$", re.IGNORECASE)
"""Matches generations and timestamps, which say nothing about health."""

_PRECEDENCE = (HealthCode.UNHEALTHY, HealthCode.PROGRESSING, HealthCode.UNKNOWN, HealthCode.HEALTHY)
"""Among one object's findings, the one whose code comes first here decides."""


def by_convention(obj: Obj) -> Health:
    """Judge an object by its status. An object without a status is healthy, as many kinds never have one."""
    status = obj.get("status") or {}
    has_content = any(value or value is False for key, value in status.items() if not _BOOKKEEPING_FIELD.search(key))
    if not has_content:
        return progressing_if_unobserved(obj) or HEALTHY

    conditions = list(_find_conditions(status, DEPTH))
    is_ready = any(entry.get("type") == "Ready" and str(entry.get("status")) == "True" for entry in conditions)
    findings = []
    for entry in conditions:
        if code := _code_of_condition(entry, is_ready):
            findings.append(with_reason_from(code, entry))
    # If the object says that it is Ready, a nested state is only about some detail.
    findings += _findings_in_fields(status, depth=1 if is_ready else DEPTH)

    if unobserved := progressing_if_unobserved(obj):
        return unobserved
    if not findings:
        return Health(HealthCode.UNKNOWN, message="its status follows no known convention")
    return min(findings, key=lambda finding: _PRECEDENCE.index(finding.code))


def progressing_if_unobserved(obj: Obj) -> Health | None:
    """Return Progressing if the status, or a summary condition, is about an older generation of the spec."""
    top_conditions = _find_conditions(obj.get("status") or {}, depth=1)
    summaries = [entry for entry in top_conditions if entry.get("type") in _SUMMARY_CONDITIONS]
    for source in (obj.get("status"), *summaries):
        # Some controllers write the number as a string, and some write a hash in its place.
        observed = str(dig(source, "observedGeneration"))
        if re.fullmatch(r"-?[0-9]{1,9}", observed) and int(observed) < obj["metadata"].get("generation", 0):
            return progressing("the latest generation has not been observed")
    return None


def _code_of_text(text: object) -> HealthCode | None:
    """Tell what text such as `ReconcileError`, `NOT_READY` or `in progress` means, if any of its words is known."""
    words = [word.lower() for word in _WORD.findall(str(text)[:_LONGEST_TEXT])]
    codes = {_CODE_OF_WORD[word] for word in words if word in _CODE_OF_WORD}
    if not _NEGATIONS.isdisjoint(words):
        # "Not ready" is bad, but "no errors" proves nothing.
        return HealthCode.UNHEALTHY if HealthCode.HEALTHY in codes else None
    return min(codes, key=_PRECEDENCE.index, default=None)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _find_conditions(status: Any, depth: int) -> Iterator[Obj]:
    """Yield the conditions in a status, with the nested ones. An HTTPRoute, for one, has them for each gateway."""
    if not isinstance(status, dict) or not depth:
        return
    for key, value in status.items():
        if key == "conditions" and isinstance(value, list):
            # Some controllers append conditions as a history, so only the last one of each type counts.
            last_by_type = {str(entry.get("type")): entry for entry in value if isinstance(entry, dict)}
            yield from last_by_type.values()
        else:
            for nested in _as_list(value):
                yield from _find_conditions(nested, depth - 1)


def _code_of_condition(condition: Obj, is_ready: bool) -> HealthCode | None:
    """Tell what one condition says about the object, if anything. `is_ready` means that its Ready condition is True."""
    condition_type = condition.get("type")
    status = str(condition.get("status")).title()
    type_code = _code_of_text(condition_type)
    reason_code = _code_of_text(condition.get("reason"))

    # A condition such as Degraded or Stalled is bad when it is True.
    if type_code is HealthCode.UNHEALTHY:
        return {"True": HealthCode.UNHEALTHY, "False": HealthCode.HEALTHY}.get(status)
    if condition_type in _BUSY_CONDITIONS and status == "True":
        return HealthCode.PROGRESSING
    # This is how a Deployment, and each kind that imitates it, reports that its deadline has passed.
    if condition_type == "Progressing" and reason_code is HealthCode.UNHEALTHY and status == "False":
        return HealthCode.UNHEALTHY
    # A good condition can be True for a bad reason, as Complete is for the reason Failed.
    if type_code is HealthCode.HEALTHY and status == "True":
        return HealthCode.UNHEALTHY if reason_code is HealthCode.UNHEALTHY and not is_ready else HealthCode.HEALTHY

    # A good condition that is not True always counts if it is a summary. Any other counts only if Ready is not True.
    if condition_type in _SUMMARY_CONDITIONS or (type_code is HealthCode.HEALTHY and not is_ready):
        if reason_code in (HealthCode.UNHEALTHY, HealthCode.PROGRESSING):
            return reason_code
        return {"False": HealthCode.UNHEALTHY, "Unknown": HealthCode.PROGRESSING}.get(status, HealthCode.UNKNOWN)
    return None


def _findings_in_fields(status: Obj, depth: int, is_top_level: bool = True) -> Iterator[Health]:
    """Yield what the fields other than conditions say, down to `depth` levels."""
    if not depth:
        return
    for key, value in status.items():
        if _ERROR_FIELD.fullmatch(key) and value and isinstance(value, str | list):
            yield Health(HealthCode.UNHEALTHY, message=str(value))
        elif isinstance(value, dict | list):
            if key == "conditions" or _HISTORY_FIELD.search(key):
                continue
            for nested in _as_list(value):
                if isinstance(nested, dict):
                    yield from _findings_in_fields(nested, depth - 1, is_top_level=False)
        elif isinstance(value, bool) and key in _READINESS_FIELDS and is_top_level:
            yield HEALTHY if value else progressing(f"{key} is false")
        elif isinstance(value, str) and _STATE_FIELD.search(key) and (code := _code_of_state(key, value)):
            yield Health(code, value, status.get("message") or status.get("reason"))


def _code_of_state(key: str, text: str) -> HealthCode | None:
    """Tell what the value of a field such as `phase` means. A good word in a whole sentence proves nothing."""
    if text.lower() == "unknown" and key.lower().endswith("health"):
        return HealthCode.UNKNOWN
    code = _code_of_text(text)
    is_sentence = len(text.split()) > _MOST_WORDS_IN_A_STATE
    return None if code is HealthCode.HEALTHY and is_sentence else code
