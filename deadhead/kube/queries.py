"""Builds the queries of lists and watches and checks their replies, for `Cluster` and `AsyncCluster` alike."""

from deadhead.base.errors import DeadheadError, NotServed, Transient
from deadhead.kube.objects import Obj, Resource, dig
from deadhead.kube.transport import Query, Transport

PAGE_SIZE = 500
"""The most objects in one page of a list. This is kubectl's default too. `paging` asks for fewer if they are large."""
MAX_THROTTLED_WAIT = 60
"""The most seconds, in all, that are spent waiting for one page that the server throttles."""
PROBE_TIMEOUT = 5
"""The seconds within which a cluster must answer a probe."""
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
"""The Accept header for a list of metadata alone. A server that cannot make one sends the whole objects."""


def watch_query(since: str, selector: str | None, seconds: float) -> Query:
    """Build the query of a watch from the resourceVersion `since`, which the server is to end after `seconds`."""
    return {
        "watch": "true",
        "resourceVersion": since,
        "allowWatchBookmarks": "true",
        "labelSelector": selector,
        "timeoutSeconds": max(1, int(seconds)),
    }


def parse_watch_event(event: Obj, resource: Resource, transport: Transport) -> tuple[str, Obj]:
    """Return the type and the object of a watch event. For an ERROR, raise what a reply with its code would raise."""
    if event["type"] == "ERROR":
        status = event["object"]
        raise transport.classify_refusal(status.get("code", 500), status)
    return event["type"], with_type(event["object"], resource)


def throttle_delay_or_raise(error: Transient, waited: float) -> float:
    """Return the seconds after which to ask for a page again, or raise the error if the page is not to be retried.

    Only a 429 with a Retry-After is retried here, since giving up would cost the busy server the whole list again.
    `waited` is the time that has been spent on waiting for this page so far.
    """
    if error.status == 429 and 0 < error.retry_after <= MAX_THROTTLED_WAIT - waited:
        return error.retry_after
    raise error


def checked_page(page: Obj, cluster: str, resource: Resource) -> Obj:
    """Refuse a reply without `items`, which must not pass for an empty list."""
    if "items" not in page:
        raise Transient(f"cluster {cluster} answered with something other than a list of {resource}")
    return page


def list_version(page: Obj) -> str:
    """Return a list's resourceVersion, or "" for an aggregated API that gives none."""
    return str(dig(page, "metadata", "resourceVersion") or "")


def not_served(cluster: str, resource: Resource) -> DeadheadError:
    return NotServed(f"cluster {cluster} does not serve {resource} in {resource.api_version}", 404)


def with_type(obj: Obj, resource: Resource) -> Obj:
    """Set the object's real `apiVersion` and `kind` in place, make sure that it has `metadata`, and return it.

    The server leaves the type out of a list's items, and gives PartialObjectMetadata where only metadata was asked for.
    """
    obj["apiVersion"] = resource.api_version
    obj["kind"] = resource.kind
    obj.setdefault("metadata", {})
    return obj
