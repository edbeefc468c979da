"""The one rule of fairness: work waits in lanes, and the lane that has been served least goes next.

The scheduler shares out the workers' slots by this rule, and intake uses it to read past a storm on the stream.
"""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TypeVar

Lane = TypeVar("Lane", bound=Hashable)


def in_turns(
    waiting: Mapping[Lane, deque[str]], served: Counter[Lane], may_go: Callable[[Lane], bool] = lambda _: True
) -> Iterator[tuple[Lane, str]]:
    """Take ids off the lanes, and yield each with its lane. The caller adds to `served` for each id that it uses.

    In a tie, the lane that comes first in `waiting` goes. A lane that `may_go` has refused is not asked about again.
    """
    lanes = [lane for lane, ids in waiting.items() if ids]
    while lanes:
        lane = min(lanes, key=served.__getitem__)
        if not may_go(lane):
            lanes.remove(lane)
            continue
        yield lane, waiting[lane].popleft()
        if not waiting[lane]:
            lanes.remove(lane)
