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
    "StaleVersion",
    "State",
    "Status",
    "Transient",
]

if TYPE_CHECKING:
    from deadhead.base.errors import DeadheadError, InvalidInput, StaleVersion, Transient
    from deadhead.client import Client, JobHandle
    from deadhead.ledger.queue.job import State
    from deadhead.ledger.results import Status
    from deadhead.schema.results import Outcome, Result
else:
    # Every process imports this package, and `deadhead --help` must not pay for Redis and pydantic.
    _HOMES = ("base.errors", "schema.results", "ledger", "client")

    def __getattr__(name):
        for home in _HOMES if name in __all__ else ():
            if offered := getattr(import_module(f"deadhead.{home}"), name, None):
                return offered
        raise AttributeError(f"module 'deadhead' has no attribute {name!r}")

    def __dir__():
        return __all__
