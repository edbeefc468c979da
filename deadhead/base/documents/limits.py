"""The limits on what is read, and the complaints that the JSON and the YAML reader share."""

from deadhead.base.documents.document import Document
from deadhead.base.errors import InvalidInput

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100
"""The deepest nesting. It keeps code that walks a value recursively within Python's recursion limit."""
MAX_DOCUMENTS = 100_000
MAX_ALIASED_BYTES = 16 * 2**20
"""The most that YAML aliases may add to a file. Aliases of aliases could otherwise expand a few lines to gigabytes."""
BYTES_PER_COLLECTION = 24
"""Input may have one mapping or list for every so many bytes of its size limit.

In memory, `{}` takes thirty times its size in the file. No real manifest that is large comes near this density.
"""

TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
NOT_FINITE = "JSON has no infinity and no NaN; quote the value if it is text"


def refuse_if_dense(data: bytes, source: str, max_bytes: int) -> None:
    """Refuse data with too many mappings and lists. Brackets are counted, since parsing is what would cost too much."""
    limit = max_bytes // BYTES_PER_COLLECTION
    if len(data) > limit and data.count(b"{") + data.count(b"[") > limit:
        raise InvalidInput(f"{source} has more than the limit of {limit:,} mappings and lists")


def append_within_limit(documents: list[Document], document: Document) -> None:
    if len(documents) == MAX_DOCUMENTS:
        raise InvalidInput(f"{document.position}: more than the limit of {MAX_DOCUMENTS:,} documents")
    documents.append(document)
