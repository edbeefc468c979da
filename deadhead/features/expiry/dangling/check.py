"""Judges whether one object dangles."""

from collections.abc import Sequence
from typing import NamedTuple

from deadhead.features.expiry.dangling.lookup import exists, selects_anything
from deadhead.features.expiry.dangling.references import Name, is_built_in_or_owned, references_of
from deadhead.features.expiry.surroundings import Surroundings
from deadhead.kube.objects import Obj


class TargetCheck(NamedTuple):
    """What `check_targets` has found out about one object, for a rule or for a scan."""

    dangles: bool
    """The object has lost what it is for, so a rule may delete it."""
    evidence: str
    is_partly_broken: bool = False
    """It is an Ingress that has lost a backend, and can still serve traffic. A scan reports that too."""


def check_targets(obj: Obj, surroundings: Surroundings) -> TargetCheck:
    """Look up an object's targets. Raise Unanswered if the cluster does not show whether they exist."""
    if is_built_in_or_owned(obj):
        return TargetCheck(dangles=False, evidence="what is owned or built in never counts as dangling")
    references = references_of(obj)

    if selector := references.selector:
        if selects_anything(selector, obj["metadata"]["namespace"], surroundings):
            return TargetCheck(dangles=False, evidence=f"a pod or a pod template has the labels {selector}")
        return TargetCheck(dangles=True, evidence=f"no pod or pod template has the labels {selector}")
    if not references.names:
        return TargetCheck(dangles=False, evidence="it has no target that can be looked up")
    if references.required and not exists(references.required, surroundings):
        return TargetCheck(dangles=True, evidence=_describe_missing([references.required]))

    missing = [target for target in references.alternatives if not exists(target, surroundings)]
    if missing and len(missing) == len(references.alternatives) and not references.has_other_alternatives:
        return TargetCheck(dangles=True, evidence=_describe_missing(missing))
    if missing and obj["kind"] == "Ingress":
        evidence = f"{_describe_missing(missing)}, but it can still serve traffic"
        return TargetCheck(dangles=False, evidence=evidence, is_partly_broken=True)
    return TargetCheck(dangles=False, evidence="its target exists")


def _describe_missing(targets: Sequence[Name]) -> str:
    return f"its {targets[0].kind} {', '.join(target.name for target in targets)} does not exist"
