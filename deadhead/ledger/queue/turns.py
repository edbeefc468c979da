"""The one rule of fairness: work waits in lanes, and the lane that has had the least goes next."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TypeVar

Lane = TypeVar("Lane", bound=Hashable)


def in_turns(
    waiting: Mapping[Lane, deque[str]], served: Counter[Lane], may_go: Callable[[Lane], bool] = lambda _: True
) -> Iterator[tuple[Lane, str]]:
    """Take ids off the lanes, and yield each with its lane. The caller adds to `served` for each that it uses.

    Of lanes that have had as much, the first in `waiting` goes. A lane that may not go is not asked again.
    """
    lanes = [lane for lane, ids in waiting.items() if ids]
    while lanes:
        lane = min(lanes, key=served.__getitem__)
        if may_go(lane):
            yield lane, waiting[lane].popleft()
            if waiting[lane]:
                continue
        lanes.remove(lane)
