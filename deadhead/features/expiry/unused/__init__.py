"""Whether a ConfigMap, Secret, claim or ServiceAccount is used: by searching its whole cluster for its name."""

from dataclasses import dataclass
from typing import Literal

from deadhead.kube.objects import CLAIM, CONFIG_MAP, SECRET, Resource
from deadhead.schema.results import Blocker

SERVICE_ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")
KINDS = (CONFIG_MAP, SECRET, CLAIM, SERVICE_ACCOUNT)


@dataclass(frozen=True)
class Usage:
    verdict: Literal["used", "unreferenced", "unknown"]
    evidence: str
    blocker: Blocker | None = None
    """Set if it is unknown only because the search could not see everything."""

    def __str__(self) -> str:
        return f"{self.verdict}: {self.evidence}"
