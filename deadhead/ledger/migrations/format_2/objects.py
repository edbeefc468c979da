"""Folds format 1's stores about objects into records: upcoming deletions, clocks, warnings, approvals and rejections.

Most of those stores knew only an object's UID. Its record then has no name until a step next sees the object.

Each store has a function `_with_...`, which returns a record with one of that store's entries folded in. `merge`
applies such a function to a chunk of entries.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import orjson
from msgspec.structs import replace

from deadhead.base.errors import InvalidInput
from deadhead.base.times import DAY, parse_time
from deadhead.fleet.clocks import WARNINGS
from deadhead.ledger import Ledger, keys
from deadhead.ledger.migrations.format_2.old_keys import OldKeys, without_prefix
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.record import (
    UNKNOWN_TERMS,
    Clock,
    ObjectRecord,
    ObjectState,
    PersonsAct,
    Place,
    RecordedPlan,
    WarningState,
)
from deadhead.ledger.objects.transitions import APPROVAL, Transition
from deadhead.schema.fields import validate
from deadhead.schema.policy.notify import WEBHOOK
from deadhead.schema.policy.rules import Rule, built_in_rules

T = TypeVar("T")

_STATES_BY_OUTCOME = {"kept": ObjectState.SCHEDULED, "held": ObjectState.HELD}
_SHOOT_STAGE_RULES = ("shoot.warn", "shoot.hibernate")
_LONG_AGO = 1.0
"""Stands for the time of a warning that format 1 did not store. The time 0 would mean that there was none."""
_BUILT_IN_RULES_BY_CONDITION = {
    "ec904aa375122fd2": "unpullable-pods",
    "d1b10df8f863732b": "pending-pods",
    "890d32d228da8c64": "orphaned-replicasets",
    "cbcf3e8c1f96ab5b": "released-volumes",
    "b592671744af997d": "empty-namespaces",
}
"""Release 0.2's built-in rules that have clocks, by the hash of their `when`. A published policy has no `use`."""


class _Clocks(NamedTuple):
    """The clocks that one entry of format 1 gives an object."""

    place: Place
    by_name: dict[str, Clock]


def migrate_objects(ledger: Ledger, stored: OldKeys) -> None:
    """Fold each store into the records. The order matters, as the later stores add to the plan and the warning."""
    for chunk in stored.drain_hash("upcoming"):
        merge(ledger, chunk, _with_upcoming)
    for chunk in stored.drain_hash("rejections-to-migrate"):
        merge(ledger, chunk, _with_rejection)
    _migrate_clocks(ledger, stored)
    _migrate_receipts(ledger, stored)
    for chunk in stored.drain_strings("approval-asked"):
        merge(ledger, chunk, _with_question)
    for chunk in stored.drain_strings("approval"):
        merge(ledger, chunk, _with_approval)
    for chunk in stored.drain_strings("announced"):
        merge(ledger, chunk, _with_promise)
    for chunk in stored.drain_strings("stuck"):
        merge(ledger, dict.fromkeys(chunk, ("stuck",)), _with_told)
    _migrate_dry_runs(ledger, stored)


def merge(ledger: Ledger, by_uid: Mapping[str, T], fold: Callable[[ObjectRecord, T, float], ObjectRecord]) -> None:
    """Fold each value into its object's record, which is made if there is none."""

    def transition_for(uid: str, value: T) -> Transition:
        def transition(record: ObjectRecord | None, now: float) -> ObjectRecord:
            before = record or transitions.blank(Place(uid), now)
            return replace(fold(before, value, now), updated=round(now, 3))

        return transition

    ledger.objects.change({uid: transition_for(uid, value) for uid, value in by_uid.items()})


def _migrate_receipts(ledger: Ledger, stored: OldKeys) -> None:
    redis = ledger.store.redis
    for receipt_keys in stored.scan_in_chunks("warning-receipt:*"):
        receipts = {}
        for key in receipt_keys:
            _, _, uid = key.rpartition(":")
            receipts[uid] = redis.hgetall(key)
        merge(ledger, receipts, _with_receipt)
        redis.unlink(*receipt_keys)


def _migrate_dry_runs(ledger: Ledger, stored: OldKeys) -> None:
    """Note on each record under which rules its object is in the log of dry runs already."""
    for members in stored.drain_members("dry-runs-seen"):
        tokens: dict[str, tuple[str, ...]] = {}
        for member in members:
            uid, _, rule = member.partition(" ")
            tokens[uid] = (*tokens.get(uid, ()), f"dry-run {rule}")
        merge(ledger, tokens, _with_told)


def _placed(record: ObjectRecord, entry: dict[str, Any]) -> ObjectRecord:
    """Return the record with the object's address and owner, for an entry that has them."""
    place = Place(
        record.place.uid,
        entry.get("cluster") or "",
        entry.get("action") or "",
        entry.get("apiVersion") or "",
        entry.get("kind") or "",
        entry.get("namespace"),
        entry.get("name") or "",
    )
    return replace(record, place=place, owner=entry.get("owner"))


def _with_upcoming(record: ObjectRecord, stored: str, now: float) -> ObjectRecord:
    """Fold in an entry of the list of upcoming deletions, which becomes the record's plan."""
    entry = orjson.loads(stored)
    state = _STATES_BY_OUTCOME[entry["outcome"]]
    due = parse_time(entry.get("due"))
    record = replace(_placed(record, entry), since=int(now))
    if entry.get("rule") in _SHOOT_STAGE_RULES:
        # The shoot has been warned, and the shoot itself says when its stage began.
        state = ObjectState.WARNED
        record = replace(record, warning=WarningState(_LONG_AGO, owner=record.owner, reached={WEBHOOK: _LONG_AGO}))
    plan = RecordedPlan(
        state,
        entry["reason"],
        entry.get("rule"),
        int(due) if due else None,
        dependents=entry.get("dependents", {}),
        freed=entry.get("freed", {}),
        policy=entry.get("policy", ""),
    )
    return replace(record, plan=plan)


def _with_rejection(record: ObjectRecord, stored: str, now: float) -> ObjectRecord:
    entry = orjson.loads(stored)
    # Format 1 had the author and the time only inside the reason.
    author = ""
    rejected_at = now
    if match := re.match(r"rejected by (?P<author>\S+) at (?P<time>\S+):", entry["reason"]):
        author = match["author"]
        rejected_at = parse_time(match["time"]) or now
    rejection = PersonsAct(author, rejected_at, entry["reason"])
    plan = record.plan or RecordedPlan(ObjectState.REJECTED, entry["reason"], entry.get("rule"))
    # The look writes the rejection on the object, or finds that the object has gone.
    return replace(_placed(record, entry), rejection=rejection, plan=plan, passive=False, look=round(now, 3))


def _migrate_clocks(ledger: Ledger, stored: OldKeys) -> None:
    """Migrate the hashes of clocks. Each has one clock, such as that of one rule, for objects of one cluster."""
    successors = _successors_of_built_in_rules(ledger, stored)
    for key in stored.scan("clock:*"):
        _prefix, _family, cluster, clock_name, _ = key.split(":")
        for chunk in stored.drain_hash(without_prefix(key)):
            clock_names = {clock_name, successors.get(clock_name, clock_name)}
            clocks = {}
            for field, value in chunk.items():
                place, clock = _parse_clock(cluster, clock_name, field, value)
                clocks[place.uid] = _Clocks(place, dict.fromkeys(clock_names, clock))
            merge(ledger, clocks, _with_clocks)


def _parse_clock(cluster: str, clock_name: str, field: str, value: str) -> tuple[Place, Clock]:
    """Parse one entry of a hash of clocks.

    The value is `SINCE ABOUT` for a warning, and `SINCE UID ABOUT` for any other clock. The field is the object's UID,
    except that the clock of an unused object went by `NAMESPACE/NAME`.
    """
    since, _, about = value.partition(" ")
    place = Place(field, cluster)
    if clock_name != WARNINGS:
        uid, _, about = about.partition(" ")
        if "/" in field:
            namespace, _, name = field.partition("/")
            place = Place(uid, cluster, namespace=namespace, name=name)
    return place, Clock(float(since), about)


def _successors_of_built_in_rules(ledger: Ledger, stored: OldKeys) -> dict[str, str]:
    """Map the old name of each built-in rule's clock to its new name.

    A clock is named by a hash of what its rule matches, and the built-in rules have changed since release 0.2. They
    have only narrowed, so their clocks may go on.
    """
    successors = {}
    for key in stored.scan("policy:*"):
        _, _, digest = key.rpartition(":")
        published = ledger.store.redis.get(keys.POLICY.of(digest)) or "{}"
        for rule in orjson.loads(published).get("rules", ()):
            condition = hashlib.sha256((rule.get("when") or "").strip().encode()).hexdigest()[:16]
            if built_in := _BUILT_IN_RULES_BY_CONDITION.get(condition):
                with suppress(InvalidInput):
                    old_rule = validate(Rule, rule, key, published=True)
                    new_rule = validate(Rule, _as_it_was_written(rule, built_in), key)
                    successors[old_rule.match_hash] = new_rule.match_hash
    return successors


def _as_it_was_written(rule: dict[str, Any], built_in: str) -> dict[str, Any]:
    """Undo the expansion of `use`, for the keys that decide what a rule matches."""
    own_keys = ["name", "namespaces", "namespaceSelector", "selector", "owned"]
    if rule.get("excludeNamespaces") != built_in_rules()[built_in].get("excludeNamespaces"):
        own_keys.append("excludeNamespaces")
    return {"use": built_in} | {key: rule[key] for key in own_keys if rule.get(key)}


def _with_clocks(record: ObjectRecord, found: _Clocks, _now: float) -> ObjectRecord:
    """Fold in an object's clocks. A clock for warnings also shows that the object was warned, and of which time."""
    place = record.place if record.place.name else found.place
    record = replace(record, place=place, clocks=record.clocks | found.by_name)
    warned = found.by_name.get(WARNINGS)
    if not warned:
        return record
    plan = record.plan
    announced = int(parse_time(warned.about) or 0)
    if plan and plan.state.is_ahead:
        plan = replace(plan, state=ObjectState.WARNED)
        announced = max(announced, plan.due or 0)
    # The plain webhook was no route, and got every warning as it was given.
    warning = WarningState(warned.since, announced, int(warned.since), record.owner, {WEBHOOK: warned.since})
    return replace(record, plan=plan, warning=warning)


def _with_receipt(record: ObjectRecord, receipt: dict[str, str], _now: float) -> ObjectRecord:
    """Fold in when a warning reached each destination. An empty time means that it still waits in the outbox."""
    reached = {destination: float(at) for destination, at in receipt.items() if at and destination != "owner"}
    [owner] = orjson.loads(receipt.get("owner", "[null]"))
    warning = record.warning or WarningState(_LONG_AGO)
    return replace(record, warning=replace(warning, owner=owner, reached=warning.reached | reached))


def _with_promise(record: ObjectRecord, stored: str, now: float) -> ObjectRecord:
    """Fold in the time of deletion that a message has announced."""
    warning = record.warning or WarningState(round(now, 3))
    return replace(record, warning=replace(warning, announced=max(warning.announced, int(float(stored)))))


def _with_question(record: ObjectRecord, stored: str, _now: float) -> ObjectRecord:
    """Fold in a request for approval. The record is listed only once the job that waits has given it a name."""
    asked = orjson.loads(stored)
    question = RecordedPlan(
        ObjectState.AWAITING_APPROVAL,
        asked["reason"],
        asked.get("rule"),
        dependents=asked["dependents"],
        question=UNKNOWN_TERMS,
    )
    standing_plan = None if record.rejection else record.plan
    plan = replace(standing_plan, question=UNKNOWN_TERMS) if standing_plan else question
    record = replace(record, plan=plan)
    return transitions.told(record, [f"{APPROVAL} {UNKNOWN_TERMS}"]) if asked.get("announced") else record


def _with_approval(record: ObjectRecord, stored: str, now: float) -> ObjectRecord:
    given = orjson.loads(stored)
    fields = given if isinstance(given, dict) else {"by": given}  # Release 0.1 stored only the approver's name.
    approval = PersonsAct(fields["by"], fields.get("at", now), terms=UNKNOWN_TERMS)
    return replace(record, approval=approval)


def _with_told(record: ObjectRecord, tokens: tuple[str, ...], now: float) -> ObjectRecord:
    """Fold in what people have been told already, so that they are not told again."""
    record = transitions.told(record, tokens)
    is_all_that_is_known = not (record.plan or record.clocks or record.approval or record.warning)
    return replace(record, look=round(now + DAY, 3)) if is_all_that_is_known else record
