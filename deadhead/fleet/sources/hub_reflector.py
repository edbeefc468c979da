"""Follows the objects on a hub that stand for a source's clusters.

One watch covers all of the source's namespaces. If there are several, that takes the right to watch across the whole
hub. Where the hub forbids the watch, the namespaces are listed every few seconds instead.

Workers have no event loop, so each source runs its reflector on a loop of its own, in its follower's thread.
"""

import asyncio
import threading
import time
from typing import TYPE_CHECKING

from deadhead.base.errors import DeadheadError, Expired, NoAnswer, Permanent
from deadhead.base.times import HOUR, MINUTE
from deadhead.fleet.sources import Listener, Member
from deadhead.kube.async_cluster import LONGEST_BACKOFF, AsyncCluster
from deadhead.kube.objects import Obj
from deadhead.kube.reflector import BaseReflector, is_forbidden

if TYPE_CHECKING:
    from deadhead.fleet.sources.objects import ObjectLister

RENEW_AFTER = 7
"""Seconds after which a watch is renewed. A hub that has fallen silent is noticed a third of that later.

Together that is under the ten seconds for which evidence is good, and a cluster's labels are evidence.
"""
RELIST_AFTER = HOUR
"""Seconds between two lists. A watch that resumes on a hub which was restored from a backup can miss changes."""
POLL = 3
"""Seconds between two lists of a source that may not be watched."""
POLL_FOR = 5 * MINUTE
"""Seconds for which a source is polled before a forbidden watch is tried again."""
_STOP_NOTICED_WITHIN = 1
"""Seconds between two checks of the stop signal, which is a thread's event and so cannot be awaited."""


def follow_hub(lister: "ObjectLister", listener: Listener, stopping: threading.Event) -> None:
    """Tell the listener of the source's members and failures until `stopping` is set."""

    async def follow() -> None:
        connection = lister.hub.async_client()
        task = asyncio.create_task(HubReflector(connection, lister, listener).run())
        while not stopping.is_set():
            await asyncio.sleep(_STOP_NOTICED_WITHIN)
        task.cancel()
        await asyncio.wait([task])
        await connection.close()

    asyncio.run(follow())


class HubReflector(BaseReflector):
    """Turns a hub's objects into members. `follow_hub` makes one for each source."""

    # A source has one watch, and its clusters should join within seconds of a role being granted.
    longest_backoff_if_forbidden = LONGEST_BACKOFF

    def __init__(self, hub: AsyncCluster, lister: "ObjectLister", listener: Listener) -> None:
        namespaces = lister.namespaces_to_list
        watched_namespace = namespaces[0] if len(namespaces) == 1 else None
        super().__init__(hub, lister.resource, watched_namespace, lister.selector)
        self._lister = lister
        self._listener = listener
        self._members: dict[str, Member] = {}
        self._poll_until = 0.0

    async def _relist(self) -> None:
        # Several lists have no version in common, so the watch starts from one that is older than them all.
        is_one_list = len(self._lister.namespaces_to_list) == 1
        version = "" if is_one_list else await self._version_of_all_namespaces()

        members: dict[str, Member] = {}
        for namespace in self._lister.namespaces_to_list:
            pages = self._cluster.pages(self._resource, namespace, self._selector, metadata_only=False)
            async for list_version, page in pages:
                members |= self._lister.members_among(page)
                if is_one_list:
                    version = list_version

        # Nothing changes until every page has arrived.
        self._version = version
        self._members = members
        self._synced()

    async def _version_of_all_namespaces(self) -> str:
        """Return the version to watch from, or an empty string if the source has to be polled."""
        if self._is_polling():
            return ""
        try:
            return await self._cluster.version(self._resource, None)
        except Permanent as error:
            self._poll_if_forbidden(error)
            return ""

    async def _follow(self) -> None:
        if self._version and not self._is_polling():
            try:
                await self._watch_until(time.monotonic() + RELIST_AFTER, RENEW_AFTER)
                return
            except Permanent as error:
                self._poll_if_forbidden(error)
        await asyncio.sleep(POLL)

    def _is_polling(self) -> bool:
        return time.monotonic() < self._poll_until

    def _poll_if_forbidden(self, error: Permanent) -> None:
        """Start to poll after a 403, and raise any other error."""
        if not is_forbidden(error):
            raise error
        self._poll_until = time.monotonic() + POLL_FOR

    async def _on_changes(self, changes: list[tuple[str, Obj]]) -> None:
        await super()._on_changes(changes)
        # The listener hears once of changes that arrive together, since the snapshot is rebuilt each time.
        if not self._is_catching_up:
            self._synced()

    async def _notice(self, obj: Obj, deleted: bool) -> None:
        current = {} if deleted else self._lister.members_among([obj])
        self._members.pop(self._lister.name_of(obj), None)
        self._members |= current

    def _synced(self) -> None:
        self._is_catching_up = False
        self._listener.on_members(dict(self._members))

    def _report(self, error: Exception, resumes: bool) -> None:
        # An expired version is routine, and the next list mends it.
        if not isinstance(error, Expired):
            self._listener.on_failure(error)
            # Work that goes by labels is held now. It must not go on by the labels from before the failure.
            self._is_catching_up = True

    def _resumes_after(self, error: DeadheadError) -> bool:
        """Resume only after a time-out. A hub that has refused or dropped the connection may have been replaced."""
        return isinstance(error, NoAnswer) and error.timed_out
