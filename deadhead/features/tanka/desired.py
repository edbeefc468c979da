"""Places an environment's manifests on one cluster, and keeps them within what the policy lets an environment touch.

A sender's manifests say nothing certain about scope: only the cluster's discovery, or a CRD among the manifests, tells
whether a kind is namespaced. So the policy's limits can be checked only here.
"""

import base64
from dataclasses import dataclass
from functools import cached_property

from deadhead.base.errors import InvalidInput, NotServed, Transient
from deadhead.base.patterns import matches
from deadhead.features.tanka.request import prepare
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.manifests import Manifest, object_identity, refuse_duplicates
from deadhead.kube.objects import CRD, NAMESPACE, RBAC_GROUP, Obj, Resource, describe, dig, is_a, type_of
from deadhead.kube.secrets import is_secret
from deadhead.schema.policy.environments import Environments


@dataclass(frozen=True)
class DesiredObject:
    """One manifest, ready to be applied.

    `DesiredState` makes it, for the apply, its dry run and the search for orphans.
    """

    manifest: Obj
    resource_or_error: Resource | NotServed | Transient
    """The resource that serves its kind, or the error of that lookup. Keeping the error lets this object fail alone."""
    crd: Obj | None
    """The CRD of its kind, if that is among the manifests too."""

    @property
    def resource(self) -> Resource:
        """The resource that serves its kind. If there is none, this raises the lookup's error."""
        if isinstance(self.resource_or_error, Resource):
            return self.resource_or_error
        raise self.resource_or_error

    @property
    def awaits_its_crd(self) -> bool:
        """Whether the cluster does not serve its kind yet, and a CRD among the manifests should change that."""
        return bool(self.crd) and isinstance(self.resource_or_error, NotServed)

    def read(self, cluster: Cluster, *, metadata_only: bool = False) -> Obj | None:
        """Read the live object of the same name, or return None if there is none."""
        metadata = self.manifest["metadata"]
        return cluster.get(self.resource, metadata.get("namespace"), metadata["name"], metadata_only=metadata_only)


@dataclass(frozen=True)
class DesiredState:
    """The desired state of one environment on one cluster. Each step that applies or deletes makes it afresh."""

    label: str
    """The value of the environment's label."""
    objects: list[DesiredObject]
    """The objects are in the order in which Tanka applies them."""

    @staticmethod
    def resolve(discovery: Discovery, stored: list[Obj], label: str, limits: Environments) -> "DesiredState":
        """Check a request's stored manifests, and place them on the cluster that `discovery` describes.

        Raise InvalidInput unless they are a sound state of the environment `label`, and the policy allows them all.
        """
        _, stored_label, manifests = prepare(stored)
        if stored_label != label:
            problem = f"the manifests belong to the environment {stored_label}, and the request is for {label}"
            raise InvalidInput(problem)

        types = {(manifest["apiVersion"], manifest["kind"]) for manifest in manifests}
        resources = {(api_version, kind): _find_resource(discovery, api_version, kind) for api_version, kind in types}
        crds = {defined_type(manifest): manifest for manifest in manifests if is_a(CRD, manifest)}
        objects = []
        for manifest in manifests:
            resource = resources[manifest["apiVersion"], manifest["kind"]]
            crd = crds.get(type_of(manifest))
            objects.append(_place(manifest, resource, crd, limits))

        # Two cluster-scoped objects that differed only in their namespace have become duplicates by now.
        refuse_duplicates(Manifest(wanted.manifest, f"manifests[{index}]") for index, wanted in enumerate(objects))
        return DesiredState(label, objects)

    @cached_property
    def identities(self) -> set[tuple[str, str, str, str]]:
        """The group, kind, namespace and name of each object."""
        return {object_identity(wanted.manifest) for wanted in self.objects}

    @cached_property
    def namespaces(self) -> set[str]:
        """The namespaces that the environment puts objects in, and those that it declares."""
        return {namespace for wanted in self.objects if (namespace := namespace_of(wanted.manifest))}


def defined_type(crd: Obj) -> tuple[str, str]:
    """Return the group and kind of the objects that a CRD defines."""
    return str(dig(crd, "spec", "group")), str(dig(crd, "spec", "names", "kind"))


def namespace_of(obj: Obj) -> str | None:
    """Return the namespace that `obj` is in. For a Namespace, return its own name."""
    namespace: str | None = obj["metadata"].get("name" if is_a(NAMESPACE, obj) else "namespace")
    return namespace


def why_off_limits(limits: Environments, obj: Obj) -> str | None:
    """Say why the policy lets no environment touch `obj`, or return None if it may be touched."""
    namespace = namespace_of(obj)
    if namespace and limits.namespaces and not matches(namespace, limits.namespaces):
        return f"namespace {namespace} is not in the policy's environments.namespaces"
    if not obj["metadata"].get("namespace") and not allows_cluster_kind(limits, obj["kind"]):
        return f"{obj['kind']} is cluster-scoped, and not in the policy's environments.clusterKinds"
    return None


def allows_cluster_kind(limits: Environments, kind: str) -> bool:
    """Tell whether the policy lets an environment touch a cluster-scoped kind."""
    if limits.cluster_kinds is not None:
        return kind in limits.cluster_kinds
    # A limit to some namespaces would mean nothing if a ClusterRoleBinding could be applied.
    return limits.namespaces is None or kind == NAMESPACE.kind


def _find_resource(discovery: Discovery, api_version: str, kind: str) -> Resource | NotServed | Transient:
    try:
        return discovery.find(api_version, kind)
    except (NotServed, Transient) as error:
        return error


def _place(
    manifest: Obj, resource: Resource | NotServed | Transient, crd: Obj | None, limits: Environments
) -> DesiredObject:
    """Fit a manifest to its kind's scope, check it against the policy, and put it in the form that is applied."""
    # With neither a resource nor a CRD, the scope is unknown. Such an object can be neither written nor read.
    if isinstance(resource, Resource) or crd:
        namespaced = resource.namespaced if isinstance(resource, Resource) else dig(crd, "spec", "scope") != "Cluster"
        manifest = _fit_to_scope(manifest, namespaced)
        problem = why_off_limits(limits, manifest)
        if problem:
            raise InvalidInput(f"{describe(manifest)} is refused: {problem}")
    manifest = _string_data_as_data(manifest)
    manifest = _without_control_plane_fields(manifest)
    return DesiredObject(manifest, resource, crd)


def _fit_to_scope(manifest: Obj, namespaced: bool) -> Obj:
    """Require a namespace of a namespaced object, and take it off a cluster-scoped one."""
    metadata = manifest["metadata"]
    if not namespaced:
        # Tanka gives a namespace to every kind that it does not know.
        return manifest | {"metadata": _without_key(metadata, "namespace")}
    if not metadata.get("namespace"):
        raise InvalidInput(f"{describe(manifest)} has no namespace: give it one, or give --env")
    return manifest


def _string_data_as_data(manifest: Obj) -> Obj:
    """Move a Secret's `stringData` into its `data`.

    The server does not track the keys of `stringData`, so a key that was taken out of it would stay for ever.
    """
    if not is_secret(manifest) or not manifest.get("stringData"):
        return manifest
    encoded = {key: base64.b64encode(text.encode()).decode() for key, text in manifest["stringData"].items()}
    data = (manifest.get("data") or {}) | encoded
    return _without_key(manifest, "stringData") | {"data": data}


def _without_control_plane_fields(manifest: Obj) -> Obj:
    """Leave out what the control plane overwrites, whatever a manifest says."""
    if type_of(manifest) == (RBAC_GROUP, "ClusterRole") and manifest.get("aggregationRule"):
        manifest = _without_key(manifest, "rules")
    return manifest | {"metadata": _without_key(manifest["metadata"], "managedFields")}


def _without_key(mapping: Obj, unwanted_key: str) -> Obj:
    return {key: value for key, value in mapping.items() if key != unwanted_key}
