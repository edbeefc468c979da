from tests.samples import Sample


class Backup(Sample, action="object.restore"):
    def sections(self):
        return {}

    def plant(self):
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": self.namespace, "name": "a"}}
        backup = {"cluster": "default", "action": "environment.prune", "managedFields": [], "manifest": manifest}
        self.system.ledger.blobs.backups.put("its-uid", backup, 3600)
        return [manifest]

    def fields(self):
        return {"name": "restore", "params": {"backups": ["its-uid"]}}

    def worked(self, objects):
        return all(map(self.admin.get, objects))
