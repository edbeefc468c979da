"""The sample of `pods.collect`."""

from deadhead.sandbox.admin import EVICTED
from tests.samples import Deleting


class DeadPods(Deleting, action="pods.collect"):
    """Two evicted pods."""

    budget = "pods"

    def sections(self):
        return {"pods": {}}

    def plant(self, **metadata):
        return [self.admin.pod(self.namespace, name, EVICTED, **metadata) for name in ("a", "b")]
