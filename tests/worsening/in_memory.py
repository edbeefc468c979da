"""Plays a world with no servers. The rules, evidence and decision are the real ones, and the cluster a model."""

from collections import defaultdict
from contextlib import suppress

from deadhead.base.errors import DeadheadError, Permanent, Transient
from deadhead.base.times import format_time
from deadhead.features.contract import View
from deadhead.features.expiry.scopes import scopes
from deadhead.fleet.clocks import Clocks, Reading
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import Resource, cache_key, is_a
from deadhead.kube.well_known import VERBS
from deadhead.safety.decider import Decider
from deadhead.safety.decision import State
from deadhead.safety.records import Records
from deadhead.schema.policy import Policy
from tests.worsening.cases import KINDS, LOOKS, Losses, manifest

START = 2_000_000_000
NAMESPACE_NAME = "shop"


class ModelCluster(Cluster):
    """A world's objects as they are at one look. Each has its thing's name as its UID."""

    is_live = False

    def __init__(self, world, look, gone):
        self.name, self.contact = "default", None
        self._world, self._look = world, look
        self._objects = {}
        for thing in world.things:
            obj = manifest(thing, NAMESPACE_NAME, self._objects.get(thing.parent))
            written = START + (LOOKS[look] if thing.changes else 0)
            obj["metadata"]["labels"]["state"] = thing.state_at(look)
            obj["metadata"] |= {
                "uid": thing.name,
                "resourceVersion": str(written),
                "creationTimestamp": format_time(START),
                "managedFields": [{"manager": "kubectl", "time": format_time(written)}],
            }
            if thing.name not in gone:
                self._objects[thing.name] = obj

    def passed(self, now):
        return now

    def discovery(self, *, fresh=False):
        return Discovery([Resource("v1", kind.kind, kind.plural, kind.namespaced, VERBS) for kind in KINDS])

    def schema(self, resource):
        return None

    def get(self, resource, namespace, name, **_):
        return next((obj for obj in self.list(resource, namespace) if obj["metadata"]["name"] == name), None)

    def list(self, resource, namespace=None, **_):
        if fault := self._world.fault_at(self._look, resource.plural):
            raise Permanent("forbidden", 403) if fault.status == 403 else Transient("no answer in time")
        for obj in self._objects.values():
            if is_a(resource, obj) and namespace in (None, obj["metadata"].get("namespace")):
                yield obj


class RememberedClocks(Clocks):
    def __init__(self):
        self._readings = defaultdict(dict)

    def read(self, clock, obj):
        return self._readings[clock].get(cache_key(obj))

    def start(self, clock, obj, now, about=""):
        return self._readings[clock].setdefault(cache_key(obj), Reading(now, about)).since

    def restart(self, clock, obj, about):
        self._readings[clock][cache_key(obj)] = Reading(self.now, about)

    def amend(self, clock, obj, about):
        self._readings[clock][cache_key(obj)] = Reading(self.read(clock, obj).since, about)

    def stop(self, clock, obj):
        self._readings[clock].pop(cache_key(obj), None)

    def watched_since(self, subject):
        return None


def losses_in(world):
    policy = Policy.model_validate({"mode": "enforce", **world.policy(NAMESPACE_NAME)})
    clocks, deleted = RememberedClocks(), set()
    for look, seconds in enumerate(LOOKS):
        cluster = ModelCluster(world, look, world.going_with(deleted))
        clocks.now = START + seconds
        deleted |= set(_allowed_to_go(policy, cluster, clocks, START + seconds))
    return Losses(deleted, world.going_with(deleted))


def _allowed_to_go(policy, cluster, clocks, now):
    snapshot = Snapshot(policy, {cluster.name: cluster})
    decider = Decider(snapshot, Records(), lambda: now)
    for scope in scopes(View(snapshot, cluster.name, cluster.discovery(), clocks)):
        objects = []
        with suppress(DeadheadError):
            objects = list(scope.objects(cluster))
        for obj in objects:
            decision = scope.decide(decider, cluster, obj)
            if decision and decision.state is State.ALLOWED and not decision.verdict.warn:
                yield decision.uid
