"""A stand-in for Gardener: its kinds as CRDs, its rules as real admission, and a gardenlet's finalizer."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import Self

from deadhead.base.errors import DeadheadError, Permanent
from deadhead.base.processes import wait_for
from deadhead.features.shoots.gardener import MANAGED_SEED, SEEDS_NAMESPACE
from deadhead.features.shoots.rules import CONFIRMATION
from deadhead.kube.objects import API_SERVICE, RBAC_GROUP, SHOOT, Obj, annotations, terminating
from deadhead.sandbox.admin import Admin

REFUSAL = "sandbox.deadhead.io/refusal"
"""Admission refuses to delete a shoot with this annotation, and answers with its value."""
HANGS = "sandbox.deadhead.io/hangs"
"""The gardenlet stand-in never finishes deleting a shoot with this annotation."""

_MARKS = "oldObject.metadata.?annotations.orValue({})"
_OPERATION = "oldObject.?status.?lastOperation.?type.orValue('')"
_STATE = "oldObject.?status.?lastOperation.?state.orValue('')"
_WAS_ASLEEP = "oldObject.?spec.?hibernation.?enabled.orValue(false)"
_FALLS_ASLEEP = f"object.?spec.?hibernation.?enabled.orValue(false) && !{_WAS_ASLEEP}"
_UNFIT = "oldObject.?status.?constraints.orValue([]).exists(c, c.type == 'HibernationPossible' && c.status != 'True')"
_ROTATION = "oldObject.?status.?credentials.?rotation.?etcdEncryptionKey.?phase.orValue('')"


def _refusal(when: str, message: str, reason: str = "Forbidden") -> Obj:
    return {"expression": f"!({when})", "message": message, "reason": reason}


_ON_DELETE = [
    _refusal(
        f"!({_MARKS}[?'{CONFIRMATION}'].orValue('') in ['true', 'True', 'TRUE', 't', 'T', '1'])",
        f'must have a "{CONFIRMATION}" annotation to delete',
    ),
    _refusal(f"'{REFUSAL}' in {_MARKS}", "refused")
    | {"messageExpression": f"string(oldObject.metadata.annotations['{REFUSAL}'])"},
    _refusal(
        f"{_OPERATION} == 'Migrate' || {_OPERATION} == 'Restore' && {_STATE} != 'Succeeded'",
        "cannot mark shoot for deletion during a migration",
    ),
    _refusal(f"{_WAS_ASLEEP} && {_UNFIT}", "'HibernationPossible' constraint is 'False'"),
]
_ON_UPDATE = [
    _refusal(f"{_FALLS_ASLEEP} && {_UNFIT}", "'HibernationPossible' constraint is 'False'"),
    _refusal(f"{_FALLS_ASLEEP} && {_ROTATION} in ['Preparing', 'Completing']", "an etcd key is rotating", "Invalid"),
    _refusal(f"{_OPERATION} == 'Migrate' && object.?spec != oldObject.?spec", "cannot change the spec during Migrate"),
]


def install_garden(admin: Admin) -> None:
    admin.define(SHOOT)
    _admit(admin, "shoot-update", "UPDATE", _ON_UPDATE)
    _admit(admin, "shoot-deletion", "DELETE", _ON_DELETE)
    probe = plant_shoot(admin, "default", "admission-probe")

    def enforced() -> bool:
        try:
            admin.delete(probe, dryRun=["All"])
        except Permanent as refusal:
            return CONFIRMATION in str(refusal)
        return False

    wait_for(enforced, "the admission rules to be enforced")
    remove_shoot(admin, probe)


def plant_managed_seed(admin: Admin, shoot: Obj) -> Obj:
    """From now on `shoot`, which must be in the namespace `garden`, cannot be deleted."""
    admin.define(MANAGED_SEED)
    name, head = shoot["metadata"]["name"], {"apiVersion": MANAGED_SEED.api_version, "kind": MANAGED_SEED.kind}
    refusal = _refusal(f"oldObject.metadata.uid == '{shoot['metadata']['uid']}'", "still referenced by a managed seed")
    _admit(admin, f"managed-seed-{name}", "DELETE", [refusal])
    metadata = {"namespace": SEEDS_NAMESPACE, "name": f"seed-{name}"}
    return admin.create(head | {"metadata": metadata, "spec": {"shoot": {"name": name}}})


def add_project_member(admin: Admin, namespace: str, user: str) -> None:
    """A member may do anything with shoots, and only read Events."""
    head = {"apiVersion": f"{RBAC_GROUP}/v1", "metadata": {"namespace": namespace, "name": "project-member"}}
    rules = [
        {"apiGroups": [SHOOT.group], "resources": [SHOOT.plural], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["get", "list", "watch"]},
    ]
    role = {"apiGroup": RBAC_GROUP, "kind": "Role", "name": "project-member"}
    admin.create(head | {"kind": "Role", "rules": rules})
    admin.create(head | {"kind": "RoleBinding", "roleRef": role, "subjects": [{"kind": "User", "name": user}]})


@contextmanager
def outage(admin: Admin) -> Iterator[None]:
    """Gardener's API server is down, and the rest of the cluster is not. Its Service does not exist meanwhile."""
    group, version = SHOOT.api_version.split("/")
    service = {
        "apiVersion": API_SERVICE.api_version,
        "kind": API_SERVICE.kind,
        "metadata": {"name": f"{version}.{group}"},
    }
    unmanaged = {"labels": {"kube-aggregator.kubernetes.io/automanaged": None}}
    admin.patch(service, {"metadata": unmanaged, "spec": {"service": {"namespace": "default", "name": "absent"}}})
    wait_for(lambda: SHOOT.api_version in admin.cluster.discovery(fresh=True).broken, "the outage to show")
    try:
        yield
    finally:
        admin.delete(service)  # The API server registers its CRDs' group anew.
        wait_for(
            lambda: (
                SHOOT in [replace(each, verbs=frozenset()) for each in admin.cluster.discovery(fresh=True).resources]
            ),
            "shoots",
        )


def _admit(admin: Admin, name: str, operation: str, validations: list[Obj]) -> None:
    rule = {"apiGroups": [SHOOT.group], "apiVersions": ["*"], "operations": [operation], "resources": ["shoots"]}
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": validations}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    admin.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    admin.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})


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
