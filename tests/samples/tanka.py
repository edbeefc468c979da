from functools import cached_property

from tests.environments import Env
from tests.samples import Deleting


class Orphans(Deleting, action="environment.prune"):
    further_verbs = frozenset({"get", "create", "patch", "delete"})

    @cached_property
    def environment(self):
        return Env(self.system, self.admin, self.namespace)

    def sections(self):
        return {"environments": {}}

    def sparing(self):
        return [{"namespaces": ["other"]}]

    def plant(self, **metadata):
        orphans = [self.environment("ConfigMap", name, metadata=metadata) for name in "ab"]
        return self.environment.plant(*self.environment.maps("wanted"), *orphans)[1:]

    def fields(self):
        return {"manifests": self.environment.maps("wanted")}


class AppliedAndPruned(Orphans, action="environment.apply"):
    def fields(self):
        return super().fields() | {"params": {"prune": True}}
