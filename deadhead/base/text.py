"""Keeps text from users and clusters inert, and passwords out of messages."""

import re

# Control characters, line separators, direction overrides and lone surrogates.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """One line that cannot move the cursor, recolour a terminal or reorder what follows."""
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def spreadsheet_cell(value: object) -> str:
    """What could be taken for a formula gets an apostrophe in front, also after a `;`, at which some locales split."""
    return re.sub(
        r"""(^|;)(?=[\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])""", r"\1'", printable("" if value is None else value)
    )


def shorten(text: str, limit: int = 1000) -> str:
    """Cuts out the middle, since a long refusal ends with its cause."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[len(text) - (limit - 1) // 2 :]}"


def without_credentials(url: str) -> str:
    return re.sub(r"(?<=//).*@", "", url).partition("?")[0]


def amount(size: float) -> str:
    """Of bytes, in the units that Kubernetes uses."""
    power = min(max(int(size).bit_length() - 1, 0) // 10, 5)
    return f"{round(size / 1024**power, 1):g}{('', 'Ki', 'Mi', 'Gi', 'Ti', 'Pi')[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
