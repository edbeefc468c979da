"""What a deletion saves, and what that is worth at the policy's `prices`.

Records store amounts and never money, so a report prices the whole history by today's policy. Every sum of money is an
estimate, and text that shows one says so.
"""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from pydantic import Field, WithJsonSchema

from deadhead.base.text import counted, format_bytes
from deadhead.kube.sizes import CPU, LOAD_BALANCERS, MEASURES, MEMORY, STORAGE, machines_in
from deadhead.schema.fields import Strict

GIB = 2**30
MONTHLY_COST = "monthlyCost"
AN_ESTIMATE = "an estimate from the policy's prices"
MONEY_IS_AN_ESTIMATE = f"Each sum of money is {AN_ESTIMATE}."
"""This stands below a table whose cells have no room to say so."""
DISKS_NAMED = 10
"""A sentence names this many retained disks, and counts the rest."""

Holders = dict[str, dict[str, int]]
"""The amounts that each workload, lone pod, Service, claim or shoot holds, by its UID."""
Price = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]
# Not every validator of JSON Schemas knows `\p`, so the schema states only the length.
Currency = Annotated[
    str, Field(pattern=r"^[^\s\p{C}]{1,10}$"), WithJsonSchema({"type": "string", "minLength": 1, "maxLength": 10})
]


class Prices(Strict):
    """Says what resources cost for a month, so that waste and savings can be shown as money. A missing price is 0."""

    currency: Currency = "USD"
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
        return round(self.exact_monthly_cost(amounts), 2)

    def exact_monthly_cost(self, amounts: Mapping[str, float]) -> float:
        costs = [
            self.storage * amounts.get(STORAGE, 0) / GIB,
            self.cpu * amounts.get(CPU, 0) / 1000,
            self.memory * amounts.get(MEMORY, 0) / GIB,
            self.load_balancer * amounts.get(LOAD_BALANCERS, 0),
            *(self.machines.get(machine, 0) * count for machine, count in machines_in(amounts).items()),
        ]
        return sum(costs)


@dataclass(frozen=True)
class Savings:
    """What one deletion saves. `SavingsReader` makes it, and results, notices and records show it."""

    freed: dict[str, int] = field(default_factory=dict)
    """The amounts that are no longer paid for, by the keys in `deadhead.kube.sizes`. None of them is zero."""
    retained: dict[str, int] = field(default_factory=dict)
    """The disks that outlive the deletion and are still billed: the bytes of each, by its PersistentVolume's name."""
    prices: Prices | None = None
    holders: Holders = field(default_factory=dict)
    """Which objects hold `freed`, so that two deletions which take the same one count it once.

    It is empty if the deleted object holds all of it, or if that is not known.
    """

    def at_least(self, earlier: "Savings") -> "Savings":
        """Add back what an earlier stage of the same deletion has already removed."""
        freed = dict(Counter(self.freed) | Counter(earlier.freed))
        return Savings(freed, earlier.retained | self.retained, self.prices, self.holders | earlier.holders)

    def by_holder(self, uid: str) -> Holders:
        """Return what each holder has. `uid` is that of the deleted object."""
        return self.holders or ({uid: self.freed} if self.freed else {})


class CountedOnce:
    """Remembers what the deletions of one total have counted so far. A plan and a report each make one."""

    def __init__(self) -> None:
        self._holders: set[str] = set()
        self._disks: set[tuple[str, str]] = set()

    def freed(self, uid: str, savings: Savings, left_out: Container[str] = ()) -> dict[str, int]:
        """Return what a deletion frees, less what earlier ones have counted and what the holders `left_out` have."""
        holders = savings.by_holder(uid)
        freed = Counter(savings.freed)
        for holder, amounts in holders.items():
            if holder in self._holders or holder in left_out:
                freed -= Counter(amounts)
        self._holders.update(holders)
        return dict(freed)

    def retained(self, cluster: str, retained: Mapping[str, int]) -> dict[str, int]:
        """Return the disks that no earlier deletion has named. `cluster` must be the same for all of its names."""
        unnamed = {name: size for name, size in retained.items() if (cluster, name) not in self._disks}
        self._disks.update((cluster, name) for name in unnamed)
        return unnamed


class RetainedDisk(NamedTuple):
    """A disk that outlives a deletion, and is still billed. The totals of plans and reports name each one."""

    cluster: str
    name: str
    """The name of its PersistentVolume."""
    size: int
    left_by: str
    """The deleted object, as messages name it."""


@dataclass
class SavingsTotal:
    """What several deletions save together. Whoever adds to it has made sure that nothing counts twice."""

    prices: Prices | None
    freed: Counter[str] = field(default_factory=Counter)
    retained: list[RetainedDisk] = field(default_factory=list)

    @property
    def currency(self) -> str | None:
        return self.prices.currency if self.prices else None

    def add(self, freed: Mapping[str, float], retained: Mapping[str, int], cluster: str, subject: str) -> None:
        """Add one deletion. A cost among its amounts is ignored, as the total is priced as a whole."""
        self.freed.update(without_cost(freed))
        self.retained += [RetainedDisk(cluster, name, size, subject) for name, size in retained.items()]

    def priced_freed(self) -> dict[str, float]:
        """Return what is freed, with each measure even if it is zero, and with its cost if there are prices."""
        return priced(dict.fromkeys(MEASURES, 0) | dict(self.freed), self.prices)

    def priced_retained(self) -> dict[str, float]:
        """Return the storage of the retained disks, with its cost if there are prices."""
        return priced({STORAGE: sum(disk.size for disk in self.retained)}, self.prices)

    def disks_json(self) -> list[dict[str, Any]]:
        return [
            {
                "cluster": disk.cluster,
                "name": disk.name,
                **priced({STORAGE: disk.size}, self.prices),
                "leftBy": disk.left_by,
            }
            for disk in self.retained
        ]

    def describe_freed(self, *, brief: bool = False) -> str:
        return describe_priced(self.priced_freed(), self.currency, brief=brief)

    def describe_retained(self) -> str:
        """Sum up the retained disks and name the largest. Return an empty string if there is none."""
        if not self.retained:
            return ""
        has_several_clusters = len({disk.cluster for disk in self.retained}) > 1
        sizes = {
            f"{disk.name} on {disk.cluster}" if has_several_clusters else disk.name: disk.size for disk in self.retained
        }
        amounts = describe_priced(self.priced_retained(), self.currency)
        return f"{counted(len(self.retained), 'disk')} with {amounts}: {describe_retained(sizes)}"


def without_cost(amounts: Mapping[str, float]) -> dict[str, int]:
    """Undo `priced`."""
    return {measure: int(amount) for measure, amount in amounts.items() if measure != MONTHLY_COST}


def priced(amounts: Mapping[str, float], prices: Prices | None) -> dict[str, float]:
    """Return the amounts with `monthlyCost` beside them, if there are both amounts and prices."""
    if not (amounts and prices):
        return dict(amounts)
    return {**amounts, MONTHLY_COST: prices.monthly_cost(amounts)}


def currency_of(amounts: Mapping[str, float], prices: Prices | None) -> str | None:
    """Return the currency of the `monthlyCost` that `priced` adds to these amounts, if it adds one."""
    return prices.currency if prices and amounts else None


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


def describe_priced(amounts: Mapping[str, float], currency: str | None, *, brief: bool = False) -> str:
    """Write what `priced` has returned, as in `100Gi storage, 8.00 EUR a month (an estimate from ...)`.

    A caller that asks for the `brief` form must say itself that the money is an estimate.
    """
    text = describe_amounts(amounts)
    if currency and (cost := amounts.get(MONTHLY_COST)):
        text += f", {format_money(cost, currency)} a month"
        if not brief:
            text += f" ({AN_ESTIMATE})"
    return text


def describe_savings(
    freed: Mapping[str, float] | None, retained: Mapping[str, int] | None, currency: str | None, *, brief: bool = False
) -> list[str]:
    """Word a deletion's savings in up to two clauses: what it frees, and which disks stay billed."""
    clauses = []
    if amounts := describe_priced(freed or {}, currency, brief=brief):
        clauses.append(f"frees {amounts}")
    if retained:
        disks = "the disk" if len(retained) == 1 else "the disks"
        clauses.append(f"leaves {disks} {describe_retained(retained)} still billed")
    return clauses


def describe_retained(retained: Mapping[str, int]) -> str:
    """Name retained disks with their sizes, the largest first, as in `pvc-1a2b (100Gi), archive (20Gi)`."""
    names = sorted(retained, key=lambda name: (-retained[name], name))
    text = ", ".join(f"{name} ({format_bytes(retained[name])})" for name in names[:DISKS_NAMED])
    if len(names) > DISKS_NAMED:
        text += f" and {len(names) - DISKS_NAMED:,} more"
    return text
