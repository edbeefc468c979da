"""The least that must be written to make a live config or Secret the wanted one."""

from dataclasses import dataclass
from typing import Any

from deadhead.base.errors import Permanent
from deadhead.features.snow.credentials import SECRET_KEYS
from deadhead.features.snow.manifest import Manifest, live_spec
from deadhead.features.snow.upgrade import config_reasons
from deadhead.kube.objects import SECRET, Obj, Resource, describe

UNCHANGED = "unchanged"
"""The reason in the result of an object that needs no write."""


@dataclass(frozen=True)
class Change:
    resource: Resource
    wanted: Obj
    live: Obj | None
    patch: Obj
    """A merge patch, which removes a field whoever set it. Empty if `live` is as wanted."""
    reason: str


def config_change(part: Manifest[Any], namespace: str, live: Obj | None) -> Change:
    wanted, reasons = part.written(namespace), [str(reason) for reason in config_reasons(part, live)]
    if live is None:
        return Change(part.resource, wanted, None, {}, "it is in the cluster file")
    patch = {"spec": _merge_patch(live_spec(type(part.spec), live).written(), wanted["spec"])} if reasons else {}
    for field in ("labels", "annotations"):  # Those that others have added stay.
        present = live["metadata"].get(field) or {}
        if missing := {
            key: value for key, value in wanted["metadata"].get(field, {}).items() if present.get(key) != value
        }:
            patch.setdefault("metadata", {})[field] = missing
            reasons.append(f"metadata.{field} {', '.join(missing)}")
    return Change(part.resource, wanted, live, patch, "; ".join(reasons))


def secret_change(wanted: Obj, live: Obj | None) -> Change:
    if live is None:
        return Change(SECRET, wanted, None, {}, "the devices' credentials")
    data = live.get("data") or {}
    # The sender chooses the name, and must not be able to overwrite just any Secret with it.
    if live.get("type") != "Opaque" or (data and not data.keys() >= set(SECRET_KEYS)):
        raise Permanent(f"{describe(live)} holds something other than Snow credentials: give identityRef another name")
    stale = {key: value for key, value in wanted["data"].items() if data.get(key) != value}
    return Change(SECRET, wanted, live, {"data": stale} if stale else {}, f"new {' and '.join(stale)}")


def _merge_patch(before: Obj, after: Obj) -> Obj:
    patch: Obj = dict.fromkeys(before.keys() - after.keys())
    for key, value in after.items():
        if (old := before.get(key)) != value:
            patch[key] = _merge_patch(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return patch
