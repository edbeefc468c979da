"""Gives the demo and the tests a service account that has only the roles that `deadhead policy rbac` prints."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY
from deadhead.kube.objects import Obj
from deadhead.operations.roles import Grant, RoleOptions, RolePlanner, manifests
from deadhead.sandbox.admin import Admin
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.schema.policy import Policy

_ACCOUNT_NAMESPACE = "deadhead"


def kubeconfig_with_roles(
    plane: ControlPlane,
    policy: Policy,
    *,
    options: RoleOptions | None = None,
    extra_grants: Sequence[Grant] = (),
) -> Path:
    """Make a new service account with the policy's roles, and return its kubeconfig once the roles are in force.

    `extra_grants` adds grants that do not follow from the policy, such as for the kinds of a Tanka environment. The
    namespaces of the Roles are created if they are missing. Custom kinds must be installed first, since the roles name
    them.
    """
    admin = plane.admin
    needs = RolePlanner(policy, "default", lambda: admin.cluster.discovery(fresh=True), options or RoleOptions())
    grants = sorted({*needs.grants(), *extra_grants})

    name = f"account-{secrets.token_hex(4)}"
    metadata = {"namespace": admin.namespace(_ACCOUNT_NAMESPACE), "name": name}
    account = admin.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    for manifest in manifests(grants, f"{_ACCOUNT_NAMESPACE}/{name}"):
        if namespace := manifest["metadata"].get("namespace"):
            admin.namespace(namespace)
        admin.create(manifest)

    user = f"system:serviceaccount:{_ACCOUNT_NAMESPACE}:{name}"
    samples = _one_grant_per_role(grants)
    wait_for(lambda: all(_is_allowed(admin, user, grant) for grant in samples), "the roles to be in force")

    token_path = f"{admin.resource_of(account).path_of(account)}/token"
    token_request = admin.transport.request("POST", token_path, body={"spec": {"expirationSeconds": int(30 * DAY)}})
    return plane.kubeconfig_for(name, credentials={"token": token_request["status"]["token"]})


def _one_grant_per_role(grants: list[Grant]) -> list[Grant]:
    """Pick a grant to test each role by. Each namespace has one role, which the authorizer learns of whole."""
    return list({grant.namespace: grant for grant in grants}.values())


def _is_allowed(admin: Admin, user: str, grant: Grant) -> bool:
    """Ask the API server whether it allows the user this grant yet."""
    resource, _, subresource = grant.resource.partition("/")
    attributes = grant._asdict() | {"resource": resource, "subresource": subresource}
    review: Obj = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {}}
    review["spec"] = {"user": user, "resourceAttributes": attributes}
    return bool(admin.create(review)["status"]["allowed"])
