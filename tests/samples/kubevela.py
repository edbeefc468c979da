"""The sample of `application.tree`."""

from deadhead.sandbox.kubevela import install_kubevela, plant_application, service, tracker_entry
from tests.samples import Sample


class Application(Sample, action="application.tree"):
    """An application that has deployed one Service, which its stored tree must show."""

    further_verbs = frozenset({"get", "list"})

    def sections(self):
        return {"applications": {}}

    def plant(self):
        install_kubevela(self.admin)
        web = self.admin.create(service(self.namespace, "web"))
        return [plant_application(self.admin, self.namespace, "shop", [tracker_entry(web)])]

    def worked(self, _objects):
        tree = self.system.ledger.blobs.trees.get(f"default/{self.namespace}/shop")
        return [row["name"] for row in tree["list"]] == ["web"]
