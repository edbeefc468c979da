"""What a cluster, a section and a rule may each say to narrow the policy."""

from deadhead.schema.fields import Mode, Strict
from deadhead.schema.policy.schedule import Schedule


class Section(Strict):
    mode: Mode | None = None
    """`dry-run` keeps it from writing. `enforce` lifts nothing."""
    schedule: Schedule | None = None
    """Deletions and hibernations wait until this is open, and every other that applies."""
