"""Gives an unquoted value the type that kubectl gives it. A test compares these rules with kubectl itself."""

import math
import re

_KEYWORDS: dict[str, bool | None] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
}
# The numbers of digits are about those that fit into 64 bits. kubectl reads a longer number as a float, or as text.
_INTEGER = re.compile(
    r"""[-+]?( 0[xX]0*[0-9a-fA-F]{1,16}  # hexadecimal
             | 0[oO]?0*[0-7]{1,22}       # octal
             | 0[bB]0*[01]{1,64}         # binary
             | 0 | [1-9][0-9]{0,19}      # decimal
             )""",
    re.VERBOSE,
)
_OCTAL_WITHOUT_A_LETTER = re.compile(r"[-+]?0[0-7]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")


def parse_plain_scalar(text: str) -> bool | int | float | str | None:
    """Return the boolean, null or number that unquoted text stands for, or else the text itself."""
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if text[0] not in "+-.0123456789":
        return text

    # Underscores may group digits, as in `1_000`. But `._5` is text to kubectl.
    digits = text if text.startswith("._") else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        # With base 0, Python goes by the prefix, but it refuses an octal number that is written as `017`.
        base = 8 if _OCTAL_WITHOUT_A_LETTER.fullmatch(digits) else 0
        integer = int(digits, base)
        fits_64_bits = -(2**63) <= integer < 2**64
        return integer if fits_64_bits else float(integer)
    if _FLOAT.fullmatch(digits):
        real = float(digits)
        if real.is_integer() and abs(real) < 2**63:
            return int(real)  # kubectl sends `1e3` and `1.0` as integers.
        if math.isfinite(real):
            return real
    return text
