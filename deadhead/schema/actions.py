"""The registry of actions: those that the policy's sections declare, and those that belong to no feature."""

from dataclasses import replace
from typing import Annotated, NoReturn

from pydantic import Field

from deadhead.schema.fields import Strict, Token
from deadhead.schema.policy import FEATURE_SECTIONS
from deadhead.schema.policy.action import Action
from deadhead.schema.policy.owners import ExplainParams, PostponeParams
from deadhead.schema.policy.registration import RegistrationError

__all__ = ["ACTIONS", "Action", "RestoreParams"]


class RestoreParams(Strict):
    """The `params` of `object.restore`."""

    backups: Annotated[list[Token], Field(min_length=1, max_length=10_000)]
    """Names the backups to restore, by the UIDs that their objects had.

    `UID/OTHER-UID` names one object that went along with another, to restore it alone.
    """


_WITHOUT_A_SECTION = {
    "object.restore": Action(kind="Backup", params=RestoreParams, namespaced=False, request=True),
    "object.postpone": Action(params=PostponeParams, namespaced=None, required_right="postpone"),
    "object.explain": Action(params=ExplainParams, namespaced=None, required_right="read"),
    # Like `object.explain`, this needs only the object's kind.
    "rejection.write": Action(params=ExplainParams, namespaced=None, required_right="approve"),
}


class _Actions(dict[str, Action]):
    """Actions by name. Looking up an unknown one, as a chain without a declared action does, says what to add."""

    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(f"no action is named {name}: declare it in `actions` of a section that is a field of Policy")


def _collect_actions() -> dict[str, Action]:
    """Gather the actions of all sections, each with the key of its section filled in, and then the others."""
    declared = []
    for key, section in FEATURE_SECTIONS.items():
        for name, action in section.actions.items():
            declared.append((name, replace(action, section=key)))

    actions = _Actions()
    for name, action in [*declared, *_WITHOUT_A_SECTION.items()]:
        if name in actions:
            raise RegistrationError(f"the action {name} is declared twice, first by Policy.{actions[name].section}")
        actions[name] = action
    return actions


ACTIONS = _collect_actions()
"""Every action by its name, in the order of the policy's sections."""
