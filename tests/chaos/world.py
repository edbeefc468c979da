"""The fleet of a chaos run: what must go, what must not be touched, and the judgement."""

import base64
import json
import time
from collections import Counter

from deadhead import Client
from deadhead.base.times import HOUR, format_time
from deadhead.features.shoots.kyma.marks import MANAGER_ID
from deadhead.features.tanka.request import LABEL
from deadhead.kube.mark_keys import KEEP, KEEP_UNTIL
from deadhead.kube.objects import CONFIG_MAP, POD, SHOOT, Resource
from deadhead.sandbox.admin import EVICTED, in_parallel
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.garden import Gardenlet, install_garden, plant_shoot
from deadhead.sandbox.kyma import BrokerStandIn, InfrastructureManager, ProvisionerStandIn, plant_kyma_shoot
from deadhead.sandbox.redis_server import RedisServer
from tests.chaos.owners import TEAM, WARN_FOR, Owner
from tests.harness import System
from tests.proxy import FaultProxy
from tests.receivers import OWNERS
from tests.redis_groups import SentinelGroup

# The namespaces.
PROJECT = "garden-dev"
APPS = "apps"
SHOP = "shop"
PROD = "prod"
PREVIEW = "preview"

ORPHANS = 4
"""The ConfigMaps in each wave that a prune must delete."""
PREVIEWS = 3
"""The ServiceAccounts in each wave that a rule must delete after a warning."""
MEMBER_PODS = 5
"""The evicted pods in each wave on the second cluster."""

ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")
PLACES = ((SHOOT, PROJECT), (POD, APPS), (CONFIG_MAP, SHOP), (ACCOUNT, PREVIEW), (CONFIG_MAP, PREVIEW))
"""Each resource and namespace of the main cluster that has doomed objects."""

ROUTES = ("direct", "broker", "runtime", "provisioner")
"""The ways in which a shoot is deleted. A wave's shoots take turns."""
RESOURCE_WRITTEN_BY_ROUTE = {"direct": "shoots", "runtime": "runtimes"}
"""What Deadhead may write for a shoot on each route. On the other routes, it only calls Kyma's services."""


def _rule(stage, **keys):
    """Make a rule for the ServiceAccounts whose label `env` is `stage`."""
    when = f"object.metadata.?labels.?env.orValue('') == '{stage}'"
    return {"name": stage, "kinds": ["ServiceAccount"], "namespaces": [PREVIEW], "when": when, "after": "1s", **keys}


RULES = [
    _rule("merged", warnFor=f"{WARN_FOR}s"),
    _rule("trial", mode="dry-run"),
    _rule("frozen", schedule={"freezes": [{"from": "2000-01-01", "until": "2999-01-01"}]}),
    {
        "name": "unused",
        "kinds": ["ConfigMap"],
        "namespaces": [PREVIEW],
        "unused": True,
        "after": "1s",
        "recheck": "20s",
    },
]


class World:
    """The clusters, stand-ins and Redis of one run, and the record of what was planted in them.

    `run` makes the world and asks for its findings. The faults plant waves in it and break its parts. Deadhead reaches
    the main cluster through `proxy`, and discovers the second cluster, `member`, by a Secret.
    """

    def __init__(self, folder, stack, shoots, pods, budgeted_waves, sentinel):
        self._shoots_per_wave = shoots
        self._pods_per_wave = pods
        self.plane = stack.enter_context(ControlPlane(folder / "cluster", audit=True))
        self.admin = self.plane.admin
        if sentinel:
            self.redis = SentinelGroup(folder / "redis")
            stack.callback(self.redis.close)
        else:
            self.redis = RedisServer(folder / "redis")
            stack.callback(self.redis.kill)
        self.proxy = stack.enter_context(FaultProxy(self.plane))
        install_garden(self.admin)
        for namespace in (PROJECT, APPS, SHOP, PROD, PREVIEW):
            self.admin.namespace(namespace, labels={"team": TEAM})
        self.member = stack.enter_context(ControlPlane(folder / "member", audit=True))
        self.member.admin.namespace(APPS, labels={"team": TEAM})
        self.enrol_member()
        self.owner = stack.enter_context(Owner(folder))
        stack.enter_context(Gardenlet(self.admin, PROJECT))
        self.broker = stack.enter_context(BrokerStandIn(self.admin, duration=1))
        self.provisioner = stack.enter_context(ProvisionerStandIn(self.admin, duration=1))
        self.manager = stack.enter_context(InfrastructureManager(self.admin, "kcp-system", PROJECT))
        self.system = System(self.plane, self.redis.url, folder, stack, quiet=True)
        self.ledger = self.system.ledger
        self.client = Client(self.redis.url)

        # The budgets are exactly enough, so one object that is charged twice leaves another held.
        self._budget = {
            "shoots": shoots * budgeted_waves,
            "pods": (pods + MEMBER_PODS) * budgeted_waves,
            # A wave also has one expired ConfigMap and one unused one.
            "objects": (ORPHANS + PREVIEWS + 2) * budgeted_waves,
        }
        self.doomed = {}
        """The objects of all waves that must go, by name."""
        self.bystanders = []
        """The objects of the main cluster that must not change."""
        self.member_bystanders = []
        self.routes = {}
        """The route of each doomed shoot, by its name."""
        self.wiped_audit = []
        """The entries that the audit log had when a fault wiped Redis."""
        self.needing_a_warning = set()
        """The names of the doomed objects whose rule promises a warning."""
        self.to_be_told = set()
        """The names in the latest wave whose deletion must be announced to the owner."""
        self._wave_number = 0
        self._desired = []
        """The manifests of the latest wave's environment."""
        self.write_policy()

    def write_policy(self, protect=None):
        """Write the policy that new processes read. `protect` names a namespace to protect."""
        kyma = {"brokerUrl": self.broker.url, "provisionerUrl": self.provisioner.url, "runtimesCluster": "default"}
        self.system.policy(
            via=self.proxy,
            shoots={"namespaces": [PROJECT], "maxAge": "1ms", "kyma": kyma},
            discover={"fleet": {"secrets": {"namespace": PROD, "selector": "fleet=true"}, "mode": "enforce"}},
            pods={"clusters": ["*"]},
            rules=RULES,
            owners=OWNERS,
            notify={"routes": [self.owner.route(TEAM, owners=[TEAM])]},
            environments={},
            ttl={"includeResources": ["configmaps"]},
            budget=self._budget,
            protect={"namespaces": [protect] if protect else []},
        )

    def enrol_member(self):
        """Create the Secret by which Deadhead discovers the member cluster."""
        kubeconfig = json.dumps(self.member.inline_kubeconfig())
        data = {"value": base64.b64encode(kubeconfig.encode()).decode()}
        metadata = {"namespace": PROD, "name": "member", "labels": {"fleet": "true"}}
        self.enrolment = self.admin.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})

    def plant_wave(self):
        """Plant the next wave's doomed objects and bystanders, and request the prune of its environment."""
        self._wave_number += 1
        wave = f"w{self._wave_number}"
        self._desired = [_environment_config_map(wave, f"{wave}-wanted-{number}") for number in range(ORPHANS)]

        doomed = {obj["metadata"]["name"]: obj for obj in self._plant_doomed(wave)}
        self.doomed |= doomed
        self.to_be_told = set(doomed)
        self._plant_bystanders(wave)
        self.request_prune()

    def _plant_doomed(self, wave):
        admin = self.admin

        def plant_shoot_on_next_route(number):
            return self._plant_stale_shoot(f"{wave}-shoot-{number}", ROUTES[number % len(ROUTES)])

        def plant_evicted_pod(number):
            return admin.pod(APPS, f"{wave}-pod-{number}", EVICTED)

        planted = in_parallel(plant_shoot_on_next_route, range(self._shoots_per_wave))
        planted += in_parallel(plant_evicted_pod, range(self._pods_per_wave))
        for number in range(ORPHANS):
            planted.append(admin.create(_environment_config_map(wave, f"{wave}-orphan-{number}")))
        planted.append(self._plant_with_ttl(f"{wave}-expired", "1s"))
        for number in range(MEMBER_PODS):
            planted.append(self.member.admin.pod(APPS, f"{wave}-far-{number}", EVICTED))
        return planted + self._plant_for_the_rules(wave)

    def _plant_bystanders(self, wave):
        """Plant objects that differ from doomed ones only in the one thing that must save them."""
        admin = self.admin
        self.member_bystanders.append(self.member.admin.pod(APPS, f"{wave}-far-running", {"phase": "Running"}))
        labelled = plant_shoot(admin, PROJECT, f"{wave}-labelled", labels={"owner.do-not-delete": "true"})
        self.broker.add(labelled)
        self.bystanders += [
            *map(admin.create, self._desired),
            admin.create(_environment_config_map("another", f"{wave}-theirs")),
            labelled,
            plant_shoot(admin, PROJECT, f"{wave}-annotated", annotations={KEEP: "true"}),
            admin.pod(APPS, f"{wave}-running", {"phase": "Running"}),
            admin.pod(APPS, f"{wave}-evidence", EVICTED, annotations={KEEP: "true"}),
            admin.pod(APPS, f"{wave}-dated", EVICTED, annotations={KEEP_UNTIL: format_time(time.time() + 12 * HOUR)}),
            self._plant_with_ttl(f"{wave}-young", "12h"),
        ]

    def plant_surplus(self):
        """Plant and return one stale object for each budget. They are not among the doomed."""
        shoot = plant_shoot(self.admin, PROJECT, "surplus")
        return [shoot, self.admin.pod(APPS, "surplus", EVICTED), self._plant_with_ttl("surplus", "1s")]

    def request_prune(self):
        self.client.submit("environment.prune", manifests=self._desired)

    def doomed_left(self):
        """Return the names of the doomed objects that are still there."""
        names = {name for resource, namespace in PLACES for name in self.admin.names(resource, namespace)}
        return self.doomed.keys() & names.union(self.member.admin.names(POD, APPS))

    def findings(self):
        """Judge the whole run, and yield each thing that went wrong."""
        all_writes = self.plane.writes() + self.member.writes()
        writes = [(verb, resource, name) for verb, resource, name, _ in all_writes if resource != "events"]
        yield from self._wrong_writes(writes)
        yield from self._changed_bystanders()
        yield from self.owner.findings(self.plane.requests(PREVIEW), self.needing_a_warning, self.doomed)

        operations = self.broker.started + self.provisioner.started
        yield from self._wrong_operations(operations)
        yield from self._unaudited_deletions(writes, operations)
        if self.ledger.limits.breakers():
            yield f"a breaker was left tripped: {self.ledger.limits.breakers()}"

    def _wrong_writes(self, writes):
        """Check that only doomed objects were written to, and each shoot only by its route."""
        for verb, resource, name in writes:
            # A shoot's Runtime is named after the shoot.
            planted_name = name.removeprefix("runtime-")
            route = self.routes.get(planted_name)
            if planted_name not in self.doomed:
                yield f"{verb} of {resource}/{name}, which was not doomed"
            elif route and resource != RESOURCE_WRITTEN_BY_ROUTE.get(route):
                yield f"{verb} of {resource}/{name}, behind the back of its route, {route}"

    def _changed_bystanders(self):
        for admin, bystanders in ((self.admin, self.bystanders), (self.member.admin, self.member_bystanders)):
            for obj in bystanders:
                if admin.get(obj) != obj:
                    yield f"{obj['metadata']['name']} has changed"

    def _wrong_operations(self, started):
        """Check that the Kyma broker and the Provisioner started exactly one operation for each of their shoots."""
        expected = Counter(f"instance-{name}" for name, route in self.routes.items() if route == "broker")
        expected += Counter(f"runtime-{name}" for name, route in self.routes.items() if route == "provisioner")
        if started != expected:
            yield f"operations too many: {started - expected}; too few: {expected - started}"

    def _unaudited_deletions(self, writes, operations):
        """Check that every DELETE and every operation of Kyma's has a record in Deadhead's audit log."""
        entries = [fields for _, fields in self.ledger.store.redis.xrange("deadhead:audit")]
        # An entry without `json` is the result of an earlier record.
        records = [json.loads(fields["json"]) for fields in [*self.wiped_audit, *entries] if "json" in fields]
        deleting_verbs = ("delete", "force-delete", "deprovision")
        recorded = Counter(record["name"] for record in records if record["verb"] in deleting_verbs)

        made = Counter(name for verb, _, name in writes if verb == "delete")
        for subject in operations.elements():
            _, _, shoot_name = subject.partition("-")  # The subject is `instance-NAME` or `runtime-NAME`.
            made[shoot_name] += 1
        unaudited = made - recorded
        if unaudited:
            yield f"deletions without an audit record: {unaudited}"

    def summary(self):
        kinds = Counter(obj["kind"] for obj in self.doomed.values())
        return f"Gone: {dict(kinds)}, by {dict(Counter(self.routes.values()))}. Untouched: {len(self.bystanders)}."

    def _plant_for_the_rules(self, wave):
        """Plant doomed objects and bystanders for `RULES`, and return the doomed ones."""

        def plant(kind, name, stage=""):
            metadata = {"namespace": PREVIEW, "name": f"{wave}-{name}", "labels": {"env": stage}}
            return self.admin.create({"apiVersion": "v1", "kind": kind, "metadata": metadata})

        container = {"name": "app", "image": "app", "envFrom": [{"configMapRef": {"name": f"{wave}-used"}}]}
        user = {"metadata": {"namespace": PREVIEW, "name": f"{wave}-user"}, "spec": {"containers": [container]}}
        self.bystanders += [self.admin.create({"apiVersion": "v1", "kind": "Pod"} | user), plant("ConfigMap", "used")]
        # No rule matches `open`. The rule for `trial` is a dry run, and that for `frozen` is under a freeze.
        self.bystanders += [plant("ServiceAccount", stage, stage) for stage in ("open", "trial", "frozen")]
        merged = [plant("ServiceAccount", f"merged-{number}", "merged") for number in range(PREVIEWS)]
        self.needing_a_warning.update(account["metadata"]["name"] for account in merged)
        return [*merged, plant("ConfigMap", "unused")]

    def _plant_with_ttl(self, name, ttl):
        metadata = {"namespace": SHOP, "name": name, "annotations": {"janitor/ttl": ttl}}
        return self.admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    def _plant_stale_shoot(self, name, route):
        """Plant a shoot that must go by this route. A keep mark protects the shoot until Kyma's stand-in knows it."""
        self.routes[name] = route
        metadata = {"labels": {"owner.do-not-delete": "true", "account": "account-1"}, "finalizers": ["gardener"]}
        if route == "direct":
            shoot = plant_shoot(self.admin, PROJECT, name, **metadata)
        elif route == "runtime":
            shoot = plant_kyma_shoot(self.admin, PROJECT, name, MANAGER_ID, **metadata)
            self.manager.add(name)
        else:
            shoot = plant_kyma_shoot(self.admin, PROJECT, name, **metadata)
            service = self.broker if route == "broker" else self.provisioner
            service.add(shoot)
        return self.admin.patch(shoot, {"metadata": {"labels": {"owner.do-not-delete": None}}})


def _environment_config_map(environment, name):
    """Return the manifest of a ConfigMap as Tanka would have applied it for this environment."""
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    metadata = {"namespace": SHOP, "name": name, "labels": {LABEL: environment}, "annotations": applied}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
