"""The totals by rule and owner: what was deleted and what is upcoming, with the savings of both.

No total costs a round trip of its own, and none is worked out from the records:

- A deletion's permit sets its savings aside, under the object's UID. The transaction that counts the object as gone
  adds them to the totals. So a deletion that is refused or stuck counts nothing, and one that is retried counts once,
  even if another worker finishes it.
- The script that changes an object record also changes the totals of what is upcoming.

Anyone who can label an object can invent an owner, so only `MAX_PAIRS` pairs of a rule and an owner get totals of their
own. lua/series.lua keeps to that.
"""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import orjson

from deadhead.base.text import printable, shorten
from deadhead.ledger.connection import Redis
from deadhead.schema.savings import MONTHLY_COST, Prices, Savings

MAX_PAIRS = 500
"""This many pairs of a rule and an owner have totals of their own. Any further owner counts as `other`."""
MAX_LABEL_LENGTH = 100

OBJECTS = "objects"
RETAINED = "retainedBytes"
COST_IN = f"{MONTHLY_COST}/"
"""These are the measures beside those of `deadhead.kube.sizes`. The last is followed by a currency."""
COST_UNITS = 10_000
"""Money is stored as a whole number, in parts of which this many make one unit of its currency."""


class Pair(NamedTuple):
    """The labels of one set of totals. Each is empty if the objects have none."""

    rule: str
    owner: str

    @staticmethod
    def of(rule: str | None, owner: str | None) -> "Pair":
        return Pair(printable(rule or ""), shorten(printable(owner or ""), MAX_LABEL_LENGTH))


def series_of(pair: Pair) -> dict[str, Any]:
    """Describe a pair for lua/series.lua."""
    return {"rule": pair.rule, "owner": pair.owner, "limit": MAX_PAIRS}


def to_be_counted(uid: str, cluster: str, savings: Savings, prices: Prices | None) -> str:
    """Encode a deletion's savings for lua/series.lua, in shares that each count once.

    They are priced now, so that a counter of money does not fall when the prices do.
    """
    shares = {}
    for holder, amounts in savings.by_holder(uid).items():
        shares[holder] = dict(amounts)
        if prices:
            shares[holder][COST_IN + prices.currency] = round(prices.exact_monthly_cost(amounts) * COST_UNITS)
    for name, size in savings.retained.items():
        shares[f"{cluster} {name}"] = {RETAINED: size}
    return orjson.dumps({share: _as_floats(amounts) for share, amounts in shares.items()}).decode()


def _as_floats(amounts: dict[str, int]) -> dict[str, float]:
    """Convert amounts to Lua's only kind of number, which has no upper bound to overflow."""
    return {measure: float(amount) for measure, amount in amounts.items()}


def read_totals(redis: Redis, key: str) -> dict[Pair, Counter[str]]:
    """Read `keys.SAVED` or `keys.UPCOMING`, as the amount of each measure for each pair."""
    totals = defaultdict[Pair, Counter[str]](Counter)
    for field, amount in redis.hgetall(key).items():
        rule, owner, measure = field.split("\n", 2)
        totals[Pair(rule, owner)][measure] = round(float(amount))
    return dict(totals)
