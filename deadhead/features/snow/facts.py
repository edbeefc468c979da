"""Describes the Snow provider to Cluster API's tooling, which is what `deadhead snow facts` prints."""

from deadhead.features.snow.bundles import VersionsBundle
from deadhead.features.snow.credentials import MASK, decode_once
from deadhead.features.snow.kinds import DATACENTER, MACHINE_CONFIG
from deadhead.kube.objects import Obj

PROVIDER_NAME = "snow"


def provider_facts(bundle: VersionsBundle, secret_data: dict[str, str] | None) -> Obj:
    """Describe the provider by a release's management bundle. Without `secret_data`, the credentials are masked."""
    version = bundle.value_at("snow.version")
    return {
        "name": PROVIDER_NAME,
        "version": version,
        "environment": {
            "AWS_B64ENCODED_CREDENTIALS": decode_once(secret_data["credentials"]) if secret_data else MASK,
            "AWS_B64ENCODED_CA_BUNDLES": decode_once(secret_data["ca-bundle"]) if secret_data else MASK,
            "SNOW_CONTROLLER_IMAGE": bundle.value_at("snow.manager.uri"),
        },
        "infrastructureBundle": {
            "folder": f"infrastructure-snow/{version}/",
            "manifests": [bundle.value_at("snow.components.uri"), bundle.value_at("snow.metadata.uri")],
        },
        "deployments": {"capas-system": ["capas-controller-manager"]},
        "resourceTypes": {"datacenter": str(DATACENTER), "machine": str(MACHINE_CONFIG)},
    }


def version_change(old: VersionsBundle, new: VersionsBundle) -> Obj | None:
    """Describe the change of the provider's version, or return None. A downgrade counts, and a new digest does not."""
    old_version = old.value_at("snow.version")
    new_version = new.value_at("snow.version")
    if old_version == new_version:
        return None
    return {"component": PROVIDER_NAME, "oldVersion": old_version, "newVersion": new_version}
