"""The offline rules for a Cluster's name, versions, nodes and references.

Each function yields the problems of one part of the Cluster, with their fields named from that part.
"""

import re
from collections import Counter

from deadhead.base.documents import read_bytes
from deadhead.base.errors import InvalidInput
from deadhead.features.snow.addresses import parse_address
from deadhead.features.snow.cluster_specs import ClusterSpec, ControlPlane, Nodes, Rollout, WorkerGroup
from deadhead.features.snow.manifest import is_object_name
from deadhead.features.snow.problems import NO_EFFECT, Problem, Problems, one_of, required, under_field, warning
from deadhead.features.snow.versions import parse_kubernetes_version, parse_release
from deadhead.kube.objects import LABEL_VALUE

_WORKER_GROUPS_FIELD = "workerNodeGroupConfigurations"
_DOMAIN_NAME = r"[a-z0-9]\.[a-z0-9][-a-z0-9]{0,61}[a-z0-9]"
"""As in EKS Anywhere, a certificate's name need only contain this, so `*.edge.example` passes."""


def check_name(name: str) -> Problems:
    if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9-]{1,34}", name):
        yield Problem("metadata.name", "must be 2 to 35 letters, digits and hyphens, and start with a letter")
    elif name != name.lower():
        yield warning("metadata.name", "has capitals, which an API server refuses")


def check_cluster(spec: ClusterSpec, *, self_managed: bool) -> Problems:
    """Check a Cluster's spec, except for what `network_rules` checks and for its references to Snow objects."""
    yield from _check_versions(spec)
    yield from under_field("controlPlaneConfiguration", _check_control_plane(spec.control_plane, spec))
    if spec.etcd:
        yield from _check_count("externalEtcdConfiguration.count", spec.etcd.count, runs_etcd=True)
    yield from _check_worker_groups(spec.workers, self_managed)

    for index, ref in enumerate(spec.identity_provider_refs):
        yield from one_of(f"identityProviderRefs[{index}].kind", ref.kind, "OIDCConfig", "AWSIamConfig")
        yield from required(f"identityProviderRefs[{index}].name", ref.name)
    if spec.git_ops_ref:
        yield from one_of("gitOpsRef.kind", spec.git_ops_ref.kind, "GitOpsConfig", "FluxConfig")
        yield from required("gitOpsRef.name", spec.git_ops_ref.name)
    if spec.pod_iam_config:
        yield from required("podIamConfig.serviceAccountIssuer", spec.pod_iam_config.service_account_issuer)

    for key in ("controller", "cronjob"):
        if spec.packages.get(key) is not None and not self_managed:
            yield Problem(f"packages.{key}", "cannot be set on a workload cluster")
    if spec.etcd_encryption is not None:
        yield Problem("etcdEncryption", "is not supported on Snow")
    if spec.network.dns:
        yield warning("clusterNetwork.dns", NO_EFFECT)


def _check_versions(spec: ClusterSpec) -> Problems:
    yield from required("kubernetesVersion", spec.kubernetes_version)
    yield from _check_kubernetes_version(spec.kubernetes_version)
    if spec.eksa_version and spec.bundles_ref:
        yield Problem("eksaVersion", "cannot be set beside bundlesRef")
    if spec.eksa_version and not parse_release(spec.eksa_version):
        yield Problem("eksaVersion", f"{spec.eksa_version!r:.80} is not a version such as v0.19.0")
    if spec.bundles_ref:
        yield from required("bundlesRef.name", spec.bundles_ref.name)


def _check_kubernetes_version(version: str) -> Problems:
    if version and not parse_kubernetes_version(version):
        yield Problem("kubernetesVersion", f"{version!r:.80} is not a version such as 1.30")


def _check_count(field: str, count: int, *, runs_etcd: bool) -> Problems:
    """Check a number of nodes. Where they run etcd, it must suit a quorum."""
    if count <= 0:
        yield Problem(field, "must be above zero")
    elif runs_etcd and count % 2 == 0:
        yield Problem(field, f"must be odd, not {count}, as etcd runs there")
    elif runs_etcd and count not in (3, 5):
        yield warning(field, f"is {count}; 3 or 5 is recommended")


def _check_control_plane(control_plane: ControlPlane, spec: ClusterSpec) -> Problems:
    yield from _check_count("count", control_plane.count, runs_etcd=not spec.etcd)
    yield from _check_nodes(control_plane)
    for name in control_plane.cert_sans:
        if not (parse_address(name) or re.search(_DOMAIN_NAME, name)):
            yield Problem("certSans", f"{name!r:.80} is neither an IP address nor a lower-case domain name")

    rollout = control_plane.upgrade_rollout_strategy
    if rollout and rollout.rolling_update and rollout.rolling_update.max_surge not in (0, 1):
        yield Problem("upgradeRolloutStrategy.rollingUpdate.maxSurge", "must be 0 or 1")

    if control_plane.api_server_extra_args:
        yield warning("apiServerExtraArgs", "EKS Anywhere accepts it only with API_SERVER_EXTRA_ARGS_ENABLED=true")
    uses_oidc = any(ref.kind == "OIDCConfig" for ref in spec.identity_provider_refs)
    for flag in control_plane.api_server_extra_args:
        if uses_oidc and flag.startswith("oidc-"):
            yield Problem("apiServerExtraArgs", f"{flag!r:.80} is set by the OIDCConfig")

    if control_plane.skip_load_balancer_deployment:
        yield warning("skipLoadBalancerDeployment", "has no effect: Snow always runs kube-vip")

    # The audit policy must be YAML. It has no file name, so an error's position is given as "line:N".
    try:
        read_bytes(control_plane.audit_policy_content.encode(), "line")
    except InvalidInput as error:
        yield Problem("auditPolicyContent", str(error))


def _check_worker_groups(groups: list[WorkerGroup], self_managed: bool) -> Problems:
    if not groups:
        yield Problem(_WORKER_GROUPS_FIELD, "needs at least one group")
    for name, count in Counter(group.name for group in groups).items():
        if name and count > 1:
            yield Problem(_WORKER_GROUPS_FIELD, f"{count} groups are named {name!r:.80}")
    for index, group in enumerate(groups):
        yield from under_field(f"{_WORKER_GROUPS_FIELD}[{index}]", _check_worker_group(group))
    if self_managed and groups and all(_repels_pods(group) for group in groups):
        message = "a self-managed cluster needs one group without NoSchedule and NoExecute taints"
        yield Problem(_WORKER_GROUPS_FIELD, message)


def _repels_pods(group: WorkerGroup) -> bool:
    return any(taint.effect in ("NoSchedule", "NoExecute") for taint in group.taints)


def _check_worker_group(group: WorkerGroup) -> Problems:
    yield from required("name", group.name)
    if group.name in ("control-plane", "etcd"):
        yield warning("name", f"its machine template would have the name of the {group.name} machines' own")
    elif group.name and not is_object_name(group.name):
        yield warning("name", "cannot be part of an object's name: use lower-case letters, digits and hyphens")
    yield from _check_kubernetes_version(group.kubernetes_version)

    count = group.count or 0
    if count < 0:
        yield Problem("count", "must not be negative")
    scaling = group.autoscaling_configuration
    if scaling and not 0 <= scaling.min_count <= count <= scaling.max_count:
        counts = f"{scaling.min_count}, {count} and {scaling.max_count}"
        yield Problem("autoscalingConfiguration", f"needs 0 <= minCount <= count <= maxCount, and they are {counts}")

    yield from _check_nodes(group)

    rollout = group.upgrade_rollout_strategy
    if rollout and rollout.rolling_update:
        limits = (rollout.rolling_update.max_surge, rollout.rolling_update.max_unavailable)
        if min(limits) < 0 or limits == (0, 0):
            field = "upgradeRolloutStrategy.rollingUpdate"
            yield Problem(field, "maxSurge and maxUnavailable must not be negative, nor both 0")


def _check_nodes(nodes: Nodes) -> Problems:
    """Check what the control plane and a worker group have in common."""
    for key, value in nodes.labels.items():
        if not _is_label_key(key):
            yield Problem("labels", f"{key!r:.80} is not a valid label key")
        if value and not re.fullmatch(LABEL_VALUE, value):
            yield Problem("labels", f"{value!r:.80} is not a valid label value")
    for index, taint in enumerate(nodes.taints):
        yield from required(f"taints[{index}].key", taint.key)
        if taint.effect not in ("NoSchedule", "PreferNoSchedule", "NoExecute"):
            yield warning(f"taints[{index}].effect", "is not NoSchedule, PreferNoSchedule or NoExecute")
    if nodes.upgrade_rollout_strategy:
        yield from under_field("upgradeRolloutStrategy", _check_rollout(nodes.upgrade_rollout_strategy))
    if "providerID" in (nodes.kubelet_configuration or {}):
        yield Problem("kubeletConfiguration.providerID", "cannot be set: the provider sets it")


def _is_label_key(key: str) -> bool:
    """Tell whether `key` is a name with the syntax of a label's value, after an optional domain and a slash."""
    prefix, slash, name = key.rpartition("/")
    if slash and not is_object_name(prefix):
        return False
    return re.fullmatch(LABEL_VALUE, name) is not None


def _check_rollout(rollout: Rollout) -> Problems:
    yield from one_of("type", rollout.type, "RollingUpdate")
    if rollout.type == "RollingUpdate":
        yield from required("rollingUpdate", rollout.rolling_update)
