"""The clock of a rule that counts from its first match. Such a clock counts only what was seen.

A match can end and return between two looks. The watcher stops the clock when it sees that. For all that it has not
seen, the clock keeps a stamp of the object's writes, and starts again when the stamp has changed.
"""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace

from deadhead.base.times import parse_time
from deadhead.fleet.clocks import Clocks, Reading
from deadhead.kube.objects import CLAIM, POD, Obj, Resource, dig, is_a
from deadhead.kube.provenance import managed_fields
from deadhead.schema.policy.rules import Rule
from deadhead.schema.results import Blocker

OUR_FIELD_MANAGER = "deadhead"
PODS_AS_USERS = "users"
"""The subject under which a watcher reports that it sees every pod that could use an object."""
NO_WATCHER = Blocker(
    "no-watcher",
    "a claim's unused time counts only while a watcher sees its pods, and none does",
    "keep `deadhead watch` running, with the right to watch pods",
)


@dataclass(frozen=True)
class _Stamp:
    """The state of an object's writes, as it is stored beside its clock."""

    generation: int
    written: int
    """When anyone but Deadhead last wrote to it."""
    namespace_written: int

    def __str__(self) -> str:
        return " ".join(map(str, astuple(self)))


class FirstMatch:
    """One object's clock under one rule. `judge_by_rule` makes it for each look."""

    def __init__(self, clocks: Clocks, rule: Rule, resource: Resource, obj: Obj) -> None:
        self._clocks = clocks
        self._rule = rule
        self._resource = resource
        self._obj = obj
        self._clock = rule.meaning

    def stop(self) -> None:
        self._clocks.stop(self._clock, self._obj)

    def started_at(self, namespace: Obj | None, now: float) -> float:
        """Note that the object matches now, and return since when it is known to have."""
        stamp = self._stamp(namespace)
        reading = self._clocks.read(self._clock, self._obj)
        if reading and self._still_counts(reading, stamp):
            start = reading.since
            if reading.about != str(stamp):
                self._clocks.amend(self._clock, self._obj, str(stamp))
        else:
            if reading:
                self.stop()
            start = self._clocks.start(self._clock, self._obj, now, str(stamp))
        if self._needs_a_watcher:
            start = max(start, self._clocks.watched_since(PODS_AS_USERS) or 0)
        return start

    @property
    def blocker(self) -> Blocker | None:
        """Why the time on this clock cannot be trusted. A pod leaves no trace on a claim that it has mounted."""
        unwatched = self._needs_a_watcher and self._clocks.watched_since(PODS_AS_USERS) is None
        return NO_WATCHER if unwatched else None

    @property
    def _needs_a_watcher(self) -> bool:
        return self._rule.unused and self._rule.after > 0 and is_a(CLAIM, self._obj)

    def _stamp(self, namespace: Obj | None) -> _Stamp:
        obj = self._obj
        # A pod never returns to Pending, so no change to its status can hide a break in that.
        still_pending = is_a(POD, obj) and dig(obj, "status", "phase") == "Pending"
        with_status = self._rule.reads_status and not still_pending
        namespace_written = _last_write(namespace) if namespace and namespace is not obj else 0
        return _Stamp(obj["metadata"].get("generation") or 0, _last_write(obj, with_status), namespace_written)

    def _still_counts(self, reading: Reading, stamp: _Stamp) -> bool:
        if not reading.about:  # Releases before 0.3 kept no stamp.
            return True
        before = _Stamp(*map(int, reading.about.split()))
        # An annotation raises the generation of a Deployment, and that includes Deadhead's own warning.
        if stamp.generation == before.generation + 1 and _our_last_write(self._obj) >= _last_write(self._obj):
            before = replace(before, generation=stamp.generation)
        if stamp.written != before.written and not self._rule.unused and self._was_watched_since(reading.since):
            before = replace(before, written=stamp.written)  # The watcher has seen that the match held.
        return before == stamp

    def _was_watched_since(self, moment: float) -> bool:
        watched_since = self._clocks.watched_since(str(self._resource))
        return watched_since is not None and watched_since <= moment


def _last_write(obj: Obj, with_status: bool = False) -> int:
    return _latest(
        entry
        for entry in managed_fields(obj)
        if entry.get("manager") != OUR_FIELD_MANAGER and (with_status or entry.get("subresource") != "status")
    )


def _our_last_write(obj: Obj) -> int:
    return _latest(entry for entry in managed_fields(obj) if entry.get("manager") == OUR_FIELD_MANAGER) or -1


def _latest(entries: Iterable[Obj]) -> int:
    return int(max((parse_time(entry.get("time")) or 0 for entry in entries), default=0))
