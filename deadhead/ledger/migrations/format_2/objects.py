"""Folds format 1's stores about objects into records: upcoming deletions, clocks, warnings, approvals and rejections.

Most of those stores knew only an object's UID. Its record then has no name until a step next sees the object.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import orjson
from msgspec.structs import replace

from deadhead.base.errors import InvalidInput
from deadhead.base.times import DAY, parse_time
from deadhead.fleet.clocks import WARNINGS
from deadhead.ledger import Ledger, keys
from deadhead.ledger.migrations.format_2.old_keys import OldKeys, old
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.record import UNKNOWN_TERMS, Clock, ObjectRecord, ObjectState, Place, Plan, Warned, Word
from deadhead.ledger.objects.transitions import APPROVAL, Transition
from deadhead.schema.fields import validate
from deadhead.schema.policy.notify import WEBHOOK
from deadhead.schema.policy.rules import Rule, built_in_rules

T = TypeVar("T")

_STATES = {"kept": ObjectState.SCHEDULED, "held": ObjectState.HELD, "blocked": ObjectState.BLOCKED}
_STAGES = "shoot.warn", "shoot.hibernate"
_LONG_AGO = 1.0
_BUILT_IN_RULES_BY_CONDITION = {
    "ec904aa375122fd2": "unpullable-pods",
    "d1b10df8f863732b": "pending-pods",
    "890d32d228da8c64": "orphaned-replicasets",
    "cbcf3e8c1f96ab5b": "released-volumes",
    "b592671744af997d": "empty-namespaces",
}
"""Release 0.2's built-in rules that have clocks, by the hash of their `when`. A published policy has no `use`."""


def migrate_objects(ledger: Ledger, stored: OldKeys) -> None:
    for share in stored.drain_hash("upcoming"):
        merge(ledger, share, _with_upcoming)
    for share in stored.drain_hash("rejections-to-migrate"):
        merge(ledger, share, _with_rejection)
    _migrate_clocks(ledger, stored)
    for names in stored.names("warning-receipt:*"):
        merge(ledger, {name.rpartition(":")[2]: ledger.store.redis.hgetall(name) for name in names}, _with_receipt)
        ledger.store.redis.unlink(*names)
    for family, fold in (
        ("approval-asked", _with_question),
        ("approval", _with_approval),
        ("announced", _with_promise),
    ):
        for share in stored.drain_strings(family):
            merge(ledger, share, fold)
    for share in stored.drain_strings("stuck"):
        merge(ledger, dict.fromkeys(share, ("stuck",)), _with_told)
    for members in stored.drain_members("dry-runs-seen"):
        tokens: dict[str, tuple[str, ...]] = {}
        for uid, _, rule in (member.partition(" ") for member in members):
            tokens[uid] = *tokens.get(uid, ()), f"dry-run {rule}"
        merge(ledger, tokens, _with_told)


def merge(ledger: Ledger, by_uid: Mapping[str, T], fold: Callable[[ObjectRecord, T, float], ObjectRecord]) -> None:
    """Fold each value into its object's record, which is made if there is none."""

    def transition_for(uid: str, value: T) -> Transition:
        def transition(record: ObjectRecord | None, now: float) -> ObjectRecord:
            return replace(fold(record or transitions.blank(Place(uid), now), value, now), updated=round(now, 3))

        return transition

    ledger.objects.change({uid: transition_for(uid, value) for uid, value in by_uid.items()})


def _placed(record: ObjectRecord, entry: dict[str, Any]) -> ObjectRecord:
    fields = (entry.get(name) or "" for name in ("cluster", "action", "apiVersion", "kind"))
    place = Place(record.place.uid, *fields, entry.get("namespace"), entry.get("name") or "")  # type: ignore[call-arg]
    return replace(record, place=place, owner=entry.get("owner"))


def _with_upcoming(record: ObjectRecord, stored: str, now: float) -> ObjectRecord:
    entry = orjson.loads(stored)
    state, due = _STATES[entry["outcome"]], parse_time(entry.get("due"))
    record = replace(_placed(record, entry), since=int(now))
    if entry.get("rule") in _STAGES:  # The shoot itself says when its stage began.
        state = ObjectState.WARNED
        record = replace(record, warning=Warned(_LONG_AGO, owner=record.owner, reached={WEBHOOK: _LONG_AGO}))
    plan = Plan(
        state,
        entry["reason"],
        entry.get("rule"),
        int(due) if due and state is not ObjectState.BLOCKED else None,
        dependents=entry.get("dependents", {}),
        freed=entry.get("freed", {}),
        cause=entry.get("cause"),
        remedy=entry.get("remedy"),
        policy=entry.get("policy", ""),
    )
    return replace(record, plan=plan)


def _with_rejection(record: ObjectRecord, stored: str, now: float) -> ObjectRecord:
    entry = orjson.loads(stored)
    said = re.match(r"rejected by (\S+) at (\S+):", entry["reason"])
    rejection = Word(said[1] if said else "", parse_time(said and said[2]) or now, entry["reason"])
    plan = record.plan or Plan(ObjectState.REJECTED, entry["reason"], entry.get("rule"))
    # Its look writes the rejection on the object, or finds that the object has gone.
    return replace(_placed(record, entry), rejection=rejection, plan=plan, passive=False, look=round(now, 3))


def _migrate_clocks(ledger: Ledger, stored: OldKeys) -> None:
    successors = _successors_of_built_in_rules(ledger, stored)
    for name in (name for names in stored.names("clock:*") for name in names):
        _, _, cluster, meaning, _ = name.split(":")
        for share in stored.drain_hash(name.removeprefix(old(""))):
            clocks: dict[str, tuple[Place, dict[str, Clock]]] = {}
            for entry, reading in share.items() if meaning != "used" else ():
                since, _, about = reading.partition(" ")
                place = Place(entry, cluster)
                if meaning != WARNINGS:
                    uid, _, about = about.partition(" ")
                    if "/" in entry:  # The clock of an unused object went by its name, and had its UID beside it.
                        namespace, _, object_name = entry.partition("/")
                        place = Place(uid, cluster, namespace=namespace, name=object_name)
                clock = Clock(float(since), about)
                clocks[place.uid] = place, dict.fromkeys({meaning, successors.get(meaning, meaning)}, clock)
            merge(ledger, clocks, _with_clocks)


def _successors_of_built_in_rules(ledger: Ledger, stored: OldKeys) -> dict[str, str]:
    """Map the clock of each built-in rule that was in use to that rule's clock now. The rules have only narrowed."""
    successors = {}
    for name in (name for names in stored.names("policy:*") for name in names):
        published = ledger.store.redis.get(keys.POLICY.of(name.rpartition(":")[2])) or "{}"
        for rule in orjson.loads(published).get("rules", ()):
            condition = hashlib.sha256((rule.get("when") or "").strip().encode()).hexdigest()[:16]
            if built_in := _BUILT_IN_RULES_BY_CONDITION.get(condition):
                with suppress(InvalidInput):
                    as_it_was = validate(Rule, rule, name, published=True)
                    successors[as_it_was.meaning] = validate(Rule, _as_it_was_written(rule, built_in), name).meaning
    return successors


def _as_it_was_written(rule: dict[str, Any], built_in: str) -> dict[str, Any]:
    """Undo the expansion of `use`, for the keys that decide what a rule matches."""
    own_keys = ["name", "namespaces", "namespaceSelector", "selector", "owned"]
    if rule.get("excludeNamespaces") != built_in_rules()[built_in].get("excludeNamespaces"):
        own_keys.append("excludeNamespaces")
    return {"use": built_in} | {key: rule[key] for key in own_keys if rule.get(key)}


def _with_clocks(record: ObjectRecord, found: tuple[Place, dict[str, Clock]], _now: float) -> ObjectRecord:
    place, clocks = found
    record = replace(record, place=record.place if record.place.name else place, clocks=record.clocks | clocks)
    if not (warned := clocks.get(WARNINGS)):
        return record
    plan, announced = record.plan, int(parse_time(warned.about) or 0)
    if plan and plan.state.is_ahead:
        plan = replace(plan, state=ObjectState.WARNED)
        announced = max(announced, plan.due or 0)
    # The plain webhook was no route, and got every warning as it was given.
    warning = Warned(warned.since, announced, int(warned.since), record.owner, {WEBHOOK: warned.since})
    return replace(record, plan=plan, warning=warning)


def _with_receipt(record: ObjectRecord, receipt: dict[str, str], _now: float) -> ObjectRecord:
    """An empty time stands for a warning that still waits in the outbox."""
    reached = {destination: float(at) for destination, at in receipt.items() if at and destination != "owner"}
    [owner] = orjson.loads(receipt.get("owner", "[null]"))
    warning = record.warning or Warned(_LONG_AGO)
    return replace(record, warning=replace(warning, owner=owner, reached=warning.reached | reached))


def _with_promise(record: ObjectRecord, stored: str, now: float) -> ObjectRecord:
    warning = record.warning or Warned(round(now, 3))
    return replace(record, warning=replace(warning, announced=max(warning.announced, int(float(stored)))))


def _with_question(record: ObjectRecord, stored: str, _now: float) -> ObjectRecord:
    """The job that waits with the object gives the record its name. Until then it is not listed."""
    asked = orjson.loads(stored)
    terms = asked.get("terms") or UNKNOWN_TERMS
    question = Plan(
        ObjectState.AWAITING_APPROVAL,
        asked["reason"],
        asked.get("rule"),
        dependents=asked["dependents"],
        question=terms,
    )
    plan = replace(record.plan, question=terms) if record.plan and not record.rejection else question
    record = replace(record, plan=plan)
    return transitions.told(record, [f"{APPROVAL} {terms}"]) if asked.get("announced") else record


def _with_approval(record: ObjectRecord, stored: str, now: float) -> ObjectRecord:
    given = orjson.loads(stored)
    fields = given if isinstance(given, dict) else {"by": given}  # Release 0.1 stored only the approver's name.
    return replace(
        record, approval=Word(fields["by"], fields.get("at", now), terms=fields.get("terms") or UNKNOWN_TERMS)
    )


def _with_told(record: ObjectRecord, tokens: tuple[str, ...], now: float) -> ObjectRecord:
    record = transitions.told(record, tokens)
    is_all_that_is_known = not (record.plan or record.clocks or record.approval or record.warning)
    return replace(record, look=round(now + DAY, 3)) if is_all_that_is_known else record
