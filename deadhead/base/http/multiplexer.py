"""Sends GETs from an event loop. Where the server speaks HTTP/2, they all share one connection.

libcurl hands over a response through callbacks, which cannot await anything. So the callbacks only store what has
arrived and wake the coroutine that sent the request, and that coroutine passes the data on.
"""

import asyncio
import io
from collections.abc import Awaitable, Callable

import pycurl

from deadhead.base.http.client import Headers, HttpClient
from deadhead.base.http.response import Response, TooLarge, Unreachable

MAX_STREAMS = 1000
"""The most requests on one HTTP/2 connection. A cluster can have a watch for each of several hundred resources."""

Consumer = Callable[[bytes], Awaitable[None]]
"""Takes the next part of a response's body. A part may be empty."""


class _Inbox:
    """Holds what libcurl has delivered for one request, until the request's coroutine takes it."""

    def __init__(self, is_streaming: bool, max_bytes: int | None) -> None:
        # A request that is not streamed is woken only when its transfer ends, or its body is too large.
        self._is_streaming = is_streaming
        self._max_bytes = max_bytes
        self._received_bytes = 0
        self.head = io.BytesIO()
        self.chunks: list[bytes] = []
        self.wake_up = asyncio.Event()

    def on_head(self, line: bytes) -> None:
        self.head.write(line)
        is_end_of_head = not line.strip()
        if self._is_streaming and is_end_of_head:
            self.wake_up.set()

    def on_body(self, chunk: bytes) -> None:
        if self.is_too_large:  # More can arrive before the coroutine has woken and ended the transfer.
            return
        self.chunks.append(chunk)
        self._received_bytes += len(chunk)
        if self._is_streaming or self.is_too_large:
            self.wake_up.set()

    @property
    def is_too_large(self) -> bool:
        return self._max_bytes is not None and self._received_bytes > self._max_bytes

    def take_body(self) -> bytes:
        """Remove and return the part of the body that has arrived since the last call."""
        body = b"".join(self.chunks)
        self.chunks.clear()
        return body


class Multiplexer:
    """Runs many GETs at once over shared connections. Each `AsyncCluster` has one for its lists and watches."""

    def __init__(self) -> None:
        self._multi = pycurl.AsyncCurlMulti()
        self._multi.setopt(pycurl.M_MAX_CONCURRENT_STREAMS, MAX_STREAMS)

    async def get(
        self,
        client: HttpClient,
        path: str,
        headers: Headers,
        timeout: float,
        consume: Consumer | None = None,
        max_bytes: int | None = None,
    ) -> Response:
        """Return the response, whatever its status. Raise Unreachable unless all of it comes within `timeout`.

        With `consume`, the body of a successful response goes to that function as it arrives, and is not returned.
        The first call comes as soon as the head is there, even if none of the body is.

        Raise TooLarge as soon as the body has more than `max_bytes`, counted after decompression. The other requests on
        the same connection go on.
        """
        inbox = _Inbox(is_streaming=consume is not None, max_bytes=max_bytes)
        response = Response()
        curl = client.handle_for_get(path, headers, inbox.on_head, inbox.on_body)
        curl.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_2TLS)
        curl.setopt(pycurl.PIPEWAIT, True)  # Wait for a connection that is being made, rather than make another.
        deadline = asyncio.get_running_loop().time() + timeout
        transfer = self._multi.add_handle(curl)
        transfer.add_done_callback(lambda _: inbox.wake_up.set())
        try:
            has_ended = False
            while not has_ended:
                async with asyncio.timeout_at(deadline):
                    await inbox.wake_up.wait()
                inbox.wake_up.clear()
                if inbox.is_too_large:
                    raise TooLarge(inbox.take_body())
                has_ended = transfer.done()
                has_failed = has_ended and (transfer.cancelled() or transfer.exception())

                # A transfer that failed before any of its body may have only half a head, and its own error says more.
                failed_before_body = has_failed and not inbox.chunks
                if not response.status and not failed_before_body:
                    status = curl.getinfo(pycurl.RESPONSE_CODE)
                    if status >= 200:  # Otherwise the head is an interim one, such as 100 Continue.
                        response.read_head(status, inbox.head.getvalue())
                        inbox.head.truncate(0)  # A watch lasts for minutes, and has no more use for the raw head.
                if consume and response.ok:
                    await consume(inbox.take_body())

            if transfer.cancelled():
                raise Unreachable(pycurl.E_GOT_NOTHING, "")
            transfer.result()  # This raises libcurl's error, if there was one.
        except TimeoutError:
            raise Unreachable(pycurl.E_OPERATION_TIMEDOUT, "") from None
        except pycurl.error as error:
            raise Unreachable(*error.args) from None
        finally:
            if not transfer.done():
                self._multi.remove_handle(curl)
            elif not transfer.cancelled():
                transfer.exception()  # Otherwise asyncio would log that the exception was never retrieved.
            curl.close()
        response.body = inbox.take_body()
        return response

    async def close(self) -> None:
        """Close the connections. Any GET that is under way raises Unreachable."""
        await self._multi.aclose()
