"""Judges manifests from files by a policy, with no cluster and no Redis, for `deadhead policy test`.

The manifests are put into an imitation of a cluster that holds nothing else, and the ordinary `plan` runs on that. So
the verdicts come from the same code as on a real cluster. As there, a Helm release is known by its records.
"""

import time
from collections.abc import Iterator
from typing import Any

from deadhead.base.times import RFC_3339, format_time, parse_time
from deadhead.features import features_on
from deadhead.fleet.clocks import Clocks
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.helm.reading import list_releases
from deadhead.kube.helm.releases import RECORDS, RELEASE, RELEASE_NAME, holds_releases, is_release, means_releases
from deadhead.kube.manifests import Manifest
from deadhead.kube.objects import CRD, NAMESPACE, Obj, Resource, annotations, dig, is_a, labels, type_of
from deadhead.kube.schemas import Schema, openapi
from deadhead.kube.well_known import CLUSTER_SCOPED, RESOURCES, SHORT_NAMES, VERBS, plural_of
from deadhead.operations.budgets import with_budget_notes
from deadhead.operations.plan import decider_for_a_plan, plan_cluster
from deadhead.safety.scope import Scope
from deadhead.schema.policy import Policy
from deadhead.schema.policy.general import ClusterAccess
from deadhead.schema.policy.teams import Team
from deadhead.schema.results import NO_RULE_IS_ABOUT_IT, Outcome, Result, result_for

_HOW_TO_GET_RECORDS = f"as `kubectl get secrets -l {RECORDS} -o yaml` prints them"


def judge_offline(policy: Policy, manifests: list[Manifest], cluster: str | None, at: float | None) -> list[Result]:
    """Return a result for each manifest, as if it were in the named cluster at the time `at`, which is now by default.

    A manifest with no creation time counts as created now. A clock that runs from a rule's first match starts now too.
    """
    policy = _policy_for_offline_use(policy, cluster)
    cluster_name = cluster or "default"
    now = time.time()
    judged_at = at or now
    for manifest in manifests:
        _require_realistic(manifest)

    objects = [manifest.obj for manifest in manifests]
    imitation = ManifestCluster(cluster_name, objects, created=min(now, judged_at), at=judged_at)
    snapshot = Snapshot(policy, {cluster_name: imitation})
    clocks = Clocks(latest=now)
    decider = decider_for_a_plan(snapshot, None)
    results = plan_cluster(snapshot, decider, imitation, clocks, is_only_cluster=True).results

    # A plan leaves out the objects that no rule is about. Here each of them gets a result that says why.
    judged_uids = {result.uid for result in results}
    scopes: list[Scope] = []
    for feature in features_on(policy, cluster_name):
        scopes += feature.scopes_on(snapshot, imitation, [], clocks)
    releases = list(imitation.list(RELEASE))
    lacks_records = not releases and any(means_releases(kind) for rule in policy.expiry_rules for kind in rule.kinds)
    for obj in (*imitation.objects, *releases):
        if obj["metadata"]["uid"] not in judged_uids:
            reason = _why_no_rule_matches(scopes, obj, judged_at)
            if lacks_records and _comes_from_a_chart(obj):
                reason += f"; it may go with its Helm release: to judge that, add its records, {_HOW_TO_GET_RECORDS}"
            results.append(result_for("", cluster_name, obj, Outcome.KEPT, reason))
    return with_budget_notes(policy, results)


def _why_no_rule_matches(scopes: list[Scope], obj: Obj, now: float) -> str:
    mismatches = []
    for scope in scopes:
        if is_a(scope.resource, obj):
            mismatches += scope.describe_mismatches(obj, now)
    return "; ".join(mismatches) or NO_RULE_IS_ABOUT_IT


def _comes_from_a_chart(obj: Obj) -> bool:
    return RELEASE_NAME in annotations(obj) or labels(obj).get("app.kubernetes.io/managed-by") == "Helm"


def _require_realistic(manifest: Manifest) -> None:
    """Refuse a manifest that no cluster could hold, because a verdict on it would mislead.

    For example, the kind `namespace` would not be protected as the kind `Namespace` is.
    """
    if is_release(manifest.obj):
        raise manifest.refusal(f"has a kind that no cluster serves: give the release's records, {_HOW_TO_GET_RECORDS}")
    group, kind = type_of(manifest.obj)
    for known in RESOURCES:
        differs_only_in_case = known.kind != kind and known.kind.lower() == kind.lower()
        if known.group == group and differs_only_in_case:
            raise manifest.refusal(f"has a kind that no cluster serves: write {known.kind}")
    for field in ("creationTimestamp", "deletionTimestamp"):
        text = manifest.obj["metadata"].get(field)
        if text is None:
            continue
        if parse_time(text) is None or not RFC_3339.fullmatch(text):
            raise manifest.refusal(f"needs metadata.{field} as a time such as 2030-01-31T18:00:00Z")


def _policy_for_offline_use(policy: Policy, cluster: str | None) -> Policy:
    """Return a policy that does not ask Kyma. If no cluster is named, every section and rule applies to `default`."""
    fields: dict[str, Any] = {key: getattr(policy, key) for key in Policy.model_fields}
    if policy.shoots:
        fields["shoots"] = policy.shoots.model_copy(update={"kyma": None})

    if not cluster:
        on_default = {"clusters": ["default"], "cluster_selector": None}
        if policy.shoots:
            fields["shoots"] = fields["shoots"].model_copy(update={"cluster": "default", "cluster_selector": None})
        for key in ("pods", "ttl"):
            if fields[key]:
                fields[key] = fields[key].model_copy(update=on_default)
        fields["rules"] = [rule.model_copy(update=on_default) for rule in policy.rules]
        if policy.owners:
            teams = [
                Team(
                    owner=team.owner,
                    problem=team.problem,
                    rules=[rule.model_copy(update=on_default) for rule in team.rules],
                )
                for team in policy.teams.values()
            ]
            fields["owners"] = policy.owners.model_copy(update={"teams": tuple(teams)})
        fields["clusters"] = {"default": policy.clusters.get("default", ClusterAccess())}
        fields["discover"] = {}

    # `model_copy` would also copy what the original policy has cached, which was worked out from the old fields.
    return Policy.model_construct(policy.model_fields_set, **fields)


class ManifestCluster(Cluster):
    """An imitation of a cluster that holds only the given manifests. `judge_offline` makes it, and a plan reads it.

    An owning object or a Namespace that is not among the manifests is taken to exist.
    """

    is_live = False

    def __init__(self, name: str, manifests: list[Obj], created: float, at: float) -> None:
        """Store the manifests. `created` is the creation time of those that have none, and `at` the cluster's time."""
        self.name = name
        self.contact = None
        self._at = at
        # Both dicts have an API group and a kind as their keys.
        self._crd_specs: dict[tuple[str | None, str], Obj] = {}
        self._resources: dict[tuple[str, str], Resource] = {}
        for manifest in manifests:
            if manifest["kind"] == CRD.kind:
                spec = manifest.get("spec") or {}
                self._crd_specs[spec.get("group"), dig(spec, "names", "kind")] = spec

        self.objects: list[Obj] = []
        for number, manifest in enumerate(manifests):
            resource = self._resources.setdefault(type_of(manifest), self._resource_for(manifest))
            self.objects.append(_with_server_defaults(manifest, resource, f"manifest-{number}", created))
        # Every cluster serves the well-known kinds. So a target of such a kind is gone if no manifest has it.
        for resource in RESOURCES:
            self._resources.setdefault((resource.group, resource.kind), resource)

    def cap_at_server_time(self, now: float) -> float:
        return self._at

    def discovery(self, *, fresh: bool = False) -> Discovery:
        return Discovery(list(self._resources.values()))

    def schema(self, resource: Resource) -> Schema | None:
        crd_spec = self._crd_specs.get((resource.group, resource.kind))
        return openapi.from_definition(crd_spec, resource) if crd_spec else None

    def get(self, resource: Resource, namespace: str | None, name: str, **_: Any) -> Obj | None:
        for obj in self.list(resource, namespace):
            if obj["metadata"]["name"] == name:
                return obj
        if resource == NAMESPACE:
            metadata = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
            return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        return None

    def owning_object(self, obj: Obj, reference: Obj, **_: Any) -> Obj | None:
        return {"metadata": {"uid": reference.get("uid")}}

    def list(
        self, resource: Resource, namespace: str | None = None, *, metadata_only: bool = False, **_: Any
    ) -> Iterator[Obj]:
        if holds_releases(resource):
            yield from list_releases(self, namespace, metadata_only=metadata_only)
            return
        for obj in self.objects:
            if is_a(resource, obj) and namespace in (None, obj["metadata"].get("namespace")):
                yield obj

    def _resource_for(self, manifest: Obj) -> Resource:
        """Work out what discovery would say of the manifest's kind, from its CRD or else from the well-known kinds."""
        group, kind = type_of(manifest)
        crd_spec = self._crd_specs.get((group, kind), {})
        namespaced = kind not in CLUSTER_SCOPED and crd_spec.get("scope") != "Cluster"
        plural = dig(crd_spec, "names", "plural") or plural_of(kind)
        short_names = [short_name for short_name, full_kind in SHORT_NAMES.items() if full_kind == kind]
        short_names += dig(crd_spec, "names", "shortNames") or ()
        return Resource(manifest["apiVersion"], kind, plural, namespaced, VERBS, tuple(short_names))


def _with_server_defaults(manifest: Obj, resource: Resource, uid: str, created: float) -> Obj:
    """Return the manifest with the metadata that an API server would add."""
    defaults = {"uid": uid, "resourceVersion": "1", "creationTimestamp": format_time(created), "namespace": "default"}
    given = {key: value for key, value in manifest["metadata"].items() if value is not None}
    metadata: Obj = defaults | given
    if not resource.namespaced:
        del metadata["namespace"]
    # A hand-written owner reference seldom has a UID, so its name stands in.
    if references := given.get("ownerReferences"):
        metadata["ownerReferences"] = [{"uid": reference.get("name")} | reference for reference in references]
    return manifest | {"metadata": metadata}
