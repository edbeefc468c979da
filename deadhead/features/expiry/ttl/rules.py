"""When an object expires, by kube-janitor's annotations and rules."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from deadhead.base.times import format_time, parse_time
from deadhead.features.expiry.surroundings import Unanswered
from deadhead.features.expiry.ttl import kyverno
from deadhead.features.expiry.ttl.claims import Context
from deadhead.features.expiry.ttl.copies import Original
from deadhead.features.expiry.ttl.kyverno import KYVERNO_TTL
from deadhead.kube.objects import (
    CLAIM,
    Obj,
    Resource,
    annotations,
    describe_finalizers,
    labels,
    terminating,
)
from deadhead.safety.marks import JANITOR_EXPIRES, JANITOR_TTL, NOTIFIED_FOR
from deadhead.safety.rule_file_fields import misspelt_field_in
from deadhead.safety.safeguards import RULE_FILE_PREFIX, skipped_for_its_manager
from deadhead.schema.policy.ttl import Ttl
from deadhead.schema.policy.ttl_rules import EXPIRY_FORMS, TO_THE_SECOND, TTL_FORMS, parse_moment, parse_ttl
from deadhead.schema.results import Verdict

NOTIFIED = "janitor/notified"

INVALID = "ttl.invalid"
BY_DATE = "ttl.expires"
BY_RULE = RULE_FILE_PREFIX


@dataclass(frozen=True)
class _Limit:
    rule: str
    source: str
    at: float = math.inf
    is_endless: bool = False
    """It says `forever`, or zero. Other limits have no end because they are invalid, copied or skipped."""


def judge_expiry(
    obj: Obj, resource: Resource, settings: Ttl, context: Context, original: Original, now: float
) -> Verdict | None:
    """None for an object that has no TTL or expiry, or that the lists leave out."""
    metadata = obj["metadata"]
    if not settings.covers_namespace(metadata.get("namespace") or metadata["name"]):
        return None
    limits = sorted(_limits(obj, resource, settings, context, original), key=lambda limit: limit.at)
    if not limits:
        return None
    if terminating(obj):
        return Verdict(False, "ttl.terminating", f"already being deleted; {describe_finalizers(obj)}")
    # A TTL that cannot be read may have been meant to keep the object.
    exempts = any(limit.is_endless or limit.rule == INVALID for limit in limits)
    return replace(_by_the_earliest(limits, obj, settings, now), exempts=exempts)


def _by_the_earliest(limits: list[_Limit], obj: Obj, settings: Ttl, now: float) -> Verdict:
    first, sources = limits[0], "; ".join(limit.source for limit in limits)
    if first.at == math.inf:
        return Verdict(False, first.rule, f"never expires: {sources}")
    expiry = format_time(first.at)
    if now >= first.at:
        return Verdict(True, first.rule, f"expired at {expiry}: {first.source}", deadline=first.at)
    reason = f"expires at {expiry}: {sources}"
    if not settings.delete_notification or annotations(obj).get(NOTIFIED_FOR) == expiry:
        return Verdict(False, first.rule, reason, first.at, deadline=first.at)
    if now < (warn_at := first.at - settings.delete_notification):
        return Verdict(False, first.rule, reason, warn_at, deadline=first.at)
    return Verdict(False, "ttl.warn", reason, first.at, warn=True, deadline=first.at)


def needs_context(resource: Resource, settings: Ttl) -> bool:
    return str(resource) == str(CLAIM) and any(rule.reads_context for rule in settings.rules_for(CLAIM.plural))


def _limits(obj: Obj, resource: Resource, settings: Ttl, context: Context, original: Original) -> Iterator[_Limit]:
    if "kyverno" in settings.formats and KYVERNO_TTL in labels(obj):
        yield _by_kyvernos_label(obj, original)
    marks = annotations(obj) if "janitor" in settings.formats else {}
    ttl, expires = marks.get(JANITOR_TTL), marks.get(JANITOR_EXPIRES)
    for key in (key for key, value in ((JANITOR_TTL, ttl), (JANITOR_EXPIRES, expires)) if value):
        if source := original(obj, key):
            yield _Limit("ttl.copied", f"its {key} counts as a copy from {source}")
            return
    if ttl:
        yield _by_age(obj, settings, ttl, "ttl.annotation", f"{JANITOR_TTL} is")
    elif limit := _by_rule(obj, resource, settings, context):
        yield limit
    if expires and (moment := parse_moment(expires)) is not None:
        yield _Limit(BY_DATE, f"{JANITOR_EXPIRES} is {expires}", moment)
    elif expires:
        yield _Limit(INVALID, f"{JANITOR_EXPIRES} is {expires!r:.80}, which is not in the form {EXPIRY_FORMS}")


def _by_kyvernos_label(obj: Obj, original: Original) -> _Limit:
    source = f"{KYVERNO_TTL} is {labels(obj)[KYVERNO_TTL]:.80}"
    if copied_from := original(obj, KYVERNO_TTL):
        return _Limit("ttl.copied", f"its {KYVERNO_TTL} counts as a copy from {copied_from}")
    if annotations(obj).get(kyverno.PROPAGATION) == "Orphan":
        return _Limit(INVALID, f"{source}, but {kyverno.PROPAGATION} is Orphan, and its dependents would go")
    if (moment := kyverno.expiry(obj)) is None:
        return _Limit(INVALID, f"{source}, which is not {kyverno.FORMS}")
    return _Limit("ttl.kyverno", source, moment)


def _by_rule(obj: Obj, resource: Resource, settings: Ttl, context: Context) -> _Limit | None:
    for rule in settings.rules_for(resource.plural):
        if blocker := misspelt_field_in(rule):
            raise Unanswered(blocker)
        seen = obj | {"_context": context(obj) if rule.reads_context and str(resource) == str(CLAIM) else {}}
        try:
            matches = rule.matches(seen)
        except (ValueError, TypeError) as error:
            # It may have been the rule that spares this object. Its message would quote the object, even a Secret.
            return _Limit(INVALID, f"rule {rule.id} fails on it ({type(error).__name__})")
        if matches and (skipped := skipped_for_its_manager(obj, settings, BY_RULE + rule.id)):
            return _Limit(BY_RULE + rule.id, skipped)
        if matches:
            return _by_age(obj, settings, rule.ttl, BY_RULE + rule.id, f"rule {rule.id} gives it")
    return None


def _by_age(obj: Obj, settings: Ttl, ttl: str, rule: str, says: str) -> _Limit:
    if (seconds := parse_ttl(ttl)) is None:
        return _Limit(INVALID, f"{says} {ttl!r:.80}, which is not {TTL_FORMS}")
    source = f"{says} {ttl.strip():.80}"
    if seconds == math.inf:
        return _Limit(rule, source, is_endless=True)
    if (start := parse_time(obj["metadata"].get("creationTimestamp"))) is None:
        return _Limit(INVALID, f"{source}, but it has no creation time")
    name = settings.deployment_time_annotation
    deployed = parse_moment(annotations(obj).get(name, ""), (TO_THE_SECOND,)) if name else None
    if deployed and deployed > start:
        return _Limit(rule, f"{source}, counted from {name}", deployed + seconds)
    return _Limit(rule, source, start + seconds)
