"""The two annotations by which the cluster shows how far a release's delete hooks have come.

No step remembers that, because a job can be lost or start again. Each object that is created as a hook bears a
`HookOf`, and the release's record gets a `HooksDone` once all hooks of an event have succeeded.

A hook may save data, so its success counts only for the attempt that it belongs to. If the release is postponed or
held and then goes on being used, its hooks run again.
"""

from contextlib import suppress
from typing import Self, TypeVar

import msgspec

from deadhead.base.times import HOUR
from deadhead.kube.helm.decoding import POST_DELETE
from deadhead.kube.mark_keys import HOOK_OF, HOOKS_DONE
from deadhead.kube.objects import Obj, annotations, cache_key
from deadhead.safety.marks import postponed_until

SUCCESS_COUNTS_FOR = HOUR
"""A hook runs again if nothing of its release has gone within this many seconds of its success."""

Mark = TypeVar("Mark", bound=msgspec.Struct)


class HookOf(msgspec.Struct, frozen=True):
    """Says for which release and event Deadhead has created an object."""

    release: str
    uid: str
    event: str
    postponed_until: float
    """The end of the release's last postponement when the object was created, or 0."""

    @classmethod
    def new(cls, release: Obj, event: str) -> Self:
        return cls(release["metadata"]["name"], cache_key(release), event, postponed_until(release))

    @classmethod
    def on(cls, obj: Obj) -> Self | None:
        return _read(cls, obj, HOOK_OF)


class HooksDone(msgspec.Struct, frozen=True):
    """Says that all of a release's hooks for an event have succeeded. `post-delete` covers `pre-delete` too."""

    event: str
    at: float
    object_count: int
    """How many objects the release had then."""
    postponed_until: float

    @classmethod
    def on(cls, release: Obj) -> Self | None:
        return _read(cls, release, HOOKS_DONE)

    def covers(self, event: str) -> bool:
        return self.event in (event, POST_DELETE)

    def still_counts(self, release: Obj, object_count: int, now: float) -> bool:
        """Tell whether the hooks need not run again. Once objects have gone, a hook might not even work any more."""
        if object_count < self.object_count or not object_count:
            return True
        return now - self.at < SUCCESS_COUNTS_FOR and self.postponed_until == postponed_until(release)


def as_annotation(mark: HookOf | HooksDone) -> str:
    return msgspec.json.encode(mark).decode()


def _read(mark_type: type[Mark], obj: Obj, key: str) -> Mark | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(annotations(obj).get(key, ""), type=mark_type)
    return None
