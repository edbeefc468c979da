"""Lists and watches one cluster from an event loop, over one connection where the server speaks HTTP/2."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable

from deadhead.base.errors import DeadheadError, Gone, NoAnswer, NotServed, Permanent, Transient
from deadhead.base.http import Response, Unreachable
from deadhead.base.http.multiplexer import Consumer, Multiplexer
from deadhead.kube.credentials import Login
from deadhead.kube.discovery import AGGREGATED, CORE, GROUPS, READYZ, Discovery, discover, readiness_check
from deadhead.kube.identity import SYSTEM_NAMESPACE_PATH, fingerprint_of
from deadhead.kube.objects import Obj, Resource, dig
from deadhead.kube.queries import (
    METADATA_LIST,
    PAGE_SIZE,
    change_in,
    checked_page,
    not_served,
    pause_before_repeating,
    typed,
    watch_query,
)
from deadhead.kube.transport import JSON, METADATA, READ_TIMEOUT, Query, Transport

READS_AT_ONCE = 8
PROBE_TIMEOUT, LONGEST_BACKOFF = 5, 10
LEAST_GRACE = 1
"""How long past its end a watch is waited for, before it counts as broken."""
LONGEST_LINE = 64 * 2**20


class AsyncCluster:
    def __init__(self, transport: Transport) -> None:
        self.name, self._transport, self._multiplexer = transport.name, transport, Multiplexer()
        self._logging_in, self._reading = asyncio.Lock(), asyncio.Semaphore(READS_AT_ONCE)
        self._probe: asyncio.Task[None] | None = None

    async def pages(
        self, resource: Resource, namespace: str | None, selector: str | None, metadata_only: bool
    ) -> AsyncIterator[tuple[str, list[Obj]]]:
        """Each with the list's version. Raises Expired if the list has to begin again."""
        token = None
        while True:
            query = {"labelSelector": selector, "limit": PAGE_SIZE, "continue": token}
            page = await self._page(resource, namespace, query, metadata_only)
            yield _version(page), [typed(each, resource) for each in page["items"] or ()]
            if not (token := dig(page, "metadata", "continue")):
                return

    async def version(self, resource: Resource, namespace: str | None) -> str:
        return _version(await self._page(resource, namespace, {"limit": 1}, metadata_only=True))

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
        """Until the server ends it, after `seconds`. `on_changes` is first called when it has opened."""
        transport, unfinished = self._transport, b""

        async def consume(chunk: bytes) -> None:
            nonlocal unfinished
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            if len(unfinished) > LONGEST_LINE:
                raise Transient(f"cluster {self.name} sent a line of over {LONGEST_LINE // 2**20} MiB")
            await on_changes([change_in(transport.parse(each), resource, transport) for each in lines if each.strip()])

        query, grace = watch_query(since, selector, seconds), max(LEAST_GRACE, min(seconds / 3, 5))
        await self._get(resource.path(namespace), query, METADATA if metadata_only else JSON, seconds + grace, consume)

    async def discovery(self) -> Discovery:
        core = await self._read(CORE, None, AGGREGATED)
        with readiness_check(self.name):
            await self._get(READYZ, None, JSON, READ_TIMEOUT)
        roots = {CORE: core, GROUPS: await self._read(GROUPS, None, AGGREGATED)}

        def fetch(path: str) -> Obj:
            self._transport.wait_for_turn()
            return self._transport.request("GET", path)

        return await asyncio.to_thread(discover, roots, fetch)

    async def fingerprint(self) -> str:
        """Ask the cluster who it is, as `Cluster.fingerprint` does."""
        try:
            system = await self._read(SYSTEM_NAMESPACE_PATH, None, JSON)
        except (Permanent, Gone):
            system = None
        return fingerprint_of(await self._login(), system)

    async def until_it_answers(self) -> None:
        """However many watches have failed, one request at a time asks whether the cluster is back."""
        if not self._probe or self._probe.done():
            self._probe = asyncio.create_task(self._keep_probing())
        await asyncio.shield(self._probe)

    async def close(self) -> None:
        if self._probe:
            self._probe.cancel()
        await self._multiplexer.close()

    async def _keep_probing(self) -> None:
        backoff = 0.25
        while True:
            try:
                await self._get("/version", None, JSON, PROBE_TIMEOUT)
                return
            except NoAnswer as error:
                if error.timed_out:  # The connection may be dead, and HTTP/2 would go on using it.
                    stale, self._multiplexer = self._multiplexer, Multiplexer()
                    await stale.close()
            except DeadheadError:
                return
            await asyncio.sleep(backoff * random.uniform(0.5, 1))
            backoff = min(2 * backoff, LONGEST_BACKOFF)

    async def _page(self, resource: Resource, namespace: str | None, query: Query, metadata_only: bool) -> Obj:
        accept, waited = METADATA_LIST if metadata_only else JSON, 0.0
        while True:
            try:
                return checked_page(await self._read(resource.path(namespace), query, accept), self.name, resource)
            except (NotServed, Gone):
                raise not_served(self.name, resource) from None
            except Transient as error:
                await asyncio.sleep(pause := pause_before_repeating(error, waited))
                waited += pause

    async def _read(self, path: str, query: Query | None, accept: str) -> Obj:
        async with self._reading:
            return self._transport.parse((await self._get(path, query, accept, READ_TIMEOUT)).body)

    async def _get(
        self, path: str, query: Query | None, accept: str, timeout: float, consume: Consumer | None = None
    ) -> Response:
        transport, target = self._transport, self._transport.target(path, query)
        if transport.capped:
            await asyncio.sleep(await asyncio.to_thread(transport.book_turn))
        for last in (False, True):
            login = await self._login()
            try:
                headers = [("Accept", accept), *login.headers]
                response = await self._multiplexer.get(login.http, target, headers, timeout, consume)
            except Unreachable as error:
                raise transport.unreachable(login, error) from None
            if transport.accepts(login, response, last, path):
                break
        return response

    async def _login(self) -> Login:
        """A plugin or a hub may take its time, so that is left to one thread."""
        async with self._logging_in:
            credentials = self._transport.credentials
            return credentials.at_hand() or await asyncio.to_thread(credentials.login)


def _version(page: Obj) -> str:
    """Empty for an aggregated API that has none."""
    return str(dig(page, "metadata", "resourceVersion") or "")
