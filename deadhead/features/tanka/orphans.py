"""Judges whether an object is an orphan of an environment, and whether it may go. Nothing here reads the cluster.

An orphan has the environment's label, was applied directly, and is not in the manifests. The label alone proves
nothing, because controllers copy labels to the objects that they make.

A holder is a Namespace or a CRD. Deleting one deletes its contents, so it may go only if all of those may.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from deadhead.features.tanka.desired import DesiredState, why_off_limits
from deadhead.features.tanka.ownership import is_directly_applied
from deadhead.features.tanka.request import LABEL
from deadhead.kube.manifests import object_identity
from deadhead.kube.objects import NAMESPACE, Obj, annotations, controller, describe, is_a, labels, type_of
from deadhead.kube.provenance import LAST_APPLIED, last_applied_copied_from
from deadhead.safety.contents import comes_with_a_namespace
from deadhead.schema.policy.environments import Environments
from deadhead.schema.results import Verdict

SMALLEST_MASS_DELETION = 3
"""Fewer orphans than this are no mass deletion, or a small environment could never lose an object without a flag."""


@dataclass(frozen=True)
class OrphanRule:
    """The rule of one prune. The prune's steps and `plan_prune` make it, and an `OrphanFinder` asks it."""

    desired: DesiredState
    limits: Environments
    """The policy's section, which says where environments may act."""
    everywhere: bool
    """If true, cluster-scoped orphans go too, and those in namespaces that the manifests do not use."""

    def judge(self, obj: Obj) -> Verdict | None:
        """Judge an object that Tanka would prune, and say why it stays if it does. Return None for any other."""
        if not self._has_label(obj) or object_identity(obj) in self.desired.identities:
            return None
        is_direct = is_directly_applied(obj)
        if not is_direct and LAST_APPLIED not in annotations(obj):
            return None

        if controller_ref := controller(obj):
            reason = f"it is controlled by {controller_ref['kind']} {controller_ref['name']}"
            return Verdict(delete=False, rule="tanka.controlled", reason=reason)
        if not is_direct:
            source = last_applied_copied_from(obj) or "another object"
            reason = f"its label was not applied to it, but copied from {source}"
            return Verdict(delete=False, rule="tanka.copied", reason=reason)
        if problem := self._why_out_of_scope(obj):
            return Verdict(delete=False, rule="tanka.scope", reason=f"an orphan outside the scope: {problem}")
        reason = "it has the environment's label, and is not in its manifests"
        return Verdict(delete=True, rule="tanka.orphan", reason=reason)

    def environment_size(self, labelled: Iterable[Obj]) -> int:
        """Count the environment's live objects, which is what a mass deletion is measured against."""
        return sum(1 for obj in labelled if self._counts_for_size(obj))

    def keep_for_desired_contents(self, holder: Obj, defined_type: tuple[str, str] | None) -> Verdict | None:
        """Return a verdict that keeps a holder if a desired object belongs in it, whether or not that exists yet.

        For a CRD, `defined_type` is the group and kind of its objects.
        """
        for wanted in self.desired.objects:
            group, kind, namespace, _ = object_identity(wanted.manifest)
            if (group, kind) == defined_type or (is_a(NAMESPACE, holder) and namespace == holder["metadata"]["name"]):
                reason = f"it holds {describe(wanted.manifest)}, which is desired"
                return Verdict(delete=False, rule="tanka.holds", reason=reason)
        return None

    def keep_for_unpruned_contents(
        self, contents: list[Obj], going_uids: Collection[str], deleted_uids: Collection[str]
    ) -> Verdict | None:
        """Return a verdict that keeps a holder if it contains something that this prune does not account for.

        The prune accounts for the objects with `going_uids`, and for what the garbage collector takes once those and
        the objects with `deleted_uids` are gone. What the control plane has put there by itself does not count.
        """
        accounted_uids = {*going_uids, *dependents_of(contents, {*going_uids, *deleted_uids})}
        for obj in contents:
            if obj["metadata"].get("uid") not in accounted_uids and not self._is_made_by_control_plane(obj):
                reason = f"it holds {describe(obj)}, which is not being pruned"
                return Verdict(delete=False, rule="tanka.holds", reason=reason)
        return None

    def _has_label(self, obj: Obj) -> bool:
        return labels(obj).get(LABEL) == self.desired.label

    def _why_out_of_scope(self, obj: Obj) -> str | None:
        if problem := why_off_limits(self.limits, obj):
            return problem
        namespace = obj["metadata"].get("namespace")
        if self.everywhere or namespace in self.desired.namespaces:
            return None
        problem = f"the manifests do not use namespace {namespace}" if namespace else "it is cluster-scoped"
        return f"{problem} (--everywhere prunes it)"

    def _counts_for_size(self, obj: Obj) -> bool:
        if not self._has_label(obj) or not is_directly_applied(obj) or controller(obj):
            return False
        # Another project with the same layout has the same label. Its objects must not make this one look larger.
        return object_identity(obj) in self.desired.identities or not self._why_out_of_scope(obj)

    def _is_made_by_control_plane(self, obj: Obj) -> bool:
        """Tell whether an object has come without anybody's asking, as the `default` ServiceAccount does."""
        if is_directly_applied(obj):
            return False
        group, kind = type_of(obj)
        # Endpoints have their Service's labels, but no owner reference.
        is_our_endpoints = (group, kind) == ("", "Endpoints") and self._has_label(obj)
        is_event = kind == "Event" and group in ("", "events.k8s.io")
        return is_our_endpoints or comes_with_a_namespace(obj) or is_event


def is_mass_deletion(orphan_count: int, environment_size: int) -> bool:
    """Tell whether a prune would take over half of an environment, which suggests that the manifests are wrong."""
    return orphan_count >= SMALLEST_MASS_DELETION and orphan_count * 2 > environment_size


def dependents_of(objects: list[Obj], uids: set[str]) -> set[str]:
    """Return the UIDs of the `objects` that the garbage collector deletes once the objects with `uids` are gone."""
    owner_uids_by_uid = {}
    for obj in objects:
        owner_uids = {reference["uid"] for reference in obj["metadata"].get("ownerReferences") or ()}
        if owner_uids:
            owner_uids_by_uid[obj["metadata"].get("uid")] = owner_uids

    # An object is collected once all of its owning objects are gone, which may in turn free others.
    dependents: set[str] = set()
    gone = set(uids)
    while True:
        collected = {
            uid for uid, owner_uids in owner_uids_by_uid.items() if uid not in dependents and owner_uids <= gone
        }
        if not collected:
            return dependents
        dependents |= collected
        gone |= collected
