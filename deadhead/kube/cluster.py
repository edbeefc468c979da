"""Reads from one cluster. Writes are in `writes`, which only the guard may import."""

import hashlib
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from deadhead.base.errors import Expired, Gone, NotServed, Permanent, Transient
from deadhead.base.text import without_credentials
from deadhead.kube.credentials import Credentials
from deadhead.kube.discovery import Discovery, discover
from deadhead.kube.objects import NAMESPACE, Obj, Resource, cache_key, dig
from deadhead.kube.transport import JSON, METADATA, READ_TIMEOUT, Query, Transport

PAGE_SIZE = 500
RELISTS = 3
THROTTLED_PAGE_WAIT = 60
DISCOVERY_LIFETIME = 30
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


class Cluster:
    """Offers no way to write. Every object that it returns has its real `apiVersion` and `kind`, in lists too."""

    def __init__(self, transport: Transport) -> None:
        self.name, self._transport = transport.name, transport
        self.rate_limited, self.wait_for_turn = transport.capped, transport.wait_for_turn
        self._discovery: tuple[float, Discovery] | None = None

    @staticmethod
    def connect(
        name: str, kubeconfig: Path | None, context: str | None = None, rate: float | None = None, follow: bool = False
    ) -> "Cluster":
        """Nothing is read or dialled before the first request. With `follow`, a changed kubeconfig is read again."""
        return Cluster(Transport(name, Credentials(kubeconfig, context, follow), rate))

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

    def read(self, path: str, query: Query | None = None, accept: str = JSON, timeout: float = READ_TIMEOUT) -> Obj:
        self.wait_for_turn()
        return self._transport.request("GET", path, query, accept=accept, timeout=timeout)

    def get(self, resource: Resource, namespace: str | None, name: str, *, metadata_only: bool = False) -> Obj | None:
        """The object, or None if the server says that it does not exist. Any doubt is an error."""
        try:
            obj = self.read(resource.path(namespace, name), accept=METADATA if metadata_only else JSON)
        except Gone:
            return None
        except NotServed:
            raise self._not_served(resource) from None
        if dig(obj, "metadata", "name") != name:
            raise Transient(f"cluster {self.name} answered with something other than {resource.kind} {name}")
        return _typed(obj, resource)

    def owner(self, obj: Obj, reference: Obj, *, metadata_only: bool = False) -> Obj | None:
        """What an owner reference of `obj` names: in any version, since it outlives the one that it was written in."""
        group, namespace = reference["apiVersion"].rpartition("/")[0], obj["metadata"].get("namespace")
        discovery = self.discovery()
        for each in discovery.resources:
            if (each.group, each.kind) == (group, reference["kind"]) and (namespace or not each.namespaced):
                return self.get(each, namespace, reference["name"], metadata_only=metadata_only)
        for api_version, problem in discovery.broken.items():
            if api_version.rpartition("/")[0] == group:
                raise Transient(problem)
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
        timeout: float = READ_TIMEOUT,
    ) -> Iterator[Obj]:
        """Each object once, a page in memory at a time. Ends only if the list is complete.

        `cached` takes the server's watch cache, which may lag and may not page: for showing, never for deciding.
        """
        query = {"labelSelector": selector, "fieldSelector": fields, "limit": PAGE_SIZE}
        query["resourceVersion"] = "0" if cached else None
        seen: set[str] = set()
        token, relists = None, 0
        while True:
            try:
                page = self._page(resource, namespace, query | {"continue": token}, metadata_only, timeout)
            except Expired:
                token, relists = None, relists + 1
                if relists > RELISTS:
                    raise
                continue
            for obj in page["items"] or ():
                if (key := cache_key(_typed(obj, resource))) not in seen:
                    seen.add(key)
                    yield obj
            if not (token := dig(page, "metadata", "continue")):
                return

    def version(self, resource: Resource, namespace: str | None = None) -> str:
        """The version from which a watch sees every later change. Empty for an aggregated API that has none."""
        page = self._page(resource, namespace, {"limit": 1}, True, READ_TIMEOUT)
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
        """Changes and bookmarks after `since`. The server is asked to end the watch before `deadline`."""
        query: Query = {
            "watch": "true",
            "resourceVersion": since,
            "allowWatchBookmarks": "true",
            "labelSelector": selector,
            "timeoutSeconds": max(1, int(deadline * 0.75)),
        }
        self.wait_for_turn()
        accept = METADATA if metadata_only else JSON
        for change in self._transport.stream(resource.path(namespace), query, accept=accept, timeout=deadline):
            if change["type"] == "ERROR":
                raise self._transport.failure(change["object"].get("code", 500), change["object"])
            yield change["type"], _typed(change["object"], resource)

    def discovery(self, *, fresh: bool = False) -> Discovery:
        if fresh or not self._discovery or time.monotonic() - self._discovery[0] > DISCOVERY_LIFETIME:
            self._discovery = time.monotonic(), discover(lambda path, accept: self.read(path, accept=accept))
        return self._discovery[1]

    def resource(self, api_version: str, kind: str) -> Resource:
        """Raises NotServed only on the word of a fresh discovery."""
        try:
            return self.discovery().find(api_version, kind)
        except (NotServed, Transient):
            return self.discovery(fresh=True).find(api_version, kind)

    def fingerprint(self) -> str:
        """The UID of kube-system, if we may see it, and a digest of the CA and the server's path."""
        try:
            system = self.get(NAMESPACE, None, "kube-system")
        except Permanent:
            system = None
        login = self._transport.credentials.login()
        # One gateway may serve many clusters, each under its path.
        authority, path = b"".join(login.tls.authorities.split()), urlsplit(login.server).path.rstrip("/")
        authority = authority + path.encode() if authority else login.server.rstrip("/").encode()
        return f"{dig(system, 'metadata', 'uid') or ''}/{hashlib.sha256(authority).hexdigest()[:16]}"

    def has_fingerprint(self, fingerprint: str) -> bool:
        (our_uid, _, our_ca), (uid, _, ca) = self.fingerprint().partition("/"), fingerprint.partition("/")
        return our_uid == uid if our_uid and uid else our_ca == ca

    def _page(
        self, resource: Resource, namespace: str | None, query: Query, metadata_only: bool, timeout: float
    ) -> Obj:
        """Asked for again after a 429 that says when, since giving up would cost the server the whole list again."""
        page, patience = None, float(THROTTLED_PAGE_WAIT)
        while page is None:
            try:
                page = self.read(resource.path(namespace), query, _METADATA_LIST if metadata_only else JSON, timeout)
            except (NotServed, Gone):
                raise self._not_served(resource) from None
            except Transient as error:
                if error.status != 429 or not 0 < error.retry_after <= patience:
                    raise
                patience -= error.retry_after
                time.sleep(error.retry_after)
        if "items" not in page:
            raise Transient(f"cluster {self.name} answered with something other than a list of {resource}")
        return page

    def _not_served(self, resource: Resource) -> NotServed:
        return NotServed(f"cluster {self.name} does not serve {resource} in {resource.api_version}", 404)


def _typed(obj: Obj, resource: Resource) -> Obj:
    obj["apiVersion"], obj["kind"] = resource.api_version, resource.kind
    obj.setdefault("metadata", {})
    return obj
