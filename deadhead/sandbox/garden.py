"""A stand-in for Gardener: its kinds as CRDs, its confirmation rule as real admission, and a gardenlet's finalizer."""

import threading
from contextlib import suppress
from itertools import chain
from typing import Self

from deadhead.base.errors import DeadheadError, Permanent
from deadhead.base.processes import wait_for
from deadhead.features.seeds.conditions import SEED
from deadhead.features.seeds.health import MANAGED_RESOURCE
from deadhead.features.shoots.rules import CONFIRMATION, SHOOT
from deadhead.kube.objects import Obj, annotations, terminating
from deadhead.sandbox.admin import Admin

REFUSAL = "sandbox.deadhead.io/refusal"
"""Admission refuses to delete a shoot with this annotation, and answers with its value."""
HANGS = "sandbox.deadhead.io/hangs"
"""The gardenlet stand-in never finishes deleting a shoot with this annotation."""

_MARKS = "oldObject.metadata.?annotations.orValue({})"
_VALIDATIONS = [
    {
        "expression": f"{_MARKS}[?'{CONFIRMATION}'].orValue('') in ['true', 'True', 'TRUE', 't', 'T', '1']",
        "message": f'must have a "{CONFIRMATION}" annotation to delete',
        "reason": "Forbidden",
    },
    {
        "expression": f"!('{REFUSAL}' in {_MARKS})",
        "messageExpression": f"string(oldObject.metadata.annotations['{REFUSAL}'])",
        "reason": "Forbidden",
    },
]


def install_garden(admin: Admin) -> None:
    admin.define(SHOOT)
    rule = {"apiGroups": [SHOOT.group], "apiVersions": ["*"], "operations": ["DELETE"], "resources": ["shoots"]}
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "shoot-deletion"}}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": _VALIDATIONS}
    binding = {"policyName": "shoot-deletion", "validationActions": ["Deny"]}
    admin.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    admin.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
    probe = plant_shoot(admin, "default", "admission-probe")

    def enforced() -> bool:
        try:
            admin.delete(probe, dryRun=["All"])
        except Permanent as refusal:
            return CONFIRMATION in str(refusal)
        return False

    wait_for(enforced, "the confirmation rule to be enforced")
    remove_shoot(admin, probe)


def plant_shoot(admin: Admin, namespace: str, name: str, spec: Obj | None = None, **metadata: object) -> Obj:
    """With `finalizers=["gardener"]` it stays, once deleted, until a Gardenlet lets it go."""
    head = {"apiVersion": SHOOT.api_version, "kind": SHOOT.kind}
    return admin.create(head | {"metadata": {"namespace": namespace, "name": name, **metadata}, "spec": spec or {}})


def remove_shoot(admin: Admin, shoot: Obj) -> None:
    """Confirms and deletes, as a person or Kyma would."""
    admin.delete(admin.annotate(shoot, {CONFIRMATION: "true", REFUSAL: None}))


class Gardenlet:
    """Stands in for the part of a gardenlet that finishes a deletion, `delay` seconds after it began."""

    def __init__(self, admin: Admin, namespace: str | None = None, delay: float = 0.3) -> None:
        self._admin, self._namespace, self._delay = admin, namespace, delay
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._serve, name="gardenlet", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def _serve(self) -> None:
        while not self._stopped.wait(0.05):
            with suppress(DeadheadError):
                cluster = self._admin.cluster
                changes = cluster.watch(SHOOT, self._namespace, cluster.version(SHOOT, self._namespace), deadline=20)
                existing = (("ADDED", shoot) for shoot in cluster.list(SHOOT, self._namespace))
                for change, shoot in chain(existing, changes):
                    if change != "DELETED" and terminating(shoot) and HANGS not in annotations(shoot):
                        threading.Timer(self._delay, self._release, [shoot]).start()

    def _release(self, shoot: Obj) -> None:
        with suppress(DeadheadError):
            if not self._stopped.is_set():
                self._admin.patch(shoot, {"metadata": {"uid": shoot["metadata"]["uid"], "finalizers": None}})


def install_seeds(admin: Admin) -> None:
    admin.define(SEED)
    admin.define(MANAGED_RESOURCE)


def plant_seed(admin: Admin, name: str) -> Obj:
    """With the one condition that its gardenlet would have written."""
    seed = admin.create({"apiVersion": SEED.api_version, "kind": SEED.kind, "metadata": {"name": name}})
    return admin.set_status(seed, {"conditions": [{"type": "GardenletReady", "status": "True"}]})


def plant_component(admin: Admin, namespace: str, name: str, complaint: str = "") -> Obj:
    """A ManagedResource that counts towards its seed's health."""
    head = {"apiVersion": MANAGED_RESOURCE.api_version, "kind": MANAGED_RESOURCE.kind}
    body = {"metadata": {"namespace": namespace, "name": name}, "spec": {"class": "seed", "secretRefs": []}}
    return report_health(admin, admin.create(head | body), complaint)


def report_health(admin: Admin, component: Obj, complaint: str = "") -> Obj:
    """Writes the status that Gardener's resource manager would: healthy, unless there is a `complaint`."""
    moment = component["metadata"]["creationTimestamp"]
    usual = {"reason": "AsExpected", "message": "As expected.", "lastTransitionTime": moment, "lastUpdateTime": moment}
    sick = {"status": "False", "reason": "DeploymentUnhealthy", "message": complaint}
    conditions = [
        usual | {"type": "ResourcesApplied", "status": "True"},
        usual | {"type": "ResourcesHealthy"} | (sick if complaint else {"status": "True"}),
        usual | {"type": "ResourcesProgressing", "status": "False"},
    ]
    status = {"observedGeneration": component["metadata"]["generation"], "conditions": conditions}
    return admin.set_status(component, status)
