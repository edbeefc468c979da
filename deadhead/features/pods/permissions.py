"""The rights that the collection of dead pods needs on a cluster."""

from deadhead.features.contract import READ_VERBS, ClusterView, Permission, Purpose
from deadhead.kube.objects import CLAIM, NODE, POD, VOLUME


def permissions(_view: ClusterView) -> list[Permission]:
    """Return the rights to pods, and to the evidence that only some of their deletions need."""
    with_volumes = "deletions of pods with ephemeral volumes"
    return [
        Permission(POD, (*READ_VERBS, "delete")),
        # An ephemeral volume's claim goes with its pod, and the claim or its volume may be marked to be kept.
        Permission(CLAIM, ("list",), optional=True, purpose=Purpose.EVIDENCE, blocked_deletions=with_volumes),
        Permission(VOLUME, ("list",), optional=True, purpose=Purpose.EVIDENCE, blocked_deletions=with_volumes),
        # A pod with data is forced only once its node is gone or out of service, as it might still be running there.
        Permission(NODE, ("get",), optional=True, purpose=Purpose.EVIDENCE, blocked_deletions="forced deletions"),
    ]
