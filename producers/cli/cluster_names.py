"""Checks `--cluster` for the commands that read only the ledger, and so may have no policy to check it against."""

from contextlib import suppress
from itertools import chain

from deadhead.base.errors import InvalidInput, Transient
from deadhead.base.text import shorten
from deadhead.ledger import Ledger
from deadhead.operations.archive_access import noting_gaps, without_archive
from deadhead.operations.clusters import known_clusters
from deadhead.schema.fields import spelling_hint
from deadhead.schema.policy import load_policy


def require_known_cluster(ledger: Ledger, cluster: str | None, *, reads_archive: bool = False) -> None:
    """Refuse a name that is not in the fleet or the audit log.

    A misspelt name must not pass for a cluster on which nothing has happened.
    """
    if not cluster:
        return

    local_policy = None
    with suppress(InvalidInput):
        local_policy = load_policy()
    policy = ledger.policies.in_force(local_policy) or local_policy
    names = {known.name for known in known_clusters(ledger, policy)}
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
