"""The fleet of a chaos run: what must go, what must not be touched, and the judgement."""

import base64
import json
import time
from collections import Counter

from deadhead import Client
from deadhead.base.times import HOUR, format_time
from deadhead.features.shoots.kyma.marks import MANAGER_ID
from deadhead.features.tanka.request import LABEL
from deadhead.kube.objects import CONFIG_MAP, POD, SHOOT, Resource
from deadhead.safety.marks import KEEP, KEEP_UNTIL
from deadhead.sandbox.admin import EVICTED, in_parallel
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.garden import Gardenlet, install_garden, plant_shoot
from deadhead.sandbox.kyma import Broker, InfrastructureManager, Provisioner, plant_kyma_shoot
from deadhead.sandbox.redis_server import RedisServer
from tests.chaos.owners import TEAM, WARN_FOR, Owner
from tests.harness import System
from tests.proxy import FaultProxy
from tests.receivers import OWNERS
from tests.redis_groups import SentinelGroup

PROJECT, APPS, SHOP, PROD, PREVIEW = "garden-dev", "apps", "shop", "prod", "preview"
ORPHANS, PREVIEWS, MEMBER_PODS = 4, 3, 5
ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")
PLACES = ((SHOOT, PROJECT), (POD, APPS), (CONFIG_MAP, SHOP), (ACCOUNT, PREVIEW), (CONFIG_MAP, PREVIEW))


def _rule(stage, **keys):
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
    def __init__(self, folder, stack, shoots, pods, waves, sentinel):
        self.plane = stack.enter_context(ControlPlane(folder / "cluster", audit=True))
        self.admin, self._shoots, self._pods = self.plane.admin, shoots, pods
        self.redis = (SentinelGroup if sentinel else RedisServer)(folder / "redis")
        stack.callback(self.redis.close if sentinel else self.redis.kill)
        self.proxy = stack.enter_context(FaultProxy(self.plane))
        install_garden(self.admin)
        for namespace in (PROJECT, APPS, SHOP, PROD, PREVIEW):
            self.admin.namespace(namespace, labels={"team": TEAM})
        self.member = stack.enter_context(ControlPlane(folder / "member", audit=True))
        self.member.admin.namespace(APPS, labels={"team": TEAM})
        self.enrol_member()
        self.owner = stack.enter_context(Owner(folder))
        stack.enter_context(Gardenlet(self.admin, PROJECT))
        self.broker = stack.enter_context(Broker(self.admin, duration=1))
        self.provisioner = stack.enter_context(Provisioner(self.admin, duration=1))
        self.manager = stack.enter_context(InfrastructureManager(self.admin, "kcp-system", PROJECT))
        self.system = System(self.plane, self.redis.url, folder, stack, quiet=True)
        self.ledger, self.client = self.system.ledger, Client(self.redis.url)
        # Exactly enough: one object charged twice would leave another held.
        self._budget = {
            "shoots": shoots * waves,
            "pods": (pods + MEMBER_PODS) * waves,
            "objects": (ORPHANS + PREVIEWS + 2) * waves,
        }
        self.doomed, self.bystanders, self.routes, self.wiped_audit = {}, [], {}, []
        self.member_bystanders, self.promised, self.to_be_told = [], set(), set()
        self._wave, self._desired = 0, []
        self.write_policy()

    def write_policy(self, protect=None):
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
        data = {"value": base64.b64encode(json.dumps(self.member.inline_kubeconfig()).encode()).decode()}
        metadata = {"namespace": PROD, "name": "member", "labels": {"fleet": "true"}}
        self.enrolment = self.admin.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})

    def plant_wave(self):
        self._wave += 1
        admin, wave = self.admin, f"w{self._wave}"
        planted = in_parallel(lambda n: self._shoot(f"{wave}-shoot-{n}", n % 4), range(self._shoots))
        planted += in_parallel(lambda n: admin.pod(APPS, f"{wave}-pod-{n}", EVICTED), range(self._pods))
        self._desired = [_config_map(wave, f"{wave}-wanted-{n}") for n in range(ORPHANS)]
        planted += [admin.create(_config_map(wave, f"{wave}-orphan-{n}")) for n in range(ORPHANS)]
        planted.append(self._expiring(f"{wave}-expired", "1s"))
        planted += [self.member.admin.pod(APPS, f"{wave}-far-{n}", EVICTED) for n in range(MEMBER_PODS)]
        self.member_bystanders.append(self.member.admin.pod(APPS, f"{wave}-far-running", {"phase": "Running"}))
        planted += self._plant_for_the_rules(wave)
        self.doomed |= {obj["metadata"]["name"]: obj for obj in planted}
        self.to_be_told = {obj["metadata"]["name"] for obj in planted}
        labelled = plant_shoot(admin, PROJECT, f"{wave}-labelled", labels={"owner.do-not-delete": "true"})
        self.broker.add(labelled)
        self.bystanders += [
            *map(admin.create, self._desired),
            admin.create(_config_map("another", f"{wave}-theirs")),
            labelled,
            plant_shoot(admin, PROJECT, f"{wave}-annotated", annotations={KEEP: "true"}),
            admin.pod(APPS, f"{wave}-running", {"phase": "Running"}),
            admin.pod(APPS, f"{wave}-evidence", EVICTED, annotations={KEEP: "true"}),
            admin.pod(APPS, f"{wave}-dated", EVICTED, annotations={KEEP_UNTIL: format_time(time.time() + 12 * HOUR)}),
            self._expiring(f"{wave}-young", "12h"),
        ]
        self.request_prune()

    def plant_surplus(self):
        """One for each budget. They are not among the doomed."""
        shoot = plant_shoot(self.admin, PROJECT, "surplus")
        return [shoot, self.admin.pod(APPS, "surplus", EVICTED), self._expiring("surplus", "1s")]

    def request_prune(self):
        self.client.submit("environment.prune", manifests=self._desired)

    def left(self):
        names = {name for place in PLACES for name in self.admin.names(*place)}
        return self.doomed.keys() & names.union(self.member.admin.names(POD, APPS))

    def findings(self):
        writes = [each for each in self.plane.writes() + self.member.writes() if each[1] != "events"]
        for verb, resource, name, _ in writes:
            route = self.routes.get(name.removeprefix("runtime-"))
            if name.removeprefix("runtime-") not in self.doomed:
                yield f"{verb} of {resource}/{name}, which was not doomed"
            elif route and resource != {"direct": "shoots", "runtime": "runtimes"}.get(route):
                yield f"{verb} of {resource}/{name}, behind the back of its route, {route}"
        for admin, bystanders in ((self.admin, self.bystanders), (self.member.admin, self.member_bystanders)):
            yield from (f"{obj['metadata']['name']} has changed" for obj in bystanders if admin.get(obj) != obj)
        yield from self.owner.findings(self.plane.requests(PREVIEW), self.promised, self.doomed)

        expected = Counter(f"instance-{name}" for name, route in self.routes.items() if route == "broker")
        expected += Counter(f"runtime-{name}" for name, route in self.routes.items() if route == "provisioner")
        started = self.broker.started + self.provisioner.started
        if started != expected:
            yield f"operations too many: {started - expected}; too few: {expected - started}"

        stored = [fields for _, fields in self.ledger.store.redis.xrange("deadhead:audit")]
        records = [json.loads(fields["json"]) for fields in [*self.wiped_audit, *stored] if "json" in fields]
        recorded = Counter(each["name"] for each in records if each["verb"] in ("delete", "deprovision"))
        made = Counter(name for verb, _, name, _ in writes if verb == "delete")
        made += Counter(subject.partition("-")[2] for subject in started.elements())
        if unaudited := made - recorded:
            yield f"deletions without an audit record: {unaudited}"
        if self.ledger.limits.breakers():
            yield f"a breaker was left tripped: {self.ledger.limits.breakers()}"

    def summary(self):
        kinds = Counter(obj["kind"] for obj in self.doomed.values())
        return f"Gone: {dict(kinds)}, by {dict(Counter(self.routes.values()))}. Untouched: {len(self.bystanders)}."

    def _plant_for_the_rules(self, wave):
        """Returns those that must go."""

        def plant(kind, name, stage=""):
            metadata = {"namespace": PREVIEW, "name": f"{wave}-{name}", "labels": {"env": stage}}
            return self.admin.create({"apiVersion": "v1", "kind": kind, "metadata": metadata})

        container = {"name": "app", "image": "app", "envFrom": [{"configMapRef": {"name": f"{wave}-used"}}]}
        user = {"metadata": {"namespace": PREVIEW, "name": f"{wave}-user"}, "spec": {"containers": [container]}}
        self.bystanders += [self.admin.create({"apiVersion": "v1", "kind": "Pod"} | user), plant("ConfigMap", "used")]
        self.bystanders += [plant("ServiceAccount", stage, stage) for stage in ("open", "trial", "frozen")]
        merged = [plant("ServiceAccount", f"merged-{n}", "merged") for n in range(PREVIEWS)]
        self.promised.update(each["metadata"]["name"] for each in merged)
        return [*merged, plant("ConfigMap", "unused")]

    def _expiring(self, name, ttl):
        metadata = {"namespace": SHOP, "name": name, "annotations": {"janitor/ttl": ttl}}
        return self.admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    def _shoot(self, name, turn):
        """A label keeps it until Kyma knows it."""
        route = self.routes[name] = ("direct", "broker", "runtime", "provisioner")[turn]
        metadata = {"labels": {"owner.do-not-delete": "true", "account": "account-1"}, "finalizers": ["gardener"]}
        if route == "direct":
            shoot = plant_shoot(self.admin, PROJECT, name, **metadata)
        elif route == "runtime":
            shoot = plant_kyma_shoot(self.admin, PROJECT, name, MANAGER_ID, **metadata)
            self.manager.add(name)
        else:
            shoot = plant_kyma_shoot(self.admin, PROJECT, name, **metadata)
            getattr(self, route).add(shoot)
        return self.admin.patch(shoot, {"metadata": {"labels": {"owner.do-not-delete": None}}})


def _config_map(environment, name):
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    metadata = {"namespace": SHOP, "name": name, "labels": {LABEL: environment}, "annotations": applied}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
