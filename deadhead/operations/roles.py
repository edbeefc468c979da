"""Turns what a policy needs on one cluster into the least RBAC roles that grant it.

In RBAC, `resources: ["*"]` also matches every subresource. `get` or `create` on it would allow `pods/exec`,
`nodes/proxy` and `serviceaccounts/token`. So a wildcard is granted only for `list` and `watch`, which no subresource
has, and every other verb names its kinds. Kubernetes' own kinds are known here. The cluster is asked for the others,
but only if the policy can reach them.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, product
from typing import NamedTuple

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.patterns import is_pattern
from deadhead.features import features_on
from deadhead.features.contract import ClusterView, Permission, Purpose
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.discovery import Discovery
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import POD, RBAC_GROUP, VOLUME, Obj, Resource
from deadhead.operations.permissions import kind_by_kind, permissions
from deadhead.schema.fields import spelling_hint
from deadhead.schema.policy import Policy

_VERB_ORDER = ("get", "list", "watch", "create", "patch", "delete")
_WILDCARD_VERBS = ("list", "watch")
"""The only verbs that are granted on `resources: ["*"]`."""


class Grant(NamedTuple):
    """One verb on one resource in one place. `RolePlanner` makes grants, and `manifests` gathers them into roles."""

    namespace: str
    """The namespace, or an empty string for the whole cluster."""
    group: str
    resource: str
    name: str
    """The name of the one object that the grant is about, or an empty string for all objects."""
    verb: str

    def covers(self, other: "Grant") -> bool:
        return self == other or self in other.broader()

    def broader(self) -> set["Grant"]:
        """Return every other grant that includes this one."""
        broadest = Grant(namespace="", group="*", resource="*", name="", verb="*")
        # Each field either stays as it is, or becomes the value that stands for all.
        choices = zip(self, broadest, strict=True)
        return {Grant(*fields) for fields in product(*choices)} - {self}


FINGERPRINT = Grant(namespace="", group="", resource="namespaces", name="kube-system", verb="get")
"""The right to read kube-system. That Namespace's UID tells a worker whether a command means the same cluster."""


@dataclass(frozen=True)
class RoleOptions:
    """The flags of `deadhead policy rbac`, by which a person narrows the roles that `RolePlanner` grants."""

    namespaced: bool = False
    """Grant only through Roles, and nothing in the whole cluster."""
    dependents: bool = True
    """Grant the lists that show what goes with an object."""
    restore: bool = True
    """Grant what `deadhead restore` needs."""
    wildcards: bool = True
    """Grant lists on `*`. Otherwise each kind that the cluster serves is named."""


def chosen_cluster(policy: Policy, name: str | None) -> str:
    """Return the cluster to print roles for: the named one, or else `default`, or else the policy's only cluster."""
    names = list(policy.named_clusters)
    if name:
        if is_pattern(name) or not policy.covers(None, name):
            raise InvalidInput(f"the policy has no cluster named {name} ({spelling_hint(name, names)})")
        return name
    if "default" in names:
        return "default"
    if len(names) == 1:
        return names[0]
    examples = [*names, *policy.discover]
    raise InvalidInput(f"roles are for one cluster: give --cluster, such as {examples[0]}")


class RolePlanner:
    """What one policy needs on one cluster. `deadhead policy rbac` and the sandbox make one to get its grants."""

    def __init__(self, policy: Policy, cluster: str, discover: Callable[[], Discovery], options: RoleOptions) -> None:
        """Work out the needs. `discover` asks the cluster which kinds it serves, and is called only if that matters."""
        self._policy = policy
        self._cluster = cluster
        self._options = options
        self._discover = discover
        # Why the cluster could not name all of its kinds, if it was asked and could not.
        self._discovery_problem = ""

        # Try first with the kinds that the policy names. Only if that is not enough, add all that the cluster serves.
        features = features_on(policy, cluster)
        kinds = [kind for feature in features for kind in feature.kinds_for_roles(policy, cluster, discover)]
        self._needs = self._needs_for(kinds)
        self._names_served_kinds = any(map(self._reaches_unnamed_kinds, self._needs))
        if self._names_served_kinds:
            self._needs = self._needs_for([*kinds, *self._served_kinds()])

    def grants(self) -> list[Grant]:
        """Return the grants in order, without those that another one covers."""
        wanted = [need for need in self._needs if self._is_chosen(need)]
        if not self._options.wildcards:
            wanted = self._without_wildcards(wanted)
        if self._options.namespaced:
            self._refuse_cluster_wide(wanted)
            wanted = [need for need in wanted if need.namespace]

        grants = {grant for need in wanted for grant in self._grants_for(need)}
        if not self._options.namespaced:
            grants.add(FINGERPRINT)
        return sorted(grant for grant in grants if grants.isdisjoint(grant.broader()))

    def remarks(self) -> Iterator[str]:
        """Yield a sentence for each thing that the roles leave out, or allow beyond what a person may expect."""
        if any(self._verbs_in_force(need) != need.verbs for need in self._needs):
            yield "What is in dry run may only read. Print the roles again when it is to enforce."
        yield from self._remarks_on_lists()
        yield from self._remarks_on_uninstalls()
        yield from self._remarks_on_restores()

        if self._discovery_problem:
            yield (
                "The roles may lack custom kinds, which are then neither deleted nor restored from a backup: "
                f"{self._discovery_problem}"
            )
        elif self._names_served_kinds or not self._options.wildcards:
            yield "The roles name the kinds that the cluster serves now. Print them again when it gains a CRD."

        for feature in features_on(self._policy, self._cluster):
            if feature.further_rights_note:
                yield f"For `{feature.section}`, also grant {feature.further_rights_note}."

    def _remarks_on_lists(self) -> Iterator[str]:
        secret_lists = [grant for grant in self.grants() if can_list_secrets(grant)]
        if secret_lists:
            where = ", ".join(grant.namespace or "every namespace" for grant in secret_lists)
            yield f"These roles can read the Secrets in {where}, since a list returns whole objects."
        if self._policy.protect.ignore_unlistable and any(grant.resource == "*" for grant in secret_lists):
            yield "A wildcard cannot leave out what protect.ignoreUnlistable names. --no-wildcards does."

        left_out = [need for need in self._needs if need.purpose is Purpose.DEPENDENTS and not self._is_chosen(need)]
        if left_out:
            yield (
                "With --no-dependents, deletions are blocked until you grant `list` on the kinds that can go with an "
                "object, or name those kinds in protect.ignoreUnlistable."
            )

        if self._options.namespaced:
            cluster_wide = [need for need in self._needs if self._is_chosen(need) and not need.namespace]
            blocking = [need for need in cluster_wide if need.is_blocking and need.can_be_ignored]
            consequences = {str(need): need.blocked_deletions or "deletions" for need in blocking}
            for kind, blocked in consequences.items():
                yield (
                    f"No Role can list {kind} in the whole cluster, so {blocked} are blocked until you grant that, "
                    "or name it in protect.ignoreUnlistable."
                )

    def _remarks_on_uninstalls(self) -> Iterator[str]:
        if where := self._places_of(Purpose.UNINSTALL):
            yield (
                f"To uninstall Helm releases, these roles can delete objects of nearly every kind in {where}, whether "
                "or not a release has them. To narrow that, take `delete` off the kinds that your charts lack. "
                "A release with an object that the account may not delete fails before anything of it goes."
            )
            if self._policy.protect.ignore_unlistable:
                yield (
                    "The roles cannot uninstall what protect.ignoreUnlistable names. A release that has such an object "
                    "stays, until you grant `list` and `delete` on that kind."
                )
        if where := self._places_of(Purpose.HOOKS):
            yield (
                f"To run Helm's delete hooks, these roles can create workloads and other kinds in {where}, and so run "
                "code as any service account there. `hooks: skip` does without that."
            )

    def _places_of(self, purpose: Purpose) -> str:
        """Say where the roles grant writes for a purpose. Return "" if they grant none."""
        needs = [need for need in self._needs if need.purpose is purpose and self._verbs_in_force(need)]
        places = {need.namespace or "" for need in needs}
        if self._options.namespaced:
            places.discard("")
        return "the whole cluster" if "" in places else ", ".join(sorted(places))

    def _remarks_on_restores(self) -> Iterator[str]:
        restores = [need for need in self._needs if need.purpose is Purpose.RESTORE]
        if not self._options.restore:
            if any("create" in need.verbs for need in restores):
                yield "With --no-restore, `deadhead restore` cannot bring anything back that a TTL or a rule deletes."
            return

        in_force = [need for need in restores if self._verbs_in_force(need)]
        places = {need.namespace or "" for need in in_force if str(need.resource) == str(POD)}
        if places:
            where = "every namespace" if "" in places else ", ".join(sorted(places))
            yield (
                f"To restore what goes with an object, these roles can create and patch workloads and other kinds in "
                f"{where}, and so run code as any service account there. --no-restore leaves that out."
            )
        if self._options.namespaced and any(need.resource == VOLUME for need in in_force):
            yield "No Role can patch persistentvolumes, so a restore cannot bind a claim to its retained volume."

    def _needs_for(self, kinds: list[Resource]) -> list[Permission]:
        return permissions(ClusterView(Snapshot(self._policy, {}), self._cluster, Discovery(kinds)))

    def _reaches_unnamed_kinds(self, need: Permission) -> bool:
        """Tell whether `need` writes to kinds that the policy does not name, so that the cluster must name them."""
        if need.purpose is Purpose.RESTORE:
            # A restore also recreates what went with an object, which can be of any kind.
            return self._options.restore and "create" in self._verbs_in_force(need)
        if need.purpose in (Purpose.UNINSTALL, Purpose.HOOKS):
            return bool(self._verbs_in_force(need))  # A chart can have any kind.
        return need.is_wildcard and "delete" in need.verbs

    def _served_kinds(self) -> list[Resource]:
        """Ask the cluster for its kinds. A failure is kept for `remarks`, since the roles are still of use."""
        try:
            discovery = self._discover()
        except DeadheadError as error:
            self._discovery_problem = str(error)
            return []
        self._discovery_problem = "; ".join(discovery.unavailable_api_problems())
        return discovery.resources

    def _is_chosen(self, need: Permission) -> bool:
        """Tell whether the options leave `need` in the roles."""
        if need.purpose is Purpose.DEPENDENTS:
            return self._options.dependents
        if need.purpose is Purpose.RESTORE:
            return self._options.restore
        return True

    def _without_wildcards(self, wanted: list[Permission]) -> list[Permission]:
        """Replace each list of every kind with a list of each kind that the cluster serves."""
        named = [need for need in wanted if not need.is_wildcard]
        # What a TTL on every kind deletes is among the named permissions already.
        wildcards = [need for need in wanted if need.is_wildcard and "delete" not in need.verbs]
        lists = [need for need in wildcards if "list" in need.verbs]
        if not lists:
            return named
        try:
            discovery = self._discover()
        except DeadheadError as error:
            raise InvalidInput(f"--no-wildcards needs the cluster to name its kinds: {error}") from None
        if gaps := discovery.unavailable_api_problems():
            raise InvalidInput(f"--no-wildcards needs the cluster to name all its kinds: {gaps[0]}")
        for need in lists:
            named += kind_by_kind(need, self._policy, discovery)
        return named

    def _refuse_cluster_wide(self, wanted: list[Permission]) -> None:
        """Fail if the policy cannot work without a right in the whole cluster."""
        for need in wanted:
            is_required_everywhere = not need.namespace and not need.optional
            if is_required_everywhere and any(self._grants_for(need)):
                raise InvalidInput(
                    f"`{need.section}` needs {need} in the whole cluster, which no Role gives. "
                    "Where it has `namespaces`, name each in full"
                )

    def _verbs_in_force(self, need: Permission) -> tuple[str, ...]:
        return need.verbs_in_force(self._policy, self._cluster)

    def _grants_for(self, need: Permission) -> Iterator[Grant]:
        return grants_for(need, self._policy, self._cluster)


def can_list_secrets(grant: Grant) -> bool:
    return grant.covers(Grant(grant.namespace, group="", resource="secrets", name="", verb="list"))


def grants_for(need: Permission, policy: Policy, cluster: str) -> Iterator[Grant]:
    """Yield a grant for each verb of `need` that the policy's mode uses, and that a role may safely have."""
    resource = need.resource.plural
    if need.subresource:
        resource += f"/{need.subresource}"
    for verb in need.verbs_in_force(policy, cluster):
        if verb in _WILDCARD_VERBS or not need.is_wildcard:
            yield Grant(need.namespace or "", need.resource.group, resource, need.object_name, verb)


def manifests(grants: Iterable[Grant], account: str) -> Iterator[Obj]:
    """Yield a role and its binding for each place. `grants` must be sorted, and `account` is NAMESPACE/NAME."""
    match = re.fullmatch(r"([-a-z0-9]+)/([-.a-z0-9]+)", account)
    if not match:
        raise InvalidInput(f"{account!r:.80} is not a service account, such as deadhead/deadhead")
    account_namespace, account_name = match.groups()
    role_name = account_name if account_namespace == account_name else f"{account_namespace}-{account_name}"
    for namespace, grants_there in groupby(grants, lambda grant: grant.namespace):
        kind = "Role" if namespace else "ClusterRole"
        yield bare_manifest(kind, role_name, namespace) | {"rules": list(rules_for(grants_there))}
        yield bare_manifest(f"{kind}Binding", role_name, namespace) | {
            "roleRef": {"apiGroup": RBAC_GROUP, "kind": kind, "name": role_name},
            "subjects": [{"kind": "ServiceAccount", "name": account_name, "namespace": account_namespace}],
        }


def bare_manifest(kind: str, name: str, namespace: str) -> Obj:
    """Start the manifest of a role or a binding. Its keep mark stops any rule from deleting Deadhead's own rights."""
    metadata: Obj = {"name": name}
    if namespace:
        metadata["namespace"] = namespace
    metadata["labels"] = {KEEP: "true"}
    return {"apiVersion": f"{RBAC_GROUP}/v1", "kind": kind, "metadata": metadata}


def rules_for(grants: Iterable[Grant]) -> Iterator[Obj]:
    """Yield one RBAC rule for each resource. `grants` must be sorted, and all in one place."""
    grants_by_target = groupby(grants, lambda grant: (grant.group, grant.resource, grant.name))
    for (group, resource, name), grants_on_target in grants_by_target:
        verbs = sorted((grant.verb for grant in grants_on_target), key=_VERB_ORDER.index)
        rule = {"apiGroups": [group], "resources": [resource], "verbs": verbs}
        if name:
            rule["resourceNames"] = [name]
        yield rule
