"""What `itertools` lacks in Python 3.11."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield the items in lists of `size`, of which the last may be shorter. No item is read before its list is due."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
