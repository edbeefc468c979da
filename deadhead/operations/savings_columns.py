"""Lays savings out in the columns of a CSV file, for the report and for the console's export of the history."""

from collections.abc import Iterable, Mapping

from deadhead.kube.sizes import MEASURES, STORAGE, machines_in
from deadhead.schema.savings import MONTHLY_COST, Prices, priced

MACHINES = "machines"


def columns_of_freed(prices: Prices | None) -> list[str]:
    """Name the columns of what is freed. There is one for the cost only if there are prices."""
    return [*MEASURES, MACHINES, *([MONTHLY_COST] if prices else [])]


def cells_of_freed(freed: Mapping[str, float], prices: Prices | None) -> list[object]:
    """Fill those columns from amounts that have been priced. Machines of all types are counted together."""
    amounts = {**freed, MACHINES: sum(machines_in(freed).values())}
    return [amounts.get(column, 0) for column in columns_of_freed(prices)]


def columns_of_retained(prices: Prices | None) -> list[str]:
    """Name the columns of the retained disks, and that of the currency, which comes last."""
    return ["retained", "retainedStorageBytes", *(["retainedMonthlyCost", "currency"] if prices else [])]


def cells_of_retained(disks: Iterable[tuple[str, int]], prices: Prices | None) -> list[object]:
    """Fill those columns from each disk's name and size. A volume's name has no spaces, so spaces separate them."""
    disks = list(disks)
    amounts = priced({STORAGE: sum(size for _name, size in disks)}, prices)
    names = " ".join(name for name, _size in disks)
    return [names, *amounts.values(), *([prices.currency] if prices else [])]
