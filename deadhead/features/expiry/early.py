"""Describes a sender's request to delete an object now, and says when that request is out of date.

CI sends it when a pull request closes. It may then wait for hours, as behind a pause, while the pull request is opened
again. So it applies only to what was there when it was sent.
"""

from dataclasses import dataclass

from deadhead.base.times import format_time
from deadhead.features.expiry.idle.deploys import WITH_DEPLOYS
from deadhead.features.expiry.surroundings import Surroundings
from deadhead.kube.objects import Obj, created_at, is_a


@dataclass(frozen=True)
class EarlyRequest:
    """An event with `params.now`. The chain makes it, and each `Judge` asks it about the object."""

    sent_at: float
    """When the event was sent, by the cluster's time."""
    names_a_uid: bool
    """The event has the object's UID, which proves that the object existed."""

    def predates(self, obj: Obj) -> bool:
        """Tell whether the object was made after the request. Each revision of a Helm release is a new object."""
        return not self.names_a_uid and created_at(obj) > self.sent_at

    def why_outdated(self, obj: Obj, surroundings: Surroundings) -> str:
        """Say why the request does not apply to the object, or return "". Raise Unanswered if that cannot be read."""
        request = f"the request of {format_time(self.sent_at)} to delete it now"
        if self.predates(obj):
            return f"it was made at {format_time(created_at(obj))}, after {request}"
        if any(is_a(kind, obj) for kind in WITH_DEPLOYS):
            # A sender who names the UID has looked at the object, so the policy may let some kinds go unseen.
            deploy = surroundings.deploys_of(obj, excusable=self.names_a_uid).last
            if deploy.at > max(self.sent_at, created_at(obj)):
                return f"{deploy.description} at {format_time(deploy.at)} came after {request}"
        return ""
