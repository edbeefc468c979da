"""Finds the workloads that may use an object through the API, which leaves no reference for a search to find.

Velero reads its repository's password by a name that is in its code, and JupyterHub mounts a user's claim only while
that user is there. What they have in common is a ServiceAccount with rights on the whole kind.

A workload counts if it runs in the object's namespace, or if a RoleBinding there names its account. Rights across the
cluster do not count from another namespace: every cluster has controllers with those, and they follow references.
"""

import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from deadhead.features.expiry.ttl.claims import USERS
from deadhead.features.expiry.unused import KINDS
from deadhead.kube.objects import CLAIM, POD, RBAC_GROUP, SERVICE_ACCOUNT, Obj, Resource, describe, dig
from deadhead.kube.unparsed import Unparsed

_ACCOUNT_NAME = re.compile(rb'"serviceAccountName":\s*"([^"]+)"')
_WORKLOADS = {str(resource) for resource in USERS}
_READ_VERBS = {"get", "list", "watch", "*"}
_USED_BY_NEW_PODS = (CLAIM.kind, SERVICE_ACCOUNT.kind)
"""A workload that may create pods can use these kinds without reading them."""
_ALL_ACCOUNTS = ("system:serviceaccounts", "system:authenticated")


class _Accounts(NamedTuple):
    """The ServiceAccounts that a binding's subject stands for. An empty field stands for any."""

    namespace: str
    name: str


class ApiReaders:
    """Collects roles, bindings and the accounts of workloads. A `Search` shows it every object, and then asks."""

    def __init__(self) -> None:
        # The kinds that each role opens, by the role's namespace and name. A ClusterRole's namespace is "".
        self._kinds_by_role: dict[tuple[str, str], set[str]] = {}
        # The roles that count in each namespace, with who has them. Those that count in all are under "".
        self._grants = defaultdict[str, list[tuple[tuple[str, str], _Accounts]]](list)
        # One workload for each account that has any, by the account's namespace and then by its name.
        self._workloads = defaultdict[str, dict[str, str]](dict)
        self.reader_of = cache(self._reader_of)
        """Names a workload that may read every object of a kind in a namespace. Ask only after the last `collect`."""

    def collect(self, resource: Resource, listed: Unparsed) -> None:
        metadata = listed.outline["metadata"]
        namespace = metadata.get("namespace", "")
        if str(resource) in _WORKLOADS:
            match = _ACCOUNT_NAME.search(listed.text)
            account = match[1].decode() if match else "default"
            # A controller's name says more than that of one of its pods.
            if resource.kind != POD.kind or account not in self._workloads[namespace]:
                self._workloads[namespace][account] = describe(listed.outline)
        elif resource.group == RBAC_GROUP and resource.kind.endswith("Binding"):
            binding = listed.parsed()
            role_namespace = namespace if dig(binding, "roleRef", "kind") == "Role" else ""
            role = (role_namespace, dig(binding, "roleRef", "name"))
            for subject in binding.get("subjects") or ():
                if accounts := _accounts_of(subject, namespace):
                    self._grants[namespace or accounts.namespace].append((role, accounts))
        elif resource.group == RBAC_GROUP:
            self._kinds_by_role[namespace, metadata["name"]] = _kinds_opened_by(listed.parsed())

    def _reader_of(self, kind: str, namespace: str) -> str | None:
        for role, accounts in (*self._grants[namespace], *self._grants[""]):
            if kind in self._kinds_by_role.get(role, ()):
                workloads = self._workloads[accounts.namespace or namespace]
                if workload := workloads.get(accounts.name or min(workloads, default="")):
                    return workload
        return None


def _accounts_of(subject: Obj, namespace_of_the_binding: str) -> _Accounts | None:
    name = subject.get("name") or ""
    if subject.get("kind") == SERVICE_ACCOUNT.kind:
        return _Accounts(subject.get("namespace") or namespace_of_the_binding, name)
    if name.startswith("system:serviceaccount:"):
        namespace, _, account = name.removeprefix("system:serviceaccount:").partition(":")
        return _Accounts(namespace, account)
    if name.startswith("system:serviceaccounts:"):
        return _Accounts(name.removeprefix("system:serviceaccounts:"), "")
    return _Accounts("", "") if name in _ALL_ACCOUNTS else None


def _kinds_opened_by(role: Obj) -> set[str]:
    """Return the kinds of which a role lets any object be used. A rule with `resourceNames` is a mention instead."""
    if role.get("aggregationRule") and not role.get("rules"):
        return {resource.kind for resource in KINDS}  # Its controller has yet to fill the rules in.

    kinds: set[str] = set()
    for rule in role.get("rules") or ():
        if rule.get("resourceNames") or not {"", "*"} & set(rule.get("apiGroups") or ()):
            continue
        verbs = set(rule.get("verbs") or ())
        plurals = set(rule.get("resources") or ())
        if verbs & _READ_VERBS:
            kinds.update(resource.kind for resource in KINDS if {resource.plural, "*"} & plurals)
        if verbs & {"create", "*"} and {POD.plural, "*"} & plurals:
            kinds.update(_USED_BY_NEW_PODS)
    return kinds
