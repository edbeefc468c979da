"""Declares chains, and finds the steps that a job has yet to run. A malformed chain fails when it is imported."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from deadhead.ledger.queue.job import UNDO, Job
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from workers.engine.delivery import DELIVERY_STEPS
from workers.engine.step import Step


class Chain:
    """The steps of one action, in their order. A module of `workers.chains` makes it, and the engine runs it."""

    def __init__(
        self,
        action: str,
        *steps: Step[Any],
        undo: Step[Any] | None = None,
        side_steps: Sequence[Step[Any]] = (),
        side_chain: Sequence[Step[Any]] = (),
        shortcut: Callable[[Event], Step[Any] | None] = lambda _: None,
    ) -> None:
        """Declare the chain of an action, and raise ValueError if it is malformed.

        `undo` takes back half-done work before a job is parked, cancelled or called off by the policy.
        `side_steps` lists steps outside the sequence, for which the chain's steps start jobs of their own.
        `side_chain` is a second sequence for such jobs. It may end with steps of the first.
        `shortcut` may return a later step at which the job for an event begins, to save the tasks before that step.
        """
        self.action = action
        self.steps = steps
        self.undo = undo
        self.shortcut = shortcut
        self.all_steps = [*steps, *side_steps]
        self._names_in_order = [step.name for step in steps]
        self._side_chain = tuple(side_chain)
        self.all_steps += [step for step in side_chain if step.name not in self._names_in_order]
        if undo:
            self.all_steps.append(undo)
        self._check()

    def starting_at(self, step: Step[Any]) -> tuple[Step[Any], ...]:
        """Return the step and all that follow it. A step outside both sequences runs alone."""
        for sequence in (self.steps, self._side_chain):
            for index, candidate in enumerate(sequence):
                if candidate.name == step.name:
                    return sequence[index:]
        return (step,)

    def _check(self) -> None:
        if len({step.name for step in self.all_steps}) < len(self.all_steps):
            raise ValueError(f"{self.action}: a step is repeated")
        if len({step.data for step in self.all_steps}) > 1:
            raise ValueError(f"{self.action}: its steps differ in the type of their data")
        if bool(self.undo) != ACTIONS[self.action].undoable:
            raise ValueError(f"{self.action}: it must have an undo step if its action is undoable, and only then")
        for index, step in enumerate(self.steps):
            later_names = self._names_in_order[index + 1 :]
            if any(branch.name not in later_names for branch in step.branches):
                raise ValueError(f"{self.action}: {step.name} branches to a step that does not follow it")


class Chains:
    """All chains by action, and all steps by name. A worker makes one, for its dispatcher and its tasks."""

    def __init__(self, chains: Iterable[Chain]) -> None:
        self._by_action = {chain.action: chain for chain in chains}
        self.steps = {step.name: step for step in DELIVERY_STEPS}
        for chain in self._by_action.values():
            for step in chain.all_steps:
                # Chains may share a step. `skip_if` and `may_branch` make copies, so the functions are compared.
                registered = self.steps.setdefault(step.name, step)
                if registered.work is not step.work:
                    raise ValueError(f"two steps are named {step.name}")

    def of(self, action: str) -> Chain:
        """Return the chain of an action. Raise KeyError if this version lacks the action."""
        return self._by_action[action]

    def remaining(self, job: Job) -> tuple[Step[Any], ...]:
        """Return the steps from the job's present step to the end. Raise KeyError if this version lacks that step."""
        chain = self._by_action[job.event.action]
        step_name = job.progress.step
        if step_name == UNDO and chain.undo:
            return (chain.undo,)
        if step_name:
            return chain.starting_at(self.steps[step_name])
        return chain.starting_at(chain.shortcut(job.event) or chain.steps[0])
