"""Prepares text for people to read: makes untrusted text harmless, hides passwords, and formats amounts."""

import re

# Control characters, line separators, direction overrides and lone surrogates.
_UNSAFE_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Those of them that a JSON encoder may leave as they are.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# The start of a cell, or a `;`, before one of `-=+@` in its plain or its full-width form.
_BEFORE_A_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])""")
_BINARY_SUFFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi")


def printable(text: object) -> str:
    """Escape text into one line that cannot move the cursor, recolour a terminal or reorder what follows it."""
    return _UNSAFE_CHARACTER.sub(_escape, str(text))


def printable_in_a_page(value: object) -> object:
    """Prepare any value that a template prints, before Jinja escapes it. None is printed as nothing."""
    if hasattr(value, "__html__"):  # It is markup that a template has made.
        return value
    return printable("" if value is None else value)


def _escape(character: re.Match[str]) -> str:
    return character.group().encode("unicode_escape").decode()


def printable_json(document: str) -> str:
    """Escape the characters in a JSON document that a terminal could act on. The document's value stays the same."""
    return _UNSAFE_IN_JSON.sub(lambda character: f"\\u{ord(character.group()):04x}", document)


def spreadsheet_cell(value: object) -> str:
    """Render a value for a CSV file, with an apostrophe before anything that a spreadsheet could run as a formula.

    That includes what follows a `;`, since spreadsheets in some locales start a new cell there.
    """
    if value is None:
        return ""
    return _BEFORE_A_FORMULA.sub(r"\1'", printable(value))


def shorten(text: str, limit: int = 1000) -> str:
    """Cut text to `limit` characters by dropping its middle. The end is kept, as a long error ends with its cause."""
    if len(text) <= limit:
        return text
    head_length = limit // 2
    tail_length = (limit - 1) // 2
    return f"{text[:head_length]}…{text[len(text) - tail_length :]}"


def without_credentials(url: str) -> str:
    """Remove a URL's user, password and query, any of which may hold a secret."""
    without_login = re.sub(r"(?<=//).*@", "", url)
    without_query, _, _ = without_login.partition("?")
    return without_query


def format_bytes(size: float) -> str:
    """Format a number of bytes in the units that Kubernetes uses, as in `1.5Gi`."""
    power_of_two = max(int(size).bit_length() - 1, 0)
    power_of_1024 = min(power_of_two // 10, len(_BINARY_SUFFIXES) - 1)
    number = round(size / 1024**power_of_1024, 1)
    return f"{number:g}{_BINARY_SUFFIXES[power_of_1024]}"


def counted(count: int, noun: str) -> str:
    """Put a count before a noun whose plural ends in `s`, as in `1 pod` or `1,200 pods`."""
    plural_ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{plural_ending}"
