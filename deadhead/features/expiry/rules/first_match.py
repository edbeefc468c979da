"""The clock of a rule that counts from when an object was first seen to match.

Take a rule that deletes a Deployment which has been scaled to zero for a week. Nothing on the object says since when
that is so. So the first look that finds it matching starts a clock, which is kept in the object's record.

The clock must count only what was seen, because a match can end and return between two looks. The watcher stops the
clock when it sees a match end. But no watcher may be running. So a stamp of the object's writes is stored beside the
clock, and the clock starts again if the stamp shows a write that nobody has seen.
"""

from dataclasses import astuple, dataclass, replace

from deadhead.features.expiry.dangling.references import SELECTING_PODS
from deadhead.fleet.clocks import ClockReading, Clocks
from deadhead.kube.objects import CLAIM, POD, Obj, Resource, dig, is_a
from deadhead.kube.provenance import OUR_FIELD_MANAGER, last_write, managed_fields
from deadhead.schema.policy.rules import Rule
from deadhead.schema.results import Blocker

PODS_AS_USERS = "users"
"""The subject under which a watcher reports that it sees every pod that could use an object."""
NO_WATCHER = Blocker(
    "no-watcher",
    "a claim's unused time counts only while a watcher sees its pods, and none does",
    "keep `deadhead watch` running, with the right to watch pods",
)
NO_WATCHER_OF_TARGETS = Blocker(
    "no-watcher-of-targets",
    "its dangling time counts only while a watcher sees the pods and workloads that it could select, and none does",
    "keep `deadhead watch` running, with the right to watch pods and workloads",
)


def targets_of(resource: Resource) -> str:
    """Return the subject under which a watcher reports that it sees the targets of a kind that can dangle."""
    return f"targets:{resource}"


@dataclass(frozen=True)
class _Stamp:
    """The state of an object's writes. It is stored beside the object's clock, as three numbers in this order."""

    generation: int
    written: int
    """When anyone but Deadhead last wrote to the object, in seconds since 1970."""
    namespace_written: int
    """The same for the object's Namespace, if the rule reads that. Otherwise it is 0."""

    @staticmethod
    def parse(text: str) -> "_Stamp":
        return _Stamp(*map(int, text.split()))

    def __str__(self) -> str:
        return " ".join(map(str, astuple(self)))


class FirstMatch:
    """One object's clock under one rule. `judge_by_rule` makes it for each look."""

    def __init__(self, clocks: Clocks, rule: Rule, resource: Resource, obj: Obj) -> None:
        self._clocks = clocks
        self._rule = rule
        self._resource = resource
        self._obj = obj
        self._clock_name = rule.match_hash

    def stop(self) -> None:
        """Note that the object does not match now."""
        self._clocks.stop(self._clock_name, self._obj)

    def note_unanswered(self) -> None:
        """Note that a look could not tell whether the object matches.

        Nothing has shown that the match has ended, so the clock runs on. But a target that exists just now leaves no
        trace on a dangling object, whose clock therefore runs on only if a watcher would have seen that target.
        """
        if self._rule.dangling and self._clocks.watched_since(targets_of(self._resource)) is None:
            self.stop()

    def started_at(self, namespace: Obj | None, now: float) -> float:
        """Note that the object matches now, and return since when it is known to have matched."""
        stamp = self._stamp(namespace)
        reading = self._clocks.read(self._clock_name, self._obj)
        if reading and self._still_counts(reading, stamp):
            start = reading.since
            if reading.about != str(stamp):
                self._clocks.amend(self._clock_name, self._obj, str(stamp))
        else:
            if reading:
                self.stop()
            start = self._clocks.start(self._clock_name, self._obj, now, str(stamp))
        if subject := self._subject_to_watch:
            start = max(start, self._clocks.watched_since(subject) or 0)
        return start

    @property
    def blocker(self) -> Blocker | None:
        """Why the time on this clock cannot be trusted, or None if it can."""
        subject = self._subject_to_watch
        if not subject or self._clocks.watched_since(subject) is not None:
            return None
        return NO_WATCHER_OF_TARGETS if self._rule.dangling else NO_WATCHER

    @property
    def _subject_to_watch(self) -> str | None:
        """What must be watched for the time to count, if anything.

        A passing pod leaves no trace on the claim that it mounts, or on the Service that selects it.
        """
        if not self._rule.after:
            return None
        if self._rule.dangling and str(self._resource) in SELECTING_PODS:
            return targets_of(self._resource)
        return PODS_AS_USERS if self._rule.unused and is_a(CLAIM, self._obj) else None

    def _stamp(self, namespace: Obj | None) -> _Stamp:
        obj = self._obj
        # A pod never returns to Pending, so no change to its status can hide a break in that.
        is_pending_pod = is_a(POD, obj) and dig(obj, "status", "phase") == "Pending"
        with_status = self._rule.reads_status and not is_pending_pod
        return _Stamp(
            generation=obj["metadata"].get("generation") or 0,
            written=_last_write_by_others(obj, with_status=with_status),
            namespace_written=_last_write_by_others(namespace) if namespace and namespace is not obj else 0,
        )

    def _still_counts(self, reading: ClockReading, stamp: _Stamp) -> bool:
        """Tell whether a running clock may go on, because every change from its stamp to `stamp` is accounted for."""
        if not reading.about:  # Releases before 0.3 kept no stamp.
            return True
        expected = _Stamp.parse(reading.about)

        # An annotation raises the generation of a Deployment, and that includes Deadhead's own warning.
        if stamp.generation == expected.generation + 1 and _was_last_written_by_deadhead(self._obj):
            expected = replace(expected, generation=stamp.generation)

        # A watcher has seen the write, and would have stopped the clock had the match ended. Under an `unused` rule,
        # though, the write is itself a use, and under a `dangling` rule it may have changed the object's targets.
        is_harmless_if_seen = not (self._rule.unused or self._rule.dangling)
        if stamp.written != expected.written and is_harmless_if_seen and self._was_watched_since(reading.since):
            expected = replace(expected, written=stamp.written)
        return stamp == expected

    def _was_watched_since(self, moment: float) -> bool:
        watched_since = self._clocks.watched_since(str(self._resource))
        return watched_since is not None and watched_since <= moment


def _last_write_by_others(obj: Obj, *, with_status: bool = False) -> int:
    """Return when anyone but Deadhead last wrote to the object, or 0 if its managed fields do not say."""
    entries = (
        entry
        for entry in managed_fields(obj)
        if entry.get("manager") != OUR_FIELD_MANAGER and (with_status or entry.get("subresource") != "status")
    )
    return int(last_write(entries))


def _was_last_written_by_deadhead(obj: Obj) -> bool:
    our_entries = (entry for entry in managed_fields(obj) if entry.get("manager") == OUR_FIELD_MANAGER)
    our_last_write = int(last_write(our_entries))
    return our_last_write > 0 and our_last_write >= _last_write_by_others(obj)
