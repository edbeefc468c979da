"""No page of a list is larger than the client allows, whatever the objects' sizes, and the list is still complete."""

import asyncio
import gzip
import json
from dataclasses import replace

import pytest

from deadhead.base.errors import Permanent
from deadhead.base.http import HttpClient, TooLarge
from deadhead.kube import paging
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import CONFIG_MAP
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.web import Reply, WebServer
from tests.proxy import status_reply

MAX_PAGE_BYTES = 100_000
SMALL = 10
LARGE = 30_000
LARGER_THAN_A_PAGE = 150_000


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch):
    monkeypatch.setattr(paging, "MAX_PAGE_BYTES", MAX_PAGE_BYTES)


@pytest.fixture
def cluster(proxy):
    return Cluster.connect("default", proxy.kubeconfig)


@pytest.fixture
def plant_sizes(plant):
    """Give a function that creates a ConfigMap of each size, and returns their names in the order of a list."""

    def plant_sizes(sizes):
        sizes_by_name = {f"c{number:03}": size for number, size in enumerate(sizes)}
        in_parallel(lambda name: plant(name, "x" * sizes_by_name[name]), sizes_by_name)
        return list(sizes_by_name)

    return plant_sizes


def names_of(objects):
    return [obj["metadata"]["name"] for obj in objects]


def limits_asked(proxy):
    return [int(call.query["limit"][0]) for call in proxy.calls]


def test_a_list_whose_pages_fit_keeps_its_limit(cluster, proxy, namespace, plant_sizes):
    names = plant_sizes([LARGE] * 7)  # Each page is nearly as large as a page may be.

    assert names_of(cluster.list(CONFIG_MAP, namespace, page_size=3)) == names
    assert limits_asked(proxy) == [3, 3, 3]


@pytest.mark.parametrize("options", [{}, {"prefetch": True}, {"cached": True}])
def test_only_a_page_of_one_object_is_too_large(cluster, proxy, namespace, plant_sizes, options):
    names = plant_sizes([SMALL] * 20 + [LARGE] * 6 + [LARGER_THAN_A_PAGE] + [SMALL] * 20)
    pages = []

    def parse(body):
        page = json.loads(body)
        pages.append((len(page["items"]), len(body)))
        return page

    assert names_of(cluster.list(CONFIG_MAP, namespace, parse=parse, **options)) == names
    assert [objects for objects, size in pages if size > MAX_PAGE_BYTES] == [1]
    assert sum(objects for objects, _ in pages) == len(names)  # No page was read twice.
    assert limits_asked(proxy)[-1] > 20  # The limit has grown back for the small objects at the end.


def test_a_list_ends_on_a_server_that_ignores_limits(cluster, proxy, namespace, plant_sizes):
    names = plant_sizes([LARGE] * 10)
    proxy.intercept = lambda request: proxy.forward(replace(request, target=request.path))

    assert names_of(cluster.list(CONFIG_MAP, namespace)) == names
    assert limits_asked(proxy) == [500, 3, 1]


def test_a_list_fails_if_the_smaller_page_is_refused(cluster, proxy, namespace, plant_sizes):
    plant_sizes([LARGE] * 5)
    proxy.intercept = lambda _: status_reply(403) if len(proxy.calls) > 1 else None

    with pytest.raises(Permanent):
        list(cluster.list(CONFIG_MAP, namespace))


def test_the_watchers_pages_are_bounded_and_a_watch_on_the_same_connection_goes_on(
    plane, namespace, plant, plant_sizes
):
    names = plant_sizes([LARGE] * 40)

    async def list_during_a_watch():
        cluster = Cluster.connect("default", plane.kubeconfig).async_client()
        changes = asyncio.Queue()
        since = await cluster.version(CONFIG_MAP, namespace)
        watching = cluster.watch(
            CONFIG_MAP, namespace, since, changes.put, seconds=60, selector=None, metadata_only=True
        )
        watch = asyncio.create_task(watching)
        await changes.get()  # The watch has opened.
        pages = [page async for _, page in cluster.pages(CONFIG_MAP, namespace, None, metadata_only=False)]

        plant("late")
        while "late" not in names_of(obj for _, obj in await changes.get()):
            continue
        watch.cancel()
        await cluster.close()
        return pages

    pages = asyncio.run(asyncio.wait_for(list_during_a_watch(), 60))

    assert names_of(obj for page in pages for obj in page) == names
    assert max(map(len, pages)) * LARGE < MAX_PAGE_BYTES


def test_a_reply_is_measured_after_decompression_and_given_up_early():
    packed = gzip.compress(b" " * 100 * MAX_PAGE_BYTES)
    assert len(packed) < MAX_PAGE_BYTES

    reply = Reply(200, packed, {"Content-Encoding": "gzip"})
    with WebServer(lambda _: reply) as server, pytest.raises(TooLarge) as raised:
        HttpClient(server.url).request("GET", timeout=30, max_bytes=MAX_PAGE_BYTES)

    assert len(raised.value.received) < 2 * MAX_PAGE_BYTES
