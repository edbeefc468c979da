"""What a cluster, a section and a rule may each say to narrow the policy."""

from deadhead.schema.fields import Mode, Strict
from deadhead.schema.policy.schedule import Schedule


class Section(Strict):
    """The base of every part of the policy that can have its own mode and schedule."""

    mode: Mode | None = None
    """`dry-run` keeps this part of the policy from writing. `enforce` does not lift a `dry-run` at any other level."""
    schedule: Schedule | None = None
    """Deletions and hibernations wait until this schedule is open, and every other schedule that applies."""
