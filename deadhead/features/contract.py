"""The contract between a feature and the rest of Deadhead.

A feature describes itself with one `Feature`. Its fields are mostly pure functions of a `ClusterView`, which is one
cluster under one policy. They describe work, and start none:

| The feature says                    | With          | For                                         |
|-------------------------------------|---------------|---------------------------------------------|
| Which rights it needs               | `Permission`s | `policy rbac`, the chart's roles, `doctor`  |
| Which objects it deletes, and why   | `Scope`s      | `plan`, `explain`                           |
| Which events look at everything     | `Event`s      | `run`                                       |
| Which changes need a look           | `Watch`es     | The watcher                                 |

What a feature writes is in its chain, in `workers/chains`. The chain judges by the same scopes, so a plan and a real
run agree.

Start with `Feature`, at the end of this module. `deadhead/features/pods/` is a small, complete example.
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
from deadhead.kube.well_known import RESOURCES
from deadhead.safety.readings import Readings
from deadhead.safety.scope import Scope
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import BaseRule

READ_VERBS = ("get", "list", "watch")
"""The RBAC verbs that only read."""
EVERY_KIND = Resource("*/*", "*", "*", namespaced=False)
"""Stands for every resource in a Permission, cluster-scoped resources included."""
EVERY_NAMESPACED_KIND = Resource("*/*", "*", "*")
"""Stands for every namespaced resource in a Permission."""

Bundle = Callable[[list[Event]], Event]
"""Merges up to 200 events, which share their action and cluster, into one event."""


@dataclass(frozen=True)
class ClusterView:
    """One cluster under one policy. Whoever asks a feature something makes a view, and passes it to the feature."""

    snapshot: Snapshot
    cluster: str
    """The cluster's name."""
    discovery: Discovery = field(default_factory=Discovery)
    """The resources that the cluster serves.

    It is filled in when a feature is asked for its permissions, and for a feature that is about `covers_any_kind`.
    Otherwise it is empty, which saves the requests.
    """
    clocks: Clocks = field(default_factory=Clocks)
    """The objects' clocks, for the rules that count the time since an object first matched or was warned."""
    readings: Readings | None = None
    """What rules have read of other objects, if another view shares that, as when two policies are compared."""

    @property
    def policy(self) -> Policy:
        return self.snapshot.policy

    def is_ignored(self, resource: Resource) -> bool:
        """Tell whether `protect.ignoreUnlistable` names the kind, under any spelling."""
        # Only discovery and the well-known kinds have short names, by which the policy may spell a kind.
        namesakes = [known for known in (*self.discovery.resources, *RESOURCES) if str(known) == str(resource)]
        return any(self.policy.protect.ignores_kind(spelling) for spelling in (resource, *namesakes))


class Use(NamedTuple):
    """A sign that the named object is in use. A `Watch` finds it, and the watcher restarts the object's clocks."""

    kind: str
    namespace: str | None
    name: str
    clocks: tuple[tuple[str, str], ...]
    """The clocks to restart. Each is a pair of a rule's name and the name of that rule's clock."""


@dataclass(frozen=True)
class Watch:
    """One resource that the watcher is to watch, and what to do about its changes. A feature's `watches` make it.

    The watcher lists the resource, sends `sweep`, and then watches. It stores no objects, but only a change key for
    each object of interest. When an object's key changes, the watcher sends that object's `event_for`. So a status
    update that no rule looks at causes no work.

    Most features need only the first few fields. Several functions here take an object's old key and its new key. The
    old key is None for an object that has just become of interest, and the new key is None for one that has ceased to
    be or has gone.
    """

    # What to watch, and which events to send

    resource: Resource
    sweep: Event
    """The event that looks at all of the objects. It is sent after each list, to cover whatever happened unseen."""
    change_key: Callable[[Obj], Hashable] = lambda _: None
    """Returns all that can alter a decision about an object, or None for an object of no interest.

    Keep the key small, and leave out whatever Deadhead itself writes, or each write will cause another event.
    """
    event_for: Callable[[Obj], Event | None] = lambda _: None
    """Returns the event to send when the object's key has changed, or None to send none."""
    namespace: str | None = None
    """The one namespace to watch. None means all namespaces."""
    selector: str | None = None
    """A label selector, by which the API server filters the objects."""
    metadata_only: bool = False
    """Whether to ask the API server for the objects' metadata only. The functions here then see nothing else."""
    stands_for: Callable[[Obj], Obj] = lambda obj: obj
    """Returns the object that a watched one stands for, as a Helm record does for its release.

    The other functions here, and the object records, are about the object that this returns.
    """
    sends_event_on_deletion: bool = True
    """Whether an object's event is also sent when the object is deleted.

    If so, a new list also sends the event of each object that came, changed or went while no watch was open.
    """
    lists_objects: bool = True
    """Whether the watcher lists the objects before it watches.

    If not, it fetches only the version to watch from, and leaves the existing objects to the sweep. That suits a
    resource with very many objects.
    """
    bundle: Bundle | None = None
    """Merges the events about single objects during a storm. Without it, each event is sent by itself."""
    needs_event: Callable[[Any, Any], bool] = lambda _old_key, new_key: new_key is not None
    """Tells from the old and the new key whether a change calls for the event. The new key is never None."""

    # What the watcher itself writes to the object records. It does so because a worker might look too late to see a
    # short-lived change. Each of these writes can only delay a deletion.

    stopped_clocks: Callable[[Any, Any], list[str]] = lambda _old_key, _new_key: []
    """Returns, from the old and the new key, the names of the object's own clocks that the change stops."""
    used_objects: Callable[[Any, Any], list[Use]] = lambda _old_key, _new_key: []
    """Returns, from the old and the new key, the other objects that the change shows to be in use."""
    namespace_use: Callable[[Obj], Use | None] = lambda _: None
    """Returns the use of its Namespace that an object shows by coming, changing or going, if a rule cares.

    It is asked about every watch event, whatever the object's key.
    """
    witness_name: str = ""
    """A name under which the watcher reports since when this watch has missed no change. Empty for no such report.

    Some clocks count only the time in which a change would have been seen, and they look that time up by this name.
    """
    has_records: bool = False
    """Whether the watched objects have object records.

    If so, the watcher ends the record of an object that goes or loses its key, because no job may ever see that.
    """

    # When to list and sweep again

    is_overdue: Callable[[Any], bool] = lambda _: False
    """Tells from a key whether the object's work should have been done by now. If so, the watcher lists and sweeps.

    In a dry run it does that only if the policy sets `watch.resync`.
    """
    relists_on_resync: bool = True
    """Whether the watcher lists and sweeps at each `watch.resync`, where the policy sets that key.

    If not, it does so only while some work is overdue.
    """
    is_one_of_many: bool = False
    """Whether a cluster can have dozens of watches like this one, which must therefore be cheap.

    Such a watch is renewed seldom, and sends its sweep only if it knows an object of interest.
    """
    optional: bool = False
    """Whether the watcher counts as ready even while it is forbidden to watch this resource."""
    sweep_period: float | None = None
    """If set, the sweep is also sent every so many seconds, without a list."""
    triggers_discovery: bool = False
    """Whether a change to this resource may change which kinds the cluster serves, as a change to a CRD does.

    If so, the watcher reads discovery again after each change, and asks the features for their watches anew.
    """


class Purpose(Enum):
    """Why a feature asks for a Permission. Roles are narrowed by it, and `doctor` words its findings by it."""

    WORK = auto()
    """To find objects and act on them."""
    EVIDENCE = auto()
    """To read what must be known before a deletion. A dry run needs it too."""
    DEPENDENTS = auto()
    """To read the evidence about what goes with an object. `--no-dependents` leaves it out of the roles."""
    RESTORE = auto()
    """To recreate what was deleted. `--no-restore` leaves it out of the roles."""
    UNINSTALL = auto()
    """To delete what a Helm release consists of. Without the right, only a release that has such an object stays."""
    HOOKS = auto()
    """To create the objects of a Helm release's delete hooks, and to delete them again."""


@dataclass(frozen=True)
class Permission:
    """An RBAC right that a feature asks for. `policy rbac` prints roles that grant it, and `doctor` checks it."""

    resource: Resource
    """The resource, or a wildcard such as `EVERY_KIND`."""
    verbs: tuple[str, ...]
    """All verbs that the feature needs when it enforces. For a dry run, those that write are left out of the roles."""
    namespace: str | None = None
    """The one namespace in which the right is needed. None means the whole cluster."""
    subresource: str = ""
    """A subresource such as `status`, if the right is about that and not about the objects themselves."""
    optional: bool = False
    """Whether the feature does its main work without the right. If so, `doctor` only warns when it is missing."""
    section: str = ""
    """The part of the policy that calls for the right, such as `shoots.kyma`. By default, the feature's section."""
    advice_if_missing: str = ""
    """Advice that `doctor` adds when the right is missing, such as how to do without it."""
    rule: str = ""
    """The name of the policy's rule that needs the right, if one does. That rule's mode decides on its writes."""
    depends_on_request: bool = False
    """Whether only a request will say if and where the right is needed.

    Roles grant it. `doctor` checks it only if it is evidence, and the account may delete everywhere.
    """
    purpose: Purpose = Purpose.WORK
    """What the feature does with the right."""
    blocked_deletions: str = ""
    """For evidence that only some deletions need: words for those deletions, such as "forced deletions".

    Messages use them to say what is blocked while the right is missing.
    """

    @property
    def is_wildcard(self) -> bool:
        """Whether the right is about every kind."""
        return self.resource.plural == "*"

    @property
    def is_evidence(self) -> bool:
        """Whether the right serves to read what must be known before a deletion, including its dependents."""
        return self.purpose in (Purpose.EVIDENCE, Purpose.DEPENDENTS)

    @property
    def is_blocking(self) -> bool:
        """Whether some deletion is blocked without the right. CRDs and APIServices only serve to check discovery."""
        return self.is_evidence and self.resource not in (CRD, API_SERVICE)

    @property
    def can_be_ignored(self) -> bool:
        """Whether naming the kind in `protect.ignoreUnlistable` can stand in for the right."""
        return self.is_evidence and "get" not in self.verbs

    @property
    def object_name(self) -> str:
        """The name of the one object that the right is about, if any. A Role can grant a right on its own Namespace."""
        if self.namespace and str(self.resource) == str(NAMESPACE):
            return self.namespace
        return ""

    def takes_contents(self, policy: Policy) -> bool:
        """Tell whether the right serves to delete Namespaces or CRDs, whose contents go with them."""
        is_holder = str(self.resource) in (str(NAMESPACE), str(CRD))
        return "delete" in self.verbs and is_holder and self.resource.kind in policy.allowed_kinds(self.rule)

    def verbs_in_force(self, policy: Policy, cluster: str) -> tuple[str, ...]:
        """Return the verbs that are needed in the policy's present mode on that cluster."""
        section, _, _ = self.section.partition(".")
        if section == "discover" or self.depends_on_request:
            return self.verbs
        if section == "rules":  # The policy's `rules` belong to the feature whose section is `ttl`.
            section = "ttl"
        if not policy.why_dry_run(cluster, section, self.rule):
            return self.verbs
        if self.purpose is Purpose.RESTORE:  # A dry run leaves nothing to restore.
            return ()
        return tuple(verb for verb in self.verbs if verb in READ_VERBS)

    def __str__(self) -> str:
        """Say what the right is about, such as `seeds.core.gardener.cloud/status` or `every kind in shop`."""
        text = "every kind" if self.is_wildcard else str(self.resource)
        if self.subresource:
            text += f"/{self.subresource}"
        if self.namespace:
            text += f" in {self.namespace}"
        return text


def evidence_permissions(deletion: Permission) -> Iterator[Permission]:
    """Yield the rights to read the evidence for a deletion, given the right to make that deletion.

    Any kind can own the object or depend on it, so every kind is listed in its namespace. For a cluster-scoped object,
    every kind is listed everywhere.
    """
    listing = replace(deletion, verbs=("list",), purpose=Purpose.DEPENDENTS)
    if deletion.resource.namespaced:
        yield replace(listing, resource=EVERY_NAMESPACED_KIND)
        yield replace(deletion, resource=NAMESPACE, verbs=("get",), purpose=Purpose.EVIDENCE)
    else:
        yield replace(listing, resource=EVERY_KIND)

    cluster_wide = replace(listing, namespace=None, optional=True)
    yield replace(cluster_wide, resource=VOLUME, blocked_deletions="deletions that take a claim")
    yield replace(cluster_wide, resource=SNAPSHOT_CONTENT, blocked_deletions="deletions that take a volume snapshot")
    yield replace(cluster_wide, resource=CRD)
    yield replace(cluster_wide, resource=API_SERVICE)


class UnmetNeed(NamedTuple):
    """Something that the policy asks for and a cluster cannot give, such as a kind that the cluster does not serve.

    A feature finds it, and `doctor` reports it.
    """

    problem: str
    is_an_error: bool
    """If true, `doctor` fails, and plans and sweeps report the problem too. Otherwise `doctor` only warns."""


class ServiceCheck(NamedTuple):
    """A harmless call to an outside service, with the credentials that the feature's chain uses.

    A feature defines it, and `doctor` runs it.
    """

    name: str
    """What `doctor` calls the service."""
    policy_keys: str
    """The policy's keys that set up the service. `doctor` tells the user to check them if the call fails."""
    call: Callable[[], object]
    """Makes the call, and raises a DeadheadError if it fails."""


def _nothing(*_: object) -> tuple[()]:
    return ()


@dataclass(frozen=True)
class Feature:
    """All that Deadhead knows about a feature, apart from its section of the policy and its chains.

    Each folder of `deadhead.features` defines one as `FEATURE`. A feature that deletes objects of a known kind needs
    the first five fields. The functions are called often and in several processes, so they must make no requests,
    except as `kinds_for_roles` says.
    """

    section: str
    """The key of the policy's section that switches the feature on and names its clusters."""
    permissions: Callable[[ClusterView], Iterable[Permission]]
    """Returns the rights that the feature needs on the cluster. This is the one source of its roles."""
    _: KW_ONLY
    sweeps: Callable[[ClusterView], Iterable[Event]] = _nothing
    """Returns the events that `deadhead run` sends. They look at everything once, and write to this cluster alone."""
    scopes: Callable[[ClusterView], Iterable[Scope]] = _nothing
    """Returns a scope for each resource whose objects the feature deletes unasked, with the rules that judge them."""
    watches: Callable[[ClusterView], Iterable[Watch]] = _nothing
    """Returns what the watcher is to watch on the cluster."""

    # For a feature that reaches beyond the cluster on which its events arrive

    other_clusters: Callable[[Policy], Iterable[str]] = _nothing
    """Returns the names of the further clusters that it uses. It is asked for its rights and watches there too."""
    caused_actions: Callable[[Policy, Event], Iterable[tuple[str, str]]] = _nothing
    """Returns the other actions that an event's job will carry out, each paired with the name of its cluster.

    The HTTP API accepts the event only from a token that covers those too.
    """
    service_checks: Callable[[Policy], Iterable[ServiceCheck]] = _nothing
    """Returns a check for each outside service that the feature calls."""

    # For a feature whose kinds the policy chooses

    covers_any_kind: bool = False
    """Whether the feature can be about any kind that a cluster serves, and so needs discovery to make its scopes."""
    kinds_for_roles: Callable[[Policy, str, Callable[[], Discovery]], Iterable[Resource]] = _nothing
    """Returns the resources that the policy may mean on the named cluster.

    They stand in for discovery when roles are printed, which should work without a cluster. The last argument asks the
    cluster for its discovery, and is to be called only if nothing else can tell what a kind is.
    """
    unmet_needs: Callable[[ClusterView], Iterable[UnmetNeed]] = _nothing
    """Returns what the policy asks of the cluster in vain."""
    rules_with_kinds: Callable[[ClusterView], Iterable[tuple[BaseRule, Resource]]] = _nothing
    """Pairs each of the policy's rules with each resource that it judges, so that `doctor` can check its fields."""

    # For a feature that takes requests

    prepare_request: Callable[[list[Obj]], tuple[str | None, str, list[Obj]]] | None = None
    """Checks a sender's manifests. Returns the event's namespace, the event's name, and the manifests to store."""
    further_rights_note: str = ""
    """Words for the further rights that depend on the users' own objects, so that no policy can tell them.

    The printed roles come with a note: "For `SECTION`, also grant ...", which these words complete.
    """

    def acts_on(self, policy: Policy, cluster: str) -> bool:
        """Tell whether the feature is switched on, and either covers the cluster or uses it from another cluster."""
        is_switched_on = bool(policy.clusters_of(self.section))
        return is_switched_on and (policy.covers(self.section, cluster) or cluster in self.other_clusters(policy))

    def scopes_on(
        self, snapshot: Snapshot, cluster: Cluster, errors: list[str], clocks: Clocks, readings: Readings | None = None
    ) -> list[Scope]:
        """Return the feature's scopes on a cluster, after reading its discovery if the feature needs that.

        API groups that did not answer, and kinds that the cluster does not serve, are added to `errors`.
        """
        discovery = cluster.discovery(fresh=True) if self.covers_any_kind else Discovery()
        view = ClusterView(snapshot, cluster.name, discovery, clocks, readings)
        errors.extend(f"cluster {cluster.name}: {problem}" for problem in discovery.broken.values())
        errors.extend(gap.problem for gap in self.unmet_needs(view) if gap.is_an_error)
        return list(self.scopes(view))
