"""What a feature is: pure functions of a policy snapshot. They describe work, and start none.

`plan`, `run`, `explain`, `doctor` and the watcher loop over FEATURES and call these. What a feature writes is in its
chain, in `workers/chains`, which judges by the same scopes.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from deadhead.fleet.clocks import Clocks
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import API_SERVICE, CRD, NAMESPACE, SNAPSHOT_CONTENT, VOLUME, Obj, Resource
from deadhead.safety.scope import Scope
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy

READ = ("get", "list", "watch")
EVERY_KIND = Resource("*/*", "*", "*", namespaced=False)
EVERY_NAMESPACED_KIND = Resource("*/*", "*", "*")

Bundle = Callable[[list[Event]], Event]
"""Makes one event of up to a batch of events that share their action and cluster."""


@dataclass(frozen=True)
class View:
    """One cluster of a snapshot."""

    snapshot: Snapshot
    cluster: str
    discovery: Discovery = field(default_factory=Discovery)
    """What it serves. Filled in for `permissions`, and for a feature that is about `any_kind`."""
    clocks: Clocks = field(default_factory=Clocks)

    @property
    def policy(self) -> Policy:
        return self.snapshot.policy


class Use(NamedTuple):
    """A sign that an object is in use, which restarts some of its clocks. A `Watch` finds it."""

    kind: str
    namespace: str | None
    name: str
    clocks: tuple[tuple[str, str], ...]
    """The name of each rule that the use bears on, with the name of its clock."""


@dataclass(frozen=True)
class Watch:
    resource: Resource
    sweep: Event
    """Sent after each list, to cover whatever happened unseen."""
    change_key: Callable[[Obj], Hashable] = lambda _: None
    """All of an object that can alter a decision. None for an object of no interest."""
    event: Callable[[Obj], Event | None] = lambda _: None
    namespace: str | None = None
    selector: str | None = None
    metadata_only: bool = False
    deletions_matter: bool = True
    lists: bool = True
    """If not, only the list's version is needed, and the objects are left to the sweep."""
    bundle: Bundle | None = None
    matters: Callable[[Any, Any], bool] = lambda _, new: new is not None
    """Whether a change from one key to another calls for the event."""
    stops: Callable[[Any, Any], list[str]] = lambda *_: []
    """Given such a change: the object's clocks that it stops. A worker might look too late to see that."""
    uses: Callable[[Any, Any], list[Use]] = lambda *_: []
    """Given such a change: the other objects that it shows to be in use."""
    occupies: Callable[[Obj], Use | None] = lambda _: None
    """Given an object that has come, changed or gone: the Namespace that this shows to be in use, if it matters."""
    witnesses: str = ""
    """A name under which the watcher reports since when this watch has missed no change. Some clocks go by that."""
    has_records: bool = False
    """Its objects have records. The watcher ends the record of one that goes or loses its key, as no job may see it."""
    overdue: Callable[[Any], bool] = lambda _: False
    """Whether a change key shows work left undone, which calls for another list and sweep."""
    resyncs: bool = True
    """If not, even an explicit `watch.resync` brings a list only while work is overdue."""
    one_of_many: bool = False
    """A cluster has dozens of these. So it is renewed seldom, and sweeps only if it has seen something to do."""
    optional: bool = False
    """If so, the watcher is ready even while it is forbidden to watch this."""
    period: float | None = None
    """The sweep is also sent this often."""
    rediscover: bool = False
    """A change to it may change which kinds the cluster serves."""


class Purpose(Enum):
    """Why a feature asks for a Permission. Roles are narrowed by it, and `doctor` words its findings by it."""

    WORK = auto()
    """To find objects and act on them."""
    EVIDENCE = auto()
    """To read what must be known before a deletion. A dry run needs it too."""
    DEPENDENTS = auto()
    """The evidence about what goes with an object. `--no-dependents` leaves it out of the roles."""
    RESTORE = auto()
    """To recreate what was deleted. `--no-restore` leaves it out of the roles."""


@dataclass(frozen=True)
class Permission:
    """A right that a feature asks for. `policy rbac` grants it, and `doctor` checks it."""

    resource: Resource
    verbs: tuple[str, ...]
    namespace: str | None = None
    subresource: str = ""
    optional: bool = False
    """The feature does its main work without it."""
    section: str = ""
    """The part of the policy that calls for it, if not the feature's whole section."""
    otherwise: str = ""
    """What to do where it cannot be granted."""
    rule: str = ""
    """The rule whose mode decides on its writes."""
    by_request: bool = False
    """Only a request will say whether and where it is needed. A role grants it, and `doctor` does not ask for it."""
    purpose: Purpose = Purpose.WORK
    blocks: str = ""
    """For evidence that only some deletions need: which ones, such as "forced deletions"."""

    @property
    def is_wildcard(self) -> bool:
        return self.resource.plural == "*"

    @property
    def is_evidence(self) -> bool:
        return self.purpose in (Purpose.EVIDENCE, Purpose.DEPENDENTS)

    @property
    def is_blocking(self) -> bool:
        """Tell whether some deletion is blocked without it. CRDs and APIServices only serve to check discovery."""
        return self.is_evidence and self.resource not in (CRD, API_SERVICE)

    @property
    def can_be_ignored(self) -> bool:
        """Tell whether `protect.ignoreUnlistable` can stand in for it."""
        return self.is_evidence and "get" not in self.verbs

    @property
    def object_name(self) -> str:
        """Return the one object that it is about, if any. A Role can grant a right on its own Namespace by name."""
        if self.namespace and str(self.resource) == str(NAMESPACE):
            return self.namespace
        return ""

    def takes_contents(self, policy: Policy) -> bool:
        """Tell whether it deletes Namespaces or CRDs, whose contents go with them."""
        is_holder = str(self.resource) in (str(NAMESPACE), str(CRD))
        return "delete" in self.verbs and is_holder and self.resource.kind in policy.protect.allow_kinds

    def verbs_in_force(self, policy: Policy, cluster: str) -> tuple[str, ...]:
        """Without those that a dry run does not use."""
        section = self.section.partition(".")[0]
        if section == "discover" or self.by_request:
            return self.verbs
        dry_run = policy.why_dry_run(cluster, "ttl" if section == "rules" else section, self.rule)
        if dry_run and self.purpose is Purpose.RESTORE:
            return ()
        return tuple(verb for verb in self.verbs if verb in READ or not dry_run)

    def __str__(self) -> str:
        what = "every kind" if self.is_wildcard else str(self.resource)
        return "/".join(filter(None, (what, self.subresource))) + (f" in {self.namespace}" if self.namespace else "")


def evidence_for(deletion: Permission) -> Iterator[Permission]:
    """Yield the rights to read what the deletion of an object of any kind depends on.

    Any kind can own the object or depend on it, so every kind is listed in its namespace. For a cluster-scoped object,
    every kind is listed everywhere.
    """
    lists = replace(deletion, verbs=("list",), purpose=Purpose.DEPENDENTS)
    if deletion.resource.namespaced:
        yield replace(lists, resource=EVERY_NAMESPACED_KIND)
        yield replace(deletion, resource=NAMESPACE, verbs=("get",), purpose=Purpose.EVIDENCE)
    else:
        yield replace(lists, resource=EVERY_KIND)

    cluster_wide = replace(lists, namespace=None, optional=True)
    yield replace(cluster_wide, resource=VOLUME, blocks="deletions that take a claim")
    yield replace(cluster_wide, resource=SNAPSHOT_CONTENT, blocks="deletions that take a volume snapshot")
    yield replace(cluster_wide, resource=CRD)
    yield replace(cluster_wide, resource=API_SERVICE)


class Gap(NamedTuple):
    """Something that the policy asks for, and a cluster cannot give."""

    problem: str
    is_an_error: bool


class Probe(NamedTuple):
    """A harmless call to an outside service, with the credentials that the chain uses."""

    name: str
    keys: str
    """Where the policy sets it up."""
    call: Callable[[], object]


def _nothing(_: object) -> tuple[()]:
    return ()


@dataclass(frozen=True)
class Feature:
    section: str
    """The section of the policy that switches it on and names its clusters."""
    permissions: Callable[[View], Iterable[Permission]]
    _: KW_ONLY
    other_clusters: Callable[[Policy], Iterable[str]] = _nothing
    """Clusters that it reaches beside those on which its events arrive."""
    sweeps: Callable[[View], Iterable[Event]] = _nothing
    """What `run` sends: events that look at everything once, and write to this cluster alone."""
    scopes: Callable[[View], Iterable[Scope]] = _nothing
    """What it deletes by itself, and by which rule."""
    watches: Callable[[View], Iterable[Watch]] = _nothing
    any_kind: bool = False
    kinds_in: Callable[[Policy, str, Callable[[], Discovery]], Iterable[Resource]] = lambda *_: ()
    """For `any_kind`: what stands for a cluster's discovery when roles are printed. It asks only if it must."""
    left_to_grant: str = ""
    """What its requests need beside `permissions`, and no policy tells."""
    gaps: Callable[[View], Iterable[Gap]] = _nothing
    probes: Callable[[Policy], Iterable[Probe]] = _nothing
    causes: Callable[[Policy, Event], Iterable[tuple[str, str]]] = lambda *_: ()
    """The other actions that an event has carried out, each with its cluster. A token must cover them too."""
    prepare: Callable[[list[Obj]], tuple[str | None, str, list[Obj]]] | None = None
    """For requests: checks a sender's manifests, and gives the event's namespace and name, and what to store."""

    def acts_on(self, policy: Policy, cluster: str) -> bool:
        switched_on = bool(policy.clusters_of(self.section))
        return switched_on and (policy.covers(self.section, cluster) or cluster in self.other_clusters(policy))

    def scopes_on(self, snapshot: Snapshot, cluster: Cluster, errors: list[str], clocks: Clocks) -> list[Scope]:
        """API groups that did not answer, and kinds that are not there, are added to `errors`."""
        view = View(snapshot, cluster.name, cluster.discovery(fresh=True) if self.any_kind else Discovery(), clocks)
        errors += [f"cluster {cluster.name}: {problem}" for problem in view.discovery.broken.values()]
        errors += [each.problem for each in self.gaps(view) if each.is_an_error]
        return list(self.scopes(view))
