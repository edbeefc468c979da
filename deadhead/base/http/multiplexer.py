"""GETs on an event loop. They share one connection where the server speaks HTTP/2."""

import asyncio
import io
from collections.abc import Awaitable, Callable

import pycurl

from deadhead.base.http import Headers, HttpClient, Response, Unreachable

MAX_STREAMS = 1000

Consumer = Callable[[bytes], Awaitable[None]]


class Multiplexer:
    def __init__(self) -> None:
        self._multi = pycurl.AsyncCurlMulti()
        self._multi.setopt(pycurl.M_MAX_CONCURRENT_STREAMS, MAX_STREAMS)

    async def get(
        self, client: HttpClient, path: str, headers: Headers, timeout: float, consume: Consumer | None = None
    ) -> Response:
        """`consume` takes the body of a success as it comes, and an empty chunk first."""
        head, chunks, news, response = io.BytesIO(), list[bytes](), asyncio.Event(), Response()

        def on_head(line: bytes) -> None:
            head.write(line)
            if consume and not line.strip():
                news.set()

        def on_body(chunk: bytes) -> None:
            chunks.append(chunk)
            if consume:
                news.set()

        curl = client.handle_for_get(path, headers, on_head, on_body)
        curl.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_2TLS)
        curl.setopt(pycurl.PIPEWAIT, True)
        multi, deadline = self._multi, asyncio.get_running_loop().time() + timeout
        transfer = multi.add_handle(curl)
        transfer.add_done_callback(lambda _: news.set())
        try:
            ended = False
            while not ended:
                async with asyncio.timeout_at(deadline):
                    await news.wait()
                news.clear()
                ended = transfer.done()
                failed = ended and (transfer.cancelled() or transfer.exception())
                if not response.status and not (failed and not chunks) and curl.getinfo(pycurl.RESPONSE_CODE) >= 200:
                    response.read_head(curl.getinfo(pycurl.RESPONSE_CODE), head.getvalue())
                    head.truncate(0)
                if consume and response.ok:
                    arrived, chunks[:] = b"".join(chunks), []
                    await consume(arrived)
            if transfer.cancelled():
                raise Unreachable(pycurl.E_GOT_NOTHING, "")
            transfer.result()
        except TimeoutError:
            raise Unreachable(pycurl.E_OPERATION_TIMEDOUT, "") from None
        except pycurl.error as error:
            raise Unreachable(*error.args) from None
        finally:
            if not transfer.done():
                multi.remove_handle(curl)
            elif not transfer.cancelled():
                transfer.exception()  # Or asyncio would log it as unseen.
            curl.close()
        response.body = b"".join(chunks)
        return response

    async def close(self) -> None:
        """The GETs under way fail."""
        await self._multi.aclose()
