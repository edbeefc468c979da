"""Names the breakers. Redis knows each by one text, which `Breaker` writes and reads."""

import shlex
from typing import NamedTuple

NO_OWNER = "(none)"
"""Stands for the owner in the budget that all objects without an owner share."""


class Breaker(NamedTuple):
    """The breaker of a fleet-wide budget or of a rule, or of one cluster's or one owner's share of a budget."""

    budget: str
    """The name of a budget or of a rule."""
    cluster: str | None = None
    owner: str | None = None

    @staticmethod
    def parse(name: str) -> "Breaker":
        budget, _, rest = name.partition("/")
        cluster, _, owner = rest.partition("/")
        return Breaker(budget, cluster or None, owner or None)

    @property
    def name(self) -> str:
        """`BUDGET`, `BUDGET/CLUSTER` or `BUDGET//OWNER`. Only an owner's name can have a slash in it."""
        if self.owner:
            return f"{self.budget}//{self.owner}"
        return f"{self.budget}/{self.cluster}" if self.cluster else self.budget

    @property
    def holder(self) -> str | None:
        """Whose share it is, in words. None if it is the whole budget's."""
        if self.owner:
            return "objects without an owner" if self.owner == NO_OWNER else f"the owner {self.owner}"
        return self.cluster

    def describe(self, noun: str) -> str:
        """Name it as a `budget` or a `breaker`, as in `pods budget of the owner shop`."""
        return f"{self.budget} {noun} of {self.holder}" if self.holder else f"{self.budget} {noun}"

    @property
    def resume_command(self) -> str:
        """The command that clears it."""
        words = ["deadhead", "resume", "--budget", self.budget]
        if self.cluster:
            words += ["--cluster", self.cluster]
        if self.owner:
            words += ["--owner", self.owner]
        return shlex.join(words)
