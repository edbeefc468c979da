from tests.samples import Deleting


class Expired(Deleting, action="object.expire"):
    further_verbs = frozenset({"create"})  # For `restore`.

    def sections(self):
        return {"ttl": {"includeResources": ["configmaps", "deployments", "services"], "deleteNotification": "1h"}}

    def sparing(self):
        return [{"excludeNamespaces": [self.namespace]}, {"excludeResources": ["configmaps"]}]

    def plant(self, **metadata):
        metadata |= {"namespace": self.namespace, "annotations": {"janitor/expires": "2020-01-01"}}
        head = {"apiVersion": "v1", "kind": "ConfigMap"}
        return [self.admin.create(head | {"metadata": metadata | {"name": name}}) for name in "ab"]


class Ruled(Expired):
    """The same objects, by a rule of the policy."""

    def sections(self):
        since = "timestamp(object.metadata.annotations['janitor/expires'] + 'T00:00:00Z')"
        return {
            "rules": [{"name": "old", "kinds": ["cm"], "namespaces": [self.namespace], "since": since, "after": "1d"}]
        }

    def sparing(self):
        return [{"when": "false"}, {"warnFor": "1d"}, {"approval": True}, {"mode": "dry-run"}, {"budget": 0}]
