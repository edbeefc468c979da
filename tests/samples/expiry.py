"""The samples of `object.expire`."""

from tests.samples import Deleting


class Expired(Deleting, action="object.expire"):
    """Two ConfigMaps whose annotation says that they have expired."""

    further_verbs = frozenset({"create", "patch"})  # For `restore`.

    def sections(self):
        return {"ttl": {"includeResources": ["configmaps", "deployments", "services"], "deleteNotification": "1h"}}

    def sparing(self):
        return [{"excludeNamespaces": [self.namespace]}, {"excludeResources": ["configmaps"]}]

    def plant(self, **metadata):
        metadata |= {"namespace": self.namespace, "annotations": {"janitor/expires": "2020-01-01"}}
        return [
            self.admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata | {"name": name}})
            for name in ("a", "b")
        ]


class Ruled(Expired):
    """The same ConfigMaps, deleted by one of the policy's `rules`. This second sample is not in `SAMPLES`."""

    def sections(self):
        since = "timestamp(object.metadata.annotations['janitor/expires'] + 'T00:00:00Z')"
        rule = {"name": "old", "kinds": ["cm"], "namespaces": [self.namespace], "since": since, "after": "1d"}
        return {"rules": [rule]}

    def sparing(self):
        return [{"when": "false"}, {"warnFor": "1d"}, {"approval": True}, {"mode": "dry-run"}, {"budget": 0}]
