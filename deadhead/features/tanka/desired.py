"""A desired state as it stands on one cluster, inside what the policy lets an environment touch."""

import base64
from dataclasses import dataclass
from functools import cached_property

from deadhead.base.errors import InvalidInput, NotServed, Transient
from deadhead.base.patterns import matches
from deadhead.features.tanka.request import prepare
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.manifests import Manifest, identity, refuse_duplicates
from deadhead.kube.objects import CRD, NAMESPACE, RBAC_GROUP, Obj, Resource, describe, dig, is_a
from deadhead.kube.secrets import is_secret
from deadhead.schema.policy.environments import Environments


@dataclass(frozen=True)
class Wanted:
    manifest: Obj
    served: Resource | NotServed | Transient
    """Where the cluster serves it, or why it does not."""
    definition: Obj | None
    """Its CRD, if that is desired too."""

    @property
    def resource(self) -> Resource:
        if isinstance(self.served, Resource):
            return self.served
        raise self.served

    @property
    def awaits_its_crd(self) -> bool:
        return bool(self.definition) and isinstance(self.served, NotServed)

    def read(self, cluster: Cluster, *, metadata_only: bool = False) -> Obj | None:
        metadata = self.manifest["metadata"]
        return cluster.get(self.resource, metadata.get("namespace"), metadata["name"], metadata_only=metadata_only)


@dataclass(frozen=True)
class Desired:
    label: str
    objects: list[Wanted]
    """In Tanka's order."""

    @staticmethod
    def on(discovery: Discovery, stored: list[Obj], label: str, limits: Environments) -> "Desired":
        """Raises InvalidInput unless `stored` is a sound state of that environment, and all of it is allowed."""
        _, found, manifests = prepare(stored)
        if found != label:
            raise InvalidInput(f"the manifests belong to the environment {found}, and the request is for {label}")
        types = {(each["apiVersion"], each["kind"]) for each in manifests}
        served = {each: _served(discovery, *each) for each in types}
        definitions = {defined_by(each): each for each in manifests if is_a(CRD, each)}
        objects = []
        for manifest in manifests:
            resource = served[manifest["apiVersion"], manifest["kind"]]
            definition = definitions.get(identity(manifest)[:2])
            if isinstance(resource, Resource) or definition:  # Anything else can be neither written nor read.
                by_definition = dig(definition, "spec", "scope") != "Cluster"
                manifest = _placed(manifest, resource.namespaced if isinstance(resource, Resource) else by_definition)
                if problem := off_limits(limits, manifest):
                    raise InvalidInput(f"{describe(manifest)} is refused: {problem}")
            objects.append(Wanted(_ours_to_set(_with_data_alone(manifest)), resource, definition))
        refuse_duplicates(Manifest(each.manifest, f"manifests[{index}]") for index, each in enumerate(objects))
        return Desired(label, objects)

    @cached_property
    def identities(self) -> set[tuple[str, str, str, str]]:
        return {identity(each.manifest) for each in self.objects}

    @cached_property
    def namespaces(self) -> set[str]:
        """Those that it puts objects in, and those that it declares."""
        return {namespace for each in self.objects if (namespace := namespace_of(each.manifest))}


def defined_by(definition: Obj) -> tuple[str, str]:
    """The group and kind of a CRD's objects."""
    return str(dig(definition, "spec", "group")), str(dig(definition, "spec", "names", "kind"))


def namespace_of(obj: Obj) -> str | None:
    """The namespace that `obj` is in, or that it is."""
    namespace: str | None = obj["metadata"].get("name" if is_a(NAMESPACE, obj) else "namespace")
    return namespace


def off_limits(limits: Environments, obj: Obj) -> str | None:
    """Why the policy lets no environment touch `obj`."""
    namespace = namespace_of(obj)
    if namespace and limits.namespaces and not matches(namespace, limits.namespaces):
        return f"namespace {namespace} is not in the policy's environments.namespaces"
    if not obj["metadata"].get("namespace") and not allows_cluster_kind(limits, obj["kind"]):
        return f"{obj['kind']} is cluster-scoped, and not in the policy's environments.clusterKinds"
    return None


def allows_cluster_kind(limits: Environments, kind: str) -> bool:
    if limits.cluster_kinds is not None:
        return kind in limits.cluster_kinds
    # A limit to some namespaces would mean nothing if a ClusterRoleBinding could be applied.
    return limits.namespaces is None or kind == NAMESPACE.kind


def _served(discovery: Discovery, api_version: str, kind: str) -> Resource | NotServed | Transient:
    try:
        return discovery.find(api_version, kind)
    except (NotServed, Transient) as error:
        return error


def _placed(manifest: Obj, namespaced: bool) -> Obj:
    metadata = manifest["metadata"]
    if not namespaced:  # Tanka gives a namespace to every kind that it does not know.
        return manifest | {"metadata": {key: value for key, value in metadata.items() if key != "namespace"}}
    if not metadata.get("namespace"):
        raise InvalidInput(f"{describe(manifest)} has no namespace: give it one, or give --env")
    return manifest


def _with_data_alone(manifest: Obj) -> Obj:
    """The server does not track stringData, so a key that was taken out of it would stay for ever."""
    if not is_secret(manifest) or not manifest.get("stringData"):
        return manifest
    encoded = {key: base64.b64encode(text.encode()).decode() for key, text in manifest["stringData"].items()}
    rest = {key: value for key, value in manifest.items() if key != "stringData"}
    return rest | {"data": (manifest.get("data") or {}) | encoded}


def _ours_to_set(manifest: Obj) -> Obj:
    """Without what the control plane overwrites, whatever a manifest says."""
    aggregated = identity(manifest)[:2] == (RBAC_GROUP, "ClusterRole") and manifest.get("aggregationRule")
    metadata = {key: value for key, value in manifest["metadata"].items() if key != "managedFields"}
    return {key: value for key, value in manifest.items() if not (aggregated and key == "rules")} | {
        "metadata": metadata
    }
