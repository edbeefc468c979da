"""Kubernetes' CEL functions for quantities, such as `quantity('1Gi').isLessThan(quantity('2G'))`.

A quantity is a whole number of billionths, as it is in Kubernetes, so arithmetic and comparisons are exact. The parser
is our own, because that of the `kubernetes` package accepts other texts than the API server, and rounds differently.

Kubernetes' `isInteger` tells how a quantity is stored, and not whether its value is whole. It is false for `1000m`
and `1.5Gi`, and for what might not fit into 64 bits, such as `1Pi`. The functions here give the same answers.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

_SYNTAX = re.compile(
    r"(?P<sign>[-+]?)(?P<whole>[0-9]*)(?:\.(?P<fraction>[0-9]*))?"
    r"(?:(?P<binary>[KMGTPE])i|[eE](?P<exponent>[-+]?[0-9]+)|(?P<decimal>[numkMGTPE]?))"
)
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_POWERS_OF_1024 = {"K": 1, "M": 2, "G": 3, "T": 4, "P": 5, "E": 6}
_BILLION = 10**9
_MAX_INT64 = 2**63 - 1
_MOST_DIGITS = 1000
"""The limit on a quantity's length and on its exponent. Without it, `1e999999999` would take a worker's memory."""

CelValue = Mapping[str, Any]
"""A quantity as an expression holds it. The CEL library cannot be given new types, so this is a map."""


@dataclass(frozen=True)
class _Quantity:
    billionths: int
    stored_as_integer: bool

    def to_cel(self) -> CelValue:
        # No object can pass for a quantity, since JSON has no bytes. And `1 == 1000m` must hold although only one of
        # them is stored as an integer. So that fact is in the type of a zero: to CEL, 0 equals 0.0.
        return {"billionths": b"%d" % self.billionths, "storage": 0 if self.stored_as_integer else 0.0}

    @classmethod
    def from_cel(cls, value: CelValue | int) -> "_Quantity":
        if isinstance(value, int):
            return cls(value * _BILLION, stored_as_integer=True)
        if not holds_quantity(value):
            raise ValueError("a quantity was expected, so call quantity() on the text first")
        return cls(int(value["billionths"]), stored_as_integer=isinstance(value["storage"], int))


def holds_quantity(value: CelValue) -> bool:
    return isinstance(value.get("billionths"), bytes | bytearray)


def quantity(text: str) -> CelValue:
    parsed = _parse(text)
    if parsed is None:
        raise ValueError("not a quantity, such as 500m, 2 or 1.5Gi")
    return parsed.to_cel()


def is_quantity(text: str) -> bool:
    return _parse(text) is not None


def is_integer(value: CelValue) -> bool:
    amount = _Quantity.from_cel(value)
    return amount.stored_as_integer and -_MAX_INT64 - 1 <= amount.billionths // _BILLION <= _MAX_INT64


def as_integer(value: CelValue) -> int:
    if not is_integer(value):
        raise ValueError("asInteger() was called on a quantity for which isInteger() is false")
    return _Quantity.from_cel(value).billionths // _BILLION


def as_approximate_float(value: CelValue) -> float:
    try:
        return _Quantity.from_cel(value).billionths / _BILLION
    except OverflowError:
        return sign(value) * math.inf


def sign(value: CelValue) -> int:
    billionths = _Quantity.from_cel(value).billionths
    return (billionths > 0) - (billionths < 0)


def add(left: CelValue, right: CelValue | int) -> CelValue:
    return _sum(_Quantity.from_cel(left), _Quantity.from_cel(right)).to_cel()


def subtract(left: CelValue, right: CelValue | int) -> CelValue:
    subtrahend = _Quantity.from_cel(right)
    negated = _Quantity(-subtrahend.billionths, subtrahend.stored_as_integer)
    return _sum(_Quantity.from_cel(left), negated).to_cel()


def compare(left: CelValue, right: CelValue) -> int:
    return sign(subtract(left, right))


def _sum(left: _Quantity, right: _Quantity) -> _Quantity:
    """Add two quantities. As in Kubernetes, adding a zero leaves the other quantity stored as it is."""
    if right.billionths == 0:
        return left
    if left.billionths == 0:
        return right
    return _Quantity(left.billionths + right.billionths, left.stored_as_integer and right.stored_as_integer)


def _parse(text: str) -> _Quantity | None:
    """Return None if the text is no quantity. Raise ValueError if it is one, but too large to work with."""
    parts = _SYNTAX.fullmatch(text) if text else None
    if parts is None:
        return None
    if len(text) > _MOST_DIGITS or abs(int(parts["exponent"] or 0)) > _MOST_DIGITS:
        raise ValueError(f"a quantity's length or exponent is above {_MOST_DIGITS:,}")

    whole = parts["whole"].lstrip("0") or "0"
    fraction = parts["fraction"] or ""
    digits = int(whole + fraction)
    # Kubernetes stores a quantity in 64 bits if the count of its digits shows that it fits. That is `is_compact`.
    if parts["binary"]:
        power = _POWERS_OF_1024[parts["binary"]]
        scale = -len(fraction)
        amount = min(digits * Fraction(10) ** scale * 1024**power, Fraction(_MAX_INT64))
        is_compact = not fraction and len(whole) + 3 * power <= 14
    else:
        power = int(parts["exponent"]) if parts["exponent"] else _POWERS_OF_TEN[parts["decimal"]]
        scale = power - len(fraction)
        amount = digits * Fraction(10) ** scale
        is_compact = len(whole + fraction) <= 18 and scale >= _POWERS_OF_TEN["n"]

    # Kubernetes reads a suffix without a number as zero, but only in a compact quantity.
    if not (parts["whole"] or fraction or is_compact):
        return None
    billionths = math.ceil(amount * _BILLION)
    return _Quantity(-billionths if parts["sign"] == "-" else billionths, stored_as_integer=is_compact and scale >= 0)
