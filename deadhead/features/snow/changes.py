"""Works out the least that `snow.apply` must write to make a live Snow object or Secret the wanted one."""

from dataclasses import dataclass
from typing import Any

from deadhead.base.errors import Permanent
from deadhead.features.snow.credentials import SECRET_KEYS
from deadhead.features.snow.manifest import TypedManifest, live_spec
from deadhead.features.snow.upgrade import spec_reasons
from deadhead.kube.objects import SECRET, Obj, Resource, describe

UNCHANGED = "unchanged"
"""The reason in the result of an object that needs no write."""


@dataclass(frozen=True)
class Change:
    """The write that one object needs, if any. This module makes it, and the steps of `snow.apply` carry it out."""

    resource: Resource
    wanted: Obj
    live: Obj | None
    """None if the object has to be created."""
    patch: Obj
    """A merge patch, which can remove a field whoever set it. It is empty if `live` is as wanted, or is None."""
    reason: str
    """Why the write is needed, for the audit log and the result."""


def config_change(manifest: TypedManifest[Any], namespace: str, live: Obj | None) -> Change:
    """Work out the change that makes a live spec equal to the file's, and adds the file's labels and annotations."""
    wanted = manifest.to_object(namespace)
    if live is None:
        return Change(manifest.resource, wanted, live=None, patch={}, reason="it is in the cluster file")

    patch: Obj = {}
    reasons = [str(reason) for reason in spec_reasons(manifest, live)]
    if reasons:
        current_spec = live_spec(type(manifest.spec), live).to_dict()
        patch["spec"] = _merge_patch(current_spec, wanted["spec"])

    # Labels and annotations are only added or changed, so those that others have added stay.
    for field in ("labels", "annotations"):
        live_values = live["metadata"].get(field) or {}
        wanted_values = wanted["metadata"].get(field, {})
        differing = {key: value for key, value in wanted_values.items() if live_values.get(key) != value}
        if differing:
            patch.setdefault("metadata", {})[field] = differing
            reasons.append(f"metadata.{field} {', '.join(differing)}")
    return Change(manifest.resource, wanted, live, patch, reason="; ".join(reasons))


def secret_change(wanted: Obj, live: Obj | None) -> Change:
    """Work out the change to the credentials Secret. Refuse to touch a Secret that holds something else."""
    if live is None:
        return Change(SECRET, wanted, live=None, patch={}, reason="the devices' credentials")

    # The sender chooses the Secret's name, and must not be able to overwrite just any Secret by naming it.
    live_data = live.get("data") or {}
    is_empty_or_credentials = not live_data or all(key in live_data for key in SECRET_KEYS)
    if live.get("type") != "Opaque" or not is_empty_or_credentials:
        raise Permanent(f"{describe(live)} holds something other than Snow credentials: give identityRef another name")

    differing = {key: value for key, value in wanted["data"].items() if live_data.get(key) != value}
    patch = {"data": differing} if differing else {}
    return Change(SECRET, wanted, live, patch, reason=f"new {' and '.join(differing)}")


def _merge_patch(before: Obj, after: Obj) -> Obj:
    """Return the JSON merge patch that turns `before` into `after`. In such a patch, None removes a key."""
    patch: Obj = dict.fromkeys(before.keys() - after.keys())
    for key, new_value in after.items():
        old_value = before.get(key)
        if old_value == new_value:
            continue
        if isinstance(old_value, dict) and isinstance(new_value, dict):
            patch[key] = _merge_patch(old_value, new_value)
        else:
            patch[key] = new_value
    return patch
