"""The samples of `environment.prune` and `environment.apply`."""

from functools import cached_property

from tests.environments import Env
from tests.samples import Deleting


class Orphans(Deleting, action="environment.prune"):
    """An environment with one ConfigMap that its desired state names, and two that it does not."""

    further_verbs = frozenset({"get", "create", "patch", "delete"})

    @cached_property
    def environment(self):
        return Env(self.system, self.admin, self.namespace)

    def sections(self):
        return {"environments": {}}

    def sparing(self):
        return [{"namespaces": ["other"]}]

    def plant(self, **metadata):
        orphans = [self.environment("ConfigMap", name, metadata=metadata) for name in ("a", "b")]
        _wanted, *planted_orphans = self.environment.plant(*self.environment.maps("wanted"), *orphans)
        return planted_orphans

    def fields(self):
        return {"manifests": self.environment.maps("wanted")}


class AppliedAndPruned(Orphans, action="environment.apply"):
    """The same environment, applied with the option to prune afterwards."""

    def fields(self):
        return super().fields() | {"params": {"prune": True}}
