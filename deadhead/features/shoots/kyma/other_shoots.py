"""Checks whether what Kyma would remove may belong to another shoot than the stale one.

A runtime id can be copied along with a shoot's manifest, and a shoot's name is unique only within its project. Kyma
deletes the shoot that its own record stands for, so a copy that is stale could take the original with it.
"""

from collections.abc import Iterator

from deadhead.base.errors import Permanent
from deadhead.base.patterns import matches, namespaces_to_list
from deadhead.features.shoots.kyma.marks import runtime_ids
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import SHOOT, Obj, describe


def find_other_shoot(garden: Cluster, projects: list[str], shoot: Obj, recorded_name: str) -> str | None:
    """Describe another shoot that Kyma's record could stand for, or return None if there is none.

    `recorded_name` is the shoot's name in Kyma's record. It is empty if the record names no shoot.
    """
    if runtime_ids(shoot):
        name_agrees = recorded_name == shoot["metadata"]["name"]
        if other := _find_by_runtime_id(garden, projects, shoot, same_name_only=name_agrees):
            return describe(other)
        if name_agrees or not recorded_name:
            return None

    # The shoot has no id, or the record names another shoot. The id and the name do not vouch for each other then, so
    # no other shoot in the whole garden may have the recorded name.
    try:
        other = next(_list_other_shoots(garden, None, shoot, recorded_name), None)
    except Permanent as error:
        if error.status != 403:
            raise
        return f"a shoot {recorded_name} in a project that may not be listed"
    return describe(other) if other else None


def _find_by_runtime_id(garden: Cluster, projects: list[str], shoot: Obj, same_name_only: bool) -> Obj | None:
    """Find another shoot in the policy's projects that shares a runtime id with this one."""
    ids = set(runtime_ids(shoot))
    name = shoot["metadata"]["name"] if same_name_only else ""
    for project in namespaces_to_list(projects):
        # A project cannot have two shoots of one name, so the shoot's own project needs no list.
        if same_name_only and project == shoot["metadata"]["namespace"]:
            continue
        for other in _list_other_shoots(garden, project, shoot, name):
            if matches(other["metadata"]["namespace"], projects) and ids.intersection(runtime_ids(other)):
                return other
    return None


def _list_other_shoots(garden: Cluster, project: str | None, shoot: Obj, name: str) -> Iterator[Obj]:
    """Yield the shoots other than this one, in one project or in all. With `name`, yield only those of that name."""
    field_selector = f"metadata.name={name}" if name else None
    for other in garden.list(SHOOT, project, fields=field_selector, metadata_only=True):
        if any(other["metadata"][key] != shoot["metadata"][key] for key in ("namespace", "name")):
            yield other
