"""The images and versions of an EKS Anywhere release, from a file or from the cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from deadhead.base.errors import InvalidInput
from deadhead.base.text import shorten
from deadhead.features.snow.cluster_specs import ClusterSpec
from deadhead.features.snow.kinds import (
    BUNDLES,
    DISTRO_RELEASE,
    EKSA_RELEASE,
    SYSTEM_NAMESPACE,
)
from deadhead.features.snow.live import find
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, dig


@dataclass(frozen=True)
class Bundle:
    """What a release holds for one Kubernetes version."""

    source: str
    entry: Obj

    def text(self, path: str) -> str:
        return _text(dig(self.entry, *path.split(".")), f"{self.source} has no {path}")

    def digest(self, image: str) -> str:
        return str(dig(self.entry, "snow", image, "imageDigest") or "")


@dataclass(frozen=True)
class Distro:
    """The EKS Distro release that a bundle names: Kubernetes, CoreDNS, etcd and pause."""

    source: str
    components: list[Obj]

    def image(self, name: str) -> str:
        assets = (asset for each in self.components for asset in _objects(each.get("assets")))
        asset = next((each for each in assets if each.get("name") == f"{name}-image"), None)
        return _text(dig(asset, "image", "uri"), f"{self.source} has no {name}-image")

    def etcd_version(self) -> str:
        return _text(self._etcd().get("gitTag"), f"{self.source} has no gitTag for etcd").removeprefix("v")

    def etcd_archive(self) -> str:
        assets = _objects(self._etcd().get("assets"))
        uris = (dig(each, "archive", "uri") for each in assets if "amd64" in str(each.get("arch")))
        return _text(next(filter(None, uris), None), f"{self.source} has no amd64 archive of etcd")

    def _etcd(self) -> Obj:
        return next((each for each in self.components if each.get("name") == "etcd"), {})


class Bundles:
    def __init__(self, bundles: Obj, given: Sequence[Obj] = (), cluster: Cluster | None = None) -> None:
        """Releases are looked for among `given`, and then on `cluster`."""
        self._source = f"Bundles {dig(bundles, 'metadata', 'name')}"
        self._entries = _objects(dig(bundles, "spec", "versionsBundles"))
        self._given, self._cluster = given, cluster
        if not self._entries:
            raise InvalidInput(f"{self._source} has no spec.versionsBundles")

    @property
    def management(self) -> Bundle:
        """The one that the management components come from, whatever the cluster's version."""
        return Bundle(self._source, self._entries[0])

    def of(self, version: str) -> Bundle:
        for entry in self._entries:
            if entry.get("kubeVersion") == version:
                return Bundle(f"{self._source}, for Kubernetes {version},", entry)
        known = ", ".join(str(entry.get("kubeVersion")) for entry in self._entries)
        raise InvalidInput(f"{self._source} has nothing for Kubernetes {version}, only for {known}")

    def distro(self, version: str) -> Distro:
        name = self.of(version).text("eksD.name")
        given = (each for each in self._given if each.get("kind") == DISTRO_RELEASE.kind)
        release = next((each for each in given if dig(each, "metadata", "name") == name), None)
        if not (release := release or find(self._cluster, DISTRO_RELEASE, SYSTEM_NAMESPACE, name)):
            raise InvalidInput(f"the EKS Distro Release {name} was not found: add it to the bundles file")
        return Distro(f"Release {name}", _objects(dig(release, "status", "components")))


def given_bundles(objects: Sequence[Obj], cluster: Cluster | None = None) -> Bundles:
    found = [each for each in objects if each.get("kind") == BUNDLES.kind]
    if len(found) != 1:
        kinds = shorten(", ".join(repr(each.get("kind")) for each in objects), 200) or "nothing"
        raise InvalidInput(f"a bundles file holds one object of kind 'Bundles', and this one holds {kinds}")
    return Bundles(found[0], objects, cluster)


def live_bundles(cluster: Cluster, spec: ClusterSpec) -> Bundles:
    """The Bundles object that a Cluster refers to, directly or through its EKSARelease."""
    ref = spec.bundles_ref.written() if spec.bundles_ref else None
    if ref is None and spec.eksa_version:
        release = "eksa-" + spec.eksa_version.replace(".", "-").replace("+", "-plus-")
        if not (ref := dig(find(cluster, EKSA_RELEASE, SYSTEM_NAMESPACE, release), "spec", "bundlesRef")):
            raise InvalidInput(f"cluster {cluster.name} has no EKSARelease {SYSTEM_NAMESPACE}/{release}")
    if ref is None:
        raise InvalidInput("the Cluster has neither bundlesRef nor eksaVersion to find its bundles by")
    namespace, name = ref.get("namespace") or "default", ref.get("name", "")
    if not (bundles := find(cluster, BUNDLES, namespace, name)):
        raise InvalidInput(f"cluster {cluster.name} has no Bundles {namespace}/{name}")
    return Bundles(bundles, cluster=cluster)


def _text(value: object, complaint: str) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidInput(complaint)
    return value


def _objects(value: Any) -> list[Obj]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
