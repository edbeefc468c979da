"""What is never deleted, whatever a rule says."""

from dataclasses import replace

from deadhead.base.patterns import matches
from deadhead.base.times import format_time, parse_time
from deadhead.kube.objects import POD, Obj, Resource, type_of
from deadhead.schema.policy import Policy
from deadhead.schema.results import Verdict

KEEP = "deadhead.io/keep"
KEEP_UNTIL = "deadhead.io/keep-until"

_PLACES = {"annotations": "annotated", "labels": "labelled"}
_PRECIOUS = {
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
}
_CLUSTERS = {("core.gardener.cloud", "Shoot"), ("infrastructuremanager.kyma-project.io", "Runtime")}


def stands_for_a_cluster(obj: Obj) -> bool:
    return type_of(obj) in _CLUSTERS


def budget_of(obj: Obj) -> str:
    if stands_for_a_cluster(obj):
        return "shoots"
    return "pods" if type_of(obj) == (POD.group, POD.kind) else "objects"


def keep_marks(obj: Obj) -> dict[str, dict[str, str]]:
    """Its `keep` and `keep-until`, under `annotations` and `labels`: people write either."""
    found = {place: obj["metadata"].get(place) or {} for place in _PLACES}
    marks = {place: {name: its[name] for name in (KEEP, KEEP_UNTIL) if name in its} for place, its in found.items()}
    return {place: its for place, its in marks.items() if its}


def objection(policy: Policy, action: str, obj: Obj, now: float, *, by_kind: bool = True) -> Verdict | None:
    """Why `obj` must stay, going by the object alone."""
    marks, metadata = keep_marks(obj), obj["metadata"]
    namespace = metadata["name"] if type_of(obj) == ("", "Namespace") else metadata.get("namespace")
    for place, its in marks.items():
        # Whoever wrote "True" or "yes" did not mean "delete".
        if its.get(KEEP, "false").strip().lower() != "false":
            return Verdict(False, "protect.keep", f"{_PLACES[place]} {KEEP}")
    if namespace and matches(namespace, ("kube-system", *policy.protect.namespaces)):
        return Verdict(False, "protect.namespace", f"namespace {namespace} is protected")
    if by_kind and type_of(obj) in _PRECIOUS and obj["kind"] not in policy.protect.allow_kinds:
        return Verdict(False, "protect.kind", f"a {obj['kind']} is kept unless protect.allowKinds names it")
    if stands_for_a_cluster(obj) and action != "shoot.retire":
        return Verdict(False, "protect.kind", f"only shoot.retire deletes a {obj['kind']}")
    for place, text in ((place, its[KEEP_UNTIL]) for place, its in marks.items() if KEEP_UNTIL in its):
        if (until := parse_time(text)) is None:
            problem = f"{KEEP_UNTIL} is {text!r:.60}, not a time such as 2030-01-31T18:00:00Z"
            return Verdict(False, "protect.keep-until", problem)
        if now < until:
            return Verdict(False, "protect.keep-until", f"{_PLACES[place]} {KEEP_UNTIL} {format_time(until)}", until)
    return None


def postponed_until(obj: Obj) -> float:
    """0 if it never was."""
    return max((parse_time(its.get(KEEP_UNTIL)) or 0 for its in keep_marks(obj).values()), default=0)


def precious(resource: Resource) -> bool:
    return (resource.group, resource.kind) in _PRECIOUS | _CLUSTERS


def unidentified(obj: Obj) -> Verdict | None:
    """Some aggregated APIs leave these out, and a deletion without them could hit another object than was judged."""
    if lacking := " or ".join(key for key in ("uid", "resourceVersion") if not obj["metadata"].get(key)):
        return Verdict(False, "protect.identity", f"its server gives it no {lacking}, so it cannot be deleted safely")
    return None


def protected(verdict: Verdict | None, policy: Policy, action: str, obj: Obj, now: float) -> Verdict | None:
    """A rule's verdict, overruled where protection applies."""
    if verdict is None or not (verdict.delete or verdict.due):
        return verdict
    found = objection(policy, action, obj, now)
    if found and found.due and (verdict.delete or verdict.deadline):  # Its warning is given anew once that has passed.
        return replace(found, deadline=max(verdict.deadline or 0, found.due + verdict.warn_for + verdict.hibernate_for))
    return found or unidentified(obj) or verdict
