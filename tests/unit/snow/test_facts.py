"""The provider is described to Cluster API's tooling as EKS Anywhere describes it."""

from deadhead.features.snow.bundles import given_bundles
from deadhead.features.snow.facts import provider_facts
from tests.snow_files import bundles_file


def test_the_facts_come_from_the_first_bundle():
    objects = bundles_file()
    objects[0]["spec"]["versionsBundles"] += bundles_file(version="v9")[0]["spec"]["versionsBundles"]
    bundle = given_bundles(objects).management
    # The Secret holds each file in base64 twice, and the environment has it in base64 once.
    assert provider_facts(bundle, {"credentials": "WTNKbFpITT0=", "ca-bundle": "WTJWeWRITT0="}) == {
        "name": "snow",
        "version": "v1.0.2",
        "environment": {
            "AWS_B64ENCODED_CREDENTIALS": "Y3JlZHM=",
            "AWS_B64ENCODED_CA_BUNDLES": "Y2VydHM=",
            "SNOW_CONTROLLER_IMAGE": "images.example/manager:v1.0.2",
        },
        "infrastructureBundle": {
            "folder": "infrastructure-snow/v1.0.2/",
            "manifests": [
                "https://files.example/infrastructure-components.yaml",
                "https://files.example/metadata.yaml",
            ],
        },
        "deployments": {"capas-system": ["capas-controller-manager"]},
        "resourceTypes": {
            "datacenter": "snowdatacenterconfigs.anywhere.eks.amazonaws.com",
            "machine": "snowmachineconfigs.anywhere.eks.amazonaws.com",
        },
    }
