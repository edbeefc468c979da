"""The rights that the collection of dead pods needs on a cluster."""

from deadhead.features.contract import READ, Permission, View
from deadhead.kube.objects import POD


def permissions(_view: View) -> list[Permission]:
    return [Permission(POD, (*READ, "delete"))]
