"""What the console's tests look at: the callers, the policy's rules and the objects in the cluster."""

import secrets
from contextlib import suppress

from deadhead.base.errors import Gone
from deadhead.base.processes import free_port, wait_for
from deadhead.ledger.audit import AuditFilter
from deadhead.operations.report import upcoming
from deadhead.sandbox.kubevela import install_kubevela, plant_application, service, tracker_entry
from tests.api import write_tokens_file
from tests.environments import workload

HOSTILE = "=1+1\"'><img src=x onerror=alert(1)>{{7*7}}`<b>`&amp;#?"
"""Text that would be taken for a formula, for HTML, for a template or for a part of a URL, unless it is escaped."""
PREFIX = "/ops/deadhead"
TERMS_BY_FATE = {
    "now": {},
    "later": {"after": "2d"},
    "asks": {"approval": True},
    "trial": {"after": "1d", "mode": "dry-run"},
    "capped": {"budget": 1},
    "frozen": {"schedule": {"freezes": [{"from": "2020-01-01", "until": "2099-01-01", "reason": "year end"}]}},
}
"""The policy has a rule for each fate, and an object's label `console` chooses one."""


class World:
    """The system that a file's tests share.

    The caller `team` covers `own_namespace`, but not `other_namespace`. The caller `shop` covers the owner `shop`.
    """

    def __init__(self, system, admin):
        self.system = system
        self.admin = admin
        self.own_namespace = admin.namespace(f"console-shop-{secrets.token_hex(3)}")
        self.other_namespace = admin.namespace(f"console-pay-{secrets.token_hex(3)}")
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}{PREFIX}/"
        self.grants = {
            "admin": {"can": ["read", "postpone", "approve", "operate"]},
            "team": {"can": ["read", "postpone"], "namespaces": [self.own_namespace]},
            "shop": {"can": ["read", "postpone", "approve", "operate"], "owners": ["shop"]},
            "leaver": {"can": ["read"]},
            "sender": {"actions": ["*"], "clusters": ["*"]},
        }
        # A ClusterRole may have any name, so this one has the hostile text. `plant_first_objects` creates it.
        self.hostile_role = None
        self.redis = None
        self.worker = None
        self._planted = []

    def write_tokens(self):
        return write_tokens_file(self.system.folder / "tokens.json", self.grants)

    def plant(self, name, fate, namespace=None, owner=HOSTILE):
        """Create a ConfigMap, by default in the team's namespace."""
        metadata = self._metadata(name, fate, owner) | {"namespace": namespace or self.own_namespace}
        return self._create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    def plant_and_wait(self, names, fate, **options):
        """Create ConfigMaps, and return them by name once each has its record."""
        objects = {name: self.plant(name, fate, **options) for name in names}
        wait_for(lambda: all(map(self.record_of, objects.values())), "the objects to be judged")
        return objects

    def record_of(self, obj):
        record = self.system.ledger.objects.get(obj["metadata"]["uid"])
        return record if record and record.state else None

    def link_to(self, name, namespace=None):
        """Return the link to a ConfigMap's page, as a message has it."""
        return f"object?cluster=default&kind=ConfigMap&namespace={namespace or self.own_namespace}&name={name}"

    def plant_held_job(self, name):
        """Leave a held job for a frozen ConfigMap. Only a job that a sender follows waits with its object."""
        self.system.do("object.expire", namespace=self.own_namespace, name=name, params={"kind": "ConfigMap"})

    def rules(self):
        rules = [
            {"name": fate, "kinds": ["cm", "ClusterRole"], "selector": f"console={fate}", "after": "0s"} | terms
            for fate, terms in TERMS_BY_FATE.items()
        ]
        rules.append({"name": "spaces", "kinds": ["ns"], "selector": f"console-of={self.own_namespace}", "after": "3d"})
        # The team must not see these two rules.
        elsewhere = {"namespaces": [self.other_namespace], "after": "9d"}
        rules.append({"name": "private", "kinds": ["cm"], "selector": "private"} | elsewhere)
        rules.append({"name": "sized", "kinds": ["deploy"]} | elsewhere)
        return rules

    def plant_workloads(self):
        """Create a KubeVela application in each namespace, and a Deployment that asks for memory."""
        install_kubevela(self.admin)
        for namespace in (self.own_namespace, self.other_namespace):
            front = self.admin.create(service(namespace, "front"))
            plant_application(self.admin, namespace, "app", [tracker_entry(front)])
        spec = workload()
        spec["template"]["spec"]["containers"][0]["resources"] = {"requests": {"memory": "1Gi"}}
        metadata = {"namespace": self.other_namespace, "name": "web"}
        web = self.admin.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
        self.admin.set_status(web, {"replicas": 1, "readyReplicas": 1})

    def plant_first_objects(self):
        """Give every page something to show."""
        for namespace in (self.own_namespace, self.other_namespace):
            for fate in ("now", "later", "asks", "trial", "frozen"):
                self.plant(fate, fate, namespace)
        metadata = self._metadata(HOSTILE, "later", owner=HOSTILE)
        role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata}
        self.hostile_role = self._create(role)

    def has_judged_first_objects(self):
        """Tell whether the pages have something of each kind to show. Any kind's watch can lag behind the others."""
        ledger = self.system.ledger
        upcoming_names = {record.place.name for record in upcoming(ledger, None, AuditFilter())}
        trees = {f"default/{namespace}/app" for namespace in (self.own_namespace, self.other_namespace)}
        return (
            # In each namespace, `asks` and `frozen` are held.
            len(self.report()["held"]) == 4
            and upcoming_names >= {HOSTILE, "web"}
            and trees <= set(ledger.blobs.trees.names())
        )

    def delete_planted(self):
        """Delete what is left of the objects that have a fate. The next file's rules would match them too."""
        for obj in self._planted:
            with suppress(Gone):
                self.admin.delete(obj)

    def report(self, *flags):
        return self.system.cli("report", *flags, "-o", "json").json

    def _create(self, manifest):
        obj = self.admin.create(manifest)
        self._planted.append(obj)
        return obj

    def _metadata(self, name, fate, owner):
        return {"name": name, "labels": {"console": fate}, "annotations": {"created-by": owner}}
