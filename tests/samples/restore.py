"""The sample of `object.restore`."""

from tests.backups import store_clear_backup
from tests.samples import Sample


class Backup(Sample, action="object.restore"):
    """The backup of a ConfigMap that does not exist."""

    def sections(self):
        return {}

    def plant(self):
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": self.namespace, "name": "a"}}
        store_clear_backup(self.system.ledger, "former-uid", manifest)
        return [manifest]

    def fields(self):
        return {"name": "restore", "params": {"backups": ["former-uid"]}}

    def worked(self, objects):
        return all(self.admin.get(obj) for obj in objects)
