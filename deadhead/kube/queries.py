"""What lists and watches ask for and are answered, whether a thread or the event loop sends them."""

from deadhead.base.errors import DeadheadError, NotServed, Transient
from deadhead.kube.objects import Obj, Resource
from deadhead.kube.transport import Query, Transport

PAGE_SIZE = 500
THROTTLED_PAGE_WAIT = 60
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


def watch_query(since: str, selector: str | None, seconds: float) -> Query:
    query: Query = {"watch": "true", "resourceVersion": since, "allowWatchBookmarks": "true"}
    return {**query, "labelSelector": selector, "timeoutSeconds": max(1, int(seconds))}


def change_in(line: Obj, resource: Resource, transport: Transport) -> tuple[str, Obj]:
    if line["type"] == "ERROR":
        raise transport.failure(line["object"].get("code", 500), line["object"])
    return line["type"], typed(line["object"], resource)


def pause_before_repeating(error: Transient, waited: float) -> float:
    """A page is asked for again after a 429 that says when: giving up would cost the server the whole list again."""
    if error.status != 429 or not 0 < error.retry_after <= THROTTLED_PAGE_WAIT - waited:
        raise error
    return error.retry_after


def checked_page(page: Obj, cluster: str, resource: Resource) -> Obj:
    if "items" not in page:
        raise Transient(f"cluster {cluster} answered with something other than a list of {resource}")
    return page


def not_served(cluster: str, resource: Resource) -> DeadheadError:
    return NotServed(f"cluster {cluster} does not serve {resource} in {resource.api_version}", 404)


def typed(obj: Obj, resource: Resource) -> Obj:
    obj["apiVersion"], obj["kind"] = resource.api_version, resource.kind
    obj.setdefault("metadata", {})
    return obj
