from deadhead.sandbox.admin import EVICTED
from tests.samples import Deleting


class DeadPods(Deleting, action="pods.collect"):
    budget = "pods"

    def sections(self):
        return {"pods": {}}

    def plant(self, **metadata):
        return [self.admin.pod(self.namespace, name, EVICTED, **metadata) for name in "ab"]
