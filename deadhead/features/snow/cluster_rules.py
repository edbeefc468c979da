"""The offline rules for a Cluster's name, versions, nodes and references."""

import re
from collections import Counter

from deadhead.base.documents import read_bytes
from deadhead.base.errors import InvalidInput
from deadhead.features.snow.addresses import parse_address
from deadhead.features.snow.cluster_specs import ClusterSpec, ControlPlane, Nodes, Rollout, WorkerGroup
from deadhead.features.snow.manifest import is_object_name
from deadhead.features.snow.problems import NO_EFFECT, Problem, Problems, one_of, required, under, warning
from deadhead.kube.objects import LABEL_VALUE

WORKERS = "workerNodeGroupConfigurations"


def minor_version(text: str) -> tuple[int, int] | None:
    found = re.fullmatch(r"([0-9]{1,4})\.([0-9]{1,4})", text)
    return (int(found[1]), int(found[2])) if found else None


def semantic_version(text: str) -> tuple[int, ...] | None:
    number = r"(0|[1-9][0-9]{0,8})"
    found = re.fullmatch(rf"v?{number}\.{number}\.{number}(?:-[-.0-9A-Za-z]+)?(?:\+[-.0-9A-Za-z]+)?", text)
    return tuple(map(int, found.groups())) if found else None


def check_name(name: str) -> Problems:
    if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9-]{1,34}", name):
        yield Problem("metadata.name", "must be 2 to 35 letters, digits and hyphens, and start with a letter")
    elif name != name.lower():
        yield warning("metadata.name", "has capitals, which an API server refuses")


def check_cluster(spec: ClusterSpec, self_managed: bool) -> Problems:
    yield from _versions(spec)
    yield from under("controlPlaneConfiguration", _control_plane(spec.control_plane, spec))
    if spec.etcd:
        yield from _quorum("externalEtcdConfiguration.count", spec.etcd.count)
    yield from _workers(spec.workers, self_managed)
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


def _versions(spec: ClusterSpec) -> Problems:
    yield from required("kubernetesVersion", spec.kubernetes_version)
    yield from _kubernetes_version(spec.kubernetes_version)
    if spec.eksa_version and spec.bundles_ref:
        yield Problem("eksaVersion", "cannot be set beside bundlesRef")
    if spec.eksa_version and not semantic_version(spec.eksa_version):
        yield Problem("eksaVersion", f"{spec.eksa_version!r:.80} is not a version such as v0.19.0")
    if spec.bundles_ref:
        yield from required("bundlesRef.name", spec.bundles_ref.name)


def _kubernetes_version(version: str) -> Problems:
    if version and not minor_version(version):
        yield Problem("kubernetesVersion", f"{version!r:.80} is not a version such as 1.30")


def _quorum(field: str, count: int, *, odd: bool = True) -> Problems:
    if count <= 0:
        yield Problem(field, "must be above zero")
    elif odd and count % 2 == 0:
        yield Problem(field, f"must be odd, not {count}, as etcd runs there")
    elif odd and count not in (3, 5):
        yield warning(field, f"is {count}; 3 or 5 is recommended")


def _control_plane(plane: ControlPlane, spec: ClusterSpec) -> Problems:
    yield from _quorum("count", plane.count, odd=not spec.etcd)
    yield from _nodes(plane)
    for name in plane.cert_sans:
        if not (parse_address(name) or re.search(r"[a-z0-9]\.[a-z0-9][-a-z0-9]{0,61}[a-z0-9]", name)):
            yield Problem("certSans", f"{name!r:.80} is neither an IP address nor a lower-case domain name")
    rolling = plane.upgrade_rollout_strategy.rolling_update if plane.upgrade_rollout_strategy else None
    if rolling and rolling.max_surge not in (0, 1):
        yield Problem("upgradeRolloutStrategy.rollingUpdate.maxSurge", "must be 0 or 1")
    if plane.api_server_extra_args:
        yield warning("apiServerExtraArgs", "EKS Anywhere accepts it only with API_SERVER_EXTRA_ARGS_ENABLED=true")
    if any(ref.kind == "OIDCConfig" for ref in spec.identity_provider_refs):
        for flag in (flag for flag in plane.api_server_extra_args if flag.startswith("oidc-")):
            yield Problem("apiServerExtraArgs", f"{flag!r:.80} is set by the OIDCConfig")
    if plane.skip_load_balancer_deployment:
        yield warning("skipLoadBalancerDeployment", "has no effect: Snow always runs kube-vip")
    try:
        read_bytes(plane.audit_policy_content.encode(), "line")
    except InvalidInput as error:
        yield Problem("auditPolicyContent", str(error))


def _workers(groups: list[WorkerGroup], self_managed: bool) -> Problems:
    if not groups:
        yield Problem(WORKERS, "needs at least one group")
    for name, count in Counter(group.name for group in groups).items():
        if name and count > 1:
            yield Problem(WORKERS, f"{count} groups are named {name!r:.80}")
    for index, group in enumerate(groups):
        yield from under(f"{WORKERS}[{index}]", _worker_group(group))
    repelling = [any(taint.effect in ("NoSchedule", "NoExecute") for taint in group.taints) for group in groups]
    if self_managed and groups and all(repelling):
        yield Problem(WORKERS, "a self-managed cluster needs one group without NoSchedule and NoExecute taints")


def _worker_group(group: WorkerGroup) -> Problems:
    yield from required("name", group.name)
    if group.name in ("control-plane", "etcd"):
        yield warning("name", f"its machine template would have the name of the {group.name} machines' own")
    elif group.name and not is_object_name(group.name):
        yield warning("name", "cannot be part of an object's name: use lower-case letters, digits and hyphens")
    yield from _kubernetes_version(group.kubernetes_version)
    count, scaling = group.count or 0, group.autoscaling_configuration
    if count < 0:
        yield Problem("count", "must not be negative")
    if scaling and not 0 <= scaling.min_count <= count <= scaling.max_count:
        found = f"{scaling.min_count}, {count} and {scaling.max_count}"
        yield Problem("autoscalingConfiguration", f"needs 0 <= minCount <= count <= maxCount, and they are {found}")
    yield from _nodes(group)
    if rolling := group.upgrade_rollout_strategy.rolling_update if group.upgrade_rollout_strategy else None:
        numbers = rolling.max_surge, rolling.max_unavailable
        if min(numbers) < 0 or not any(numbers):
            field = "upgradeRolloutStrategy.rollingUpdate"
            yield Problem(field, "maxSurge and maxUnavailable must not be negative, nor both 0")


def _nodes(nodes: Nodes) -> Problems:
    for key, value in nodes.labels.items():
        prefix, slash, word = key.rpartition("/")
        if not re.fullmatch(LABEL_VALUE, word) or (slash and not is_object_name(prefix)):
            yield Problem("labels", f"{key!r:.80} is not a valid label key")
        if value and not re.fullmatch(LABEL_VALUE, value):
            yield Problem("labels", f"{value!r:.80} is not a valid label value")
    for index, taint in enumerate(nodes.taints):
        yield from required(f"taints[{index}].key", taint.key)
        if taint.effect not in ("NoSchedule", "PreferNoSchedule", "NoExecute"):
            yield warning(f"taints[{index}].effect", "is not NoSchedule, PreferNoSchedule or NoExecute")
    if nodes.upgrade_rollout_strategy:
        yield from under("upgradeRolloutStrategy", _rollout(nodes.upgrade_rollout_strategy))
    if "providerID" in (nodes.kubelet_configuration or {}):
        yield Problem("kubeletConfiguration.providerID", "cannot be set: the provider sets it")


def _rollout(rollout: Rollout) -> Problems:
    yield from one_of("type", rollout.type, "RollingUpdate")
    if rollout.type == "RollingUpdate":
        yield from required("rollingUpdate", rollout.rolling_update)
