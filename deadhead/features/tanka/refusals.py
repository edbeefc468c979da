"""Interprets a server's refusal of an apply. The class of the error tells the apply what to do next.

- `Transient` passes by itself, so the step is retried.
- `Permanent` may still be cured by another object of the same apply, as a Namespace cures the objects in it.
- `Incurable` is final.

A status often does not tell these apart, so this module also matches the words of the server's messages.
"""

import re

from deadhead.base.errors import Conflict, DeadheadError, Gone, InvalidInput, Permanent
from deadhead.features.tanka.desired import DesiredObject, namespace_of
from deadhead.features.tanka.ownership import Conflicts
from deadhead.kube.objects import Obj

FORCE_HINT = "--force takes the fields over"

_SCHEMA_MISMATCH_PHRASES = ("failed to create typed patch object", "failed to convert")
"""The server answers with these words and the status 500 to a manifest that does not fit its kind."""
_KINDS_THAT_GOVERN_A_NAMESPACE = ("Namespace", "ResourceQuota", "LimitRange")


class Incurable(InvalidInput):
    """A refusal that neither waiting nor another object would cure. The apply skips that object while it waits."""


def classify_refusal(error: DeadheadError, wanted: DesiredObject) -> DeadheadError:
    """Return the error to raise for a refused apply, since some refusals are not what their status says."""
    metadata = wanted.manifest["metadata"]
    message = str(error)

    # An apply creates a missing object, so "not found" is about something else that the object needs.
    if isinstance(error, Gone):
        namespace = metadata.get("namespace")
        if f'namespaces "{namespace}"' in message:
            return Permanent(f"namespace {namespace} does not exist", status=404)
        return Permanent(message, status=404)

    # A conflict is normally a race that a retry wins. These two would be the same every time.
    if isinstance(error, Conflict):
        if "Apply failed with" in message:
            on_one_line = " ".join(message.split())
            return Incurable(f"{on_one_line}; {FORCE_HINT}")
        for key in ("resourceVersion", "uid"):
            if key in metadata:
                return Incurable(f"{message}; take metadata.{key} out of the manifest")

    if any(phrase in message for phrase in _SCHEMA_MISMATCH_PHRASES):
        # A CRD among the manifests may be about to change the schema.
        return Permanent(message) if wanted.crd else Incurable(message)
    return error


def conflict_error(conflicts: Conflicts) -> Incurable:
    """Make the error for conflicts that Deadhead has found itself. `conflict with "manager"` is the server's phrase."""
    details = "; ".join(f'"{manager}" ({", ".join(paths)})' for manager, paths in conflicts.items())
    return Incurable(f"conflict with {details}; {FORCE_HINT}")


def is_webhook_down(error: DeadheadError) -> bool:
    """Tell whether the server could not reach an admission webhook."""
    return "failed calling webhook" in str(error)


def may_cure(other: Obj, wanted: DesiredObject, refusal: DeadheadError) -> bool:
    """Tell whether applying `other` first may take away the refusal of `wanted`. A dry run cannot try that out.

    It may if `other` is the refused object's CRD, governs its namespace, or is named in the refusal.
    """
    manifest = wanted.manifest
    other_name = other["metadata"]["name"]
    if isinstance(refusal, Incurable) or other["kind"] == manifest["kind"]:
        return False
    if wanted.crd and other_name == wanted.crd["metadata"]["name"]:
        return True
    if other["kind"] in _KINDS_THAT_GOVERN_A_NAMESPACE:
        return refusal.status in (403, 404) and namespace_of(other) == manifest["metadata"].get("namespace")
    # The message about a webhook that is down names the webhook's Service. Any other match would be chance.
    if is_webhook_down(refusal) and other["kind"] != "Service":
        return False

    message = str(refusal).lower()
    name_as_a_whole_word = rf"(?<![-\w.]){re.escape(other_name.lower())}(?![-\w])"
    return bool(re.search(name_as_a_whole_word, message)) and other["kind"].lower() in message
