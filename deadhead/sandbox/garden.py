"""A stand-in for Gardener, whose own API server cannot run in the sandbox.

Shoots are a small CRD. The rules by which Gardener refuses to delete or hibernate a shoot are
ValidatingAdmissionPolicies, so the real API server enforces them. A `Gardenlet` removes the finalizer of a deleted
shoot, as Gardener does once the shoot's cluster is gone.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from typing import Self

from deadhead.base.errors import DeadheadError, Permanent
from deadhead.base.processes import wait_for
from deadhead.features.shoots.confirmation import CONFIRMATION
from deadhead.features.shoots.gardener import MANAGED_SEED, SEEDS_NAMESPACE
from deadhead.kube.objects import API_SERVICE, RBAC_GROUP, SHOOT, Obj, annotations, terminating
from deadhead.sandbox.admin import Admin, manifest

REFUSAL_ANNOTATION = "sandbox.deadhead.io/refusal"
"""Admission refuses to delete a shoot with this annotation, and answers with the annotation's value."""
HANG_ANNOTATION = "sandbox.deadhead.io/hangs"
"""The stand-ins never finish deleting a shoot or a Runtime with this annotation."""
_DELETION_TAKES = 0.3
"""A `Gardenlet` lets a shoot go this many seconds after its deletion has begun."""

# These are parts of CEL expressions. `oldObject` is the shoot as it is stored, and `object` is what an update asks for.
_ANNOTATIONS = "oldObject.metadata.?annotations.orValue({})"
_IS_CONFIRMED = f"{_ANNOTATIONS}[?'{CONFIRMATION}'].orValue('') in ['true', 'True', 'TRUE', 't', 'T', '1']"
_OPERATION = "oldObject.?status.?lastOperation.?type.orValue('')"
_OPERATION_STATE = "oldObject.?status.?lastOperation.?state.orValue('')"
_IS_HIBERNATED = "oldObject.?spec.?hibernation.?enabled.orValue(false)"
_STARTS_HIBERNATING = f"object.?spec.?hibernation.?enabled.orValue(false) && !{_IS_HIBERNATED}"
_CANNOT_HIBERNATE = (
    "oldObject.?status.?constraints.orValue([]).exists(c, c.type == 'HibernationPossible' && c.status != 'True')"
)
_KEY_ROTATION_PHASE = "oldObject.?status.?credentials.?rotation.?etcdEncryptionKey.?phase.orValue('')"


def _refuse_if(condition: str, message: str, reason: str = "Forbidden") -> Obj:
    """Build a validation that refuses a request if the CEL condition holds."""
    return {"expression": f"!({condition})", "message": message, "reason": reason}


_DELETE_VALIDATIONS = [
    _refuse_if(f"!({_IS_CONFIRMED})", f'must have a "{CONFIRMATION}" annotation to delete'),
    {
        **_refuse_if(f"'{REFUSAL_ANNOTATION}' in {_ANNOTATIONS}", "refused"),
        "messageExpression": f"string(oldObject.metadata.annotations['{REFUSAL_ANNOTATION}'])",
    },
    _refuse_if(
        f"{_OPERATION} == 'Migrate' || {_OPERATION} == 'Restore' && {_OPERATION_STATE} != 'Succeeded'",
        "cannot mark shoot for deletion during a migration",
    ),
    _refuse_if(f"{_IS_HIBERNATED} && {_CANNOT_HIBERNATE}", "'HibernationPossible' constraint is 'False'"),
]
_UPDATE_VALIDATIONS = [
    _refuse_if(f"{_STARTS_HIBERNATING} && {_CANNOT_HIBERNATE}", "'HibernationPossible' constraint is 'False'"),
    _refuse_if(
        f"{_STARTS_HIBERNATING} && {_KEY_ROTATION_PHASE} in ['Preparing', 'Completing']",
        "an etcd key is rotating",
        reason="Invalid",
    ),
    _refuse_if(
        f"{_OPERATION} == 'Migrate' && object.?spec != oldObject.?spec", "cannot change the spec during Migrate"
    ),
]


def install_garden(admin: Admin) -> None:
    """Define Shoot with its admission rules, and wait until the API server enforces those."""
    admin.define(SHOOT)
    _add_admission_policy(admin, "shoot-update", "UPDATE", _UPDATE_VALIDATIONS)
    _add_admission_policy(admin, "shoot-deletion", "DELETE", _DELETE_VALIDATIONS)

    # A new policy takes a moment to be enforced. By then, deleting an unconfirmed shoot is refused.
    probe = plant_shoot(admin, "default", "admission-probe")

    def is_enforced() -> bool:
        try:
            admin.delete(probe, dryRun=["All"])
        except Permanent as refusal:
            return CONFIRMATION in str(refusal)
        return False

    wait_for(is_enforced, "the admission rules to be enforced")
    remove_shoot(admin, probe)


def _add_admission_policy(admin: Admin, name: str, operation: str, validations: list[Obj]) -> None:
    """Create and bind a ValidatingAdmissionPolicy for one operation on shoots."""
    rule = {"apiGroups": [SHOOT.group], "apiVersions": ["*"], "operations": [operation], "resources": ["shoots"]}
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": validations}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    admin.create(common | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    admin.create(common | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})


def plant_shoot(admin: Admin, namespace: str, name: str, spec: Obj | None = None, **metadata: object) -> Obj:
    """Create a shoot. With `finalizers=["gardener"]`, it stays after its deletion until a `Gardenlet` lets it go."""
    return admin.create(manifest(SHOOT, namespace, name, spec or {}, **metadata))


def advertise_address(admin: Admin, shoot: Obj) -> Obj:
    """Give a shoot an address, as Gardener does once its API server is up. Until then, it cannot join a fleet."""
    return admin.set_status(shoot, {"advertisedAddresses": [{"name": "external", "url": "https://api.example.com"}]})


def remove_shoot(admin: Admin, shoot: Obj) -> None:
    """Confirm a shoot's deletion and delete the shoot, as a person or Kyma would."""
    confirmed = admin.annotate(shoot, {CONFIRMATION: "true", REFUSAL_ANNOTATION: None})
    admin.delete(confirmed)


def plant_managed_seed(admin: Admin, shoot: Obj) -> Obj:
    """Make a seed of a shoot in the namespace `garden`. From now on, admission refuses to delete that shoot."""
    admin.define(MANAGED_SEED)
    name = shoot["metadata"]["name"]
    uid = shoot["metadata"]["uid"]
    validation = _refuse_if(f"oldObject.metadata.uid == '{uid}'", "still referenced by a managed seed")
    _add_admission_policy(admin, f"managed-seed-{name}", "DELETE", [validation])
    return admin.create(manifest(MANAGED_SEED, SEEDS_NAMESPACE, f"seed-{name}", {"shoot": {"name": name}}))


def add_project_member(admin: Admin, namespace: str, user: str) -> None:
    """Give a user the rights of a Gardener project's member, who may do anything with shoots but only read Events."""
    common = {"apiVersion": f"{RBAC_GROUP}/v1", "metadata": {"namespace": namespace, "name": "project-member"}}
    rules = [
        {"apiGroups": [SHOOT.group], "resources": [SHOOT.plural], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["get", "list", "watch"]},
    ]
    role_ref = {"apiGroup": RBAC_GROUP, "kind": "Role", "name": "project-member"}
    admin.create(common | {"kind": "Role", "rules": rules})
    admin.create(common | {"kind": "RoleBinding", "roleRef": role_ref, "subjects": [{"kind": "User", "name": user}]})


@contextmanager
def gardener_outage(admin: Admin) -> Iterator[None]:
    """Take Gardener's API down for the length of the block, while the rest of the cluster stays up.

    The API server keeps an APIService for the group of each CRD. This points that at a Service which does not exist.
    """
    group, version = SHOOT.api_version.split("/")
    api_service = {
        "apiVersion": API_SERVICE.api_version,
        "kind": API_SERVICE.kind,
        "metadata": {"name": f"{version}.{group}"},
    }

    def is_down() -> bool:
        return SHOOT.api_version in admin.cluster.discovery(fresh=True).broken

    def is_served() -> bool:
        # A discovered resource has its verbs, which the constant SHOOT lacks.
        resources = admin.cluster.discovery(fresh=True).resources
        return any(replace(resource, verbs=frozenset()) == SHOOT for resource in resources)

    # As long as the APIService has this label, the API server would undo the change.
    unmanaged = {"labels": {"kube-aggregator.kubernetes.io/automanaged": None}}
    admin.patch(api_service, {"metadata": unmanaged, "spec": {"service": {"namespace": "default", "name": "absent"}}})
    wait_for(is_down, "the outage to show")
    try:
        yield
    finally:
        admin.delete(api_service)  # The API server then registers the CRD's group anew.
        wait_for(is_served, "shoots")


class Gardenlet:
    """Stands in for the part of a gardenlet that finishes a shoot's deletion, for the length of a `with` block.

    The demo, tests and benchmarks run one wherever their shoots have finalizers.
    """

    def __init__(self, admin: Admin, namespace: str | None = None) -> None:
        """Serve the shoots of one namespace, or of all."""
        self._admin = admin
        self._namespace = namespace
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, name="gardenlet", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.wait(0.05):
            with suppress(DeadheadError):
                self._list_and_watch()

    def _list_and_watch(self) -> None:
        cluster = self._admin.cluster
        # The watch starts from a version before the list, so that no deletion falls between the two.
        changes = cluster.watch(SHOOT, self._namespace, cluster.version(SHOOT, self._namespace), deadline=20)
        existing = (("ADDED", shoot) for shoot in cluster.list(SHOOT, self._namespace))
        for change, shoot in chain(existing, changes):
            if change != "DELETED" and terminating(shoot) and HANG_ANNOTATION not in annotations(shoot):
                threading.Timer(_DELETION_TAKES, self._remove_finalizers, [shoot]).start()

    def _remove_finalizers(self, shoot: Obj) -> None:
        if self._stopped.is_set():
            return
        with suppress(DeadheadError):
            # The UID makes the patch fail if another shoot has taken the name meanwhile.
            self._admin.patch(shoot, {"metadata": {"uid": shoot["metadata"]["uid"], "finalizers": None}})
