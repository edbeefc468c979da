"""The answers that the unit tests expect of Kubernetes' CEL functions are those of a real API server."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.kube import writes
from deadhead.kube.objects import Resource
from deadhead.kube.server_warnings import collect_warnings
from deadhead.sandbox.admin import manifest
from tests.cel_examples import ERRORS, SPEC, TRUE

SUBJECT = Resource("cel.example.com/v1", "Subject", "subjects")


@pytest.fixture
def warn_unless(admin, namespace):
    """Give a function that has the server warn about each expression that is not true of a new Subject."""
    created = []

    def warn_unless(expressions):
        rule = {"apiGroups": ["cel.example.com"], "apiVersions": ["*"], "resources": ["*"], "operations": ["CREATE"]}
        validations = [{"expression": text, "message": f"false: {text!r}"} for text in expressions]
        specs = {
            "ValidatingAdmissionPolicy": {"matchConstraints": {"resourceRules": [rule]}, "validations": validations},
            "ValidatingAdmissionPolicyBinding": {"policyName": namespace, "validationActions": ["Warn"]},
        }
        for kind, spec in specs.items():
            resource = admin.cluster.resource("admissionregistration.k8s.io/v1", kind)
            created.append(admin.create(manifest(resource, None, namespace, spec)))

    yield warn_unless
    for obj in created:
        admin.delete(obj)


def test_the_api_server_gives_the_same_answers(admin, namespace, warn_unless):
    admin.define(SUBJECT)
    warn_unless([*TRUE, *ERRORS, "false"])

    def warnings_about_a_new_subject():
        with collect_warnings() as warnings:
            writes.create(admin.cluster, SUBJECT, manifest(SUBJECT, namespace, "", SPEC, generateName="subject-"))
        return list(warnings)

    warnings = wait_for(warnings_about_a_new_subject, "the admission policy to take effect")

    failed = [text for text in ERRORS if any(f"'{text}' resulted in error" in warning for warning in warnings)]
    assert failed == ERRORS
    [other_warning] = [warning for warning in warnings if not any(text in warning for text in ERRORS)]
    assert other_warning.endswith("false: 'false'")
