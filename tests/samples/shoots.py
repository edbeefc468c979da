"""The sample of `shoot.retire`."""

from deadhead.sandbox.garden import plant_shoot
from tests.samples import Deleting


class StaleShoots(Deleting, action="shoot.retire"):
    """Two shoots that are older than the policy allows."""

    budget = "shoots"

    def sections(self):
        return {"shoots": {"namespaces": [self.namespace], "maxAge": "1ms"}}

    def sparing(self):
        return [{"maxAge": "1d"}, {"namespaces": ["other"]}, {"warnFor": "1d"}, {"approval": True}]

    def plant(self, **metadata):
        return [plant_shoot(self.admin, self.namespace, name, **metadata) for name in ("a", "b")]
