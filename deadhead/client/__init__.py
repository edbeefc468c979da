"""Enqueues work and operates Deadhead from Python. It needs Redis alone: no policy, kubeconfig or Celery."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, Self

from deadhead.base.errors import InvalidInput, Transient
from deadhead.base.settings import Settings
from deadhead.base.times import parse_duration
from deadhead.client.submission import Sender, Submission
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Filter
from deadhead.ledger.migrations import open_for_a_command
from deadhead.ledger.results import Status
from deadhead.operations import approvals, holds, jobs, objects, via_worker
from deadhead.operations.clusters import known_clusters
from deadhead.operations.report import By, in_json, report
from deadhead.operations.restore import restoration
from deadhead.operations.subjects import Subject
from deadhead.operations.waiting import status_of, wait_until_settled
from deadhead.schema.fields import Strict, validate
from deadhead.schema.results import Result


class _Identity(Strict):
    sender: Sender


class _Grouping(Strict):
    by: By


class JobHandle:
    """Follows one event. Keep its `id` to get another handle later, from `Client.job`."""

    def __init__(self, ledger: Ledger, id: str, sender: str) -> None:
        self.id = id
        self._ledger, self._sender = ledger, sender

    def __repr__(self) -> str:
        return f"JobHandle({self.id!r})"

    def status(self) -> Status:
        """Where the work stands now. Raises InvalidInput if Redis does not know the id."""
        if not (status := status_of(self._ledger, self.id)):
            raise InvalidInput(f"no job is known by the id {self.id!r:.80}: results are kept for a day")
        return status

    def wait(self, timeout: float = 300) -> Status:
        """The status, once only time or a person can change it. TimeoutError leaves the job as it is.

        It waits through a restart of Redis, and for a Celery task's id to become known.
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
        """Stops the job before its next write. False if it had ended already."""
        if jobs.stop(self._ledger, self._sender, self.id):
            return True
        self.status()  # An unknown id must not pass for an ended job.
        return False


class Client:
    """A connection to Deadhead's Redis, which threads may share. Raises Transient when Redis cannot be used."""

    def __init__(self, redis_url: str | None = None, *, sender: str = "python") -> None:
        """`redis_url` defaults to DEADHEAD_REDIS_URL. `sender` is the name that the audit log shows."""
        self._sender = validate(_Identity, {"sender": sender}, "Client").sender
        self._ledger = open_for_a_command(Settings().required_redis_url() if redis_url is None else redis_url)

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
        """Enqueues an action, or a whole event in its JSON form. Raises InvalidInput if it is malformed."""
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
        return self.job(Submission.read(event).send(self._ledger, self._sender))

    def job(self, id: str) -> JobHandle:
        """A handle for the id that any way of enqueueing has answered with, or for one from `jobs`."""
        return JobHandle(self._ledger, id, self._sender)

    def jobs(self, *states: str, cluster: str | None = None) -> Iterator[dict[str, Any]]:
        """As in `deadhead jobs -o json`, read as they are asked for. By default, all that have not ended."""
        return jobs.listed(self._ledger, jobs.parse_states(states), cluster)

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
        """As in `deadhead objects -o json`, read as they are asked for. A time may be a duration from now."""
        times = (objects.parse_moment(self._ledger, text) for text in (due_after, due_before))
        query = objects.Query(objects.parse_states(states), cluster, namespace, kind, owner, rule, *times)
        return (objects.entry_of(record).model_dump(mode="json") for record in objects.records(self._ledger, query))

    def retry(self, id: str, reason: str = "") -> None:
        """Starts a job again now, with fresh attempts."""
        jobs.retry(self._ledger, self._sender, id, reason)

    def cancel(self, id: str, reason: str = "") -> None:
        """Stops a job before its next write."""
        jobs.cancel(self._ledger, self._sender, id, reason)

    def clusters(self) -> list[dict[str, str]]:
        """The fleet, as the workers and watchers last saw it."""
        return [asdict(each) for each in known_clusters(self._ledger, self._ledger.policies.in_force())]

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
        """As `deadhead report -o json` prints it."""
        wanted = Filter(cluster=cluster, namespace=namespace, owner=owner, rule=rule)
        now, grouping = self._ledger.store.now(), validate(_Grouping, {"by": by}, "report").by
        start, end = now - parse_duration(since), now + parse_duration(upcoming)
        rows = report(self._ledger, self._ledger.policies.in_force(), start, end, wanted)
        return in_json(rows, grouping, start, end, 0)

    def approvals(self) -> list[Result]:
        """What waits for approval."""
        return [*approvals.awaiting_approval(self._ledger)]

    def explain(
        self, kind: str, name: str, *, namespace: str | None = None, cluster: str | None = None
    ) -> dict[str, Any]:
        """As `deadhead explain -o json` prints it. It waits for a worker to look."""
        subject, policy = Subject(kind, name, namespace, cluster), self._ledger.policies.in_force()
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
        """Has a worker keep the object for `duration` from now, such as "3d", or `until` a time. It voids an approval.

        With `cancel`, the worker takes the object's postponement back.
        """
        subject, policy = Subject(kind, name, namespace, cluster, uid, version), self._ledger.policies.in_force()
        event = via_worker.postponement(
            self._ledger, policy, subject, via_worker.Delay(duration, until, cancel, reason)
        )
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
        """Lets a deletion go on, and lifts a rejection. Give the `uid` and the `version` that were shown."""
        return approvals.approve(
            self._ledger, self._sender, [Subject(kind, name, namespace, cluster, uid, version)], reason
        )[0]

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
        """Keeps an object that waits to be deleted, until someone approves."""
        return approvals.reject(
            self._ledger, self._sender, [Subject(kind, name, namespace, cluster, uid, version)], reason
        )[0]

    def restore(self, kind: str, name: str, *, namespace: str | None = None, cluster: str | None = None) -> JobHandle:
        """Has a worker make a deleted object again from its backup."""
        event = restoration(self._ledger, Subject(kind, name, namespace, cluster))
        return self.job(self._ledger.send(event, self._sender))

    def pause(self, *, cluster: str | None = None, duration: str | None = None, reason: str = "") -> None:
        """Holds every write, on one cluster or on all, until this very pause is lifted."""
        holds.require_known(self._ledger, self._ledger.policies.in_force(), cluster)
        until = holds.ending(self._ledger, None if duration is None else parse_duration(duration), None)
        holds.pause_replicated(self._ledger, self._sender, cluster, reason, until)

    def resume(
        self,
        *,
        cluster: str | None = None,
        budget: str | None = None,
        only_global: bool = False,
        version: int | None = None,
        every_pause: bool = False,
    ) -> None:
        """Lifts this sender's pause, or clears a tripped budget. `version` names one pause or trip."""
        holds.resume(self._ledger, self._sender, holds.Lifting(cluster, budget, only_global, version, every_pause))

    def close(self) -> None:
        self._ledger.store.redis.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
