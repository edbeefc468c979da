"""The `_context` that the rule file sees for a PersistentVolumeClaim: whether anything in its namespace uses it."""

import re
from collections.abc import Callable

from deadhead.kube.objects import CRON_JOB, DAEMON_SET, DEPLOYMENT, JOB, POD, STATEFUL_SET, Obj, Resource, dig

ClaimContext = Callable[[Obj], Obj]
"""Returns the `_context` of a claim: `MOUNTED`, `REFERENCED` or `UNUSED`."""

_TEMPLATE = ("spec", "template", "spec")
USERS = {
    POD: ("spec",),
    DEPLOYMENT: _TEMPLATE,
    STATEFUL_SET: _TEMPLATE,
    DAEMON_SET: _TEMPLATE,
    JOB: _TEMPLATE,
    CRON_JOB: ("spec", "jobTemplate", *_TEMPLATE),
}
"""The kinds that can use a claim, each with the path to its pod spec. Pods come first, as only they mount one."""

MOUNTED = {"pvc_is_not_mounted": False, "pvc_is_not_referenced": False}
"""A pod uses the claim."""
REFERENCED = {"pvc_is_not_mounted": True, "pvc_is_not_referenced": False}
"""No pod uses the claim, but a workload would make one that does."""
UNUSED = {"pvc_is_not_mounted": True, "pvc_is_not_referenced": True}

_ANY_ORDINAL = "-*"


def claims_of(resource: Resource, user: Obj) -> frozenset[str]:
    """Name the claims that a pod or a workload needs.

    A StatefulSet `db` with the claim template `data` needs `data-db-0`, `data-db-1` and so on. `data-db-*` stands for
    all of these.
    """
    user_name = user["metadata"]["name"]
    names = set()
    for volume in dig(user, *USERS[resource], "volumes") or ():
        if name := dig(volume, "persistentVolumeClaim", "claimName"):
            names.add(name)
        elif "ephemeral" in volume and resource == POD:
            # Kubernetes names an ephemeral volume's claim after the pod and the volume.
            names.add(f"{user_name}-{volume['name']}")
    for template in dig(user, "spec", "volumeClaimTemplates") or ():
        names.add(f"{dig(template, 'metadata', 'name')}-{user_name}{_ANY_ORDINAL}")
    return frozenset(names)


def spellings(name: str) -> set[str]:
    """List the ways in which `claims_of` may name a claim: as it is, and with `*` for a StatefulSet's ordinal."""
    return {name, re.sub(r"-[0-9]+$", _ANY_ORDINAL, name)}
