"""What a server's refusal of an apply means: final, passing, or cured by another object of the same apply."""

import re

from deadhead.base.errors import Conflict, DeadheadError, Gone, InvalidInput, Permanent
from deadhead.features.tanka.desired import Wanted, namespace_of
from deadhead.features.tanka.handover import Conflicts
from deadhead.kube.objects import Obj

FORCE_HINT = "--force takes the fields over"

_UNREADABLE = ("failed to create typed patch object", "failed to convert")
"""The server answers 500 to a manifest that does not fit its kind."""
_ABOUT_ITS_NAMESPACE = ("Namespace", "ResourceQuota", "LimitRange")


class Terminal(InvalidInput):
    """Neither a moment nor another object would cure it."""


def classed(error: DeadheadError, wanted: Wanted) -> DeadheadError:
    """Some refusals are not what their status says."""
    metadata = wanted.manifest["metadata"]
    if isinstance(error, Gone) and f'namespaces "{metadata.get("namespace")}"' in str(error):
        return Permanent(f"namespace {metadata.get('namespace')} does not exist", 404)
    if isinstance(error, Gone):
        return Permanent(str(error), 404)
    if isinstance(error, Conflict) and "Apply failed with" in str(error):
        return Terminal(f"{' '.join(str(error).split())}; {FORCE_HINT}")
    if isinstance(error, Conflict) and (stale := [key for key in ("resourceVersion", "uid") if key in metadata]):
        return Terminal(f"{error}; take metadata.{stale[0]} out of the manifest")
    if any(words in str(error) for words in _UNREADABLE):
        return Permanent(str(error)) if wanted.definition else Terminal(str(error))
    return error


def in_conflict(conflicts: Conflicts) -> Terminal:
    theirs = "; ".join(f'"{manager}" ({", ".join(paths)})' for manager, paths in conflicts.items())
    return Terminal(f"conflict with {theirs}; {FORCE_HINT}")


def by_a_webhook_that_is_down(error: DeadheadError) -> bool:
    return "failed calling webhook" in str(error)


def may_cure(other: Obj, wanted: Wanted, refusal: DeadheadError) -> bool:
    """Whether writing `other` first may take the refusal away: it is the CRD, rules the namespace, or is named."""
    manifest, words = wanted.manifest, str(refusal).lower()
    if isinstance(refusal, Terminal) or other["kind"] == manifest["kind"]:
        return False
    if wanted.definition and other["metadata"]["name"] == wanted.definition["metadata"]["name"]:
        return True
    if other["kind"] in _ABOUT_ITS_NAMESPACE:
        return refusal.status in (403, 404) and namespace_of(other) == manifest["metadata"].get("namespace")
    if by_a_webhook_that_is_down(refusal) and other["kind"] != "Service":
        return False
    named = re.search(rf"(?<![-\w.]){re.escape(other['metadata']['name'].lower())}(?![-\w])", words)
    return bool(named) and other["kind"].lower() in words
