from deadhead.kube.objects import condition
from deadhead.sandbox.seeds import install_seeds, plant_component, plant_seed
from tests.samples import Sample


class HealthySeed(Sample, action="seed.care"):
    def sections(self):
        return {"seeds": {"members": {self.namespace: "default"}, "namespaces": [self.namespace]}}

    def plant(self):
        install_seeds(self.admin)
        plant_component(self.admin, self.namespace, "etcd-druid")
        return [plant_seed(self.admin, self.namespace)]

    def fields(self):
        return {"name": self.namespace}

    def worked(self, seeds):
        return all(condition(self.admin.get(each), "SeedSystemComponentsHealthy")["status"] == "True" for each in seeds)
