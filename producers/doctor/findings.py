"""What one check has found."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Finding:
    status: Status
    check: str
    detail: str
    remedy: str = ""
