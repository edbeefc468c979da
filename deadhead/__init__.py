"""Event-driven clean-up and care for Kubernetes fleets.

This package holds everything that `producers` and `workers` share. The names in `__all__` are the public Python API,
and `Client` is where its users start. Everything else is internal, and docs/architecture.md describes its layers.
"""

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
    # Every process imports this package, and `deadhead --help` must not pay for importing Redis and pydantic.
    # So a public name is imported when it is first used. The modules are searched in this order, the cheapest first.
    _MODULES_WITH_PUBLIC_NAMES = ("base.errors", "schema.results", "ledger", "client")

    def __getattr__(name):
        if name in __all__:
            for module_name in _MODULES_WITH_PUBLIC_NAMES:
                module = import_module(f"deadhead.{module_name}")
                if value := getattr(module, name, None):
                    return value
        raise AttributeError(f"module 'deadhead' has no attribute {name!r}")

    def __dir__():
        return __all__
