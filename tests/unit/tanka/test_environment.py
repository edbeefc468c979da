"""An environment's label is the one that Tanka computes, and its spec names its cluster."""

import pytest

from deadhead.base.errors import InvalidInput
from deadhead.features.tanka.environment import Environment, Spec


def label_from(fields, name="environments/another-nice-go-test", labels=None):
    document = {"metadata": {"labels": labels}, "spec": {"tankaEnvLabelFromFields": fields, "injectLabels": True}}
    return Environment.parse(document, name, "main.jsonnet", "spec.json").label


def test_the_label_is_tankas():
    """The hashes are known answers of Tanka's."""
    project = {"project": "an-equally-nice-project"}
    assert label_from([], "environments/a-nice-go-test") == "b06c09644f3892f5ac20e067d88b9decd7ce4a759a029e48"
    assert label_from([".metadata.name"]) == "fbb18730a5fcb147b253a16a0fefe303c826a4bf83acd668"
    assert label_from(["metadata.name", ".spec.namespace"]) == "30e7cd6df1accd0e9f9c5e9dfd45ab95c9a053fce22ea7bb"
    for labels in (project, {"a": "b"} | project):
        assert label_from([".metadata.labels.project"], labels=labels) == (
            "77053495e78947e7b46a541866b2317f88604ce4d24009f4"
        )
    assert label_from([".spec.injectLabels"]) == label_from([".metadata.name"], "true")


@pytest.mark.parametrize("field", [".metadata", ".metadata.name.nonExistent", ".metadata.labels.absent"])
def test_a_label_field_must_end_at_a_value(field):
    with pytest.raises(InvalidInput, match="is no text, number or boolean"):
        label_from([field])


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"apiServer": "10.0.0.1"}, True),
        ({"apiServer": "https://10.0.0.1:443/"}, True),
        ({"apiServer": "https://10.0.0.12"}, False),
        ({"apiserver": "https://10.0.0.12"}, False),
        ({"apiServer": "https://10.0.0"}, False),
        ({"apiServer": "https://10.0.0.1:6443"}, False),
        ({"contextNames": ["dev", "prod-.*"]}, True),
        ({"contextNames": ["prod"]}, False),
        ({"apiServer": "10.0.0.1", "contextNames": ["dev"]}, False),
        ({"apiServer": ""}, True),
    ],
)
def test_a_spec_names_a_cluster_by_its_whole_server_and_context(spec, named):
    assert Spec.model_validate(spec).allows_cluster("https://10.0.0.1", "prod-eu") is named
