"""The chains: the steps of every action. Start with `pods.py`, which is the one to copy for a new feature.

A feature's chains are in the module or folder that has the feature's name. `owners` and `restore` belong to no feature,
and have the chains that people ask for about an object of any kind.

This module is the registry. It finds every `Chain` at the top level of a module here, so a chain needs no registration
of its own.
"""

import importlib
import pkgutil
from collections.abc import Iterator

from deadhead.schema.actions import ACTIONS
from deadhead.schema.policy import FEATURE_SECTIONS
from deadhead.schema.policy.registration import RegistrationError
from workers.engine.chain import Chain


def _defined_chains() -> Iterator[Chain]:
    """Import each module of this package, and yield the chains at its top level."""
    for module_info in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{module_info.name}")
        yield from (value for value in vars(module).values() if isinstance(value, Chain))


def _load_chains() -> tuple[Chain, ...]:
    """Return the chain of each action. Refuse an action that has no chain, or more than one."""
    by_action: dict[str, Chain] = {}
    for chain in _defined_chains():
        if by_action.setdefault(chain.action, chain) is not chain:
            raise RegistrationError(f"the action {chain.action} has two chains in workers/chains/")

    for name, action in ACTIONS.items():
        if name not in by_action:
            module = f"{FEATURE_SECTIONS[action.section].feature_name}.py" if action.section else ""
            raise RegistrationError(f'{name} has no chain: define Chain("{name}", ...) in workers/chains/{module}')
    return tuple(by_action[name] for name in ACTIONS)


CHAINS = _load_chains()
"""One chain for each action, in the order of `ACTIONS`."""
