"""Makes the writes of a Helm uninstall, all of which rest on one Decision.

That decision is about a release, or about a Namespace whose releases go first. Either counts once against the budget.
Each release gets a backup and one audit record with the verb `delete`, before its first object goes. Each object and
each record then has a write of its own, with the verb `uninstall`, so a pause stops the work between any two.

Helm has no lock, but every upgrade and rollback begins by writing the next revision's record. That record is looked for
just before each write.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

from deadhead.base.errors import CONFLICT_ATTEMPTS, Conflict, OutdatedDecision
from deadhead.kube import writes
from deadhead.kube.cluster import Cluster
from deadhead.kube.helm.reading import has_a_later_revision
from deadhead.kube.helm.releases import RELEASE, is_release
from deadhead.kube.objects import NAMESPACE, Obj, Resource, describe
from deadhead.ledger.limits import Charge
from deadhead.safety.decision import Decision
from deadhead.safety.evidence import Uninstall
from workers.guard.backups import Backups, NotSaved
from workers.guard.checks import WriteDenied
from workers.guard.records import Write

T = TypeVar("T")


class MakeWrite(Protocol):
    """The guard's one path for every write."""

    def __call__(self, write: Write, call: Callable[[], T], charge: Charge | None = None) -> T: ...


class Uninstaller:
    """Makes the writes for one allowed decision. `Guard.uninstaller` makes it, for a step of an uninstall.

    Its methods raise Conflict if the cluster has changed so that the evidence must be read again.
    """

    def __init__(
        self,
        cluster: Cluster,
        decision: Decision,
        backups: Backups,
        make_write: MakeWrite,
        charge: Charge,
        hold: Callable[[NotSaved], WriteDenied],
    ) -> None:
        """Prepare to write. `charge` is that of the decision's object, and `hold` words the lack of a backup."""
        self._cluster = cluster
        self._decision = decision
        self._backups = backups
        self._make_write = make_write
        self._charge = charge
        self._hold = hold
        self._saved_uids: set[str] = set()

    def begin(self, uninstall: Uninstall) -> None:
        """Save a release, charge the budget and record the release's deletion. No object of it goes before this."""
        decision = self._saved(uninstall)
        # A Namespace's place in the budget is only reserved here. Its own deletion takes that place.
        charge = replace(self._charge, deletes=not decision.goes_with_another)
        write = Write(self._cluster, uninstall.release, "delete", decision.verdict, decision)
        self._make_write(write, partial(self._before_any_write, uninstall), charge)

    def delete_part(self, uninstall: Uninstall, part: Obj) -> Obj:
        """Delete one object or record of a release, and return the server's reply. Raise Gone if it has gone.

        The version that is deleted is the one that was saved. If only a status has moved on, it is saved again.
        """
        release_uid = self._saved(uninstall).uid
        resource = self._cluster.resource(part["apiVersion"], part["kind"])
        for _ in range(CONFLICT_ATTEMPTS):
            saved = self._backups.as_saved(release_uid, part) or part
            if _without_version(saved) != _without_version(part):
                raise Conflict(f"the marks or the owning objects of {describe(part)} have changed")
            try:
                return self._write_about(
                    uninstall, saved, "uninstall", partial(writes.delete, self._cluster, resource, saved)
                )
            except (OutdatedDecision, _Upgraded):
                raise
            except Conflict:
                self._unless_held(partial(self._backups.save_again, self._cluster, release_uid, part))
        raise Conflict(f"{describe(part)} keeps changing")

    def create_hook(self, uninstall: Uninstall, resource: Resource, manifest: Obj) -> Obj:
        """Create a hook's object. A hook may destroy things, so the backup and the place in the budget come first."""
        self._saved(uninstall)
        create = partial(writes.create, self._cluster, resource, manifest)
        return self._write_about(uninstall, manifest, "run-hook", create, replace(self._charge, deletes=False))

    def delete_hook(self, uninstall: Uninstall, resource: Resource, hook_object: Obj) -> None:
        """Delete an object that `create_hook` has made. Its manifest is in the backup of the release that it is of."""
        self._write_about(
            uninstall, hook_object, "uninstall", partial(writes.delete, self._cluster, resource, hook_object)
        )

    def _saved(self, uninstall: Uninstall) -> Decision:
        """Save the release, and first any Namespace that it goes with. Return the decision on the release."""
        decision = self._decision.about_release(uninstall)
        for to_save in (self._decision, decision):
            if to_save.uid not in self._saved_uids:
                resource = RELEASE if is_release(to_save.obj) else NAMESPACE
                self._unless_held(partial(self._backups.save, self._cluster, resource, to_save, None))
                self._saved_uids.add(to_save.uid)
        return decision

    def _unless_held(self, save: Callable[[], None]) -> None:
        try:
            save()
        except NotSaved as obstacle:
            raise self._hold(obstacle) from None

    def _write_about(
        self, uninstall: Uninstall, obj: Obj, verb: str, call: Callable[[], Obj], charge: Charge | None = None
    ) -> Obj:
        verdict = replace(self._decision.verdict, reason=f"it is a part of {describe(uninstall.release)}")
        decision = replace(self._decision, dependents={}, unseen=())

        def call_unless_upgraded() -> Obj:
            self._before_any_write(uninstall)
            return call()

        return self._make_write(Write(self._cluster, obj, verb, verdict, decision), call_unless_upgraded, charge)

    def _before_any_write(self, uninstall: Uninstall) -> None:
        """Do what is left between a write's permit and its call."""
        self._unless_held(partial(self._backups.note_begun, self._cluster, uninstall.release))
        if has_a_later_revision(self._cluster, uninstall.release):
            raise _Upgraded(f"a Helm command has begun a new revision of {describe(uninstall.release)}")


class _Upgraded(Conflict):
    """The release has a later revision than the one that was decided on."""


def _without_version(outline: Obj) -> Obj:
    """Return what a decision has read of an object. Being deleted by someone else changes none of that."""
    metadata = outline["metadata"]
    return {key: metadata.get(key) for key in ("uid", "labels", "annotations", "ownerReferences")}
