"""The policy's clusters by name."""

from deadhead.errors import InvalidInput
from deadhead.kube.cluster import Cluster
from deadhead.kube.credentials import Credentials
from deadhead.kube.transport import Transport
from deadhead.policy import ClusterAccess, Policy
from deadhead.schema import nearest


def connect(name: str, access: ClusterAccess) -> Cluster:
    """Nothing is read or dialled before the first request."""
    return Cluster(Transport(name, Credentials(access.kubeconfig, access.context), access.requests_per_second))


class Fleet(dict[str, Cluster]):
    def __init__(self, policy: Policy) -> None:
        super().__init__({name: connect(name, access) for name, access in policy.clusters.items()})

    def __missing__(self, name: str) -> Cluster:
        raise InvalidInput(f"the policy has no cluster named {name} ({nearest(name, list(self))})")
