"""Ranks the objects of one kind in one namespace by age, for a rule with `keepNewest`. Nothing here makes a request.

An object may go only if `keepNewest` others of its group are strictly newer, and are there to stay. So objects with
the same timestamp stay or go together, and no two workers can each count on an object that the other deletes.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from deadhead.schema.results import Blocker

PEERS_NAMED = 3
"""A reason names at most this many of the newer objects."""


class Peer(NamedTuple):
    """An object that a rule matches, apart from its `keepNewest`. `Peers` makes it, and a `Ranking` compares it."""

    uid: str
    name: str
    group: str
    at: float
    """The time that the rule's `since` gives, or else the object's creation."""
    blocker: Blocker | None = None
    """Set if it is unknown whether the rule matches the object."""
    may_go_by: str = ""
    """Words for another rule or a TTL that may be deleting the object, if there is one."""


class Standing(NamedTuple):
    """Where one object stands in its group. A `Ranking` makes it, and `judge_by_rule` acts on it."""

    is_among_the_newest: bool
    """The rule does not match the object."""
    may_go: bool
    """Enough newer objects stay. If neither this nor the above is true, the rule matches and sets no time."""
    evidence: str
    blocker: Blocker | None = None
    """Set if the answer depends on a newer object that could not be judged."""


class Ranking:
    """The newest objects of each group. `Peers` makes it from one list, and a whole batch shares it."""

    def __init__(self, keep: int, peers: Iterable[Peer]) -> None:
        self._keep = keep
        groups = defaultdict[str, list[Peer]](list)
        for peer in peers:
            groups[peer.group].append(peer)

        # Each of these three selections is a part of the one before it.
        self._possible: dict[str, list[Peer]] = {}
        self._matching: dict[str, list[Peer]] = {}
        self._staying: dict[str, list[Peer]] = {}
        for group, possible in groups.items():
            matching = [peer for peer in possible if not peer.blocker]
            self._possible[group] = self._newest_of(possible)
            self._matching[group] = self._newest_of(matching)
            self._staying[group] = self._newest_of(peer for peer in matching if not peer.may_go_by)

    def standing_of(self, subject: Peer) -> Standing:
        """Compare an object with the others of its group. The object itself need not have been in the list."""
        staying = self._newer_than(subject, self._staying)
        if len(staying) == self._keep:
            evidence = f"it is not among the newest {self._keep} of its group ({_names(staying)})"
            return Standing(is_among_the_newest=False, may_go=True, evidence=evidence)

        matching = self._newer_than(subject, self._matching)
        if len(matching) == self._keep:
            leaving = next(peer for peer in matching if peer.may_go_by)
            evidence = f"the newer {leaving.name} may be going by {leaving.may_go_by}, and does not count"
            return Standing(is_among_the_newest=False, may_go=False, evidence=evidence)

        possible = self._newer_than(subject, self._possible)
        if len(possible) == self._keep:
            blocker = next(peer.blocker for peer in possible if peer.blocker)
            return Standing(is_among_the_newest=False, may_go=False, evidence=blocker.problem, blocker=blocker)

        newer = f"only {_names(matching)}" if matching else "none"
        verb = "are" if len(matching) > 1 else "is"
        evidence = f"it is among the newest {self._keep} of its group, in which {newer} {verb} newer"
        return Standing(is_among_the_newest=True, may_go=False, evidence=evidence)

    def _newest_of(self, peers: Iterable[Peer]) -> list[Peer]:
        # One more is kept than the rule says, as one of them may be the very object that is asked about.
        return heapq.nlargest(self._keep + 1, peers, key=lambda peer: (peer.at, peer.name))

    def _newer_than(self, subject: Peer, newest_by_group: dict[str, list[Peer]]) -> list[Peer]:
        """Return up to `keepNewest` other objects that are strictly newer than the subject."""
        newest = newest_by_group.get(subject.group, [])
        return [peer for peer in newest if peer.at > subject.at and peer.uid != subject.uid][: self._keep]


def _names(peers: list[Peer]) -> str:
    names = ", ".join(peer.name for peer in peers[:PEERS_NAMED])
    return f"{names} and {len(peers) - PEERS_NAMED} more" if len(peers) > PEERS_NAMED else names
