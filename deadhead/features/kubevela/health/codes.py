"""KubeVela's health codes."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from deadhead.base.text import shorten
from deadhead.kube.objects import Obj, condition


class Code(StrEnum):
    """From best to worst."""

    HEALTHY = "Healthy"
    PROGRESSING = "Progressing"
    UNKNOWN = "UnKnown"
    UNHEALTHY = "UnHealthy"


@dataclass(frozen=True)
class Health:
    code: Code
    reason: str | None = None
    message: str | None = None

    def to_json(self) -> Obj:
        reason, message = (shorten(str(text or "")) for text in (self.reason, self.message))
        return {"statusCode": self.code.value, "reason": reason, "message": message}


HEALTHY = Health(Code.HEALTHY)


def worst(codes: Iterable[str]) -> str:
    return max(map(Code, set(codes)), key=list(Code).index, default=Code.HEALTHY).value


def true_condition(obj: Obj, kind: str) -> Obj | None:
    found = condition(obj, kind)
    return found if found and found.get("status") == "True" else None


def progressing(message: str | None) -> Health:
    return Health(Code.PROGRESSING, message=message)


def as_stated(code: Code, source: Obj) -> Health:
    return Health(code, source.get("reason"), source.get("message"))
