"""A misspelt field in the JMESPath of a TTL rule file blocks that rule, and a field that may exist does not."""

import pytest

from deadhead.safety.rule_file_fields import misspelt_field_in
from deadhead.schema.policy.ttl_rules import JanitorRule


def problem(resources, expression):
    """Return what is wrong with a rule for these space-separated resources, or None if nothing is."""
    blocker = misspelt_field_in(JanitorRule("r", tuple(resources.split()), expression, "1h"))
    return blocker.problem if blocker else None


@pytest.mark.parametrize(
    ("resources", "expression", "suggested"),
    [
        ("*", "!(metadata.ownerRefrences)", "ownerReferences"),
        ("widgets", "!(metadata.lables.team)", "labels"),
        ("deployments statefulsets", "!(spec.template.metdata.labels.application)", "metadata"),
        ("pods", "!(spec.containers[?imge == 'x'])", "image"),
        ("pods", "length(spec.volumes[].secrte) == `0`", "secret"),
        ("pods", "spec.containers[0] | !imge", "image"),
    ],
)
def test_a_misspelt_field_is_named_with_the_nearest(resources, expression, suggested):
    assert f"did you mean {suggested}?" in problem(resources, expression)


@pytest.mark.parametrize(
    ("resources", "expression"),
    [
        ("deployments cronjobs services", "!(spec.template.metadata.labels.application)"),
        ("*", "spec.replica == `0`"),
        ("widgets deployments", "spec.replica == `0`"),
        ("namespaces", "starts_with(metadata.name, 'pr-') && metadata.annotations.\"a/lables\""),
        ("persistentvolumeclaims", "_context.pvc_is_not_mounted && spec.storageClassName == 'x'"),
        ("pods", "sort_by(spec.containers, &name)[0].image == 'x' || spec.containers[:2].ports[].containerPort"),
        ("pods", "contains(metadata.labels.*, 'x') && {a: spec.nodeName}.a"),
        ("configmaps", "data.anything"),
    ],
)
def test_what_one_of_its_kinds_may_have_is_accepted(resources, expression):
    assert problem(resources, expression) is None
