"""A Namespace is deleted by a rule, and comes back with what it held, a Secret included."""

from base64 import b64encode
from typing import Any

from deadhead.kube.objects import Obj
from producers.demo.stage import DemoStage

ORDER = 88
NAMESPACE = "preview-checkout"

_NAMESPACE_OBJECT = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
_CONTENTS: list[Obj] = [
    {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": NAMESPACE, "name": "settings"},
        "data": {"currency": "EUR"},
    },
    {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": NAMESPACE, "name": "database"},
        "data": {"password": b64encode(b"only for the demo").decode()},
    },
]


def prepare(stage: DemoStage) -> dict[str, Any]:
    stage.admin.namespace(NAMESPACE)
    for manifest in _CONTENTS:
        stage.admin.create(manifest)
    rule = {"name": "merged-previews", "kinds": ["Namespace"], "selector": "preview=merged", "after": "0s"}
    return {"rules": [rule], "protect": {"allowKinds": ["Namespace"]}}


def play(stage: DemoStage) -> None:
    admin = stage.admin
    stage.title("Undo: a Namespace comes back, with its Secret")
    stage.say(f"Someone labels {NAMESPACE} as merged by mistake, and a rule deletes it.")
    admin.patch(_NAMESPACE_OBJECT, {"metadata": {"labels": {"preview": "merged"}}})
    stage.check("the Namespace is gone, with all that it held", lambda: not admin.get(_NAMESPACE_OBJECT))

    stage.command("restore", f"namespace/{NAMESPACE}")
    stage.check(
        "it is back, and its ConfigMap and its Secret have the values that they had",
        lambda: all((admin.get(manifest) or {}).get("data") == manifest["data"] for manifest in _CONTENTS),
    )
