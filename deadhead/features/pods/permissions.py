"""The rights that the collection of dead pods needs on a cluster."""

from functools import partial

from deadhead.features.contract import READ, Permission, Purpose, View
from deadhead.kube.objects import CLAIM, NODE, POD, VOLUME


def permissions(_view: View) -> list[Permission]:
    """Return the rights to pods, and to the evidence that only some of their deletions need."""
    evidence = partial(Permission, optional=True, purpose=Purpose.EVIDENCE)
    with_volumes = "deletions of pods with ephemeral volumes"
    return [
        Permission(POD, (*READ, "delete")),
        evidence(CLAIM, ("list",), blocks=with_volumes),
        evidence(VOLUME, ("list",), blocks=with_volumes),
        evidence(NODE, ("get",), blocks="forced deletions"),
    ]
