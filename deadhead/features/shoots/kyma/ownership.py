"""Whether what Kyma would remove may belong to another shoot: ids get copied, and names repeat across projects."""

from collections.abc import Iterator

from deadhead.base.errors import Permanent
from deadhead.base.patterns import matches, places
from deadhead.features.shoots.kyma.marks import runtime_ids
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import SHOOT, Obj, describe


def other_owner(garden: Cluster, projects: list[str], shoot: Obj, named: str) -> str | None:
    """Describes the other shoot. `named` is the shoot's name in Kyma's record, or empty if that has none."""
    ids, its_own = set(runtime_ids(shoot)), named == shoot["metadata"]["name"]
    if ids:
        own_project = shoot["metadata"]["namespace"] if its_own else ""
        others = (
            each
            for project in places(projects)
            if project != own_project
            for each in _others(garden, project, shoot, named if its_own else "")
            if matches(each["metadata"]["namespace"], projects)
        )
        sharer = next((describe(each) for each in others if ids & set(runtime_ids(each))), None)
        if sharer or its_own or not named:
            return sharer
    # Id and name do not vouch for each other, so the name must be unique in the whole garden.
    try:
        return next(map(describe, _others(garden, None, shoot, named)), None)
    except Permanent as error:
        if error.status != 403:
            raise
        return f"a shoot {named} in a project that may not be listed"


def _others(garden: Cluster, project: str | None, shoot: Obj, name: str) -> Iterator[Obj]:
    for each in garden.list(SHOOT, project, fields=f"metadata.name={name}" if name else None, metadata_only=True):
        if any(each["metadata"][key] != shoot["metadata"][key] for key in ("namespace", "name")):
            yield each
