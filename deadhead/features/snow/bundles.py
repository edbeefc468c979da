"""Looks up the images and versions of an EKS Anywhere release, in a file or on the management cluster.

A release is described by a Bundles object, which has an entry for each version of Kubernetes. The images of Kubernetes
itself are not in the entry: it names a Release of EKS Distro, which has them.

A value is checked only when it is asked for, and a missing one raises InvalidInput.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from deadhead.base.errors import InvalidInput
from deadhead.base.text import shorten
from deadhead.features.snow.cluster_specs import ClusterSpec
from deadhead.features.snow.kinds import BUNDLES, DISTRO_RELEASE, EKSA_RELEASE, SYSTEM_NAMESPACE
from deadhead.features.snow.live import get_if_installed
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, dig


@dataclass(frozen=True)
class VersionsBundle:
    """What a release holds for one Kubernetes version. `Bundles` makes it, for rendering and for comparing."""

    source: str
    """How an error message names it."""
    entry: Obj
    """Its item of the Bundles object's `spec.versionsBundles`."""

    def value_at(self, path: str) -> str:
        """Return the text at a dotted path, such as `snow.kubeVip.uri`."""
        return _require_text(dig(self.entry, *path.split(".")), f"{self.source} has no {path}")

    def digest(self, image: str) -> str:
        """Return the digest of one of the Snow provider's images, or "" if the entry gives none."""
        return str(dig(self.entry, "snow", image, "imageDigest") or "")


@dataclass(frozen=True)
class DistroRelease:
    """The release of EKS Distro that a bundle names: Kubernetes, CoreDNS, etcd and pause. `Bundles` makes it."""

    source: str
    """How an error message names it."""
    components: list[Obj]

    def image(self, name: str) -> str:
        """Return the URI of an image, such as `coredns`, whichever component has it."""
        assets = (asset for component in self.components for asset in _mappings_in(component.get("assets")))
        image_asset = next((asset for asset in assets if asset.get("name") == f"{name}-image"), None)
        return _require_text(dig(image_asset, "image", "uri"), f"{self.source} has no {name}-image")

    def etcd_version(self) -> str:
        """Return etcd's version, without a leading `v`."""
        tag = _require_text(self._etcd_component().get("gitTag"), f"{self.source} has no gitTag for etcd")
        return tag.removeprefix("v")

    def etcd_archive(self) -> str:
        """Return the URL of etcd's binaries for amd64."""
        assets = _mappings_in(self._etcd_component().get("assets"))
        uris = (dig(asset, "archive", "uri") for asset in assets if "amd64" in str(asset.get("arch")))
        first_uri = next((uri for uri in uris if uri), None)
        return _require_text(first_uri, f"{self.source} has no amd64 archive of etcd")

    def _etcd_component(self) -> Obj:
        return next((component for component in self.components if component.get("name") == "etcd"), {})


class Bundles:
    """One Bundles object. `given_bundles` and `live_bundles` make it, for rendering and for the upgrade check."""

    def __init__(self, bundles: Obj, file_objects: Sequence[Obj] = (), cluster: Cluster | None = None) -> None:
        """Wrap a Bundles object. Its Releases are looked for among `file_objects` first, and then on `cluster`."""
        self._source = f"Bundles {dig(bundles, 'metadata', 'name')}"
        self._entries = _mappings_in(dig(bundles, "spec", "versionsBundles"))
        self._file_objects = file_objects
        self._cluster = cluster
        if not self._entries:
            raise InvalidInput(f"{self._source} has no spec.versionsBundles")

    @property
    def management(self) -> VersionsBundle:
        """The bundle that the management components come from: the first, whatever the cluster's version."""
        return VersionsBundle(self._source, self._entries[0])

    def for_version(self, kubernetes_version: str) -> VersionsBundle:
        for entry in self._entries:
            if entry.get("kubeVersion") == kubernetes_version:
                return VersionsBundle(f"{self._source}, for Kubernetes {kubernetes_version},", entry)
        known = ", ".join(str(entry.get("kubeVersion")) for entry in self._entries)
        raise InvalidInput(f"{self._source} has nothing for Kubernetes {kubernetes_version}, only for {known}")

    def distro(self, kubernetes_version: str) -> DistroRelease:
        name = self.for_version(kubernetes_version).value_at("eksD.name")
        release = self._release_in_file(name) or get_if_installed(self._cluster, DISTRO_RELEASE, SYSTEM_NAMESPACE, name)
        if not release:
            raise InvalidInput(f"the EKS Distro Release {name} was not found: add it to the bundles file")
        return DistroRelease(f"Release {name}", _mappings_in(dig(release, "status", "components")))

    def _release_in_file(self, name: str) -> Obj | None:
        for obj in self._file_objects:
            if obj.get("kind") == DISTRO_RELEASE.kind and dig(obj, "metadata", "name") == name:
                return obj
        return None


def given_bundles(objects: Sequence[Obj], cluster: Cluster | None = None) -> Bundles:
    """Pick the one Bundles object of a `--bundles` file. A Release that the file lacks is read from `cluster`."""
    candidates = [obj for obj in objects if obj.get("kind") == BUNDLES.kind]
    if len(candidates) != 1:
        kinds = shorten(", ".join(repr(obj.get("kind")) for obj in objects), 200) or "nothing"
        raise InvalidInput(f"a bundles file holds one object of kind 'Bundles', and this one holds {kinds}")
    return Bundles(candidates[0], objects, cluster)


def live_bundles(cluster: Cluster, spec: ClusterSpec) -> Bundles:
    """Read the Bundles object that a Cluster refers to, directly or through its EKSARelease."""
    if spec.bundles_ref:
        ref = spec.bundles_ref.to_dict()
    elif spec.eksa_version:
        ref = _bundles_ref_of_release(cluster, spec.eksa_version)
    else:
        raise InvalidInput("the Cluster has neither bundlesRef nor eksaVersion to find its bundles by")

    namespace = ref.get("namespace") or "default"
    name = ref.get("name", "")
    bundles = get_if_installed(cluster, BUNDLES, namespace, name)
    if not bundles:
        raise InvalidInput(f"cluster {cluster.name} has no Bundles {namespace}/{name}")
    return Bundles(bundles, cluster=cluster)


def _bundles_ref_of_release(cluster: Cluster, eksa_version: str) -> Obj:
    # EKS Anywhere names an EKSARelease after its version: v0.20.0+1 has eksa-v0-20-0-plus-1.
    name = "eksa-" + eksa_version.replace(".", "-").replace("+", "-plus-")
    release = get_if_installed(cluster, EKSA_RELEASE, SYSTEM_NAMESPACE, name)
    ref: Obj | None = dig(release, "spec", "bundlesRef")
    if not ref:
        raise InvalidInput(f"cluster {cluster.name} has no EKSARelease {SYSTEM_NAMESPACE}/{name}")
    return ref


def _require_text(value: object, error_message: str) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidInput(error_message)
    return value


def _mappings_in(value: Any) -> list[Obj]:
    """Return the items of a list that are mappings. No schema has checked a file, so `value` can be anything."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]
