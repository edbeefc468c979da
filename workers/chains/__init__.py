"""The registry of chains: one for each action, in the order of `ACTIONS`.

A feature's chains are in the module or folder of its name. Every `Chain` at the top level of a module here is found,
so a chain needs no registration of its own.
"""

import importlib
import pkgutil
from collections.abc import Iterator

from deadhead.schema.actions import ACTIONS
from deadhead.schema.policy import FEATURE_SECTIONS
from deadhead.schema.policy.registration import RegistrationError
from workers.engine.chain import Chain


def _defined_chains() -> Iterator[Chain]:
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        yield from (value for value in vars(module).values() if isinstance(value, Chain))


def _load_chains() -> tuple[Chain, ...]:
    """Return the chain of each action. Refuse an action that has none, or more than one."""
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
