"""Checks everything that Deadhead depends on, and says how to mend it. It changes nothing in any cluster."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Finding:
    status: Status
    check: str
    detail: str
    remedy: str = ""
