"""The result of reading YAML or JSON."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Document:
    """One top-level value of a file. The readers make it, for code that loads a policy, a kubeconfig or manifests."""

    value: Any
    """The content, made only of the types that JSON has."""
    position: str
    """Where the document starts, as `file:line`, for messages."""
