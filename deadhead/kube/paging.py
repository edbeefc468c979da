"""Chooses how many objects each page of a list asks for, so that no page has more than `MAX_PAGE_BYTES`.

The API server limits a page only by its number of objects, and 500 objects can have half a gigabyte. So the client
gives up a reply that grows too large, and asks for the same page again with a lower `limit`. The continue token stays
the same, so the list misses nothing. From then on, each page's limit follows from the sizes in the page before it.

A list that never meets such a reply keeps its limit. A page of one object is accepted at any size. That is also how a
list ends on a server that ignores limits: it sends everything at once, and there is no smaller reply to be had.
"""

from deadhead.base.http import TooLarge
from deadhead.kube.transport import Query

MAX_PAGE_BYTES = 16 * 2**20
"""The most bytes of JSON in one page, after decompression."""

_ONCE_IN_EACH_OBJECT = b'"resourceVersion":"'
"""Counting this text estimates the objects in a reply that was cut off. A wrong estimate only costs requests."""


class PageLimit:
    """The limit of one list's next page. `Cluster` and `AsyncCluster` make one for each list."""

    def __init__(self, most_objects: int) -> None:
        self._most_objects = most_objects
        self._objects = most_objects
        self._has_overflowed = False

    def applied_to(self, query: Query) -> Query:
        """Return the query of a page with the present limit."""
        limited = {**query, "limit": self._objects}
        if self._has_overflowed:
            # A list at resourceVersion 0 comes from the server's cache, which ignores the limit.
            limited.pop("resourceVersion", None)
        return limited

    @property
    def max_bytes(self) -> int | None:
        """The size at which to give up the reply, or None if no smaller page can be asked for."""
        return MAX_PAGE_BYTES if self._objects > 1 else None

    def note_overflow(self, error: TooLarge) -> None:
        """Lower the limit to the objects that did fit. It is at least halved, so that it reaches 1 in a few steps."""
        self._has_overflowed = True
        # The list itself has a resourceVersion too, and the last object is incomplete.
        fitted = error.received.count(_ONCE_IN_EACH_OBJECT) - 2
        server_ignores_limit = fitted > self._objects
        self._objects = 1 if server_ignores_limit else max(1, min(fitted, self._objects // 2))

    def note_page(self, objects: int, size: int) -> None:
        """Set the next limit from a page of `size` bytes. Leave half of the room for objects that are larger."""
        if self._has_overflowed and objects:
            fitting = objects * MAX_PAGE_BYTES // (2 * size)
            self._objects = max(1, min(fitting, self._most_objects))
