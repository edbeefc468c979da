"""A chain: the steps of one action in their order. What is wrong with one fails at import."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from deadhead.ledger.queue.job import UNDO, Job
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from workers.engine.delivery import DELIVERIES
from workers.engine.step import Step


class Chain:
    def __init__(
        self,
        action: str,
        *steps: Step[Any],
        undo: Step[Any] | None = None,
        beside: Sequence[Step[Any]] = (),
        shortcut: Callable[[Event], Step[Any] | None] = lambda _: None,
    ) -> None:
        """`undo` runs before a half-done job is parked or dropped. A step `beside` the chain has jobs of its own.

        `shortcut` may name a later step at which an event's passes begin.
        """
        self.action, self.steps, self.undo, self.shortcut = action, steps, undo, shortcut
        self.every_step = (*steps, *beside, *([undo] if undo else []))
        self._names = [each.name for each in steps]
        if len({each.name for each in self.every_step}) < len(self.every_step):
            raise ValueError(f"{action}: a step is repeated")
        if len({each.data for each in self.every_step}) > 1:
            raise ValueError(f"{action}: its steps differ in the type of their data")
        if bool(undo) != ACTIONS[action].undoable:
            raise ValueError(f"{action}: it must have an undo step if its action is undoable, and only then")
        for place, each in enumerate(steps, 1):
            if not {branch.name for branch in each.branches} <= set(self._names[place:]):
                raise ValueError(f"{action}: {each.name} branches to a step that does not follow it")

    def starting_at(self, step: Step[Any]) -> tuple[Step[Any], ...]:
        return self.steps[self._names.index(step.name) :] if step.name in self._names else (step,)


class Chains:
    def __init__(self, chains: Iterable[Chain]) -> None:
        self._by_action = {chain.action: chain for chain in chains}
        self.steps = {each.name: each for each in DELIVERIES}
        for each in (each for chain in self._by_action.values() for each in chain.every_step):
            if self.steps.setdefault(each.name, each).work is not each.work:
                raise ValueError(f"two steps are named {each.name}")

    def of(self, action: str) -> Chain:
        return self._by_action[action]

    def remaining(self, job: Job) -> tuple[Step[Any], ...]:
        """Return the steps from the job's present one to the end. Raise KeyError for one that this version lacks."""
        chain, step = self._by_action[job.event.action], job.progress.step
        if step == UNDO and chain.undo:
            return (chain.undo,)
        return chain.starting_at(self.steps[step] if step else chain.shortcut(job.event) or chain.steps[0])
