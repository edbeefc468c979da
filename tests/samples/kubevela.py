from deadhead.sandbox.kubevela import entry, install_kubevela, plant_application, service
from tests.samples import Sample


class Application(Sample, action="application.tree"):
    further_verbs = frozenset({"get", "list"})

    def sections(self):
        return {"applications": {}}

    def plant(self):
        install_kubevela(self.admin)
        web = self.admin.create(service(self.namespace, "web"))
        return [plant_application(self.admin, self.namespace, "shop", [entry(web)])]

    def worked(self, _):
        tree = self.system.ledger.blobs.trees.get(f"default/{self.namespace}/shop")
        return [row["name"] for row in tree["list"]] == ["web"]
