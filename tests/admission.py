"""Makes the API server itself refuse deletions."""

from contextlib import contextmanager

from deadhead.base.errors import InvalidInput, Permanent
from deadhead.base.processes import wait_for


@contextmanager
def deletions_denied(admin, namespace, probe):
    """Have the API server's own admission refuse every deletion in the namespace, for the length of the block.

    An admission policy takes a moment to start and to end. Dry-run deletions of the object `probe` show when it has.
    """
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": namespace}}
    constraints = {
        "resourceRules": [{"apiGroups": [""], "apiVersions": ["*"], "operations": ["DELETE"], "resources": ["*"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
    }
    policy = {"matchConstraints": constraints, "validations": [{"expression": "false", "message": "audit hold"}]}
    binding = {"policyName": namespace, "validationActions": ["Deny"]}

    def is_denied():
        try:
            admin.delete(probe, dryRun=["All"])
        except (Permanent, InvalidInput):
            return True
        return False

    installed = [
        admin.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": policy}),
        admin.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding}),
    ]
    try:
        wait_for(is_denied, "the policy to act")
        yield
    finally:
        for obj in installed:
            admin.delete(obj)
    wait_for(lambda: not is_denied(), "the policy to end")
