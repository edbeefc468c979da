"""Whether a ConfigMap, Secret, claim or ServiceAccount is used: by searching its whole cluster for its name."""

from dataclasses import dataclass
from typing import Literal

from deadhead.features.expiry.ttl.claims import CLAIM
from deadhead.kube.objects import CONFIG_MAP, SECRET, Resource

SERVICE_ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")
KINDS = (CONFIG_MAP, SECRET, CLAIM, SERVICE_ACCOUNT)


@dataclass(frozen=True)
class Usage:
    verdict: Literal["used", "unreferenced", "unknown"]
    evidence: str
    incomplete: bool = False
    """It is unknown only because the search could not see everything."""

    def __str__(self) -> str:
        return f"{self.verdict}: {self.evidence}"
