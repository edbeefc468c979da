"""Chooses the names of the machine templates and the kubeadm config templates.

Cluster API's templates are immutable. A changed template gets the next `-N` in its name, and pointing its parent at the
new name is what replaces the machines. So a name must change when the file has changed the template, and never else.
"""

import re

from deadhead.base.errors import Permanent
from deadhead.features.snow.comparison import differences, without_zero_values
from deadhead.features.snow.kinds import SYSTEM_NAMESPACE
from deadhead.features.snow.live import get_if_installed
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, dig

# A value that only the live template has may be a server's default, which is no change. At or below these fields it
# came from an earlier cluster file, so the user has removed it. A `type` or a `deviceName` may be a default even there.
_SET_BY_THE_FILE = re.compile(
    r"\.(ami|containersVolume|nonRootVolumes|directNetworkInterfaces|files|preKubeadmCommands"
    r"|taints|kubeletExtraArgs|certSANs|proxy|registryMirror|bottlerocket)\b(?!.*\.(type|deviceName)$)"
)


def template_name(cluster: Cluster | None, resource: Resource, spec: Obj, stem: str, current_name: str | None) -> str:
    """Choose the name for a template with `spec`, whose live parent refers to `current_name`.

    Without a live parent the name is `stem-1`. Otherwise it is the first, counting up from the current one, that no
    different template has.
    """
    if not current_name:
        return f"{stem}-1"
    name = current_name
    while True:
        live = get_if_installed(cluster, resource, SYSTEM_NAMESPACE, name)
        if not live or not _differs(live, spec):
            return name
        match = re.fullmatch(r"(?P<stem>.*)-(?P<number>[0-9]+)", name)
        if not match:
            raise Permanent(f"{resource.kind} {name} has changed, and its name has no -N to count up from")
        name = f"{match['stem']}-{int(match['number']) + 1}"


def _differs(live: Obj, spec: Obj) -> bool:
    """Tell whether a live template differs from `spec` in more than what a server has filled in."""
    live_spec = without_zero_values(dig(live, "spec", "template", "spec") or {})
    for difference in differences("", live_spec, without_zero_values(spec)):
        if not difference.is_removal:
            return True
        removed_fields = _leaf_fields(difference.field, difference.live)
        if any(_SET_BY_THE_FILE.search(field) for field in removed_fields):
            return True
    return False


def _leaf_fields(field: str, value: object) -> list[str]:
    """List the dotted path of each value at or below `field` that is not a mapping."""
    if not isinstance(value, dict):
        return [field]
    return [leaf for key, child in value.items() for leaf in _leaf_fields(f"{field}.{key}", child)]
