"""The `_context` that a rule sees for a PersistentVolumeClaim: whether anything in its namespace uses it."""

import re
from collections.abc import Callable

from deadhead.kube.objects import POD, Obj, Resource, dig

Context = Callable[[Obj], Obj]

_TEMPLATE = ("spec", "template", "spec")
USERS = {
    POD: ("spec",),
    Resource("apps/v1", "Deployment", "deployments"): _TEMPLATE,
    Resource("apps/v1", "StatefulSet", "statefulsets"): _TEMPLATE,
    Resource("apps/v1", "DaemonSet", "daemonsets"): _TEMPLATE,
    Resource("batch/v1", "Job", "jobs"): _TEMPLATE,
    Resource("batch/v1", "CronJob", "cronjobs"): ("spec", "jobTemplate", *_TEMPLATE),
}
"""What can use a claim, and where it has its pod spec."""

MOUNTED = {"pvc_is_not_mounted": False, "pvc_is_not_referenced": False}
REFERENCED = {"pvc_is_not_mounted": True, "pvc_is_not_referenced": False}
UNUSED = {"pvc_is_not_mounted": True, "pvc_is_not_referenced": True}

_ANY_ORDINAL = "-*"


def claims_of(resource: Resource, user: Obj) -> frozenset[str]:
    """The names of the claims that `user` needs. `data-db-*` stands for those of a StatefulSet's template."""
    owner, names = user["metadata"]["name"], set()
    for volume in dig(user, *USERS[resource], "volumes") or ():
        if name := dig(volume, "persistentVolumeClaim", "claimName"):
            names.add(name)
        elif "ephemeral" in volume and resource == POD:
            names.add(f"{owner}-{volume['name']}")
    for template in dig(user, "spec", "volumeClaimTemplates") or ():
        names.add(f"{dig(template, 'metadata', 'name')}-{owner}{_ANY_ORDINAL}")
    return frozenset(names)


def spellings(name: str) -> set[str]:
    """How `claims_of` may give it."""
    return {name, re.sub(r"-[0-9]+$", _ANY_ORDINAL, name)}
