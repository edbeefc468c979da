"""Reads `--cluster` and `--cluster-selector` for the commands that read only the ledger, and may have no policy."""

from itertools import chain

from deadhead.base.errors import InvalidInput, Transient
from deadhead.base.text import shorten
from deadhead.kube.selectors import Selector
from deadhead.ledger import Ledger
from deadhead.operations.archive_access import noting_gaps, without_archive
from deadhead.operations.clusters import ClusterStatus, known_clusters
from deadhead.schema.fields import spelling_hint
from producers.cli.connection import local_policy_if_valid


def clusters_with_labels(ledger: Ledger, selector: str | None) -> frozenset[str] | None:
    """Name the clusters that the selector matches now, as the workers last saw them. Without one, return None.

    A selector that matches no cluster is refused, as it must not pass for clusters on which nothing has happened.
    """
    if not selector:
        return None
    wanted = Selector.parse(selector)
    names = frozenset(known.name for known in _fleet(ledger) if wanted.matches(known.labels))
    if not names:
        raise InvalidInput(f"no cluster has labels that match {selector}: `deadhead clusters` shows the labels")
    return names


def require_known_cluster(ledger: Ledger, cluster: str | None, *, reads_archive: bool = False) -> None:
    """Refuse a name that is not in the fleet or the audit log.

    A misspelt name must not pass for a cluster on which nothing has happened.
    """
    if not cluster:
        return

    names = {known.name for known in _fleet(ledger)}
    if cluster in names:
        return

    # The cluster may have left the fleet, and still have a history.
    audit = ledger.audit if reads_archive else without_archive(ledger).audit
    archive_errors: list[str] = []
    for record in chain(ledger.dry_runs.newest_first(), noting_gaps(audit.newest_first(), archive_errors)):
        if record.cluster == cluster:
            return
        names.add(record.cluster)
    if archive_errors:
        raise Transient(f"cluster {cluster:.80} is not in the fleet or in Redis's audit log, and {archive_errors[0]}")

    # "*" is the cluster of a person's act on the whole fleet.
    suggestion = spelling_hint(cluster, sorted(names - {"*"}))
    raise InvalidInput(f"unknown cluster {cluster:.80} ({shorten(suggestion, 300)})")


def _fleet(ledger: Ledger) -> list[ClusterStatus]:
    local_policy = local_policy_if_valid()
    return known_clusters(ledger, ledger.policies.in_force(local_policy) or local_policy)
