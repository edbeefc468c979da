"""Compares what two policies do with the objects of the fleet, for `deadhead plan --against`. It writes nothing.

Two plans in a row would differ even for one policy: objects come and go between their lists, and each would start its
clocks at another time. So each kind is listed once, and each object is followed under both policies from the same
moment, with the same stored clocks. The module `changes` says how the two forecasts differ.

An object is compared only if both policies could judge it. Whatever could not be listed or judged is an error, and an
object that is blocked under both policies is returned as such. So an incomplete comparison never reads as no change.
"""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.times import DAY
from deadhead.features import features_on, sweeps
from deadhead.fleet.clocks import Clocks
from deadhead.fleet.membership import ProgressCallback, contact_problem, map_clusters
from deadhead.fleet.owners import owner_if_known
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, describe
from deadhead.ledger import Ledger
from deadhead.ledger.objects.cache import StoredClocks
from deadhead.operations.budgets import with_budget_notes_over_time
from deadhead.operations.changes import Change, ChangedResult, PlannedDeletion, changed_result, differences_between
from deadhead.operations.forecast import Forecast, ForecastClocks, ForecastDecider, Forecaster, Timespan
from deadhead.operations.plan import LOOK_AHEAD_THREADS
from deadhead.operations.plan_savings import Deletion, total_of
from deadhead.operations.safeguard_changes import SafeguardChange, safeguard_changes
from deadhead.safety.readings import Readings
from deadhead.safety.records import RecordSource
from deadhead.safety.scope import Scope
from deadhead.safety.wording import planned_result
from deadhead.schema.results import NO_RULE_IS_ABOUT_IT, Outcome, Result, result_for
from deadhead.schema.savings import SavingsTotal

HORIZON = 365 * DAY
"""Objects are followed for this many seconds past the time asked about. Later deletions are compared by deadline."""


@dataclass
class Comparison:
    """How two policies differ on one cluster or on several. `compare` returns it, for a command to print."""

    results: list[ChangedResult] = field(default_factory=list)
    blocked: list[Result] = field(default_factory=list)
    """The objects that are blocked under both policies. Once they are unblocked, they may turn out to differ."""
    errors: list[str] = field(default_factory=list)
    """Why the comparison is incomplete, if it is."""
    safeguards: list[SafeguardChange] = field(default_factory=list)
    added: list[Deletion] = field(default_factory=list)
    removed: list[Deletion] = field(default_factory=list)
    under_both: list[Deletion] = field(default_factory=list)
    """These three have the deletions that save anything, by whether the new policy, the old one or both make them."""

    def savings(self, new: Snapshot) -> "ChangedSavings":
        """Add up what only one of the policies saves. Both totals go by the new policy's prices."""
        return ChangedSavings(
            gained=total_of(new, self.added, beyond=[*self.under_both, *self.removed]),
            lost=total_of(new, self.removed, beyond=[*self.under_both, *self.added]),
        )


class ChangedSavings(NamedTuple):
    """What a change of policy does to the savings. `Comparison.savings` makes it, for a command to print."""

    gained: SavingsTotal
    lost: SavingsTotal


class _ClusterPair(NamedTuple):
    """One cluster as each policy has it. A policy that lacks the cluster has None."""

    old: Cluster | None
    new: Cluster | None


def compare(
    old: Snapshot,
    new: Snapshot,
    present: float,
    at: float | None = None,
    only: str | None = None,
    progress: ProgressCallback | None = None,
    ledger: Ledger | None = None,
) -> Comparison:
    """Find the objects whose deletion differs under the two policies, on the clusters that `only` selects.

    `at` is the time that the results' outcomes are about. It hides no difference, however early or late that is.
    """
    errors = _merge_errors(_gaps_in_the_fleet(old, only), _gaps_in_the_fleet(new, only))
    pairs = _pair_clusters(old, new, only, errors)
    pair_by_cluster = {cluster: pair for pair in pairs if (cluster := pair.new or pair.old)}
    records = ledger.records() if ledger else RecordSource()
    old_decider = ForecastDecider(old, records, lambda: present)
    new_decider = ForecastDecider(new, records, lambda: present)

    def compare_one_cluster(cluster: Cluster) -> Comparison:
        pair = pair_by_cluster[cluster]
        clocks = StoredClocks(ledger, cluster.name) if ledger else Clocks()
        readings = Readings.once(cluster)
        old_side = _Side(old, old_decider, pair.old, clocks, readings)
        new_side = _Side(new, new_decider, pair.new, clocks, readings)
        return _ClusterComparer(cluster, old_side, new_side, cluster.cap_at_server_time(present), at).run()

    whole = Comparison(errors=errors, safeguards=safeguard_changes(old.policy, new.policy))
    for part in map_clusters(pair_by_cluster, compare_one_cluster, progress):
        whole.results += part.results
        whole.blocked += part.blocked
        whole.errors += part.errors
        whole.added += part.added
        whole.removed += part.removed
        whole.under_both += part.under_both
    whole.errors = list(dict.fromkeys(whole.errors))
    whole.results.sort(key=lambda result: (list(Change).index(result.change), result.dry_run))
    whole.results = with_budget_notes_over_time(new.policy, whole.results, present)
    return whole


def _gaps_in_the_fleet(snapshot: Snapshot, only: str | None) -> list[str]:
    """Say which selected clusters cannot be compared for want of a client. One that is asleep is no gap."""
    gaps = snapshot.source_problems_for(only)
    for name, member in snapshot.members.items():
        if name not in snapshot.clusters and member.state != "asleep" and snapshot.is_selected(name, only):
            gaps.append(str(member))
    return gaps


def _pair_clusters(old: Snapshot, new: Snapshot, only: str | None, errors: list[str]) -> list[_ClusterPair]:
    """Pair the selected clusters by name. Leave out those that do not answer, and add an error for each of them."""
    old_clusters, new_clusters = _select_clusters(old, new, only)
    names = [name for name in new_clusters | old_clusters if _has_work(old, name) or _has_work(new, name)]
    # All probes come first, since they reveal twins, whose modes and schedules must be known to both sides alike.
    map_clusters({*old_clusters.values(), *new_clusters.values()}, contact_problem)

    pairs = []
    for name in names:
        pair = _ClusterPair(old_clusters.get(name), new_clusters.get(name))
        old_problem = contact_problem(pair.old) if pair.old else ""
        new_problem = contact_problem(pair.new) if pair.new else ""
        if old_problem or new_problem:
            errors += _merge_errors([old_problem], [new_problem])
        elif _leads_to_two_clusters(pair):
            pairs += [_ClusterPair(pair.old, None), _ClusterPair(None, pair.new)]
        else:
            pairs.append(pair)
    return pairs


def _select_clusters(old: Snapshot, new: Snapshot, only: str | None) -> list[dict[str, Cluster]]:
    """Return the selected clusters of each policy by name. A name that only one of them knows is no mistake."""
    selections = []
    refusals = []
    for snapshot in (old, new):
        try:
            selections.append({cluster.name: cluster for cluster in snapshot.select_clusters(only)})
        except InvalidInput as refusal:
            selections.append({})
            refusals.append(refusal)
    if len(refusals) == len(selections):
        raise refusals[-1]
    return selections


def _has_work(snapshot: Snapshot, cluster: str) -> bool:
    return cluster in snapshot.clusters and bool(sweeps(snapshot, cluster))


def _leads_to_two_clusters(pair: _ClusterPair) -> bool:
    """Tell whether the change has given the name to another cluster."""
    if not (pair.old and pair.old.contact and pair.new and pair.new.contact):
        return False
    return not pair.old.contact.is_same_cluster(pair.new.contact)


def _merge_errors(old_errors: list[str], new_errors: list[str]) -> list[str]:
    """Join the errors of both sides, and mark those that only the old policy has."""
    only_old = [f"under the old policy: {error}" for error in old_errors if error and error not in new_errors]
    return [*filter(None, new_errors), *only_old]


class _Fate(NamedTuple):
    """What one policy does with one object in the end. `_Side.fate_of` makes it."""

    forecaster: Forecaster
    forecast: Forecast
    deletion: PlannedDeletion | None


class _Side:
    """One policy on one cluster. `compare` makes two for each cluster, which share stored clocks and readings."""

    def __init__(
        self, snapshot: Snapshot, decider: ForecastDecider, cluster: Cluster | None, clocks: Clocks, readings: Readings
    ) -> None:
        """Make the policy's scopes. If `cluster` is None, the policy lacks the cluster, and there are none."""
        self.errors: list[str] = []
        self.has_all_scopes = True
        self.forecasters: dict[tuple[str, str], list[Forecaster]] = defaultdict(list)
        """The forecasters by API version and kind. A kind has several if several features are about it."""
        self.is_enforcing = snapshot.policy.enforcing
        self._snapshot = snapshot
        if not cluster:
            return

        own_clocks = ForecastClocks(clocks)
        try:
            for feature in features_on(snapshot.policy, cluster.name):
                for scope in feature.scopes_on(snapshot, cluster, self.errors, own_clocks, readings):
                    kind = (scope.resource.api_version, scope.resource.kind)
                    self.forecasters[kind].append(Forecaster(scope, decider, cluster, own_clocks))
        except DeadheadError as error:
            self.errors.append(str(error))
            self.has_all_scopes = False

    def forecasters_for(self, kind: tuple[str, str], obj: Obj) -> list[Forecaster]:
        return [forecaster for forecaster in self.forecasters.get(kind, ()) if forecaster.scope.includes(obj)]

    def fate_of(self, kind: tuple[str, str], obj: Obj, timespan: Timespan) -> _Fate | None:
        """Follow the object under each feature, and return what deletes it first. Return None if none is about it."""
        fates = []
        for forecaster in self.forecasters_for(kind, obj):
            if forecast := forecaster.follow(obj, timespan):
                fates.append(_Fate(forecaster, forecast, PlannedDeletion.of(forecast, self._snapshot)))
        return min(fates, key=lambda fate: (0, fate.deletion.precedence) if fate.deletion else (1,), default=None)


class _ClusterComparer:
    """Compares the two sides of one cluster, object by object. `compare` makes it, and runs it once."""

    def __init__(self, cluster: Cluster, old: _Side, new: _Side, present: float, at: float | None) -> None:
        self._cluster = cluster
        self._old = old
        self._new = new
        self._present = present
        self._at = at
        self._found = Comparison(errors=_merge_errors(old.errors, new.errors))

    def run(self) -> Comparison:
        # If one side lacks scopes by accident, all of the other side's deletions would look like changes.
        if not (self._old.has_all_scopes and self._new.has_all_scopes):
            return self._found
        for kind in self._new.forecasters | self._old.forecasters:
            try:
                self._compare_kind(kind)
            except DeadheadError as error:
                self._found.errors.append(str(error))
        return self._found

    def _compare_kind(self, kind: tuple[str, str]) -> None:
        forecasters = self._new.forecasters.get(kind, []) + self._old.forecasters.get(kind, [])
        scopes = [forecaster.scope for forecaster in forecasters]
        objects = _list_once(scopes, self._cluster)
        if not any(scope.look_ahead for scope in scopes):
            for obj in objects:
                self._compare_or_note_error(kind, obj)
            return
        # Looking ahead may wait for another service, so it runs on threads.
        with ThreadPoolExecutor(LOOK_AHEAD_THREADS) as pool:
            list(pool.map(lambda obj: self._compare_or_note_error(kind, obj), objects))

    def _compare_or_note_error(self, kind: tuple[str, str], obj: Obj) -> None:
        try:
            self._compare_object(kind, obj)
        except DeadheadError as error:
            self._found.errors.append(f"cluster {self._cluster.name}: {describe(obj)} cannot be compared: {error}")

    def _compare_object(self, kind: tuple[str, str], obj: Obj) -> None:
        timespan = Timespan(self._present, (self._at or self._present) + HORIZON)
        old_fate = self._old.fate_of(kind, obj, timespan)
        new_fate = self._new.fate_of(kind, obj, timespan)
        old = old_fate.deletion if old_fate else None
        new = new_fate.deletion if new_fate else None

        differences = differences_between(old, new)
        self._note_savings(differences[0].change if differences else None, old_fate, new_fate)
        if differences:
            result = self._present_result(new_fate, obj) if new_fate else self._unmatched_result(kind, obj)
            self._found.results.append(changed_result(result, old, new, differences))
        elif new_fate and new and new.is_blocked:
            self._found.blocked.append(new_fate.forecast.result())

    def _note_savings(self, change: Change | None, old_fate: _Fate | None, new_fate: _Fate | None) -> None:
        side, fate = (self._old, old_fate) if change is Change.REMOVED else (self._new, new_fate)
        if not (fate and fate.deletion) or fate.deletion.is_blocked:
            return
        decision = fate.forecast.decision
        savings = decision.savings
        if not savings or not (savings.freed or savings.retained):
            return
        deletion = Deletion(decision.proposal.about(decision.obj), savings)
        if change is Change.ADDED:
            self._found.added.append(deletion)
        elif change is Change.REMOVED:
            self._found.removed.append(deletion)
        # Beside rules that are enforced, one in dry run saves nothing.
        elif not (fate.deletion.dry_run and side.is_enforcing):
            self._found.under_both.append(deletion)

    def _present_result(self, fate: _Fate, obj: Obj) -> Result:
        """Return the result that a plan of the present policy has for the object, with the same `--at`."""
        if self._at:
            if forecast := fate.forecaster.follow(obj, Timespan(self._present, self._at)):
                return forecast.result()
        elif decision := fate.forecaster.decide(obj, self._present):
            return planned_result(decision)
        final = fate.forecast.result()
        reason = f"a rule will come to match it; then: {final.reason}"
        return final.model_copy(update={"outcome": Outcome.KEPT, "reason": reason, "cause": None, "remedy": None})

    def _unmatched_result(self, kind: tuple[str, str], obj: Obj) -> Result:
        """Make the result for an object that only the old policy is about."""
        mismatches = []
        for forecaster in self._new.forecasters_for(kind, obj):
            mismatches += forecaster.scope.describe_mismatches(obj, self._at or self._present)
        reason = "; ".join(mismatches) or NO_RULE_IS_ABOUT_IT
        [former, *_] = self._old.forecasters_for(kind, obj)
        owner = owner_if_known(former.scope.policy, self._cluster, obj)
        return result_for(former.scope.action, self._cluster.name, obj, Outcome.KEPT, reason, owner=owner)


def _list_once(scopes: list[Scope], cluster: Cluster) -> Iterator[Obj]:
    """List the objects of all these scopes, which are of one kind, with as much of each as any scope needs."""
    namespaces: tuple[str, ...] = ()
    if all(scope.namespaces for scope in scopes):
        namespaces = tuple(dict.fromkeys(name for scope in scopes for name in scope.namespaces))
    metadata_only = all(scope.metadata_only for scope in scopes)
    return replace(scopes[0], namespaces=namespaces, metadata_only=metadata_only).list_objects(cluster)
