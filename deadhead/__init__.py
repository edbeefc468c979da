"""Event-driven clean-up and care for Kubernetes fleets. The names in `__all__` are the offered Python API."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Client",
    "DeadheadError",
    "InvalidInput",
    "JobHandle",
    "Outcome",
    "Result",
    "State",
    "Status",
    "Transient",
]

if TYPE_CHECKING:
    from deadhead.client import Client, JobHandle
    from deadhead.errors import DeadheadError, InvalidInput, Transient
    from deadhead.ledger.job import State
    from deadhead.ledger.reports import Status
    from deadhead.outcomes import Outcome, Result
else:
    # Every process imports this package, and `deadhead --help` must not pay for Redis and pydantic.
    _HOMES = {
        "client": ("Client", "JobHandle"),
        "errors": ("DeadheadError", "InvalidInput", "Transient"),
        "ledger.job": ("State",),
        "ledger.reports": ("Status",),
        "outcomes": ("Outcome", "Result"),
    }

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"deadhead.{module}"), name)
        raise AttributeError(f"module 'deadhead' has no attribute {name!r}")

    def __dir__():
        return __all__
