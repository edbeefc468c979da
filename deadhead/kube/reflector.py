"""Lists one resource, watches it from that list's version, and keeps doing so through every failure.

The API server stamps a list with a version. A watch from that version delivers each later change, and each change or
bookmark carries a newer version. The server ends a watch after a few seconds or minutes, and the reflector opens the
next one from the last version that it has handled. A list costs the server far more than a watch, so what follows a
failure depends on the failure:

- After a 429, the reflector waits for as long as `Retry-After` says, and resumes the watch. It never lists for that.
- If a connection is cut after it has been open for a while, the watch resumes at once. Proxies cut idle connections.
- After a 410, the server has forgotten the version, so the reflector lists again.
- After any other failure it backs off, and then resumes or lists again, as the subclass chooses. If the cluster gave
  no answer, it first waits for the one probe that all reflectors of that connection share.

The reflector stores no objects. A subclass keeps what it needs of them, and decides when a new list is worth its cost.
"""

import asyncio
import math
import random
import time
from abc import ABC, abstractmethod

from deadhead.base.errors import DeadheadError, Expired, NoAnswer, Permanent, Transient
from deadhead.kube.async_cluster import FIRST_BACKOFF, LONGEST_BACKOFF, AsyncCluster
from deadhead.kube.objects import Obj, Resource

IDLE_CUT_AFTER = 20
"""A watch that is cut after this many seconds counts as cut by a proxy, and not as failed."""


class BaseReflector(ABC):
    """The list-and-watch loop. The watcher and cluster discovery each subclass it, and run `run` as a task."""

    longest_backoff_if_forbidden: float = 300
    """The longest wait in seconds after a 403, which lasts until a person changes a role."""

    def __init__(
        self,
        cluster: AsyncCluster,
        resource: Resource,
        namespace: str | None,
        selector: str | None,
        metadata_only: bool = False,
    ) -> None:
        self.name = f"{cluster.name}/{resource}"
        self._cluster = cluster
        self._resource = resource
        self._namespace = namespace
        self._selector = selector
        self._metadata_only = metadata_only
        self._version = ""
        """The version from which the next watch starts. It is empty if the last list gave none."""
        self._is_catching_up = False
        """While a subclass sets this, watches are short, and `_synced` is called only when one has ended in order.

        A resumed watch does not say when it has delivered all that was missed. Only its end shows that.
        """

    @abstractmethod
    async def _relist(self) -> None:
        """List the objects, replace what is known of them, and set `_version`."""

    @abstractmethod
    async def _follow(self) -> None:
        """Call `_watch_until`, or sleep where no watch is possible. Return when it is time for a new list."""

    @abstractmethod
    async def _notice(self, obj: Obj, deleted: bool) -> None:
        """Handle one change. If this raises and the watch resumes, the change is delivered again."""

    @abstractmethod
    def _synced(self) -> None:
        """Record that the watch works. This is called when a watch opens, delivers changes or ends in order."""

    @abstractmethod
    def _report(self, error: Exception, resumes: bool) -> None:
        """Record and log a failure. Unless the watch `resumes`, a list follows, which misses what came and went."""

    @abstractmethod
    def _resumes_after(self, error: DeadheadError) -> bool:
        """Tell whether a watch that has failed in this way goes on from its last version, without a list."""

    async def run(self) -> None:
        """List and watch until the task is cancelled."""
        backoff = FIRST_BACKOFF
        listed = False
        while True:
            began = time.monotonic()
            try:
                if not listed:
                    await self._relist()
                    listed = True
                await self._follow()
                listed = False
                continue
            except Exception as error:
                failure = error

            listed = listed and self._may_resume_after(failure)
            self._report(failure, resumes=listed)

            # A failure after a long time without one is a new problem, so the backoff starts afresh.
            if time.monotonic() - began > LONGEST_BACKOFF:
                backoff = FIRST_BACKOFF
            else:
                longest = self.longest_backoff_if_forbidden if is_forbidden(failure) else LONGEST_BACKOFF
                backoff = min(2 * backoff, longest)
            retry_after = failure.retry_after if isinstance(failure, Transient) else 0
            await asyncio.sleep(max(retry_after, backoff * random.uniform(0.5, 1)))
            if isinstance(failure, NoAnswer):
                await self._cluster.wait_until_reachable()

    async def _watch_until(self, end: float, renew_after: float) -> None:
        """Keep a watch open until `end`, by the monotonic clock. Each request lasts at most `renew_after` seconds."""
        while (opened := time.monotonic()) < end:
            seconds = 1 if self._is_catching_up else max(1, int(min(renew_after, math.ceil(end - opened))))
            try:
                await self._cluster.watch(
                    self._resource,
                    self._namespace,
                    self._version,
                    self._on_changes,
                    seconds=seconds,
                    selector=self._selector,
                    metadata_only=self._metadata_only,
                )
            except NoAnswer as error:
                was_cut_while_idle = not error.timed_out and time.monotonic() - opened >= IDLE_CUT_AFTER
                if not was_cut_while_idle:
                    raise
            except Transient as error:
                if error.status != 429:
                    raise
                self._report(error, resumes=True)
                await asyncio.sleep(error.retry_after or random.uniform(1, 2))
            else:
                self._synced()
                # A server that ends every watch at once must not be asked in a tight loop.
                await asyncio.sleep(opened + FIRST_BACKOFF - time.monotonic())

    async def _on_changes(self, changes: list[tuple[str, Obj]]) -> None:
        if not self._is_catching_up:
            self._synced()
        for event_type, obj in changes:
            if event_type != "BOOKMARK":
                await self._notice(obj, deleted=event_type == "DELETED")
            # The version moves only after the change is handled, so that a resumed watch repeats a change that failed.
            self._version = obj["metadata"].get("resourceVersion") or self._version

    def _may_resume_after(self, failure: Exception) -> bool:
        if isinstance(failure, Expired) or not isinstance(failure, DeadheadError):
            return False
        return bool(self._version) and self._resumes_after(failure)


def is_forbidden(error: Exception) -> bool:
    return isinstance(error, Permanent) and error.status == 403
