"""Picks the labels that a notice has, and says when a job must store them for a later notice.

A webhook's receiver finds an object's pull request by the object's labels. A deletion is announced when the object is
gone, so the job has to carry the labels until then. That takes room in Redis for each object of a sweep, and is
therefore done only where a JSON message will show them.
"""

from deadhead.kube.objects import Obj, labels
from deadhead.schema.policy import Policy
from deadhead.schema.results import About, Topic, Verdict

MAX_LABELS = 100
"""A notice has at most this many labels, the first by their keys. Kubernetes does not limit their number."""

_TOPICS_OF_ANY_DELETION: tuple[Topic, ...] = ("deleted", "failed", "stuck", "breaker-tripped")


def labels_for_notices(obj: Obj) -> dict[str, str]:
    return dict(sorted(labels(obj).items())[:MAX_LABELS])


def labels_to_carry(
    policy: Policy, cluster: str, obj: Obj, owner: str | None, verdict: Verdict | None = None
) -> dict[str, str] | None:
    """Return the object's labels if a JSON message may be sent about its deletion, and otherwise None."""
    routes = policy.notify.json_routes if policy.notify else []
    if not routes:
        return None

    topics = list(_TOPICS_OF_ANY_DELETION)
    if verdict and verdict.approval:
        topics.append("approval")
    if verdict and verdict.warn_for:
        topics.append("warned")

    metadata = obj["metadata"]
    about = About(
        cluster=cluster, kind=obj["kind"], namespace=metadata.get("namespace"), name=metadata.get("name"), owner=owner
    )
    if any(route.covers(about) and any(map(route.takes, topics)) for route in routes):
        return labels_for_notices(obj) or None
    return None
