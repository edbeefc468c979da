"""KubeVela's health codes, and the helpers with which the rules make a result."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from deadhead.base.text import shorten
from deadhead.kube.objects import Obj


class HealthCode(StrEnum):
    """How healthy an object is, in KubeVela's spelling. The members are in order from best to worst."""

    HEALTHY = "Healthy"
    PROGRESSING = "Progressing"
    UNKNOWN = "UnKnown"
    UNHEALTHY = "UnHealthy"


@dataclass(frozen=True)
class Health:
    """One object's health. A rule makes it, and it becomes the `healthStatus` of the object's node."""

    code: HealthCode
    reason: str | None = None
    """A short cause, such as `CrashLoopBackOff`."""
    message: str | None = None

    def to_json(self) -> Obj:
        """Return the `healthStatus`. The reason and the message come from a status, so they may be of any length."""
        return {
            "statusCode": self.code.value,
            "reason": shorten(str(self.reason or "")),
            "message": shorten(str(self.message or "")),
        }


HEALTHY = Health(HealthCode.HEALTHY)
SUSPENDED = Health(HealthCode.PROGRESSING, "Suspended")
MALFORMED = Health(HealthCode.UNKNOWN, "Malformed", "its status cannot be read")
UNREPORTED = Health(HealthCode.PROGRESSING, message="its controller has not reported yet")


def worst(codes: Iterable[str]) -> str:
    """Return the worst of the codes, or Healthy if there are none."""
    best_to_worst = list(HealthCode)
    return max(map(HealthCode, set(codes)), key=best_to_worst.index, default=HealthCode.HEALTHY).value


def progressing(message: str | None) -> Health:
    return Health(HealthCode.PROGRESSING, message=message)


def with_reason_from(code: HealthCode, source: Obj) -> Health:
    """Make a result with the `reason` and `message` of a condition, a status or a container's state."""
    return Health(code, source.get("reason"), source.get("message"))
