"""Reads from one cluster. Writes are in `writes`, which only the guard may import."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from deadhead.base.errors import DeadheadError, Expired, Gone, NotServed, Permanent, Transient
from deadhead.base.text import without_credentials
from deadhead.kube.completeness import left_out_of
from deadhead.kube.credentials import Credentials, Issue, IssuedCredentials
from deadhead.kube.discovery import AGGREGATED, CORE, GROUPS, Discovery, discover
from deadhead.kube.identity import SYSTEM_NAMESPACE_PATH, fingerprint_of, same_cluster
from deadhead.kube.kubeconfig import Context
from deadhead.kube.objects import Obj, Resource, cache_key, dig, group_of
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
from deadhead.kube.schemas import Schema, openapi
from deadhead.kube.transport import JSON, METADATA, READ_TIMEOUT, Parse, Query, Transport, Turns
from deadhead.kube.unparsed import Unparsed, parse_only_metadata

if TYPE_CHECKING:
    from deadhead.kube.async_cluster import AsyncCluster

RELISTS = 3
PROBE_TIMEOUT = 5
SCHEMA_TIMEOUT = 10
DISCOVERY_LIFETIME = 30
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


@dataclass(frozen=True)
class Contact:
    """What the last probe of a cluster found."""

    at: float
    """By the monotonic clock."""
    problem: str = ""
    fingerprint: str = ""
    """As last seen, even if this probe has failed."""
    address: str = ""
    """Its server and CA."""

    @property
    def uid(self) -> str:
        """The UID of the cluster's kube-system, or an empty string if that has not been seen."""
        return self.fingerprint.partition("/")[0]

    def is_same_cluster(self, other: "Contact") -> bool:
        """Compare by UID where both have one, since a gateway can serve several clusters at one address."""
        if self.uid and other.uid:
            return self.uid == other.uid
        return bool(self.address) and self.address == other.address


class Cluster:
    """Offers no way to write. Every object that it returns has its real `apiVersion` and `kind`, in lists too."""

    is_live = True
    """False for a recording or a set of manifests, whose contents do not grow old."""

    def __init__(self, transport: Transport) -> None:
        self.name, self._transport = transport.name, transport
        self.rate_limited, self.wait_for_turn = transport.capped, transport.wait_for_turn
        self._discovery: tuple[float, Discovery] | None = None
        self.contact: Contact | None = None
        self._probing = threading.Lock()
        self._identity: tuple[Context, str] | None = None

    @staticmethod
    def connect(
        name: str, kubeconfig: Path | None, context: str | None = None, rate: float | None = None, follow: bool = False
    ) -> "Cluster":
        """Nothing is read or dialled before the first request. With `follow`, a changed kubeconfig is read again."""
        return Cluster(Transport(name, Credentials(kubeconfig, context, follow), rate))

    @staticmethod
    def with_issued(name: str, issue: Issue, rate: float | None = None) -> "Cluster":
        return Cluster(Transport(name, IssuedCredentials(issue), rate))

    @staticmethod
    def absent(name: str) -> "Cluster":
        """Stands for one that is out of service. Every request fails."""

        def issue() -> NoReturn:
            raise Transient(f"cluster {name} is not in service")

        return Cluster.with_issued(name, issue)

    def share_rate(self, turns: Turns | None) -> None:
        self._transport.turns = turns

    def on_event_loop(self) -> "AsyncCluster":
        from deadhead.kube.async_cluster import AsyncCluster  # A command need not import asyncio.

        return AsyncCluster(self._transport)

    def behind(self, name: str, prefix: str) -> "Cluster":
        """Another cluster, which this one proxies under `prefix`. Its requests count against this one's rate."""
        proxied = Cluster(Transport(name, self._transport.credentials, prefix=prefix))
        proxied.wait_for_turn = self.wait_for_turn
        return proxied

    def server(self) -> str:
        """Its URL. Loads the credentials, and fails if there are none."""
        return without_credentials(self._transport.credentials.login().server)

    def context(self) -> str | None:
        """The kubeconfig's. The in-cluster account has none."""
        return self._transport.credentials.login().context.name

    def access(self) -> Context:
        """Return the kubeconfig's entries by which the cluster is reached."""
        return self._transport.credentials.login().context

    def context_in_use(self) -> str:
        """Return the context of the last login, without logging in. It is empty before the first request."""
        return self._transport.credentials.context_in_use

    def default_namespace(self) -> str:
        return self._transport.credentials.login().context.namespace

    def whereabouts(self) -> str:
        """What a person checks before a write."""
        account = f"context {context}" if (context := self.context()) else "in-cluster account"
        return f"cluster {self.name} ({self.server()}, {account})"

    def time(self) -> float | None:
        """The latest that it can be by the API server's clock, whose replies give whole seconds, if any."""
        return None if (now := self._transport.clock.now()) is None else now + 1

    def passed(self, now: float) -> float:
        """The moment that has passed both by the caller's clock and by the cluster's."""
        return min(now, self.time() or now)

    def allows(self, attributes: Obj) -> bool:
        """As `kubectl auth can-i`. The server answers this POST and stores nothing."""
        self.wait_for_turn()
        review = self._transport.request("POST", _REVIEWS, body={"spec": {"resourceAttributes": attributes}})
        return bool(dig(review, "status", "allowed"))

    def request_credentials(self, path: str, request: Obj, timeout: float) -> Obj:
        """A POST to a subresource that issues them and stores nothing."""
        self.wait_for_turn()
        return self._transport.request("POST", path, body=request, timeout=timeout)

    def read(
        self,
        path: str,
        query: Query | None = None,
        accept: str = JSON,
        timeout: float = READ_TIMEOUT,
        parse: Parse | None = None,
    ) -> Obj:
        self.wait_for_turn()
        return self._transport.request("GET", path, query, accept=accept, timeout=timeout, parse=parse)

    def get(self, resource: Resource, namespace: str | None, name: str, *, metadata_only: bool = False) -> Obj | None:
        """The object, or None if the server says that it does not exist. Any doubt is an error."""
        try:
            obj = self.read(resource.path(namespace, name), accept=METADATA if metadata_only else JSON)
        except Gone:
            return None
        except NotServed:
            raise not_served(self.name, resource) from None
        if dig(obj, "metadata", "name") != name:
            raise Transient(f"cluster {self.name} answered with something other than {resource.kind} {name}")
        return typed(obj, resource)

    def find(self, resource: Resource, namespace: str | None, name: str, *, metadata_only: bool = False) -> Obj | None:
        """Read one object by a list, or else by a GET. Deadhead's roles grant `list` on more kinds than `get`."""
        try:
            listed = self.list(resource, namespace, fields=f"metadata.name={name}", metadata_only=metadata_only)
            return next((obj for obj in listed if obj["metadata"].get("name") == name), None)
        except Permanent:
            return self.get(resource, namespace, name, metadata_only=metadata_only)

    def confirm_not_installed(self, resource: Resource) -> None:
        """A 404 may also come from a proxy, or mean that the objects are served in another version."""
        discovery = self.discovery(fresh=True)
        for api_version, reason in discovery.broken.items():
            if api_version.startswith(f"{resource.group}/"):
                raise Transient(reason)
        versions = [each.api_version for each in discovery.resources if str(each) == str(resource)]
        if resource.api_version in versions:
            raise Transient(f"cluster {self.name} lists {resource}, and answered 404 for them")
        if versions:
            raise NotServed(f"cluster {self.name} serves {resource} in {versions[0]}, not {resource.api_version}", 404)

    def owner(self, obj: Obj, reference: Obj, *, metadata_only: bool = False, proven: bool = False) -> Obj | None:
        """What an owner reference of `obj` names: in any version, since it outlives the one that it was written in.

        With `proven`, None is the server's word on that very object. Discovery can lag behind a CRD.
        """
        group, namespace = group_of(reference["apiVersion"]), obj["metadata"].get("namespace")
        discovery = self.discovery()
        for each in discovery.resources:
            if (each.group, each.kind) == (group, reference["kind"]) and (namespace or not each.namespaced):
                return self.find(each, namespace, reference["name"], metadata_only=metadata_only)
        for api_version, problem in discovery.broken.items():
            if group_of(api_version) == group:
                raise Transient(problem)
        if proven:
            raise NotServed(f"cluster {self.name} does not serve {reference['kind']} in {reference['apiVersion']}", 404)
        return None

    def try_patch(self, resource: Resource, obj: Obj, patch: bytes, content_type: str, query: Query) -> Obj:
        """What that patch would make of `obj`. The server validates and admits it, and stores nothing."""
        self.wait_for_turn()
        query = {**query, "dryRun": "All"}
        return self._transport.request("PATCH", resource.path_of(obj), query, patch, content_type=content_type)

    def list(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        selector: str | None = None,
        fields: str | None = None,
        metadata_only: bool = False,
        cached: bool = False,
        ahead: bool = False,
        page_size: int | None = None,
        timeout: float = READ_TIMEOUT,
        parse: Parse | None = None,
    ) -> Iterator[Obj]:
        """Each object once, a page in memory at a time. Ends only if the list is complete.

        `cached` takes the server's watch cache, which may lag and may not page: for showing, never for deciding.
        With `ahead`, the next page is fetched while the caller works on this one.
        """
        query = {"labelSelector": selector, "fieldSelector": fields, "limit": page_size or PAGE_SIZE}
        query["resourceVersion"] = "0" if cached else None
        seen: set[str] = set()
        page_of = partial(self._page, resource, namespace, metadata_only=metadata_only, timeout=timeout, parse=parse)
        fetch: Callable[[], Obj] = partial(page_of, query)
        first, relists = fetch, 0
        with ThreadPoolExecutor(1) as pool:
            while True:
                try:
                    page = fetch()
                except Expired:
                    fetch, relists = first, relists + 1
                    if relists > RELISTS:
                        raise
                    continue
                if token := dig(page, "metadata", "continue"):
                    fetch = partial(page_of, query | {"continue": token})
                    fetch = pool.submit(fetch).result if ahead else fetch
                for obj in page["items"] or ():
                    if (key := cache_key(typed(obj, resource))) not in seen:
                        seen.add(key)
                        yield obj
                if not token:
                    return

    def unparsed(self, resource: Resource, namespace: str | None = None) -> Iterator[Unparsed]:
        return map(Unparsed.of, self.list(resource, namespace, ahead=True, parse=parse_only_metadata))

    def version(self, resource: Resource, namespace: str | None = None, timeout: float = READ_TIMEOUT) -> str:
        """The version from which a watch sees every later change. Empty for an aggregated API that has none."""
        page = self._page(resource, namespace, {"limit": 1}, True, timeout)
        return str(dig(page, "metadata", "resourceVersion") or "")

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
        """Yield the changes and bookmarks after `since`. The server is asked to end the watch before `deadline`.

        This is one request with no retry, for the sandbox and benchmarks. A lasting watch belongs in a reflector.
        """
        query, accept = watch_query(since, selector, deadline * 0.75), METADATA if metadata_only else JSON
        self.wait_for_turn()
        for line in self._transport.stream(resource.path(namespace), query, accept=accept, timeout=deadline):
            yield change_in(line, resource, self._transport)

    def discovery(self, *, fresh: bool = False) -> Discovery:
        if fresh or not self._discovery or time.monotonic() - self._discovery[0] > DISCOVERY_LIFETIME:
            began = time.monotonic()
            discovery = self._discover()
            if left_out_of(discovery, self):
                # Either a kind has just been installed, or the server is starting. A second look tells which.
                discovery = self._discover()
                discovery.broken |= left_out_of(discovery, self)
            self._discovery = began, discovery
        return self._discovery[1]

    def _discover(self) -> Discovery:
        return discover({root: self.read(root, accept=AGGREGATED) for root in (CORE, GROUPS)}, self.read)

    def resource(self, api_version: str, kind: str) -> Resource:
        """Raises NotServed only on the word of a fresh discovery."""
        try:
            return self.discovery().find(api_version, kind)
        except (NotServed, Transient):
            return self.discovery(fresh=True).find(api_version, kind)

    def schema(self, resource: Resource) -> Schema | None:
        """Read a kind's schema from the OpenAPI document of its group and version, which can have megabytes.

        Only a subclass that has no API server to ask returns None.
        """
        document = self.read(openapi.document_path(resource), timeout=SCHEMA_TIMEOUT)
        return openapi.from_document(document, resource)

    def probe(self, timeout: float = PROBE_TIMEOUT, unless_within: float = 0) -> Contact:
        """Asks who it is. Those who come while another asks get that one's answer."""
        cutoff = time.monotonic() - unless_within
        with self._probing:
            if (before := self.contact) and before.at >= cutoff:
                return before
            problem, fingerprint, address = "", before.fingerprint if before else "", before.address if before else ""
            try:
                login = self._transport.credentials.login()
                address = f"{login.server.rstrip('/')} {hashlib.sha256(login.tls.authorities.strip()).hexdigest()}"
                fingerprint = self.fingerprint(timeout)
            except DeadheadError as error:
                problem = str(error)
            self.contact = Contact(time.monotonic(), problem, fingerprint, address)
            return self.contact

    def fingerprint(self, timeout: float = READ_TIMEOUT) -> str:
        """Ask the cluster who it is. The module `identity` describes the answer."""
        try:
            system = self.read(SYSTEM_NAMESPACE_PATH, timeout=timeout)
        except (Permanent, Gone):
            system = None
        login = self._transport.credentials.login()
        self._identity = login.context, fingerprint_of(login, system)
        return self._identity[1]

    def identity(self) -> str:
        """Return the fingerprint, and ask for it only if the kubeconfig has been read anew since the last answer."""
        known = self._identity
        if known and known[0] is self._transport.credentials.login().context:
            return known[1]
        return self.fingerprint()

    def has_fingerprint(self, fingerprint: str) -> bool:
        return same_cluster(self.fingerprint(), fingerprint)

    def _page(
        self,
        resource: Resource,
        namespace: str | None,
        query: Query,
        metadata_only: bool,
        timeout: float,
        parse: Parse | None = None,
    ) -> Obj:
        accept, waited = METADATA_LIST if metadata_only else JSON, 0.0
        while True:
            try:
                page = self.read(resource.path(namespace), query, accept, timeout, parse)
                return checked_page(page, self.name, resource)
            except (NotServed, Gone):
                raise not_served(self.name, resource) from None
            except Transient as error:
                time.sleep(pause := pause_before_repeating(error, waited))
                waited += pause
