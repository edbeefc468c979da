"""Objects' clocks in Redis: a hash for each cluster, rule and kind. Changes are gathered until `flush`."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping

from deadhead.base.times import DAY
from deadhead.fleet.clocks import Clocks, Reading
from deadhead.ledger.store import Store, key

LIFETIME = 60 * DAY
"""From the last look. Each object with a due time gets one within 30 days."""
READ_ONE_BY_ONE = 250
_INDEX = key("clocks")


class StoredClocks(Clocks):
    def __init__(self, store: Store, cluster: str, *, writing: bool, sweeping: bool = False) -> None:
        """A sweep reads each hash whole, and so does anyone who asks about more objects than a batch has."""
        super().__init__()
        self._store, self._cluster, self._writing, self._sweeping = store, cluster, writing, sweeping
        self._whole: dict[str, dict[str, str]] = {}
        self._watched: dict[str, float | None] = {}
        self._asked, self._running = Counter[str](), defaultdict[str, set[str]](set)
        self._changes, self._lock = store.redis.pipeline(transaction=False), threading.Lock()

    def read(self, clock: str, uid: str) -> Reading | None:
        whole = self._loaded(clock)
        if not (stored := self._store.redis.hget(self._key(clock), uid) if whole is None else whole.get(uid)):
            return None
        self._running[clock].add(uid)
        since, _, about = stored.partition(" ")
        return Reading(float(since), about)

    def start(self, clock: str, uid: str, now: float, about: str = "") -> float:
        """By Redis's clock, which `now` never passes."""
        since = round(max(now, self._store.now()), 3)
        self._change(clock, lambda name: self._changes.hsetnx(name, uid, f"{since} {about}".strip()).sadd(_INDEX, name))
        return since

    def restart(self, clock: str, uid: str, about: str, since: float | None = None) -> None:
        stored = f"{since or self._store.now():.3f} {about}"
        self._change(clock, lambda name: self._changes.hset(name, uid, stored).sadd(_INDEX, name))

    def watched_since(self, subject: str) -> float | None:
        if subject not in self._watched:
            stored = self._store.redis.get(watched_key(self._cluster, subject))
            self._watched[subject] = None if stored is None else float(stored)
        return self._watched[subject]

    def stop(self, clock: str, uid: str) -> None:
        if (whole := self._loaded(clock)) is None or whole.pop(uid, "") != "":
            self._change(clock, lambda name: self._changes.hdel(name, uid))

    def stop_the_rest(self) -> None:
        """After a sweep of the whole cluster: what it has not asked about is gone."""
        for clock, whole in self._whole.items():
            for uid in whole.keys() - self._running[clock]:
                self.stop(clock, uid)

    def flush(self) -> None:
        with self._lock:
            for clock in list(self._asked) if self._writing else ():
                self._changes.expire(self._key(clock), LIFETIME)
            self._changes.execute()

    def _loaded(self, clock: str) -> dict[str, str] | None:
        if (whole := self._whole.get(clock)) is None:
            self._asked[clock] += 1
            if self._sweeping or self._asked[clock] > READ_ONE_BY_ONE:
                whole = self._whole[clock] = dict(self._store.redis.hscan_iter(self._key(clock), count=5000))
        return whole

    def _change(self, clock: str, command: Callable[[str], object]) -> None:
        if self._writing:
            with self._lock:
                self._asked.setdefault(clock, 0)
                command(self._key(clock))

    def _key(self, clock: str) -> str:
        return key("clock", self._cluster, clock)


def stop_clocks(store: Store, cluster: str, entries: Mapping[str, Collection[str]]) -> None:
    """`entries` are by the clock's name."""
    pipe = store.redis.pipeline(transaction=False)
    for clock, its_entries in entries.items():
        pipe.hdel(key("clock", cluster, clock), *its_entries)
    pipe.execute()


def restart_clocks(store: Store, entries: Collection[tuple[str, str, str]]) -> None:
    """Set clocks to the present. Each entry is a cluster, the name of a clock and a name in that clock."""
    pipe = store.redis.pipeline(transaction=False)
    for cluster, clock, entry in entries:
        name = key("clock", cluster, clock)
        pipe.hset(name, entry, f"{store.now():.3f}").expire(name, LIFETIME).sadd(_INDEX, name)
    pipe.execute()


def watched_key(cluster: str, subject: str) -> str:
    return key("watched", cluster, subject)


def keep_only(store: Store, in_use: Callable[[str, str], bool]) -> None:
    """Given a cluster and a meaning. A rule that comes back must not count the time in which no one looked."""
    for name in store.redis.smembers(_INDEX):
        if not in_use(*name.split(":")[2:4]) or not store.redis.exists(name):
            store.redis.pipeline().delete(name).srem(_INDEX, name).execute()
