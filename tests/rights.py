"""Cluster-wide rights for the user `guest`, whom other tests on the same API server expect to have none."""

from contextlib import contextmanager

from deadhead.base.processes import wait_for


@contextmanager
def guest_may(admin, name, rules):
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
