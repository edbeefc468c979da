"""What Cluster API's tooling needs to know about the Snow provider."""

from deadhead.features.snow.bundles import Bundle
from deadhead.features.snow.credentials import MASK, decoded
from deadhead.features.snow.kinds import DATACENTER, MACHINE_CONFIG
from deadhead.kube.objects import Obj

NAME = "snow"


def provider_facts(bundle: Bundle, secret_data: dict[str, str] | None) -> Obj:
    """`bundle` is the management one. Without `secret_data`, the credentials are masked."""
    version = bundle.text("snow.version")
    return {
        "name": NAME,
        "version": version,
        "environment": {
            "AWS_B64ENCODED_CREDENTIALS": decoded(secret_data["credentials"]) if secret_data else MASK,
            "AWS_B64ENCODED_CA_BUNDLES": decoded(secret_data["ca-bundle"]) if secret_data else MASK,
            "SNOW_CONTROLLER_IMAGE": bundle.text("snow.manager.uri"),
        },
        "infrastructureBundle": {
            "folder": f"infrastructure-snow/{version}/",
            "manifests": [bundle.text("snow.components.uri"), bundle.text("snow.metadata.uri")],
        },
        "deployments": {"capas-system": ["capas-controller-manager"]},
        "resourceTypes": {"datacenter": str(DATACENTER), "machine": str(MACHINE_CONFIG)},
    }


def version_change(old: Bundle, new: Bundle) -> Obj | None:
    """A downgrade counts, and a digest does not."""
    before, after = old.text("snow.version"), new.text("snow.version")
    return None if before == after else {"component": NAME, "oldVersion": before, "newVersion": after}
