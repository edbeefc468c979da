"""The policy's clusters by name."""

from deadhead.errors import InvalidInput
from deadhead.kube.cluster import Cluster
from deadhead.policy import Policy
from deadhead.schema import nearest


class Fleet(dict[str, Cluster]):
    def __init__(self, policy: Policy) -> None:
        for name, access in policy.clusters.items():
            self[name] = Cluster.connect(name, access.kubeconfig, access.context, access.requests_per_second)

    def __missing__(self, name: str) -> Cluster:
        raise InvalidInput(f"the policy has no cluster named {name} ({nearest(name, list(self))})")
