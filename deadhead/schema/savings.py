"""What a deletion saves, and what that is worth at the policy's `prices`.

Records store amounts and never money, so a report prices the whole history by today's policy. Every sum of money is an
estimate, and text that shows one says so.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from deadhead.base.text import counted, format_bytes
from deadhead.kube.sizes import CPU, LOAD_BALANCERS, MEMORY, STORAGE, machines_in
from deadhead.schema.fields import Strict

GIB = 2**30
MONTHLY_COST = "monthlyCost"
AN_ESTIMATE = "an estimate from the policy's prices"
DISKS_NAMED = 10
"""A sentence names this many retained disks, and counts the rest."""

Price = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]


class Prices(Strict):
    """Says what resources cost for a month, so that waste and savings can be shown as money. A missing price is 0."""

    currency: Annotated[str, Field(pattern=r"^[^\s\p{C}]{1,10}$")] = "USD"
    """The currency of all prices, such as `EUR`. It is only shown."""
    cpu: Price = 0
    """The price of one requested core."""
    memory: Price = 0
    """The price of one GiB of requested memory."""
    storage: Price = 0
    """The price of one GiB of disk."""
    load_balancer: Price = 0
    """The price of one Service of type LoadBalancer."""
    machines: dict[str, Price] = Field(default={})
    """The price of one machine of a shoot, by its type, such as `m5.large`."""

    def monthly_cost(self, amounts: Mapping[str, float]) -> float:
        """Estimate what the amounts cost for a month, to the cent. They are keyed as in `deadhead.kube.sizes`."""
        costs = [
            self.storage * amounts.get(STORAGE, 0) / GIB,
            self.cpu * amounts.get(CPU, 0) / 1000,
            self.memory * amounts.get(MEMORY, 0) / GIB,
            self.load_balancer * amounts.get(LOAD_BALANCERS, 0),
            *(self.machines.get(machine, 0) * count for machine, count in machines_in(amounts).items()),
        ]
        return round(sum(costs), 2)


@dataclass(frozen=True)
class Savings:
    """What one deletion saves. `SavingsReader` makes it, and results, notices and records show it."""

    freed: dict[str, int] = field(default_factory=dict)
    """The amounts that are no longer paid for, by the keys in `deadhead.kube.sizes`. None of them is zero."""
    retained: dict[str, int] = field(default_factory=dict)
    """The disks that outlive the deletion and are still billed: the bytes of each, by its PersistentVolume's name."""
    prices: Prices | None = None

    def at_least(self, freed: Mapping[str, int], retained: Mapping[str, int]) -> "Savings":
        """Add back what an earlier stage of the same deletion has already removed."""
        return Savings(dict(Counter(self.freed) | Counter(freed)), {**retained, **self.retained}, self.prices)


def priced(amounts: Mapping[str, float], prices: Prices | None) -> dict[str, float]:
    """Return the amounts with `monthlyCost` beside them, if there are both amounts and prices."""
    if not (amounts and prices):
        return dict(amounts)
    return {**amounts, MONTHLY_COST: prices.monthly_cost(amounts)}


def format_money(amount: float, currency: str) -> str:
    return f"{amount:,.2f} {currency}"


def describe_amounts(amounts: Mapping[str, float]) -> str:
    """Write amounts as in `10Gi storage, 0.5 CPU`. Those that are zero or missing are left out."""
    parts = []
    if storage := amounts.get(STORAGE):
        parts.append(f"{format_bytes(storage)} storage")
    if load_balancers := amounts.get(LOAD_BALANCERS):
        parts.append(counted(int(load_balancers), "load balancer"))
    if millicores := amounts.get(CPU):
        parts.append(f"{millicores / 1000:g} CPU")
    if memory := amounts.get(MEMORY):
        parts.append(f"{format_bytes(memory)} memory")
    parts += [counted(count, f"{machine} machine") for machine, count in machines_in(amounts).items() if count]
    return ", ".join(parts)


def describe_priced(amounts: Mapping[str, float], currency: str | None) -> str:
    """Write what `priced` has returned, as in `100Gi storage, 8.00 EUR a month (an estimate from ...)`."""
    text = describe_amounts(amounts)
    if currency and (cost := amounts.get(MONTHLY_COST)):
        text += f", {format_money(cost, currency)} a month ({AN_ESTIMATE})"
    return text


def describe_retained(retained: Mapping[str, int]) -> str:
    """Name retained disks with their sizes, the largest first, as in `pvc-1a2b (100Gi), archive (20Gi)`."""
    names = sorted(retained, key=lambda name: (-retained[name], name))
    text = ", ".join(f"{name} ({format_bytes(retained[name])})" for name in names[:DISKS_NAMED])
    if len(names) > DISKS_NAMED:
        text += f" and {len(names) - DISKS_NAMED:,} more"
    return text
