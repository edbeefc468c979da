"""The least RBAC that a policy needs on one cluster. The cluster is asked only about custom kinds."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from deadhead.base.errors import InvalidInput
from deadhead.base.patterns import is_pattern
from deadhead.features import features_on
from deadhead.features.contract import EVERY_KIND, Permission, View
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import POD, Obj
from deadhead.operations.permissions import permissions
from deadhead.schema.fields import nearest
from deadhead.schema.policy import Policy

_RBAC = "rbac.authorization.k8s.io"
_VERB_ORDER = "get", "list", "watch", "create", "patch", "delete"
_BACKED_UP = "ttl", "rules"


class Grant(NamedTuple):
    namespace: str
    """Empty for everywhere."""
    group: str
    resource: str
    name: str
    verb: str

    def covers(self, other: "Grant") -> bool:
        wildcards = "", "*", "*", "", "*"
        return all(ours in (theirs, every) for ours, theirs, every in zip(self, other, wildcards, strict=True))


FINGERPRINT = Grant("", "", "namespaces", "kube-system", "get")
"""The UID of kube-system tells a worker whether a command means the same cluster."""


def chosen_cluster(policy: Policy, name: str | None) -> str:
    names = list(policy.named_clusters)
    if not name and len(names) != 1 and "default" not in names:
        raise InvalidInput(f"roles are for one cluster: give --cluster, such as {[*names, *policy.discover][0]}")
    if name and (is_pattern(name) or not policy.covers(None, name)):
        raise InvalidInput(f"the policy has no cluster named {name} ({nearest(name, names)})")
    return name or ("default" if "default" in names else names[0])


class Needs:
    def __init__(self, policy: Policy, cluster: str, discover: Callable[[], Discovery]) -> None:
        self._policy, self._cluster = policy, cluster
        kinds = [kind for each in features_on(policy, cluster) for kind in each.kinds_in(policy, cluster, discover)]
        self._asked = permissions(View(Snapshot(policy, {}), cluster, Discovery(kinds)))
        self._deleting = [each for each in self._asked if "delete" in each.verbs and str(each.resource) != str(POD)]
        self._restorable = [each for each in self._asked if "delete" in each.verbs and each.section in _BACKED_UP]

    def grants(self, *, namespaced: bool = False, dependents: bool = False, restore: bool = False) -> list[Grant]:
        wanted = list(self._asked)
        if dependents:
            wanted += [replace(each, resource=EVERY_KIND, verbs=("list",)) for each in self._deleting]
        if restore:
            wanted += [replace(each, verbs=("create", "patch")) for each in self._restorable]
        if namespaced:
            for each in wanted:
                if not (each.namespace or each.optional) and any(self._granted(each)):
                    raise InvalidInput(
                        f"`{each.section}` needs {each} in the whole cluster, which no Role gives. "
                        "Where it has `namespaces`, name each in full"
                    )
            wanted = [each for each in wanted if each.namespace]
        found = {grant for each in wanted for grant in self._granted(each)} | (set() if namespaced else {FINGERPRINT})
        return sorted(each for each in found if not any(other.covers(each) for other in found - {each}))

    def remarks(self, *, dependents: bool, restore: bool) -> Iterator[str]:
        """What the roles leave out."""
        if any(each.verbs_in_force(self._policy, self._cluster) != each.verbs for each in self._asked):
            yield "What is in dry run may only read. Print the roles again when it is to enforce."
        if self._deleting and not dependents:
            yield "Without --dependents, a protected object does not keep its owner unless its kind can be listed."
        if self._restorable and not restore:
            yield "Without --restore, `deadhead restore` cannot bring anything back."
        for each in features_on(self._policy, self._cluster):
            if each.left_to_grant:
                yield f"For `{each.section}`, also grant {each.left_to_grant}."

    def _granted(self, need: Permission) -> Iterator[Grant]:
        resource = "/".join(filter(None, (need.resource.plural, need.subresource)))
        for verb in need.verbs_in_force(self._policy, self._cluster):
            yield Grant(need.namespace or "", need.resource.group, resource, "", verb)


def manifests(grants: Iterable[Grant], account: str) -> Iterator[Obj]:
    if not (found := re.fullmatch(r"([-a-z0-9]+)/([-.a-z0-9]+)", account)):
        raise InvalidInput(f"{account!r:.80} is not a service account, such as deadhead/deadhead")
    home, name = found.groups()
    for namespace, its in groupby(grants, lambda each: each.namespace):
        kind, role = "Role" if namespace else "ClusterRole", name if home == name else f"{home}-{name}"
        head = {"apiVersion": f"{_RBAC}/v1", "kind": kind}
        metadata = {"name": role} | ({"namespace": namespace} if namespace else {})
        yield head | {"metadata": metadata, "rules": list(_rules(its))}
        yield head | {
            "kind": f"{kind}Binding",
            "metadata": dict(metadata),
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": home}],
        }


def _rules(grants: Iterable[Grant]) -> Iterator[Obj]:
    for (group, resource, name), its in groupby(grants, lambda each: each[1:4]):
        verbs = sorted((each.verb for each in its), key=_VERB_ORDER.index)
        yield {"apiGroups": [group], "resources": [resource], "verbs": verbs} | (
            {"resourceNames": [name]} if name else {}
        )
