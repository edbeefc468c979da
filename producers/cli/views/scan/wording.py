"""The words that a scan's tables and its page share."""

from collections.abc import Mapping

from deadhead.base.text import counted, format_bytes
from deadhead.kube.sizes import CPU, LOAD_BALANCERS, MEMORY, STORAGE
from deadhead.schema.savings import AN_ESTIMATE, MONTHLY_COST, describe_amounts, format_money
from producers.cli.scanning import FleetScan


def headline(scan: FleetScan) -> list[str]:
    """Say in a few sentences how much was found, what that holds and what it costs."""
    total = scan.total()
    if not scan.findings:
        return ["No waste was found in what could be seen." if scan.errors else "No waste was found."]

    found = (
        f"{counted(total['objects'], 'finding')}: {total['delete']:,} safe to delete, {total['review']:,} to review."
    )
    sentences = [found]
    if scan.currency:
        sentences.append(f"They cost {format_money(total[MONTHLY_COST], scan.currency)} a month ({AN_ESTIMATE}).")
    if amounts := describe_amounts(total):
        sentences.append(f"They hold {amounts}.")
    if retained := total["retainedBytes"]:
        sentences.append(f"{format_bytes(retained)} is on retained disks, which must also be deleted at the provider.")
    return sentences


def briefly(amounts: Mapping[str, float]) -> str:
    """Write amounts for a narrow column, as in `100Gi, 1 LB, 2 CPU`. Memory is shown only where there is no CPU."""
    parts = []
    if amounts[STORAGE]:
        parts.append(format_bytes(amounts[STORAGE]))
    if amounts[LOAD_BALANCERS]:
        parts.append(f"{amounts[LOAD_BALANCERS]:,} LB")
    if amounts[CPU]:
        parts.append(f"{amounts[CPU] / 1000:g} CPU")
    elif amounts[MEMORY]:
        parts.append(f"{format_bytes(amounts[MEMORY])} RAM")
    return ", ".join(parts)


def cost(amounts: Mapping[str, float]) -> str:
    """Write the monthly cost without its currency, or nothing if there is none."""
    return f"{amounts[MONTHLY_COST]:,.2f}" if amounts.get(MONTHLY_COST) else ""
