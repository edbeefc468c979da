"""Plays a world of `cases.py` with no servers, so that thousands of worlds take seconds.

The rules, the evidence and the decision are the real ones. The cluster and the store of the clocks are models.
"""

from collections import defaultdict
from contextlib import suppress

from deadhead.base.errors import DeadheadError, Permanent, Transient
from deadhead.base.times import format_time
from deadhead.features.contract import ClusterView
from deadhead.features.expiry.scopes import scopes
from deadhead.fleet.clocks import ClockReading, Clocks
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import Resource, cache_key, is_a
from deadhead.kube.well_known import VERBS
from deadhead.safety.decider import Decider
from deadhead.safety.decision import DecisionState
from deadhead.safety.records import RecordSource
from deadhead.schema.policy import Policy
from tests.worsening.cases import KINDS, LOOKS, Losses, manifest

START = 2_000_000_000
"""The Unix time of the first look."""
NAMESPACE_NAME = "shop"


class ModelCluster(Cluster):
    """A world's objects as they are at one look. Each has its blueprint's name as its UID."""

    is_live = False

    def __init__(self, world, look, gone):
        self.name = "default"
        self.contact = None
        self._world = world
        self._look = look
        self._objects = {}
        for blueprint in world.blueprints:
            obj = manifest(blueprint, NAMESPACE_NAME, self._objects.get(blueprint.parent))
            written = START + (LOOKS[look] if blueprint.changes else 0)
            obj["metadata"]["labels"]["state"] = blueprint.state_at(look)
            obj["metadata"] |= {
                "uid": blueprint.name,
                "resourceVersion": str(written),
                "creationTimestamp": format_time(START),
                "managedFields": [{"manager": "kubectl", "time": format_time(written)}],
            }
            if blueprint.name not in gone:
                self._objects[blueprint.name] = obj

    def cap_at_server_time(self, now):
        return now

    def discovery(self, *, fresh=False):
        return Discovery([Resource("v1", kind.kind, kind.plural, kind.namespaced, VERBS) for kind in KINDS])

    def schema(self, resource):
        return None

    def get(self, resource, namespace, name, **_):
        return next((obj for obj in self.list(resource, namespace) if obj["metadata"]["name"] == name), None)

    def list(self, resource, namespace=None, **_):
        fault = self._world.fault_at(self._look, resource.plural)
        if fault and fault.status == 403:
            raise Permanent("forbidden", 403)
        if fault:
            raise Transient("no answer in time")
        for obj in self._objects.values():
            if is_a(resource, obj) and namespace in (None, obj["metadata"].get("namespace")):
                yield obj


class RememberedClocks(Clocks):
    """Keeps the objects' clocks from one look to the next, as their records do in Redis. No watcher is watching."""

    def __init__(self):
        self.now = START
        self._readings = defaultdict(dict)

    def read(self, clock, obj):
        return self._readings[clock].get(cache_key(obj))

    def start(self, clock, obj, now, about=""):
        return self._readings[clock].setdefault(cache_key(obj), ClockReading(now, about)).since

    def restart(self, clock, obj, about):
        self._readings[clock][cache_key(obj)] = ClockReading(self.now, about)

    def amend(self, clock, obj, about):
        self._readings[clock][cache_key(obj)] = ClockReading(self.read(clock, obj).since, about)

    def stop(self, clock, obj):
        self._readings[clock].pop(cache_key(obj), None)

    def watched_since(self, subject):
        return None


def losses_in(world):
    """Look at the world at each of the times in LOOKS, and return its `Losses`."""
    policy = Policy.model_validate({"mode": "enforce", **world.policy(NAMESPACE_NAME)})
    clocks = RememberedClocks()
    deleted = set()
    for look, seconds in enumerate(LOOKS):
        cluster = ModelCluster(world, look, world.going_with(deleted))
        clocks.now = START + seconds
        deleted |= set(_allowed_to_go(policy, cluster, clocks, START + seconds))
    return Losses(deleted, world.going_with(deleted))


def _allowed_to_go(policy, cluster, clocks, now):
    """Yield the UID of each object that one sweep would delete."""
    snapshot = Snapshot(policy, {cluster.name: cluster})
    decider = Decider(snapshot, RecordSource(), lambda: now)
    for scope in scopes(ClusterView(snapshot, cluster.name, cluster.discovery(), clocks)):
        objects = []
        with suppress(DeadheadError):  # A sweep finds nothing of a kind that it cannot list.
            objects = list(scope.list_objects(cluster))
        for obj in objects:
            decision = scope.decide(decider, cluster, obj)
            if decision and decision.state is DecisionState.ALLOWED and not decision.verdict.warn_now:
                yield decision.uid
