"""The kustomize folder's roles: one file for each section, with what its feature asks for when it enforces.

The chart grants one role for the whole policy. Kustomize cannot read a policy, so its users pick a file for each
section. The names of the roles and bindings are those of earlier releases, as a binding's `roleRef` cannot change.
"""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from compose.generator.examples import (
    LEAST_SETTINGS,
    OTHER_CLUSTER,
    THIS_CLUSTER,
    Settings,
    example_policy,
    permissions_of,
)
from compose.generator.files import OneLine, as_comment, as_yaml, header
from deadhead.features.contract import Permission, Purpose
from deadhead.kube.objects import NAMESPACE, RBAC_GROUP, Obj
from deadhead.operations.roles import FINGERPRINT, Grant, bare_manifest, can_list_secrets, grants_for, rules_for
from deadhead.schema.policy import FEATURE_SECTIONS, Policy

_SOURCE = "the features' permissions"
_HEADINGS = {
    Purpose.WORK: "To find objects and act on them.",
    Purpose.EVIDENCE: "To read what must be known before a deletion.",
    Purpose.DEPENDENTS: "To list what can go with a deleted object.",
    Purpose.RESTORE: "For `deadhead restore`.",
}
"""The comment above the rules for each purpose, in the order in which a role has them."""


@dataclass(frozen=True)
class RoleFile:
    """Describes one file of `rbac/`, for `role_texts` to render.

    `_DESCRIBED` has the files that need more than a cluster-wide role for their section's least settings.
    """

    policy: Settings
    """The example policy whose permissions the file grants."""
    advice: str
    """The comment at the top of the file, which tells the user what to adapt."""
    example_rules: Sequence[Obj] = ()
    """Rules for kinds that only the user knows, as a model to edit. In the chart, these would be `rbac.rules`."""
    bound_in: str = ""
    """The namespace in which the role is bound. Without one, it is bound in the whole cluster."""
    shared_role: str = ""
    """The name suffix of a second, cluster-wide role, which has the rights that are needed outside `bound_in`."""
    shared_namespace: str = ""
    """A namespace whose rights belong in that second role."""


def _rule(group: str, resources: str, verbs: str) -> Obj:
    """Make an RBAC rule. `resources` and `verbs` are lists of words with spaces between them."""
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


_DESCRIBED = {
    "shoots": RoleFile(
        {"shoots": LEAST_SETTINGS["shoots"] | {"namespaces": ["garden"]}, "notify": {"events": True}},
        "For the `shoots` section. Repeat the RoleBinding for each of shoots.namespaces.\n"
        "ManagedSeeds matter only in the namespace garden, and Events only for notify.events and warnings.",
        bound_in="garden-dev",
    ),
    "kyma": RoleFile(
        {"shoots": LEAST_SETTINGS["shoots"] | {"cluster": OTHER_CLUSTER, "kyma": {"runtimesCluster": THIS_CLUSTER}}},
        "For shoots.kyma.runtimesCluster. The broker and the Provisioner need nothing beyond shoots.yaml.\n"
        "A shoot that Kyma knows by its name alone is kept, unless you also grant `list` on shoots in all namespaces.",
        bound_in="kcp-system",
        shared_role="evidence",
    ),
    "seeds": RoleFile(
        {"seeds": {"members": {"seed": THIS_CLUSTER}}},
        "For the `seeds` section. The rules on Seeds belong on the garden. The other, and pods.yaml, on each member.",
    ),
    "applications": RoleFile(
        {"applications": {}},
        "For the `applications` section, which only reads. Add the kinds that your applications deploy: one that may "
        "not be read, such as a Secret here, is an error in its tree.\n"
        "Applications that reach other clusters also need `get` on clustergateways/proxy in cluster.core.oam.dev.",
        example_rules=[
            _rule("", "configmaps endpoints persistentvolumeclaims pods services", "get list"),
            _rule("apps", "daemonsets deployments replicasets statefulsets", "get list"),
            _rule("batch", "cronjobs jobs", "get list"),
            _rule("discovery.k8s.io", "endpointslices", "get list"),
            _rule("networking.k8s.io", "ingresses", "get list"),
        ],
    ),
    "environments": RoleFile(
        {"environments": {}},
        "For the `environments` section. Replace the kinds that are written with those of your environments.\n"
        "A prune is complete only if it can search every kind. A restore needs the same verbs as an apply, and for a "
        "claim also `patch` on persistentvolumes.",
        example_rules=[
            _rule("", "configmaps services", "get create patch delete"),
            _rule("apps", "deployments", "get create patch delete"),
        ],
    ),
    "snow": RoleFile(
        {"snow": {}},
        "For the `snow` section. Repeat the RoleBinding for each namespace that holds Clusters.\n"
        "The Secrets that it writes are the devices' credentials.",
        example_rules=[_rule("", "secrets", "get create patch")],
        bound_in="snow",
        shared_role="releases",
        shared_namespace="eksa-system",
    ),
    "ttl": RoleFile(
        {"ttl": {"includeResources": ["configmaps", "deployments", "services"]}},
        "For the `ttl` section, with `includeResources: [configmaps, deployments, services]`. Keep the two in step.\n"
        "`patch` is for warnings, postponing and rejecting. Events are for warnings.\n"
        "The rules for restores name Kubernetes' own namespaced kinds, since an object can own any of them. They let "
        "the account run code as any service account. For custom kinds, or with protect.allowKinds, apply what "
        "`deadhead policy rbac` prints instead.",
    ),
}


def role_files() -> dict[str, RoleFile]:
    """Return the description of each file of `rbac/` but the base, by its name."""
    plain = {key: RoleFile({key: LEAST_SETTINGS.get(key, {})}, f"For the `{key}` section.") for key in FEATURE_SECTIONS}
    return plain | _DESCRIBED


def role_texts() -> dict[str, str]:
    """Return the text of each file of `rbac/`, by its name."""
    advice = "The UID of kube-system tells a worker whether a command means the same cluster."
    base = header(_SOURCE, advice) + _render_bound_role("deadhead-base", _render_rules(rules_for([FINGERPRINT])))
    return {"base": base} | {name: _render_file(name, described) for name, described in role_files().items()}


def _render_file(name: str, described: RoleFile) -> str:
    """Render one file: its role and binding, and a second pair if some rights do not fit the first binding."""
    policy = example_policy(described.policy)
    needs = permissions_of(policy)
    if name == "seeds":
        # A member's pods have a file of their own.
        needs = [need for need in needs if need.section != "pods"]
    shared = [need for need in needs if _is_shared(need, described)]
    own = [need for need in needs if need not in shared]

    rules = _render_rules_by_purpose(own, policy)
    if described.example_rules:
        rules += as_comment("For the kinds that your requests name.") + _render_rules(described.example_rules)
    text = header(_SOURCE, described.advice) + _render_bound_role(f"deadhead-{name}", rules, described.bound_in)
    if shared:
        shared_rules = _render_rules_by_purpose(shared, policy)
        text += "---\n" + _render_bound_role(f"deadhead-{name}-{described.shared_role}", shared_rules)
    return text


def _is_shared(need: Permission, described: RoleFile) -> bool:
    """Tell whether a right is needed outside the namespaces in which the role is bound."""
    if not described.bound_in:
        return False
    # A RoleBinding also grants rights on its own Namespace.
    fits_a_binding = need.resource.namespaced or need.resource == NAMESPACE
    return not fits_a_binding or need.namespace == described.shared_namespace


def _render_rules_by_purpose(needs: list[Permission], policy: Policy) -> str:
    """Render the rules under one comment for each purpose, without repeating what another rule grants."""
    text = ""
    granted: set[Grant] = set()
    for purpose, heading in _HEADINGS.items():
        asked = _grants_for_purpose(needs, purpose, policy)
        not_yet_granted = asked - granted
        granted |= asked
        # Leave out a grant that a broader one covers, whether of this purpose or of an earlier one.
        added = sorted(grant for grant in not_yet_granted if granted.isdisjoint(grant.broader()))
        if any(can_list_secrets(grant) for grant in added):
            heading += " This lets the account read Secrets wherever the role is bound."
        if added:
            text += as_comment(heading) + _render_rules(rules_for(added))
    return text


def _grants_for_purpose(needs: list[Permission], purpose: Purpose, policy: Policy) -> set[Grant]:
    """Return the grants for one purpose, without namespaces or names. The role's binding says where they hold."""
    grants = set()
    for need in needs:
        if need.purpose is purpose:
            for grant in grants_for(need, policy, THIS_CLUSTER):
                grants.add(grant._replace(namespace="", name=""))
    return grants


def _render_rules(rules: Iterable[Obj]) -> str:
    return as_yaml([OneLine(rule) for rule in rules])


def _render_bound_role(name: str, rules: str, namespace: str = "") -> str:
    """Render a ClusterRole with these rules, and its binding in `namespace` or in the whole cluster."""
    role = _rbac_object("ClusterRole", name)
    binding_kind = "RoleBinding" if namespace else "ClusterRoleBinding"
    binding = _rbac_object(binding_kind, name, namespace)
    binding["roleRef"] = {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": name}
    binding["subjects"] = [{"kind": "ServiceAccount", "name": "deadhead", "namespace": "deadhead"}]
    # The rules are joined in as text, because they have comments between them.
    indented_rules = textwrap.indent(rules, "  ")
    return f"{as_yaml(role)}rules:\n{indented_rules}---\n{as_yaml(binding)}"


def _rbac_object(kind: str, name: str, namespace: str = "") -> Obj:
    manifest = bare_manifest(kind, name, namespace)
    return manifest | {"metadata": OneLine(manifest["metadata"])}
