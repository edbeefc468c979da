"""Redis, and what it knows of workers, watchers and limits."""

from collections import defaultdict
from collections.abc import Iterator

from deadhead.base.clocks import skew_warning
from deadhead.base.errors import DeadheadError, OlderFormat
from deadhead.base.settings import Settings
from deadhead.base.text import counted
from deadhead.base.times import MINUTE, format_duration
from deadhead.features import watched_clusters
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from deadhead.ledger.limits import resume_command
from deadhead.ledger.objects.record import ObjectState
from deadhead.ledger.queue.job import State
from deadhead.ledger.store import FULL, TIGHT
from deadhead.operations.holds import lifting_command
from deadhead.schema.policy import Policy
from producers.cli.connection import open_ledger
from producers.doctor import Finding, Status

TOO_LONG = 5 * MINUTE


def examine_ledger(snapshot: Snapshot) -> Iterator[Finding]:
    if not Settings().redis_url:
        remedy = "set it to a Redis that every process shares, unless all of them run on this machine"
        yield Finding("warning", "redis", "DEADHEAD_REDIS_URL is not set, so the private Redis is used", remedy)
    try:
        with open_ledger(Ledger.open) as ledger:
            yield from _server(ledger)
            yield from _processes(ledger)
            yield from _workers(ledger, snapshot.policy)
            yield from _watchers(ledger, snapshot)
            yield from _held_up(ledger)
    except OlderFormat as error:
        yield Finding("warning", "redis", str(error), "start this version's workers, and run `deadhead doctor` again")
    except DeadheadError as error:
        yield Finding("failed", "redis", str(error), "check DEADHEAD_REDIS_URL, and that the server runs")


def _server(ledger: Ledger) -> Iterator[Finding]:
    if not (server := ledger.store.server()).version:
        remedy = "see for yourself that it has `appendonly yes` and `maxmemory-policy noeviction`"
        yield Finding("warning", "redis", "it answers, but will not say how it is set up", remedy)
        return
    faults = []
    if not server.append_only:
        status: Status = "warning" if server.replicas else "failed"
        detail = "no append-only file: a crash loses jobs, audit records and pauses"
        faults.append(
            Finding(
                status, "redis", detail + " unless a replica takes over" * bool(server.replicas), "set `appendonly yes`"
            )
        )
    if server.maxmemory_policy != "noeviction":
        detail = f"eviction policy {server.maxmemory_policy}: when memory is short it drops jobs and budgets"
        faults.append(Finding("failed", "redis", detail, "set `maxmemory-policy noeviction`"))
    if server.fullness >= TIGHT:
        status, effect = (
            ("failed", "new work is refused") if server.fullness >= FULL else ("warning", "intake is slowed")
        )
        detail = f"its memory is {server.fullness:.0%} of maxmemory, so {effect}"
        faults.append(Finding(status, "redis", detail, "raise `maxmemory`, or shorten `retention` in the policy"))
    if not ledger.continuity.replicated():
        faults.append(
            Finding("failed", "redis", "no replica answers, so writes are held", "mend or remove the replicas")
        )
    if ledger.continuity.lost():
        remedy = "see what `deadhead audit` and `deadhead jobs` still have, then run `deadhead resume`"
        faults.append(Finding("failed", "redis", "it has lost data, so all deletions are held", remedy))
    yield from faults or [Finding("ok", "redis", f"version {server.version}, append-only file, noeviction")]


def _processes(ledger: Ledger) -> Iterator[Finding]:
    processes = ledger.processes.alive()
    for whose, skew in [("this host's", ledger.store.skew()), *((f"{each.name}'s", each.skew) for each in processes)]:
        if warning := skew_warning(whose, skew):
            yield Finding("failed", "clock", warning, "synchronise the clocks: Deadhead goes by Redis's")
    for each in processes:
        if each.problem:
            remedy = "mend the file: no write is made while a worker's is in doubt"
            yield Finding("failed", "policy", f"{each.name}: {each.problem}", remedy)


def _workers(ledger: Ledger, policy: Policy) -> Iterator[Finding]:
    groups, (waiting, age) = ledger.processes.policies(), ledger.backlog()
    queue = f"the backlog is {waiting:,}, and its oldest has waited {format_duration(age)}"
    if not groups:
        # Commands bring a worker of their own, so an idle system may do without.
        remedy = "start one: `celery -A workers worker`, or `deadhead up`"
        yield Finding(
            "failed" if waiting else "warning", "workers", f"none is alive{f'; {queue}' * bool(waiting)}", remedy
        )
        return
    described = "; ".join(
        f"{digest} ({group[0].mode}) on {', '.join(each.name for each in group)}" for digest, group in groups.items()
    )
    remedy = "give all of them the same policy, and restart them unless it has `reload: true`"
    if len(groups) > 1:
        yield Finding("failed", "workers", f"their policies differ, so work waits: {described}", remedy)
    elif policy.digest not in groups:
        yield Finding("warning", "workers", f"this policy is {policy.digest}, and differs from {described}", remedy)
    else:
        workers = groups[policy.digest]
        slots = counted(sum(each.slots for each in workers), "slot")
        yield Finding("ok", "workers", f"{len(workers)} alive, with this policy and {slots}")
    if age > TOO_LONG:
        urls = ", ".join(f"{each.health}/healthz" for group in groups.values() for each in group)
        yield Finding(
            "failed", "workers", queue, f"add workers, or look for a slow cluster or a stalled worker: {urls}"
        )


def _watchers(ledger: Ledger, snapshot: Snapshot) -> Iterator[Finding]:
    by_cluster, now = defaultdict[str, dict[str, float]](dict), ledger.store.now()
    for (cluster, source), moment in ledger.watchers.syncs().items():
        by_cluster[cluster][source] = max(0, now - moment)
    for name in watched_clusters(snapshot.policy, snapshot.clusters):
        ages = by_cluster[name]
        silent = sorted(source for source, age in ages.items() if age > TOO_LONG)
        if ages and not silent:
            yield Finding("ok", "watcher", f"heard from {name} {format_duration(max(ages.values()))} ago")
        else:
            what = f"{', '.join(silent)} on {name}" if len(silent) < len(ages) else name
            remedy = "start `deadhead watch`, or read its log; there is no need if you only use `deadhead run`"
            yield Finding("warning", "watcher", f"none has heard from {what} in {format_duration(TOO_LONG)}", remedy)


def _held_up(ledger: Ledger) -> Iterator[Finding]:
    for pause in ledger.pauses.standing():
        yield Finding("warning", "brakes", pause.reason, f"run `{lifting_command(pause)}`")
    for budget in ledger.limits.breakers():
        remedy = f"read `deadhead audit`, then run `{resume_command(budget)}`"
        yield Finding("warning", "brakes", f"the {budget} budget is spent", remedy)
    counts = ledger.jobs.counts()
    for state in (State.PARKED, State.STUCK):
        if counts[state]:
            yield Finding("warning", "jobs", f"{counts[state]:,} {state}", "see why with `deadhead jobs`")
    refused = sum(count for tally, count in ledger.objects.counts().items() if tally.state is ObjectState.REFUSED)
    if refused:
        yield Finding("warning", "objects", f"{refused:,} refused", "see why with `deadhead objects --state refused`")
