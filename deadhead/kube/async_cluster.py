"""Lists and watches one cluster from an event loop.

A process that watches hundreds of resources on each of many clusters cannot afford a thread or a connection for each
watch. Here a watch is a coroutine, and all watches of a cluster share one connection if the server speaks HTTP/2.
Anything that blocks, such as a login or a turn booked in Redis, is run on a thread.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

from deadhead.base.errors import DeadheadError, Gone, NoAnswer, NotServed, Permanent, Transient
from deadhead.base.http import Response, TooLarge, Unreachable
from deadhead.base.http.multiplexer import Consumer, Multiplexer
from deadhead.kube.credentials import Login
from deadhead.kube.discovery import AGGREGATED, CORE, GROUPS, READYZ, Discovery, discover, readiness_check
from deadhead.kube.identity import SYSTEM_NAMESPACE_PATH, fingerprint_of
from deadhead.kube.objects import Obj, Resource, dig
from deadhead.kube.paging import PageLimit
from deadhead.kube.queries import (
    METADATA_LIST,
    PAGE_SIZE,
    PROBE_TIMEOUT,
    checked_page,
    list_version,
    not_served,
    parse_watch_event,
    throttle_delay_or_raise,
    watch_query,
    with_type,
)
from deadhead.kube.transport import JSON, METADATA, READ_TIMEOUT, Query, Transport

MAX_CONCURRENT_READS = 8
"""The most pages of lists and other documents that are read at once, so that a start does not flood the cluster."""
FIRST_BACKOFF = 0.25
LONGEST_BACKOFF = 10
"""The wait after a failed probe, list or watch doubles from FIRST_BACKOFF up to this many seconds."""
LEAST_GRACE = 1
LONGEST_GRACE = 5
"""A watch counts as broken if it outlasts its duration by a third, but within these two bounds in seconds."""
MAX_LINE_BYTES = 64 * 2**20
"""The longest watch event. A server that never sends a newline must not fill the memory."""


class AsyncCluster:
    """The read-only client of one cluster for an event loop. `Cluster.async_client` makes it, for reflectors."""

    def __init__(self, transport: Transport) -> None:
        self.name = transport.name
        self._transport = transport
        self._multiplexer = Multiplexer()
        self._login_lock = asyncio.Lock()
        self._read_slots = asyncio.Semaphore(MAX_CONCURRENT_READS)
        self._probe: asyncio.Task[None] | None = None

    async def pages(
        self, resource: Resource, namespace: str | None, selector: str | None, metadata_only: bool
    ) -> AsyncIterator[tuple[str, list[Obj]]]:
        """Yield the list's resourceVersion and the objects of each page. Raise Expired if the list must start again."""
        limit = PageLimit(PAGE_SIZE)
        continue_token = None
        while True:
            query = {"labelSelector": selector, "continue": continue_token}
            page = await self._read_page(resource, namespace, query, limit, metadata_only)
            yield list_version(page), [with_type(obj, resource) for obj in page["items"] or ()]
            continue_token = dig(page, "metadata", "continue")
            if not continue_token:
                return

    async def version(self, resource: Resource, namespace: str | None) -> str:
        """Return the resourceVersion from which a watch sees every later change, or "" if the API has none."""
        page = await self._read_page(resource, namespace, {}, PageLimit(1), metadata_only=True)
        return list_version(page)

    async def watch(
        self,
        resource: Resource,
        namespace: str | None,
        since: str,
        on_changes: Callable[[list[tuple[str, Obj]]], Awaitable[None]],
        *,
        seconds: int,
        selector: str | None,
        metadata_only: bool,
    ) -> None:
        """Watch from the resourceVersion `since`, until the server ends the watch after `seconds`.

        `on_changes` gets the type and the object of the watch events that have arrived together. It is first called,
        perhaps with an empty list, as soon as the watch has opened.
        """
        transport = self._transport
        partial_line = b""

        async def consume(chunk: bytes) -> None:
            nonlocal partial_line
            *lines, partial_line = (partial_line + chunk).split(b"\n")
            if len(partial_line) > MAX_LINE_BYTES:
                raise Transient(f"cluster {self.name} sent a line of over {MAX_LINE_BYTES // 2**20} MiB")
            changes = [parse_watch_event(transport.parse(line), resource, transport) for line in lines if line.strip()]
            await on_changes(changes)

        query = watch_query(since, selector, seconds)
        accept = METADATA if metadata_only else JSON
        grace = max(LEAST_GRACE, min(seconds / 3, LONGEST_GRACE))
        await self._get(resource.path(namespace), query, accept, seconds + grace, consume)

    async def discovery(self) -> Discovery:
        """Ask which resources the cluster serves. Raise Transient while its API server is starting."""
        core = await self._read(CORE, accept=AGGREGATED)
        with readiness_check(self.name):
            await self._get(READYZ, query=None, accept=JSON, timeout=READ_TIMEOUT)
        groups = await self._read(GROUPS, accept=AGGREGATED)

        def read_group(path: str) -> Obj:
            self._transport.wait_for_turn()
            return self._transport.request("GET", path)

        # A server without aggregated discovery needs a blocking request for each group, so this runs on a thread.
        return await asyncio.to_thread(discover, {CORE: core, GROUPS: groups}, read_group)

    async def fingerprint(self) -> str:
        """Ask the cluster for its fingerprint, as `Cluster.fingerprint` does."""
        try:
            system_namespace = await self._read(SYSTEM_NAMESPACE_PATH)
        except (Permanent, Gone):
            system_namespace = None
        return fingerprint_of(await self._login(), system_namespace)

    async def wait_until_reachable(self) -> None:
        """Wait until the cluster answers again. All callers share one probe, however many watches have failed."""
        if not self._probe or self._probe.done():
            self._probe = asyncio.create_task(self._probe_until_answered())
        # A caller that is cancelled must not cancel the probe for the others.
        await asyncio.shield(self._probe)

    async def close(self) -> None:
        if self._probe:
            self._probe.cancel()
        await self._multiplexer.close()

    async def _probe_until_answered(self) -> None:
        backoff = FIRST_BACKOFF
        while True:
            try:
                await self._get("/version", query=None, accept=JSON, timeout=PROBE_TIMEOUT)
                return
            except NoAnswer as error:
                if error.timed_out:
                    # The connection may be dead, and HTTP/2 would go on using it.
                    old_multiplexer = self._multiplexer
                    self._multiplexer = Multiplexer()
                    await old_multiplexer.close()
            except DeadheadError:
                return  # A refusal is an answer too, and each reflector reports its own.
            await asyncio.sleep(backoff * random.uniform(0.5, 1))
            backoff = min(2 * backoff, LONGEST_BACKOFF)

    async def _read_page(
        self, resource: Resource, namespace: str | None, query: Query, limit: PageLimit, metadata_only: bool
    ) -> Obj:
        """Read one page of a list, and ask again if the reply is too large or the server throttles the request."""
        accept = METADATA_LIST if metadata_only else JSON
        waited = 0.0
        while True:
            try:
                async with self._read_slots:
                    response = await self._get(
                        resource.path(namespace),
                        limit.applied_to(query),
                        accept,
                        READ_TIMEOUT,
                        max_bytes=limit.max_bytes,
                    )
                page = checked_page(self._transport.parse(response.body), self.name, resource)
                limit.note_page(len(page["items"] or ()), len(response.body))
                return page
            except TooLarge as error:
                limit.note_overflow(error)
            except (NotServed, Gone):
                raise not_served(self.name, resource) from None
            except Transient as error:
                delay = throttle_delay_or_raise(error, waited)
                await asyncio.sleep(delay)
                waited += delay

    async def _read(self, path: str, accept: str = JSON) -> Obj:
        async with self._read_slots:
            response = await self._get(path, None, accept, READ_TIMEOUT)
            return self._transport.parse(response.body)

    async def _get(
        self,
        path: str,
        query: Query | None,
        accept: str,
        timeout: float,
        consume: Consumer | None = None,
        max_bytes: int | None = None,
    ) -> Response:
        """Send a GET by the same rules as `Transport.request`, after waiting for the cluster's next turn."""
        transport = self._transport
        target = transport.target(path, query)
        if transport.is_rate_limited:
            delay = await asyncio.to_thread(transport.book_turn)
            await asyncio.sleep(delay)
        for is_retry in (False, True):
            login = await self._login()
            headers = [("Accept", accept), *login.headers]
            try:
                response = await self._multiplexer.get(login.http, target, headers, timeout, consume, max_bytes)
            except Unreachable as error:
                raise transport.no_answer(login, error) from None
            if transport.check_response(login, response, path, is_retry=is_retry):
                break
        return response

    async def _login(self) -> Login:
        """Return the current login. A plugin or a hub can be slow, so one thread logs in while the callers wait."""
        async with self._login_lock:
            credentials = self._transport.credentials
            if login := credentials.cached_login():
                return login
            # The loop's own pool has few threads. Plugins that hang would take them all from the other clusters.
            own_thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="login")
            try:
                return await asyncio.get_running_loop().run_in_executor(own_thread, credentials.login)
            finally:
                own_thread.shutdown(wait=False)
