"""The fleet: each cluster, where it comes from, whether it answers, and whether it is written to."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace

from deadhead.base.times import DAY, MINUTE, format_time
from deadhead.fleet.membership import Progress, across, contact_problem
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from deadhead.schema.policy import Policy

TWINS_SHOWN = 5
SILENT_AFTER = 2 * MINUTE
NOT_REACHED = "no watcher follows it, and no worker has probed it"


@dataclass(frozen=True)
class ClusterStatus:
    name: str
    source: str
    state: str
    mode: str
    reason: str


def clusters(snapshot: Snapshot, progress: Progress | None = None) -> list[ClusterStatus]:
    across(snapshot.clusters.values(), contact_problem, progress)
    return _as_last_seen(snapshot)


def publish_clusters(ledger: Ledger, snapshot: Snapshot) -> None:
    """A worker's view, for the processes that have no credentials."""
    ledger.blobs.fleet.put("clusters", [astuple(each) for each in _as_last_seen(snapshot)], 30 * DAY)


def known_clusters(ledger: Ledger, policy: Policy | None) -> list[ClusterStatus]:
    """Asks none of them. A watcher's word counts before a worker's, which may be old."""
    known = {each[0]: ClusterStatus(*each) for each in ledger.blobs.fleet.get("clusters") or ()}
    for name in policy.named_clusters.keys() - known.keys() if policy else ():
        mode = "dry-run" if policy and policy.why_dry_run(name) else "enforce"
        known[name] = ClusterStatus(name, "policy", "unknown", mode, NOT_REACHED)
    heard, failing = dict[str, float](), set(ledger.clusters.failing())
    for (name, _), moment in ledger.watchers.syncs().items():
        heard[name] = max(moment, heard.get(name, 0))

    def updated(status: ClusterStatus) -> ClusterStatus:
        if status.state not in ("ready", "failing", "unknown"):
            return status
        if (last := heard.get(status.name)) and last > ledger.store.now() - SILENT_AFTER:
            return status if status.state == "ready" else replace(status, state="ready", reason="")
        if status.state == "failing" or (last is None and status.name not in failing):
            return status
        since = f"no watcher has heard from it{f' since {format_time(last)}' if last else ''}"
        return replace(status, state="failing", reason="it keeps workers waiting" if last is None else since)

    return [updated(each) for _, each in sorted(known.items())]


def _as_last_seen(snapshot: Snapshot) -> list[ClusterStatus]:
    sharing = defaultdict[str, list[str]](list)
    for name, cluster in snapshot.clusters.items():
        if cluster.contact:
            for sign in filter(None, (cluster.contact.uid, cluster.contact.address)):
                sharing[sign].append(name)

    def status(name: str) -> ClusterStatus:
        source, mode = (
            snapshot.policy.source_of(name) or "policy",
            "dry-run" if snapshot.why_dry_run(name) else "enforce",
        )
        if name not in snapshot.clusters:
            return ClusterStatus(name, source, snapshot.members[name].state, mode, snapshot.members[name].reason)
        if not (contact := snapshot.clusters[name].contact):
            return ClusterStatus(name, source, "unknown", mode, NOT_REACHED)
        twins = sorted(snapshot.twins(name, {*sharing[contact.uid], *sharing[contact.address]}))
        more = f" and {len(twins) - TWINS_SHOWN:,} more" * (len(twins) > TWINS_SHOWN)
        remarks = [contact.problem, f"the same cluster as {', '.join(twins[:TWINS_SHOWN])}{more}" if twins else ""]
        state = "failing" if contact.problem else "ready"
        return ClusterStatus(name, source, state, mode, "; ".join(filter(None, remarks)))

    return [status(name) for name in dict.fromkeys([*snapshot.policy.named_clusters, *snapshot.members])]


def find_twins(snapshot: Snapshot, names: Iterable[str]) -> None:
    """After this, the snapshot knows the mode of each of `names`."""
    if snapshot.in_dry_run and (enforcing := [each for each in names if not snapshot.policy.why_dry_run(each)]):
        across(map(snapshot.cluster, [*enforcing, *snapshot.in_dry_run]), contact_problem)
