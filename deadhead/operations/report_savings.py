"""Works out what each row of a report saves, so that the rows add up to what is really saved.

An audit record has what its deletion was expected to free. Less than that counts if

- another row has counted the same workload, Service, claim or shoot;
- the object, or one of its parts, is still there;
- it has been restored since;
- or something keeps making it again.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from deadhead.kube.objects import VOLUME
from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditRecord
from deadhead.ledger.comebacks import key_of
from deadhead.ledger.objects.record import ObjectRecord
from deadhead.operations.restore import FROM_A_BACKUP
from deadhead.schema.results import About
from deadhead.schema.savings import CountedOnce, Savings

_RESTORED_FROM = re.compile(rf"{FROM_A_BACKUP}(?P<uid>[^\s,;]+)")
"""Matches the evidence in the audit record of an object that a restore has created."""


class ReportSavings:
    """Gives each row of one report its share of the savings. `report` makes it, and asks about deletions first."""

    def __init__(self, ledger: Ledger, still_there: set[str]) -> None:
        """Start with nothing counted. `still_there` has the UIDs of the objects whose deletion has not taken effect."""
        self._still_there = still_there
        self._comebacks = ledger.comebacks.all()
        self._restored_uids: set[str] = set()
        self._once = CountedOnce()
        # One cluster can have several names, and its disks are the same under each.
        self._identity_of: Callable[[str], str] = cache(lambda name: ledger.objects.identity_of(name) or name)

    def note_write(self, record: AuditRecord) -> None:
        """Learn from a restore's write. The log is read from the newest on, so that comes before its deletion."""
        if record.rule != "restore" or record.result.startswith("refused"):
            return
        if origin := _RESTORED_FROM.match(record.evidence):
            self._restored_uids.add(origin["uid"])
        if record.kind == VOLUME.kind and record.name:
            # The volume is in use again, so no earlier deletion has left it behind.
            self._once.retained(self._identity_of(record.cluster), {record.name: 0})

    def of_deletion(self, deletion: AuditRecord) -> Savings:
        """Return what a deletion has freed so far, and the disks that it leaves."""
        uid = deletion.uid or ""
        if not (deletion.freed or deletion.retained):
            return Savings()
        savings = deletion.savings
        if uid in self._still_there:
            savings = Savings(retained=savings.retained)
        holders = savings.by_holder(uid)
        left_out = {holder for holder in holders if holder in self._still_there} | self._restored(deletion, holders)
        return self._share(deletion, savings, left_out)

    def of_upcoming(self, records: Sequence[ObjectRecord]) -> dict[str, Savings]:
        """Return by UID what each object will save. What goes with a Namespace or a release counts with that."""
        shares = {}
        namespaces = set()
        for record in sorted(records, key=_outermost_first):
            place = record.place
            savings = record.plan.savings if record.plan else Savings()
            if not (savings.freed or savings.retained):
                continue
            # The figure of a Namespace that is not due yet names no holders, and has all that is in it.
            if place.is_a_namespace and not savings.holders:
                namespaces.add((self._identity_of(place.cluster), place.name))
            elif (self._identity_of(place.cluster), place.namespace) in namespaces:
                savings = Savings(retained=savings.retained)
            shares[place.uid] = self._share(record.about(), savings)
        return shares

    def _share(self, about: About, savings: Savings, left_out: Iterable[str] = ()) -> Savings:
        retained = self._once.retained(self._identity_of(about.cluster), savings.retained)
        # Deleting what something makes again saves nothing.
        if key_of(about) in self._comebacks:
            return Savings(retained=retained)
        return Savings(self._once.freed(about.uid or "", savings, set(left_out)), retained)

    def _restored(self, deletion: AuditRecord, holders: Iterable[str]) -> set[str]:
        """Return those of a deletion's holders that have come back."""
        saved_uids = {content.uid for content in deletion.contents}
        restored = {holder for holder in holders if holder in self._restored_uids}
        if deletion.uid in self._restored_uids or not saved_uids.isdisjoint(self._restored_uids):
            # A backup lacks what controllers make again, so no restore names such a holder.
            restored |= {holder for holder in holders if holder not in saved_uids and holder != deletion.uid}
        return restored


def _outermost_first(record: ObjectRecord) -> tuple[bool, int]:
    holders = record.plan.holders if record.plan else {}
    return not record.place.is_a_namespace, -len(holders)
