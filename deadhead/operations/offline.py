"""Judges manifests with no cluster, by letting `plan` loose on one that holds nothing else."""

import time
from collections.abc import Iterator
from typing import Any

from deadhead.base.times import RFC_3339, format_time, parse_time
from deadhead.features import features_on
from deadhead.fleet.clocks import Clocks
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.manifests import Manifest
from deadhead.kube.objects import CRD, NAMESPACE, Obj, Resource, dig, is_a, type_of
from deadhead.kube.schemas import Schema, openapi
from deadhead.kube.well_known import CLUSTER_SCOPED, RESOURCES, SHORT_NAMES, VERBS, plural_of
from deadhead.operations.budgets import with_budgets
from deadhead.operations.plan import decider_for_a_plan, plan_cluster
from deadhead.schema.policy import Policy
from deadhead.schema.policy.general import ClusterAccess
from deadhead.schema.results import Outcome, Result, result_for


def judge_offline(policy: Policy, manifests: list[Manifest], cluster: str | None, at: float | None) -> list[Result]:
    """A clock that runs from a first match, and an age where there is no creation time, start at the present."""
    policy = _offline(policy, cluster)
    name, now = cluster or "default", time.time()
    place = _Manifests(name, [_admitted(each) for each in manifests], min(now, at or now), at or now)
    snapshot, clocks = Snapshot(policy, {name: place}), Clocks(latest=now)
    results = plan_cluster(snapshot, decider_for_a_plan(snapshot, None), place, True, clocks)[0]
    judged = {each.uid for each in results}
    scopes = [scope for each in features_on(policy, name) for scope in each.scopes_on(snapshot, place, [], clocks)]
    for obj in place.objects:
        if obj["metadata"]["uid"] not in judged:
            remarks = [
                why for each in scopes if each.resource.kind == obj["kind"] for why in each.remarks(obj, at or now)
            ]
            reason = "; ".join(remarks) or "no rule of this policy is about it"
            results.append(result_for("", name, obj, Outcome.KEPT, reason))
    return with_budgets(policy, results)


def _admitted(manifest: Manifest) -> Obj:
    """A verdict on what no cluster could hold would mislead: a `namespace` is not protected as a Namespace is."""
    (group, kind), metadata = type_of(manifest.obj), manifest.obj["metadata"]
    for known in RESOURCES:
        if known.kind != kind and (known.group, known.kind.lower()) == (group, kind.lower()):
            raise manifest.refusal(f"has a kind that no cluster serves: write {known.kind}")
    for field in ("creationTimestamp", "deletionTimestamp"):
        if (text := metadata.get(field)) is not None and (parse_time(text) is None or not RFC_3339.fullmatch(text)):
            raise manifest.refusal(f"needs metadata.{field} as a time such as 2030-01-31T18:00:00Z")
    return manifest.obj


def _offline(policy: Policy, cluster: str | None) -> Policy:
    """Kyma is not asked. Unless a cluster is named, every section and rule applies."""
    changes: dict[str, Any] = {}
    shoots = policy.shoots and policy.shoots.model_copy(update={"kyma": None})
    if not cluster:
        everywhere = {"clusters": ["default"]}
        shoots = shoots and shoots.model_copy(update={"cluster": "default"})
        changes = {key: each.model_copy(update=everywhere) for key in ("pods", "ttl") if (each := getattr(policy, key))}
        changes["rules"] = [each.model_copy(update=everywhere) for each in policy.rules]
        changes |= {"clusters": {"default": policy.clusters.get("default", ClusterAccess())}, "discover": {}}
    fields: dict[str, Any] = {key: getattr(policy, key) for key in Policy.model_fields} | changes | {"shoots": shoots}
    return Policy.model_construct(policy.model_fields_set, **fields)  # A copy would keep what the original has cached.


class _Manifests(Cluster):
    """An owner or a namespace that is not among the manifests is taken to exist."""

    is_live = False

    def __init__(self, name: str, manifests: list[Obj], created: float, at: float) -> None:
        self.name = name
        self.contact = None
        definitions = [each.get("spec") or {} for each in manifests if each["kind"] == CRD.kind]
        self._definitions = {(each.get("group"), dig(each, "names", "kind")): each for each in definitions}
        self._kinds: dict[tuple[str, str], Resource] = {}
        self._at, self.objects = at, [self._stored(number, each, created) for number, each in enumerate(manifests)]

    def passed(self, now: float) -> float:
        return self._at

    def discovery(self, *, fresh: bool = False) -> Discovery:
        return Discovery(list(self._kinds.values()))

    def schema(self, resource: Resource) -> Schema | None:
        definition = self._definitions.get((resource.group, resource.kind))
        return openapi.from_definition(definition, resource) if definition else None

    def get(self, resource: Resource, namespace: str | None, name: str, **_: Any) -> Obj | None:
        found = next((each for each in self.list(resource, namespace) if each["metadata"]["name"] == name), None)
        metadata = {"name": name, "labels": {"kubernetes.io/metadata.name": name}}
        return found or (
            {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata} if resource == NAMESPACE else None
        )

    def owner(self, obj: Obj, reference: Obj, **_: Any) -> Obj | None:
        return {"metadata": {"uid": reference.get("uid")}}

    def _stored(self, number: int, manifest: Obj, created: float) -> Obj:
        """With what an API server would add."""
        group, kind = type_of(manifest)
        given = {key: value for key, value in manifest["metadata"].items() if value is not None}
        definition = self._definitions.get((group, kind), {})
        namespaced = kind not in CLUSTER_SCOPED and definition.get("scope") != "Cluster"
        aliases = [
            *(short for short, its in SHORT_NAMES.items() if its == kind),
            *(dig(definition, "names", "shortNames") or ()),
        ]
        plural = dig(definition, "names", "plural") or plural_of(kind)
        self._kinds.setdefault(
            (group, kind), Resource(manifest["apiVersion"], kind, plural, namespaced, VERBS, tuple(aliases))
        )
        added = {"uid": f"manifest-{number}", "resourceVersion": "1", "creationTimestamp": format_time(created)}
        metadata = added | {"namespace": "default"} | given
        metadata |= (
            {"ownerReferences": [{"uid": each.get("name")} | each for each in given["ownerReferences"]]}
            if given.get("ownerReferences")
            else {}
        )
        return manifest | {
            "metadata": {key: value for key, value in metadata.items() if namespaced or key != "namespace"}
        }

    def list(self, resource: Resource, namespace: str | None = None, **_: Any) -> Iterator[Obj]:
        for each in self.objects:
            if is_a(resource, each) and namespace in (None, each["metadata"].get("namespace")):
                yield each
