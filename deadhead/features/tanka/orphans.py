"""Which labelled objects are orphans, and which of those may go."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from deadhead.features.tanka.desired import Desired, off_limits
from deadhead.features.tanka.ownership import directly_applied
from deadhead.features.tanka.request import LABEL
from deadhead.kube.manifests import identity
from deadhead.kube.objects import NAMESPACE, Obj, annotations, controller, describe, is_a, labels, type_of
from deadhead.kube.provenance import LAST_APPLIED, applied_as_another
from deadhead.safety.contents import comes_with_a_namespace
from deadhead.schema.policy.environments import Environments
from deadhead.schema.results import Verdict

SMALLEST_MASS_DELETION = 3


@dataclass(frozen=True)
class OrphanRule:
    desired: Desired
    limits: Environments
    everywhere: bool

    def judge(self, obj: Obj) -> Verdict | None:
        """None unless `obj` is an orphan."""
        if labels(obj).get(LABEL) != self.desired.label or identity(obj) in self.desired.identities:
            return None
        if not (applied := directly_applied(obj)) and LAST_APPLIED not in annotations(obj):
            return None
        if owner := controller(obj):
            return Verdict(False, "tanka.controlled", f"it is controlled by {owner['kind']} {owner['name']}")
        if not applied:
            source = applied_as_another(obj) or "another object"
            return Verdict(False, "tanka.copied", f"its label was not applied to it, but copied from {source}")
        if problem := self.out_of_scope(obj):
            return Verdict(False, "tanka.scope", f"an orphan outside the scope: {problem}")
        return Verdict(True, "tanka.orphan", "it has the environment's label, and is not in its manifests")

    def belongs(self, obj: Obj) -> bool:
        return labels(obj).get(LABEL) == self.desired.label and directly_applied(obj)

    def out_of_scope(self, obj: Obj) -> str | None:
        namespace = obj["metadata"].get("namespace")
        if (problem := off_limits(self.limits, obj)) or self.everywhere or namespace in self.desired.namespaces:
            return problem
        where = f"the manifests do not use namespace {namespace}" if namespace else "it is cluster-scoped"
        return f"{where} (--everywhere prunes it)"

    def size(self, labelled: Iterable[Obj]) -> int:
        """How many objects the environment has. Those of a namesake elsewhere must not make it look larger."""
        return sum(
            self.belongs(obj)
            and not controller(obj)
            and (identity(obj) in self.desired.identities or not self.out_of_scope(obj))
            for obj in labelled
        )

    def desired_inside(self, holder: Obj, defines: tuple[str, str] | None) -> Verdict | None:
        """Why a Namespace, or a CRD that `defines` a group and kind, must stay for what is desired in it."""
        for manifest in (each.manifest for each in self.desired.objects):
            group, kind, namespace, _ = identity(manifest)
            if (group, kind) == defines or (is_a(NAMESPACE, holder) and namespace == holder["metadata"]["name"]):
                return Verdict(False, "tanka.holds", f"it holds {describe(manifest)}, which is desired")
        return None

    def unpruned_inside(self, contents: list[Obj], going: Collection[str], gone: Collection[str]) -> Verdict | None:
        """Why a holder must stay for `contents` that are neither `going` nor left behind by the `gone`."""
        accounted = {*going, *dependents_of(contents, {*going, *gone})}
        for obj in contents:
            if obj["metadata"].get("uid") not in accounted and not self._comes_unasked(obj):
                return Verdict(False, "tanka.holds", f"it holds {describe(obj)}, which is not being pruned")
        return None

    def _comes_unasked(self, obj: Obj) -> bool:
        group, kind = type_of(obj)
        if directly_applied(obj):
            return False
        # Endpoints have their Service's labels, but no owner.
        our_endpoints = (group, kind) == ("", "Endpoints") and labels(obj).get(LABEL) == self.desired.label
        return our_endpoints or comes_with_a_namespace(obj) or (kind == "Event" and group in ("", "events.k8s.io"))


def is_mass_deletion(orphans: int, size: int) -> bool:
    return orphans >= SMALLEST_MASS_DELETION and orphans * 2 > size


def _owners(obj: Obj) -> set[str]:
    return {reference["uid"] for reference in obj["metadata"].get("ownerReferences") or ()}


def dependents_of(objects: list[Obj], uids: set[str]) -> set[str]:
    """The UIDs of the `objects` that the garbage collector deletes once those with `uids` are gone."""
    waiting = {obj["metadata"].get("uid"): its for obj in objects if (its := _owners(obj))}
    found: set[str] = set()
    gone = set(uids)
    while more := {uid for uid, its in waiting.items() if uid not in found and its <= gone}:
        found |= more
        gone |= more
    return found
