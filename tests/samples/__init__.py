"""One small case of work for each action, in a module that has the name of the action's feature.

Several tests run over all samples: the contract test, the test of the registries, and the test on real worker
processes. So a new chain gets those tests by adding a module here, and `test_registries` fails until it has one.
`pods.py` is the one to copy.
"""

import importlib
import pkgutil

from deadhead import Client

SAMPLES = {}
"""The sample class of each action. A subclass of `Sample` enters it by naming its action in its class statement."""


class Sample:
    """A case of work for one action, in one namespace.

    A test writes `sections()` into the policy, calls `plant()` and `send()`, and in the end asks `worked()`.
    """

    env = None
    """Environment variables that the worker needs."""
    further_verbs = frozenset()
    """The verbs that the feature's shipped role may grant beyond its permissions, on kinds that only users can name."""

    def __init_subclass__(cls, action=None):
        if action:
            cls.action = action
            SAMPLES[action] = cls

    def __init__(self, system, admin, namespace):
        self.system = system
        self.admin = admin
        self.namespace = namespace

    def sections(self):
        """Return the sections of a policy that switches the action on."""
        raise NotImplementedError

    def plant(self):
        """Prepare the cluster and the ledger for the work, and return the objects that the work is about."""
        raise NotImplementedError

    def fields(self):
        """Return the fields of the event that asks for the work."""
        return {"namespace": self.namespace}

    def send(self, **more_fields):
        """Send the event, and return its id."""
        with Client(self.system.env["DEADHEAD_REDIS_URL"]) as client:
            return client.submit(self.action, **self.fields(), **more_fields).id

    def worked(self, objects):
        """Tell whether the action has done its work on the objects that `plant` returned."""
        raise NotImplementedError


class Deleting(Sample):
    """A sample of an action that deletes. The contract test holds its chain to the promises that all such make."""

    budget = "objects"
    """The key under `budget` that its deletions count against."""
    namespaced = True
    """Whether its objects are in a namespace. If not, their names must start with that of the test's namespace."""

    def fields(self):
        return super().fields() if self.namespaced else {}

    def has_planted(self, result):
        """Tell whether a result is about one of this sample's objects."""
        if self.namespaced:
            return result["namespace"] == self.namespace
        return result["name"].startswith(self.namespace)

    def writes(self, plane):
        """Return Deadhead's writes to this sample's objects."""
        if self.namespaced:
            return plane.writes(self.namespace)
        return [(verb, name) for verb, _resource, name, _status in plane.writes() if name.startswith(self.namespace)]

    def plant(self, **metadata):
        """Create two objects that must go, with that added to their metadata, and return them."""
        raise NotImplementedError

    def sparing(self):
        """Return changes to the settings of its section. Under each of them, the objects must stay for now."""
        return []

    def worked(self, objects):
        return not any(self.admin.get(obj) for obj in objects)


for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
