"""Reads from one cluster, with blocking requests. Writes are in `writes`, which only the guard may import.

Deadhead deletes things because of what it does not find, so this client never lets a failure look like absence. `get`
returns None only if the server says, by name, that the object does not exist, and `find` also if a complete list lacks
it. `Cluster.owning_object` keeps that promise only with `proven`. A list ends only when it is complete, or raises an
error.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from deadhead.base.errors import DeadheadError, Expired, Gone, NotServed, Permanent, Transient
from deadhead.base.http import TooLarge
from deadhead.base.text import without_credentials
from deadhead.kube.completeness import missing_api_versions
from deadhead.kube.credentials import Credentials, FixedCredentials, IssueCredentials, IssuedCredentials
from deadhead.kube.discovery import AGGREGATED, CORE, GROUPS, Discovery, discover
from deadhead.kube.helm.reading import get_release, list_releases
from deadhead.kube.helm.releases import RELEASE, RELEASE_SCHEMA, holds_releases
from deadhead.kube.identity import SYSTEM_NAMESPACE_PATH, address_of, fingerprint_of, same_cluster
from deadhead.kube.kubeconfig import Context
from deadhead.kube.objects import Obj, Resource, cache_key, dig, group_of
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
from deadhead.kube.schemas import Schema, openapi
from deadhead.kube.transport import JSON, METADATA, READ_TIMEOUT, BookTurn, Parse, Query, Transport
from deadhead.kube.unparsed import Unparsed, parse_only_metadata

if TYPE_CHECKING:
    from deadhead.kube.async_cluster import AsyncCluster

MAX_RELISTS = 3
"""How many times a list starts again after its continue token has expired, before it fails."""
SCHEMA_TIMEOUT = 10
"""The seconds within which a cluster must deliver an OpenAPI document."""
DISCOVERY_LIFETIME = 30
"""The seconds for which a discovery is reused, unless the caller asks for a fresh one."""
_ACCESS_REVIEWS_PATH = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


@dataclass(frozen=True)
class ProbeResult:
    """The result of a cluster's last probe. `Cluster.probe` makes it.

    Workers and commands use it to skip a cluster that is down, and to notice two names for one cluster.
    """

    at: float
    """When the probe ended, in `time.monotonic` seconds."""
    problem: str = ""
    """Why the probe failed. It is empty after a success."""
    fingerprint: str = ""
    """The cluster's fingerprint as it was last seen, even if this probe has failed."""
    address: str = ""
    """The server's URL together with a digest of its certificate authority."""

    @property
    def uid(self) -> str:
        """The UID of the cluster's kube-system, or an empty string if that has not been seen."""
        uid, _, _ = self.fingerprint.partition("/")
        return uid

    def is_same_cluster(self, other: "ProbeResult") -> bool:
        """Compare by UID where both have one, since a gateway can serve several clusters at one address."""
        if self.uid and other.uid:
            return self.uid == other.uid
        return bool(self.address) and self.address == other.address


class _CachedDiscovery(NamedTuple):
    discovery: Discovery
    began_at: float


class _CachedFingerprint(NamedTuple):
    fingerprint: str
    context: Context
    """The kubeconfig's entries by which the fingerprint was read."""


class Cluster:
    """The client of one cluster. The fleet makes one for each cluster, and all threads of a process share it.

    It offers no way to write, and a test checks its public names for that. Every object that it returns has its real
    `apiVersion` and `kind`, also in lists and with `metadata_only`, where the server leaves them out or gives others.
    Helm's releases are read as if the server had a resource for them: see `deadhead.kube.helm`.
    """

    is_live = True
    """False for a recording or a set of manifests, whose contents do not grow old."""
    is_a_viewer = False
    """True for the one exception to this module's promise, which the module `viewer` explains."""
    has_hidden_secrets = False
    """Whether a viewer has been refused a list of Secrets, and has taken it for empty."""

    def __init__(self, transport: Transport) -> None:
        self.name = transport.name
        self.rate_limited = transport.is_rate_limited
        self.wait_for_turn = transport.wait_for_turn
        self.contact: ProbeResult | None = None
        """The result of the last probe, or None before the first."""
        self._transport = transport
        self._probe_lock = threading.Lock()
        self._cached_discovery: _CachedDiscovery | None = None
        self._cached_fingerprint: _CachedFingerprint | None = None

    @property
    def live(self) -> "Cluster":
        """The client that can read a Secret's values. That is this one, unless it is a recording, which keeps none."""
        return self

    # Making clients

    @staticmethod
    def connect(
        name: str, kubeconfig: Path | None, context: str | None = None, rate: float | None = None, follow: bool = False
    ) -> "Cluster":
        """Make a client from a kubeconfig, or from kubectl's default if None. Nothing is read before the first request.

        `rate` is the most requests per second. With `follow`, the kubeconfig is read again whenever it changes.
        """
        return Cluster(Transport(name, Credentials(kubeconfig, context, follow), rate))

    @staticmethod
    def with_context(name: str, context: Context, rate: float | None = None) -> "Cluster":
        """Make a client from a context that is held in memory, such as one from a Secret."""
        return Cluster(Transport(name, FixedCredentials(context), rate))

    @classmethod
    def with_issued_credentials(cls, name: str, issue: IssueCredentials, rate: float | None = None) -> "Cluster":
        """Make a client that gets its credentials from a hub, by calling `issue` whenever they need renewing."""
        return cls(Transport(name, IssuedCredentials(issue), rate))

    @staticmethod
    def out_of_service(name: str) -> "Cluster":
        """Make a placeholder for a cluster that is out of service. Each of its requests raises Transient."""

        def refuse() -> NoReturn:
            raise Transient(f"cluster {name} is not in service")

        return Cluster.with_issued_credentials(name, refuse)

    def proxied_cluster(self, name: str, prefix: str) -> "Cluster":
        """Make a client for a cluster that this one proxies under the path `prefix`. Both share this one's rate."""
        proxied = Cluster(Transport(name, self._transport.credentials, prefix=prefix))
        proxied.wait_for_turn = self.wait_for_turn
        return proxied

    def async_client(self) -> "AsyncCluster":
        """Make a client for an event loop, which shares this one's credentials and rate."""
        from deadhead.kube.async_cluster import AsyncCluster  # Imported here, so that commands need not import asyncio.

        return AsyncCluster(self._transport)

    def share_rate(self, turns: BookTurn | None) -> None:
        """Book each request's turn through `turns`, so that all processes together keep to the cluster's rate."""
        self._transport.book_shared_turn = turns

    # How the cluster is reached. All of these but `context_in_use` log in, and fail if there are no credentials.

    def kubeconfig_context(self) -> Context:
        """Return the kubeconfig's entries by which the cluster is reached."""
        return self._transport.credentials.login().context

    def server(self) -> str:
        """Return the API server's URL, in a form that is safe to show."""
        return without_credentials(self._transport.credentials.login().server)

    def context(self) -> str | None:
        """Return the name of the kubeconfig's context, or None for the in-cluster account."""
        return self.kubeconfig_context().name

    def context_in_use(self) -> str:
        """Return the context of the last login, without logging in. It is empty before the first request."""
        return self._transport.credentials.context_in_use

    def default_namespace(self) -> str:
        return self.kubeconfig_context().namespace

    def describe_target(self) -> str:
        """Describe the cluster by its name, server and context, for a person to check before a write."""
        context = self.context()
        account = f"context {context}" if context else "in-cluster account"
        return f"cluster {self.name} ({self.server()}, {account})"

    # The cluster's time

    def server_time(self) -> float | None:
        """Return the latest time that the API server's system clock can show now, or None if no reply had a date."""
        estimate = self._transport.server_time.now()
        if estimate is None:
            return None
        return estimate + 1  # The Date header is rounded down to a whole second.

    def cap_at_server_time(self, now: float) -> float:
        """Return the earlier of `now` and the cluster's time.

        The cluster wrote its objects' timestamps. If its system clock is behind, `now` would make them look too old.
        """
        return min(now, self.server_time() or now)

    # Requests that store nothing, although they are no GETs

    def allows(self, attributes: Obj) -> bool:
        """Ask whether our account has a permission, as `kubectl auth can-i` does."""
        self.wait_for_turn()
        body = {"spec": {"resourceAttributes": attributes}}
        review = self._transport.request("POST", _ACCESS_REVIEWS_PATH, body=body)
        return bool(dig(review, "status", "allowed"))

    def may_create(self, resource: Resource, namespace: str | None) -> bool:
        """Ask whether our account may create objects of the resource in the namespace."""
        right = {"verb": "create", "group": resource.group, "resource": resource.plural, "namespace": namespace}
        return self.allows(right)

    def request_credentials(self, path: str, request: Obj, timeout: float) -> Obj:
        """Send a POST to a subresource that issues credentials, such as a Shoot's `adminkubeconfig`."""
        self.wait_for_turn()
        return self._transport.request("POST", path, body=request, timeout=timeout)

    def dry_run_patch(self, resource: Resource, obj: Obj, patch: bytes, content_type: str, query: Query) -> Obj:
        """Return what a patch would make of `obj`, by a server-side dry run, which includes admission."""
        self.wait_for_turn()
        query = {**query, "dryRun": "All"}
        return self._transport.request("PATCH", resource.path_of(obj), query, patch, content_type=content_type)

    def dry_run_create(self, resource: Resource, manifest: Obj) -> None:
        """Raise the error with which the server would refuse to create the object, by a server-side dry run."""
        self.wait_for_turn()
        path = resource.path(manifest["metadata"].get("namespace"))
        self._transport.request("POST", path, {"dryRun": "All"}, manifest, accept=METADATA)

    # Reading one object

    def read(
        self,
        path: str,
        query: Query | None = None,
        accept: str = JSON,
        timeout: float = READ_TIMEOUT,
        parse: Parse | None = None,
        max_bytes: int | None = None,
    ) -> Obj:
        """Send a GET to any path, at the cluster's rate. The reply must be a JSON object, unless `parse` reads it."""
        self.wait_for_turn()
        return self._transport.request(
            "GET", path, query, accept=accept, timeout=timeout, parse=parse, max_bytes=max_bytes
        )

    def get(self, resource: Resource, namespace: str | None, name: str, *, metadata_only: bool = False) -> Obj | None:
        """Return the object, or None if the server says that it does not exist. Any doubt raises an error."""
        if holds_releases(resource):
            return get_release(self, namespace, name, metadata_only=metadata_only)
        try:
            obj = self.read(resource.path(namespace, name), accept=METADATA if metadata_only else JSON)
        except Gone:
            return None
        except NotServed:
            raise not_served(self.name, resource) from None
        if dig(obj, "metadata", "name") != name:
            raise Transient(f"cluster {self.name} answered with something other than {resource.kind} {name}")
        return with_type(obj, resource)

    def find(self, resource: Resource, namespace: str | None, name: str, *, metadata_only: bool = False) -> Obj | None:
        """Read one object by a list, or else by a GET. Deadhead's roles grant `list` on more kinds than `get`."""
        if holds_releases(resource):
            return self.get(resource, namespace, name, metadata_only=metadata_only)
        try:
            listed = self.list(resource, namespace, fields=f"metadata.name={name}", metadata_only=metadata_only)
            return next((obj for obj in listed if obj["metadata"].get("name") == name), None)
        except Permanent:
            return self.get(resource, namespace, name, metadata_only=metadata_only)

    def owning_object(
        self, obj: Obj, reference: Obj, *, metadata_only: bool = False, proven: bool = False
    ) -> Obj | None:
        """Read the object that an owner reference of `obj` names. The UIDs are not compared.

        The kind is looked for in any version, since a reference outlives the API version that it was written in.

        The result is None if the object does not exist, or if discovery does not have its kind. Discovery can lag
        behind a new CRD, so the second case proves nothing: with `proven`, it raises NotServed instead.
        """
        group = group_of(reference["apiVersion"])
        namespace = obj["metadata"].get("namespace")
        discovery = self.discovery()
        for resource in discovery.resources:
            if (resource.group, resource.kind) != (group, reference["kind"]):
                continue
            # A cluster-scoped object cannot be owned by a namespaced one.
            if namespace or not resource.namespaced:
                return self.find(resource, namespace, reference["name"], metadata_only=metadata_only)
        for api_version, problem in discovery.broken.items():
            if group_of(api_version) == group:
                raise Transient(problem)
        if proven:
            raise NotServed(f"cluster {self.name} does not serve {reference['kind']} in {reference['apiVersion']}", 404)
        return None

    # Listing and watching

    def list(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        selector: str | None = None,
        fields: str | None = None,
        metadata_only: bool = False,
        cached: bool = False,
        prefetch: bool = False,
        page_size: int | None = None,
        timeout: float = READ_TIMEOUT,
        parse: Parse | None = None,
    ) -> Iterator[Obj]:
        """Yield each object once, reading a page at a time. The iteration ends only if the list is complete.

        A page has at most `page_size` objects, and fewer if they are large, as the module `paging` explains.
        `selector` is a label selector, `fields` is a field selector, and `timeout` applies to each page.
        With `prefetch`, the next page is fetched while the caller works on the present one.
        With `cached`, the server answers from its watch cache, which may lag and may ignore the page size. That is good
        enough for showing objects, but never for deciding on them.
        """
        if holds_releases(resource):
            yield from list_releases(self, namespace, metadata_only=metadata_only)
            return
        query = {
            "labelSelector": selector,
            "fieldSelector": fields,
            "resourceVersion": "0" if cached else None,
        }
        limit = PageLimit(page_size or PAGE_SIZE)
        read_page = partial(
            self._read_page, resource, namespace, limit=limit, metadata_only=metadata_only, timeout=timeout, parse=parse
        )
        read_first_page = partial(read_page, query)
        read_next_page: Callable[[], Obj] = read_first_page
        relists = 0
        # After a relist, the objects that were already yielded come again.
        yielded_keys: set[str] = set()

        with ThreadPoolExecutor(max_workers=1) as prefetcher:
            while True:
                try:
                    page = read_next_page()
                except Expired:
                    relists += 1
                    if relists > MAX_RELISTS:
                        raise
                    read_next_page = read_first_page
                    continue

                continue_token = dig(page, "metadata", "continue")
                if continue_token:
                    read_next_page = partial(read_page, query | {"continue": continue_token})
                    if prefetch:
                        read_next_page = prefetcher.submit(read_next_page).result

                for obj in page["items"] or ():
                    key = cache_key(with_type(obj, resource))
                    if key not in yielded_keys:
                        yielded_keys.add(key)
                        yield obj
                if not continue_token:
                    return
                del page  # Otherwise it would stay in memory while the next one is read.

    def unparsed(self, resource: Resource, namespace: str | None = None) -> Iterator[Unparsed]:
        """List objects with only their metadata parsed, for a caller that searches many and reads few."""
        return map(Unparsed.of, self.list(resource, namespace, prefetch=True, parse=parse_only_metadata))

    def version(self, resource: Resource, namespace: str | None = None, timeout: float = READ_TIMEOUT) -> str:
        """Return the resourceVersion from which a watch sees every later change, or "" if the API has none."""
        page = self._read_page(resource, namespace, {}, PageLimit(1), metadata_only=True, timeout=timeout)
        return list_version(page)

    def watch(
        self,
        resource: Resource,
        namespace: str | None,
        since: str,
        *,
        deadline: float,
        selector: str | None = None,
        metadata_only: bool = False,
    ) -> Iterator[tuple[str, Obj]]:
        """Yield the type and the object of each watch event after the resourceVersion `since`, bookmarks included.

        The watch fails if it lasts `deadline` seconds, so the server is asked to end it after three quarters of that.
        This is one request with no retry, for the sandbox and benchmarks. A lasting watch belongs in a reflector.
        """
        query = watch_query(since, selector, deadline * 0.75)
        accept = METADATA if metadata_only else JSON
        self.wait_for_turn()
        for event in self._transport.stream(resource.path(namespace), query, accept=accept, timeout=deadline):
            yield parse_watch_event(event, resource, self._transport)

    def _read_page(
        self,
        resource: Resource,
        namespace: str | None,
        query: Query,
        limit: PageLimit,
        metadata_only: bool,
        timeout: float,
        parse: Parse | None = None,
    ) -> Obj:
        """Read one page of a list, and ask again if the reply is too large or the server throttles the request."""
        accept = METADATA_LIST if metadata_only else JSON
        parse_body = parse or self._transport.parse

        def parse_page(body: bytes) -> Obj:
            page = checked_page(parse_body(body), self.name, resource)
            limit.note_page(len(page["items"] or ()), len(body))
            return page

        waited = 0.0
        while True:
            try:
                return self.read(
                    resource.path(namespace), limit.applied_to(query), accept, timeout, parse_page, limit.max_bytes
                )
            except TooLarge as error:
                limit.note_overflow(error)
            except (NotServed, Gone):
                raise not_served(self.name, resource) from None
            except Transient as error:
                delay = throttle_delay_or_raise(error, waited)
                time.sleep(delay)
                waited += delay

    # What the cluster serves

    def discovery(self, *, fresh: bool = False) -> Discovery:
        """Return the resources that the cluster serves. Unless `fresh`, a recent answer is reused."""
        cached = self._cached_discovery
        if cached and not fresh and time.monotonic() - cached.began_at <= DISCOVERY_LIFETIME:
            return cached.discovery
        began_at = time.monotonic()
        discovery = self._discover()
        if missing_api_versions(discovery, self):
            # Either a kind has just been installed, or the server is starting. A second discovery tells which.
            discovery = self._discover()
            discovery.broken |= missing_api_versions(discovery, self)
        self._cached_discovery = _CachedDiscovery(discovery, began_at)
        return discovery

    def _discover(self) -> Discovery:
        root_replies = {root: self.read(root, accept=AGGREGATED) for root in (CORE, GROUPS)}
        return discover(root_replies, self.read)

    def resource(self, api_version: str, kind: str) -> Resource:
        """Look up the resource of a kind. Raise NotServed only if a fresh discovery lacks it too."""
        if kind == RELEASE.kind and api_version == RELEASE.api_version:
            return RELEASE
        try:
            return self.discovery().find(api_version, kind)
        except (NotServed, Transient):
            return self.discovery(fresh=True).find(api_version, kind)

    def confirm_not_installed(self, resource: Resource) -> None:
        """Check, after a 404 for a resource, that the cluster really has no such objects. Raise an error if it may.

        The 404 could also come from a proxy, or mean that the objects are served in another version.
        """
        discovery = self.discovery(fresh=True)
        for api_version, problem in discovery.broken.items():
            if api_version.startswith(f"{resource.group}/"):
                raise Transient(problem)
        versions = [served.api_version for served in discovery.resources if str(served) == str(resource)]
        if resource.api_version in versions:
            raise Transient(f"cluster {self.name} lists {resource}, and answered 404 for them")
        if versions:
            raise NotServed(f"cluster {self.name} serves {resource} in {versions[0]}, not {resource.api_version}", 404)

    def schema(self, resource: Resource) -> Schema | None:
        """Read a kind's schema from the OpenAPI document of its group and version, which can have megabytes.

        Only a subclass that has no API server to ask returns None.
        """
        if holds_releases(resource):
            return RELEASE_SCHEMA
        document = self.read(openapi.document_path(resource), timeout=SCHEMA_TIMEOUT)
        return openapi.from_document(document, resource)

    # Which cluster this is

    def probe(self, timeout: float = PROBE_TIMEOUT, max_age: float = 0) -> ProbeResult:
        """Ask the cluster for its fingerprint, and keep the result in `contact`. A failure is a result too.

        The last result is returned instead if it is at most `max_age` seconds old. So a thread that has waited
        for another thread's probe gets that probe's result.
        """
        oldest_usable = time.monotonic() - max_age
        with self._probe_lock:
            previous = self.contact
            if previous and previous.at >= oldest_usable:
                return previous

            # Whatever this probe fails to find out stays as it was last seen.
            fingerprint = previous.fingerprint if previous else ""
            problem = ""
            try:
                fingerprint = self.fingerprint(timeout)
            except DeadheadError as error:
                problem = str(error)
            address = self._address() or (previous.address if previous else "")
            self.contact = ProbeResult(time.monotonic(), problem, fingerprint, address)
            return self.contact

    def note_overdue_probe(self) -> None:
        """Count the cluster as not answering until its first probe ends, which a plugin that hangs can delay."""
        problem = f"cluster {self.name} has not answered within {PROBE_TIMEOUT} s"
        overdue = ProbeResult(time.monotonic(), problem, address=self._address())
        self.contact = self.contact or overdue

    def has_answered_within(self, seconds: float) -> bool:
        """Tell whether this process has lately had a whole reply from the cluster, be it a refusal."""
        return time.monotonic() - self._transport.answered_at < seconds

    def _address(self) -> str:
        context = self._transport.credentials.known_context()
        return address_of(context.server) if context else ""

    def fingerprint(self, timeout: float = READ_TIMEOUT) -> str:
        """Ask the cluster for its fingerprint, which the module `identity` describes."""
        try:
            system_namespace = self.read(SYSTEM_NAMESPACE_PATH, timeout=timeout)
        except (Permanent, Gone):
            system_namespace = None
        login = self._transport.credentials.login()
        fingerprint = fingerprint_of(login, system_namespace)
        self._cached_fingerprint = _CachedFingerprint(fingerprint, login.context)
        return fingerprint

    def identity(self) -> str:
        """Return the fingerprint, and ask for it only if the kubeconfig has been read anew since the last answer."""
        cached = self._cached_fingerprint
        if cached and cached.context is self.kubeconfig_context():
            return cached.fingerprint
        return self.fingerprint()

    def has_fingerprint(self, fingerprint: str) -> bool:
        """Ask the cluster whether it is the one with that fingerprint, which another account may have taken."""
        return same_cluster(self.fingerprint(), fingerprint)
