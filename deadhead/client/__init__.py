"""Enqueues work from Python. It needs Redis alone: no policy, no kubeconfig and no Celery."""

import time
from collections.abc import Mapping
from typing import Any, Self

from deadhead.base.errors import InvalidInput, Transient
from deadhead.base.settings import Settings
from deadhead.client.submission import Sender, Submission
from deadhead.ledger import Ledger
from deadhead.ledger.results import Status
from deadhead.schema.fields import Strict, validate


class _Identity(Strict):
    sender: Sender


class JobHandle:
    """Follows one event. Keep its `id` to get another handle later, from `Client.job`."""

    def __init__(self, ledger: Ledger, id: str, sender: str) -> None:
        self.id = id
        self._ledger, self._sender = ledger, sender

    def __repr__(self) -> str:
        return f"JobHandle({self.id!r})"

    def status(self) -> Status:
        """Where the work stands now. Raises InvalidInput if Redis does not know the id."""
        if not (status := self._ledger.status(self.id)):
            raise InvalidInput(f"no job is known by the id {self.id!r:.80}: results are kept for a day")
        return status

    def wait(self, timeout: float = 300) -> Status:
        """The status, once only time or a person can change it. TimeoutError leaves the job as it is.

        It waits through a restart of Redis, and for a Celery task's id to become known.
        """
        deadline, pause = time.monotonic() + timeout, 0.01
        while True:
            try:
                status = self._ledger.status(self.id, brief=True)
                if status and status.settled and (status := self.status()).settled:
                    return status
                standing = f"is still {status.state}" if status else "is unknown"
            except Transient as error:
                standing = f"cannot be read ({error})"
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"after {timeout:g} s, job {self.id} {standing}")
            time.sleep(min(pause := min(pause * 1.2, 0.25), left))

    def cancel(self) -> bool:
        """Stops the job before its next write. False if it had ended already."""
        if self._ledger.cancel(self.id, self._sender):
            return True
        self.status()  # An unknown id must not pass for an ended job.
        return False


class Client:
    """A connection to Deadhead's Redis, which threads may share. Raises Transient when Redis cannot be used."""

    def __init__(self, redis_url: str | None = None, *, sender: str = "python") -> None:
        """`redis_url` defaults to DEADHEAD_REDIS_URL. `sender` is the name that the audit log shows."""
        self._sender = validate(_Identity, {"sender": sender}, "Client").sender
        self._ledger = Ledger.open(Settings().required_redis_url() if redis_url is None else redis_url)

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
        """A handle for the id that any way of enqueueing has answered with."""
        return JobHandle(self._ledger, id, self._sender)

    def close(self) -> None:
        self._ledger.store.redis.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
