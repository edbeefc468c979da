"""The sample of `seed.care`."""

from deadhead.kube.objects import condition
from deadhead.sandbox.seeds import install_seeds, plant_component, plant_seed
from tests.samples import Sample


class HealthySeed(Sample, action="seed.care"):
    """A seed with one healthy component. It is named after the namespace, and its member is the garden itself."""

    def sections(self):
        return {"seeds": {"members": {self.namespace: "default"}, "namespaces": [self.namespace]}}

    def plant(self):
        install_seeds(self.admin)
        plant_component(self.admin, self.namespace, "etcd-druid")
        return [plant_seed(self.admin, self.namespace)]

    def fields(self):
        return {"name": self.namespace}

    def worked(self, objects):
        [seed] = objects
        return condition(self.admin.get(seed), "SeedSystemComponentsHealthy")["status"] == "True"
