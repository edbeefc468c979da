"""Templates are immutable: a changed one gets the next `-N`, and that is what replaces its machines."""

import re

from deadhead.base.errors import Permanent
from deadhead.features.snow.comparison import differences, pruned
from deadhead.features.snow.kinds import SYSTEM_NAMESPACE
from deadhead.features.snow.live import find
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, dig

# A value that only the live template has may be a server's default. Under these fields it was once the user's.
_FROM_THE_FILE = re.compile(
    r"\.(ami|containersVolume|nonRootVolumes|directNetworkInterfaces|files|preKubeadmCommands"
    r"|taints|kubeletExtraArgs|certSANs|proxy|registryMirror|bottlerocket)\b(?!.*\.(type|deviceName)$)"
)


def template_name(cluster: Cluster | None, resource: Resource, spec: Obj, stem: str, current: str | None) -> str:
    """The name for a template with `spec`, whose live parent refers to `current`."""
    name = current or f"{stem}-1"
    while current and (live := find(cluster, resource, SYSTEM_NAMESPACE, name)) and _changed(live, spec):
        if not (numbered := re.fullmatch(r"(.*)-([0-9]+)", name)):
            raise Permanent(f"{resource.kind} {name} has changed, and its name has no -N to count up from")
        name = f"{numbered[1]}-{int(numbered[2]) + 1}"
    return name


def _changed(live: Obj, spec: Obj) -> bool:
    before = pruned(dig(live, "spec", "template", "spec") or {})
    for each in differences("", before, pruned(spec)):
        removed = _leaves(each.field, each.live)
        if not each.removal or any(map(_FROM_THE_FILE.search, removed)):
            return True
    return False


def _leaves(field: str, value: object) -> list[str]:
    if not isinstance(value, dict):
        return [field]
    return [leaf for key, inner in value.items() for leaf in _leaves(f"{field}.{key}", inner)]
