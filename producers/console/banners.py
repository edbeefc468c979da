"""Works out the banners at the top of every page: a pause, a missing worker, lost data or a missing Redis.

A page's script asks for them again every few seconds, so they also appear on a page that is already open.
"""

from deadhead.operations.overview import Hold, list_holds
from producers.api.callers import ALL, Caller
from producers.api.service import Service

REDIS_IS_AWAY = Hold(
    "no Redis",
    "Redis cannot be used, so nothing is deleted, and nothing can be shown or changed here",
    stops_everything=True,
)


def banners_for(service: Service, caller: Caller) -> list[Hold]:
    holds = list_holds(service.ledger, service.policy, caller.with_right("read"))
    # The pauses of single clusters can be many, so they come last.
    return sorted(filter(is_a_banner, holds), key=lambda hold: not hold.stops_everything)


def is_a_banner(hold: Hold) -> bool:
    """Tell whether every page shows the hold. A closed schedule is routine, and only the overview shows that."""
    return hold.kind == "paused" or (hold.stops_everything and hold.kind != "frozen")


def may_lift(caller: Caller, hold: Hold) -> bool:
    return hold.can_be_lifted and may_pause(caller, hold.cluster)


def may_pause(caller: Caller, cluster: str | None) -> bool:
    """Tell whether the caller may pause and resume the cluster. None stands for the whole fleet."""
    return caller.with_right("operate").covers_all_of(cluster or ALL)
