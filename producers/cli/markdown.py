"""Builds Markdown that is safe to post as a comment on a pull request, and short enough for one.

Text from a cluster may have been written by anyone. It goes into code spans, the one place where GitHub and GitLab read
no markup, HTML, mention, reference or link. Escaping with backslashes would not do: both find mentions after rendering.
"""

import re
from collections.abc import Iterable, Sequence

from deadhead.base.text import printable, shorten

MAX_SIZE = 64_000
"""The most bytes of UTF-8. GitHub takes 65,536 characters, and the rest is left for a line that a workflow adds."""
CLOSING_SIZE = 1000
"""The bytes that tables leave free, for the sentences that say what has been left out."""
MAX_CELL_LENGTH = 400
_ZERO_WIDTH_SPACE = "\u200b"


def literal(value: object) -> str:
    """Render any value as one line of plain text that can stand in a table's cell. None is rendered as nothing."""
    text = shorten(printable("" if value is None else value), MAX_CELL_LENGTH).strip()
    if not text:
        return ""
    # A table ends a cell at a bare pipe, even in a code span. Parsers disagree on one after two backslashes.
    text = text.replace("\\|", f"\\{_ZERO_WIDTH_SPACE}|").replace("|", "\\|")
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest_run + 1)
    padding = " " if longest_run else ""
    return f"{fence}{padding}{text}{padding}{fence}"


class Comment:
    """A comment that is being written. A view adds its parts, the most important first."""

    def __init__(self) -> None:
        self._blocks: list[str] = []
        self._size = 0

    def __str__(self) -> str:
        return "\n\n".join(self._blocks)

    def add(self, block: str) -> None:
        """Add a heading or a paragraph. Any text in it that is not our own must have gone through `literal`."""
        self._blocks.append(block)
        self._size += len(block.encode()) + len("\n\n")

    def add_table(self, headings: Sequence[str], rows: Iterable[Sequence[object]], max_size: int = MAX_SIZE) -> int:
        """Add as many of the first rows as fit in the comment and in `max_size` bytes, and return their number."""
        room = min(max_size, MAX_SIZE - CLOSING_SIZE - self._size)
        header = "\n".join([_table_line(headings), _table_line("---" for _ in headings)])
        room -= len(header)
        lines = []
        for row in rows:
            line = _table_line(map(literal, row))
            room -= len(line.encode()) + len("\n")
            if room < 0:
                break
            lines.append(line)
        if lines:
            self.add("\n".join([header, *lines]))
        return len(lines)


def _table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
