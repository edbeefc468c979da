"""Creates objects, and keeps the label of each.

A scene adds manifests to a `Site`, which is a namespace together with a label, the reason for it, and the tool that
installs the objects. A site's methods return changed copies, so that a line reads like this:

    planter.leftover("shop", "Nothing has mounted it since the migration.").by(BY_HAND).add(claim("export", "50Gi"))

Once an object exists, the stand-in for its controller runs. What that creates for a leftover is labelled as a part.
"""

from copy import deepcopy
from dataclasses import dataclass, replace

from deadhead.kube import writes
from deadhead.kube.server_warnings import collect_warnings
from tests.messy import controllers
from tests.messy.history import History
from tests.messy.installers import CONTROLLER_MANAGER, KUBECTL, Installer
from tests.messy.labels import IN_USE, LEFTOVER, PART, Planted
from tests.messy.manifests import in_bytes, obj

_MERGE_PATCH = "application/merge-patch+json"


class Planter:
    """Everything that has been planted in one cluster. `plant_messy_cluster` makes it, and hands it to each scene."""

    def __init__(self, plane, helm):
        self.plane = plane
        self.admin = plane.admin
        self.helm = helm
        self._labels = {}
        self._objects = {}

    @property
    def planted(self):
        return list(self._labels.values())

    def site(self, namespace, why):
        """Return a site for objects in use, in a namespace that exists or, with None, outside all of them."""
        return Site(self, namespace, IN_USE, why)

    def leftover(self, namespace, why):
        """Return a site for leftovers, in a namespace that exists or, with None, outside all of them."""
        return Site(self, namespace, LEFTOVER, why)

    def namespace(self, name, why, label=IN_USE, **labels):
        """Create a Namespace, and return a site for its contents."""
        site = Site(self, name, label, why)
        created = site.add(obj("Namespace", name, labels=labels))
        return site.part_of(created)

    def record(self, planted):
        key = (planted.kind, planted.namespace, planted.name)
        assert key not in self._labels, f"{key} has been planted twice"
        self._labels[key] = planted

    def remember(self, site, stored):
        self._objects[_key(stored)] = (site, stored)

    def site_of(self, stored):
        return self._objects[_key(stored)][0]

    def find(self, kind, namespace, name):
        return self._objects[kind, namespace, name][1]

    def objects(self, kind, namespace=None):
        """Return the planted objects of a kind, as they were last written."""
        of_kind = [stored for _, stored in self._objects.values() if stored["kind"] == kind]
        return [stored for stored in of_kind if namespace in (None, stored["metadata"].get("namespace"))]

    def count_storage(self, stored, size):
        """Note that a disk or a snapshot of a size such as `50Gi` counts on this object."""
        self._labels[_key(stored)] = replace(self._labels[_key(stored)], storage_bytes=in_bytes(size))


@dataclass(frozen=True)
class Site:
    """Where objects go, who installs them and how they are labelled. Scenes get their first one from the `Planter`."""

    planter: Planter
    namespace: str | None
    label: str
    why: str
    installer: Installer = KUBECTL

    def by(self, installer):
        return replace(self, installer=installer)

    def within(self, namespace):
        return replace(self, namespace=namespace)

    def because(self, why):
        return replace(self, why=why)

    def leftover(self, why):
        return replace(self, label=LEFTOVER, why=why)

    def part_of(self, whole):
        """Return the site for what belongs to an object of this site."""
        if self.label != LEFTOVER:
            return self
        return replace(self, label=PART, why=f"It belongs to the leftover {whole['kind']} {whole['metadata']['name']}.")

    def add(self, *manifests):
        """Create the objects, run their controllers, and return the last object."""
        for manifest in manifests:
            resource = self.planter.admin.resource_of(manifest)
            with collect_warnings():
                stored = writes.create(self.planter.admin.cluster, resource, self.render(manifest), self.installer.name)
            stored = self.adopt(stored, manifest)
        return stored

    def render(self, manifest):
        """Return a manifest as this site's installer would send it."""
        rendered = deepcopy({key: value for key, value in manifest.items() if key not in ("status", "history")})
        if self.planter.admin.resource_of(manifest).namespaced:
            rendered["metadata"].setdefault("namespace", self.namespace)
        self.installer.mark(rendered, self.namespace)
        return rendered

    def adopt(self, stored, manifest):
        """Label an object that exists, give it the manifest's status, and run its controller."""
        key = _key(stored)
        self.planter.record(Planted(*key, self.label, self.why))
        self.planter.remember(self, stored)
        if "status" in manifest:
            stored = self.set_status(stored, manifest["status"])
        if reconcile := controllers.BY_KIND.get(stored["kind"]):
            reconcile(self.part_of(stored).by(CONTROLLER_MANAGER), stored, manifest.get("history", History()))
        return self.planter.find(*key)

    def patch(self, stored, changes, subresource=""):
        admin = self.planter.admin
        path = "/".join(filter(None, [admin.resource_of(stored).path_of(stored), subresource]))
        query = {"fieldManager": self.installer.name}
        with collect_warnings():
            changed = admin.transport.request("PATCH", path, query, changes, content_type=_MERGE_PATCH)
        self.planter.remember(self.planter.site_of(stored), changed)
        return changed

    def set_status(self, stored, status):
        return self.patch(stored, {"status": status}, "status")


def _key(stored):
    return stored["kind"], stored["metadata"].get("namespace"), stored["metadata"]["name"]
