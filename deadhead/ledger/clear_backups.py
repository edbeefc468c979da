"""Reads the backups that releases 0.1 and 0.2 have stored without encryption.

Such a backup has a `manifest` with no status, UID or owner references, and its `managedFields` beside that. The backup
of a Namespace or a CRD has its `contents` in the same form, by their UIDs. They are converted as they are read, and not
by the migration, which may run in a process that has no key.
"""

from deadhead.kube.objects import Obj, dig
from deadhead.schema.results import SavedObject

_FINISHED_STATUS: dict[str, Obj] = {
    "Pod": {"phase": "Succeeded"},
    "Job": {"conditions": [{"type": "Complete", "status": "True"}]},
}


def convert_clear_backup(uid: str, stored: Obj) -> Obj:
    """Return the fields of a `Backup` for what is stored under that UID."""
    root = _as_object(uid, stored)
    contents = {
        content_uid: _as_object(content_uid, saved) for content_uid, saved in stored.get("contents", {}).items()
    }
    return {
        "cluster": stored["cluster"],
        "identity": stored.get("identity", ""),
        "action": stored["action"],
        "object": SavedObject.of(root),
        "contents": [SavedObject.of(content) for content in contents.values()],
        "clear": {uid: root, **contents},
        "lost_secrets": stored.get("secrets", 0),
    }


def _as_object(uid: str, saved: Obj) -> Obj:
    manifest: Obj = saved["manifest"]
    obj = manifest | {"metadata": manifest["metadata"] | {"uid": uid, "managedFields": saved["managedFields"]}}
    # Release 0.1 did not say whether the work had finished. Assuming that it had keeps it from running again.
    may_have_finished = dig(obj, "spec", "restartPolicy") != "Always"
    if saved.get("finished", may_have_finished) and obj["kind"] in _FINISHED_STATUS:
        obj["status"] = _FINISHED_STATUS[obj["kind"]]
    return obj
