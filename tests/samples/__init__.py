"""One small case of work for each action, in a module under its feature's name.

The contract test, the test of registries and the one on real processes run over all of them. So a new chain gets
those tests by adding a module here, and fails `test_registries` until it has.
"""

import importlib
import pkgutil

from deadhead import Client

SAMPLES = {}


class Sample:
    """A subclass gives `sections()` of the policy, `plant()`, and `worked(objects)`."""

    env = None
    """For the worker."""
    further_verbs = frozenset()
    """What its role may grant beyond the feature's permissions, on the kinds that only a user can name."""

    def __init_subclass__(cls, action=None):
        if action:
            cls.action, SAMPLES[action] = action, cls

    def __init__(self, system, admin, namespace):
        self.system, self.admin, self.namespace = system, admin, namespace

    def fields(self):
        """Of its event."""
        return {"namespace": self.namespace}

    def send(self, **more):
        with Client(self.system.env["DEADHEAD_REDIS_URL"]) as client:
            return client.submit(self.action, **self.fields(), **more).id


class Deleting(Sample):
    """Its `plant(**metadata)` makes two objects that must go."""

    budget = "objects"

    def sparing(self):
        """Other settings for its section, under which these objects stay for now."""
        return []

    def worked(self, objects):
        return not any(map(self.admin.get, objects))


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
