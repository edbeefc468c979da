"""Enqueues work and operates Deadhead from Python. It needs Redis alone: no policy, kubeconfig or Celery.

    with Client(sender="ci") as client:
        status = client.submit("pods.collect", namespace="apps").wait()

`Client` has no logic of its own. It sends events through `submission`, and calls `deadhead.operations` for the rest,
as the commands and the HTTP API do. Whatever needs a cluster is done by a worker.
"""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, Self

from deadhead.base.errors import InvalidInput, Transient
from deadhead.base.settings import Settings
from deadhead.base.times import parse_duration
from deadhead.client.submission import Sender, Submission
from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditFilter
from deadhead.ledger.migrations import open_for_a_command
from deadhead.ledger.results import Status
from deadhead.operations import approvals, holds, jobs, objects, via_worker
from deadhead.operations.clusters import known_clusters
from deadhead.operations.report import By, report, report_json
from deadhead.operations.restore import restore_event
from deadhead.operations.subjects import Subject
from deadhead.operations.waiting import status_of, wait_until_settled
from deadhead.schema.fields import Strict, validate
from deadhead.schema.results import Result


class _SenderArgument(Strict):
    """Checks the argument `sender`, so that its error reads like that of any other field."""

    sender: Sender


class _ByArgument(Strict):
    """Checks the argument `by` in the same way."""

    by: By


class JobHandle:
    """Follows one event. `Client.submit` returns a handle. Keep its `id` to get another later, from `Client.job`."""

    def __init__(self, ledger: Ledger, id: str, sender: str) -> None:
        self.id = id
        self._ledger = ledger
        self._sender = sender

    def __repr__(self) -> str:
        return f"JobHandle({self.id!r})"

    def status(self) -> Status:
        """Return where the work stands now. Raises InvalidInput if Redis does not know the id."""
        status = status_of(self._ledger, self.id)
        if not status:
            raise InvalidInput(f"no job is known by the id {self.id!r:.80}: results are kept for a day")
        return status

    def wait(self, timeout: float = 300) -> Status:
        """Wait until only time or a person can change the status, and return it.

        Raises TimeoutError after `timeout` seconds, and leaves the job as it is. The wait lasts through a restart of
        Redis, and allows for the id of a Celery task that no worker has received yet.
        """
        try:
            status = wait_until_settled(self._ledger, [self.id], timeout, until_known=True)[self.id]
        except Transient as error:
            raise TimeoutError(f"after {timeout:g} s, job {self.id} cannot be read ({error})") from None
        if not (status and status.settled):
            standing = f"is still {status.state}" if status else "is unknown"
            raise TimeoutError(f"after {timeout:g} s, job {self.id} {standing}")
        return status

    def cancel(self) -> bool:
        """Stop the job before its next write. Return False if the job had ended already."""
        if jobs.stop(self._ledger, self._sender, self.id):
            return True
        self.status()  # This raises an error for an unknown id, which must not pass for an ended job.
        return False


class Client:
    """A connection to Deadhead's Redis, which threads may share. Raises Transient when Redis cannot be used."""

    def __init__(self, redis_url: str | None = None, *, sender: str = "python") -> None:
        """Connect. `redis_url` defaults to DEADHEAD_REDIS_URL. `sender` is the name that the audit log shows."""
        self._sender = validate(_SenderArgument, {"sender": sender}, "Client").sender
        if redis_url is None:
            redis_url = Settings().required_redis_url()
        self._ledger = open_for_a_command(redis_url)

    def submit(
        self,
        action: str | Mapping[str, Any],
        *,
        cluster: str | None = None,
        namespace: str | None = None,
        name: str | None = None,
        uid: str | None = None,
        params: Mapping[str, Any] | None = None,
        manifests: list[dict[str, Any]] | None = None,
        dry_run: bool | None = None,
        idempotency_key: str | None = None,
    ) -> JobHandle:
        """Enqueue an action, or a whole event in its JSON form. Raises InvalidInput if the event is malformed.

        A keyword argument replaces that field of a whole event.
        """
        fields = {
            "cluster": cluster,
            "namespace": namespace,
            "name": name,
            "uid": uid,
            "params": dict(params) if isinstance(params, Mapping) else params,
            "manifests": manifests,
            "dryRun": dry_run,
            "idempotencyKey": idempotency_key,
        }
        event = dict(action) if isinstance(action, Mapping) else {"action": action}
        event |= {key: value for key, value in fields.items() if value is not None}
        event_id = Submission.read(event).send(self._ledger, self._sender)
        return self.job(event_id)

    def job(self, id: str) -> JobHandle:
        """Return a handle for the id that any way of enqueueing has answered with, or for an id from `jobs`."""
        return JobHandle(self._ledger, id, self._sender)

    def jobs(self, *states: str, cluster: str | None = None) -> Iterator[dict[str, Any]]:
        """List the jobs in these states, or else all that have not ended.

        Each is as in `deadhead jobs -o json`. They are read from Redis as they are asked for.
        """
        return jobs.iter_jobs(self._ledger, jobs.parse_states(states), cluster)

    def objects(
        self,
        *states: str,
        cluster: str | None = None,
        namespace: str | None = None,
        kind: str | None = None,
        owner: str | None = None,
        rule: str | None = None,
        due_after: str | None = None,
        due_before: str | None = None,
    ) -> Iterator[dict[str, Any]]:
        """List the objects that a policy has plans for. `due_after` and `due_before` may be durations from now.

        Each is as in `deadhead objects -o json`. They are read from Redis as they are asked for.
        """
        wanted_states = objects.parse_states(states)
        earliest = objects.parse_moment(self._ledger, due_after)
        latest = objects.parse_moment(self._ledger, due_before)
        query = objects.Query(wanted_states, cluster, namespace, kind, owner, rule, earliest, latest)
        prices = self._ledger.policies.prices()
        records = objects.records(self._ledger, query)
        return (objects.entry_of(record, prices).model_dump(mode="json") for record in records)

    def retry(self, id: str, reason: str = "") -> None:
        """Start a job again now, with fresh attempts."""
        jobs.retry(self._ledger, self._sender, id, reason)

    def cancel(self, id: str, reason: str = "") -> None:
        """Stop a job before its next write."""
        jobs.cancel(self._ledger, self._sender, id, reason)

    def clusters(self) -> list[dict[str, str]]:
        """Return the fleet, as the workers and watchers last saw it."""
        policy = self._ledger.policies.in_force()
        return [asdict(cluster) for cluster in known_clusters(self._ledger, policy)]

    def report(
        self,
        *,
        since: str = "1d",
        upcoming: str = "7d",
        by: str = "cluster",
        cluster: str | None = None,
        namespace: str | None = None,
        owner: str | None = None,
        rule: str | None = None,
    ) -> dict[str, Any]:
        """Return what was deleted and what is about to be, as `deadhead report -o json` prints it.

        If the archive cannot be read, the report has what Redis has, and says so under `errors`.
        """
        wanted = AuditFilter(cluster=cluster, namespace=namespace, owner=owner, rule=rule)
        now = self._ledger.store.now()
        grouping = validate(_ByArgument, {"by": by}, "report").by
        start = now - parse_duration(since)
        end = now + parse_duration(upcoming)
        errors: list[str] = []
        rows = report(self._ledger, self._ledger.policies.in_force(), start, end, wanted, archive_errors=errors)
        return report_json(rows, grouping, start, end, 0, errors, self._ledger.policies.prices())

    def approvals(self) -> list[Result]:
        """Return the deletions that wait for approval."""
        return list(approvals.awaiting_approval(self._ledger))

    def explain(
        self, kind: str, name: str, *, namespace: str | None = None, cluster: str | None = None
    ) -> dict[str, Any]:
        """Wait for a worker to judge an object, and return the answer as `deadhead explain -o json` prints it."""
        subject = Subject(kind, name, namespace, cluster)
        policy = self._ledger.policies.in_force()
        return via_worker.explanation(self._ledger, policy, self._sender, subject)

    def postpone(
        self,
        kind: str,
        name: str,
        duration: str | None = None,
        *,
        until: str | None = None,
        cancel: bool = False,
        namespace: str | None = None,
        cluster: str | None = None,
        uid: str | None = None,
        version: int | None = None,
        reason: str = "",
    ) -> JobHandle:
        """Have a worker keep the object for `duration` from now, such as "3d", or `until` a time.

        That voids an approval of the object's deletion. With `cancel`, the worker takes the object's postponement back.
        """
        subject = Subject(kind, name, namespace, cluster, uid, version)
        policy = self._ledger.policies.in_force()
        delay = via_worker.Delay(duration, until, cancel, reason)
        event = via_worker.postponement_event(self._ledger, policy, subject, delay)
        return self.job(self._ledger.send(event, self._sender))

    def approve(
        self,
        kind: str,
        name: str,
        *,
        namespace: str | None = None,
        cluster: str | None = None,
        uid: str | None = None,
        version: int | None = None,
        reason: str = "",
    ) -> Result:
        """Let a deletion go on, and lift a rejection.

        Give the `uid` and the `version` that were shown, so that the approval is refused if either has changed since.
        """
        subject = Subject(kind, name, namespace, cluster, uid, version)
        results = approvals.approve(self._ledger, self._sender, [subject], reason)
        return results[0]

    def reject(
        self,
        kind: str,
        name: str,
        reason: str,
        *,
        namespace: str | None = None,
        cluster: str | None = None,
        uid: str | None = None,
        version: int | None = None,
    ) -> Result:
        """Keep an object that waits to be deleted, until someone approves its deletion."""
        subject = Subject(kind, name, namespace, cluster, uid, version)
        results = approvals.reject(self._ledger, self._sender, [subject], reason)
        return results[0]

    def restore(
        self, kind: str, name: str, *, namespace: str | None = None, cluster: str | None = None, dry_run: bool = False
    ) -> JobHandle:
        """Have a worker recreate a deleted object, and what went along with it. The results list failures first."""
        event = restore_event(self._ledger, Subject(kind, name, namespace, cluster))
        event = event.model_copy(update={"dry_run": dry_run})
        return self.job(self._ledger.send(event, self._sender))

    def pause(self, *, cluster: str | None = None, duration: str | None = None, reason: str = "") -> None:
        """Hold every write, on one cluster or on all, until this pause is lifted or its `duration` is over."""
        holds.require_known_cluster(self._ledger, self._ledger.policies.in_force(), cluster)
        seconds = None if duration is None else parse_duration(duration)
        until = holds.pause_end_time(self._ledger, seconds, None)
        holds.pause_replicated(self._ledger, self._sender, cluster, reason, until)

    def resume(
        self,
        *,
        cluster: str | None = None,
        budget: str | None = None,
        only_global: bool = False,
        version: int | None = None,
        every_pause: bool = False,
        owner: str | None = None,
    ) -> None:
        """Lift this sender's pause, or clear the breaker of a `budget`. `version` names one pause or one trip."""
        lifting = holds.ResumeOptions(cluster, budget, only_global, version, every_pause, owner)
        holds.resume(self._ledger, self._sender, lifting)

    def close(self) -> None:
        """Close the connections to Redis. Jobs that were submitted go on."""
        self._ledger.store.redis.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
