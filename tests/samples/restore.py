"""The sample of `object.restore`."""

from deadhead.base.times import HOUR
from tests.samples import Sample


class Backup(Sample, action="object.restore"):
    """The backup of a ConfigMap that does not exist."""

    def sections(self):
        return {}

    def plant(self):
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": self.namespace, "name": "a"}}
        backup = {"cluster": "default", "action": "environment.prune", "managedFields": [], "manifest": manifest}
        self.system.ledger.blobs.backups.put("former-uid", backup, HOUR)
        return [manifest]

    def fields(self):
        return {"name": "restore", "params": {"backups": ["former-uid"]}}

    def worked(self, objects):
        return all(self.admin.get(obj) for obj in objects)
