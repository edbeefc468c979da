"""Accounts with limited rights, and the objects on which those rights are tried."""

from contextlib import contextmanager

from deadhead.base.processes import wait_for
from deadhead.kube.objects import CLAIM, Resource
from deadhead.sandbox.accounts import kubeconfig_with_roles
from deadhead.sandbox.admin import manifest
from deadhead.schema.policy import load_policy
from tests.environments import workload

STATEFUL_SET = Resource("apps/v1", "StatefulSet", "statefulsets")


@contextmanager
def guest_may(admin, name, rules):
    """Give the user `guest` these RBAC rules in the whole cluster, for the length of the block.

    Other tests on the same API server expect `guest` to have no rights. The API server notices a change of roles only
    after a moment, so both the grant and its withdrawal are waited for.
    """
    common_fields = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
    admin.create(common_fields | {"kind": "ClusterRole", "rules": rules})
    grant = {"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": "guest"}]}
    binding = admin.create(common_fields | {"kind": "ClusterRoleBinding"} | grant)

    # One of the rights stands for all of them.
    rule = rules[0]
    attributes = {"verb": rule["verbs"][0], "group": rule["apiGroups"][0], "resource": rule["resources"][0]}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "metadata": {},
        "spec": {"user": "guest", "resourceAttributes": attributes},
    }

    def is_allowed():
        return admin.create(review)["status"]["allowed"]

    try:
        wait_for(is_allowed, "the role to be in force")
        yield
    finally:
        admin.delete(binding)
        wait_for(lambda: not is_allowed(), "the role to be withdrawn")


def serve_with_roles(system, plane, options=None, **sections):
    """Start a worker that has only the roles that `policy rbac` prints for this enforcing policy."""
    system.policy(**sections)
    kubeconfig = kubeconfig_with_roles(plane, load_policy(system.policy_file), options=options)
    return system.serve(clusters={"default": {"kubeconfig": str(kubeconfig)}}, **sections)


def plant_stateful_set(admin, namespace, name, **claim_metadata):
    """Create an expired StatefulSet with no replicas, and a claim that it owns. Return both."""
    spec = workload() | {"replicas": 0, "serviceName": name}
    expired = {"janitor/expires": "2020-01-01"}
    stateful_set = admin.create(manifest(STATEFUL_SET, namespace, name, spec, annotations=expired))

    reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": stateful_set["metadata"]["uid"]}
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = manifest(CLAIM, namespace, f"data-{name}-0", storage, ownerReferences=[reference], **claim_metadata)
    return stateful_set, admin.create(claim)
