"""What a verdict needs to know and cannot find out for now. That holds up its own object alone."""

from deadhead.base.errors import NoAnswer, Transient
from deadhead.base.times import MINUTE
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource


class Unanswered(Exception):
    """The object stays, and this says why. Its clock runs on, since nothing has shown that its match has ended."""


ASK_AGAIN = 10 * MINUTE


def read_owner(cluster: Cluster, obj: Obj, reference: Obj, *, metadata_only: bool = False) -> Obj | None:
    try:
        return cluster.owner(obj, reference, metadata_only=metadata_only, proven=True)
    except Transient as error:
        # An add-on's API can be down for weeks. Any other failure is the API server's, and passes.
        if isinstance(error, NoAnswer) or not Resource(reference["apiVersion"], "", "").is_custom:
            raise
        raise Unanswered(f"its owner, {reference['kind']} {reference['name']}, cannot be read: {error}") from None
