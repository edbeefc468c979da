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
    """Cluster-wide rights for the user `guest`, whom other tests on the same API server expect to have none."""
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
    admin.create(head | {"kind": "ClusterRole", "rules": rules})
    grant = {"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": "guest"}]}
    binding = admin.create(head | {"kind": "ClusterRoleBinding"} | grant)
    [first, *_] = rules
    asked = {"verb": first["verbs"][0], "group": first["apiGroups"][0], "resource": first["resources"][0]}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {}}

    def allowed():
        return admin.create(review | {"spec": {"user": "guest", "resourceAttributes": asked}})["status"]["allowed"]

    try:
        wait_for(allowed, "the role to be in force")
        yield
    finally:
        admin.delete(binding)
        wait_for(lambda: not allowed(), "the role to be withdrawn")


def serve_with_roles(system, plane, options=None, **sections):
    """Starts a worker that has only the roles that `policy rbac` prints for this enforcing policy."""
    system.policy(**sections)
    kubeconfig = kubeconfig_with_roles(plane, load_policy(system.policy_file), options=options)
    return system.serve(clusters={"default": {"kubeconfig": str(kubeconfig)}}, **sections)


def plant_stateful_set(admin, namespace, name, **claim_metadata):
    """An expired StatefulSet at zero, and the claim that it owns."""
    spec = workload() | {"replicas": 0, "serviceName": name}
    expired = {"janitor/expires": "2020-01-01"}
    owner = admin.create(manifest(STATEFUL_SET, namespace, name, spec, annotations=expired))
    reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": owner["metadata"]["uid"]}
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = manifest(CLAIM, namespace, f"data-{name}-0", storage, ownerReferences=[reference], **claim_metadata)
    return owner, admin.create(claim)
