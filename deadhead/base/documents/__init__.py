"""Reads YAML and JSON with the meaning that kubectl gives them, within limits that keep a hostile file cheap.

`read_file` and `read_bytes` try the text as JSON (`json_reader`), and then as YAML (`yaml_reader`). Libraries do the
parsing, but the readers build the values. PyYAML's own loaders would not do: they type dates, `=`, `1e3` and `1:30`
differently from kubectl, let a repeated key pass, and expand aliases without a bound.

`scalars` has kubectl's rules for unquoted values, and `limits` has what both readers refuse. An error names the file
and the line, and never quotes a value, which could be a secret.
"""

import json
from collections.abc import Collection
from pathlib import Path

from deadhead.base.documents.document import Document
from deadhead.base.documents.json_reader import JsonReader
from deadhead.base.documents.limits import MAX_BYTES, MAX_DEPTH, refuse_if_dense
from deadhead.base.documents.yaml_reader import read_yaml, yaml_events
from deadhead.base.errors import InvalidInput

__all__ = ["MAX_BYTES", "MAX_DEPTH", "Document", "read_bytes", "read_file", "refuse_if_dense", "yaml_events"]


def read_file(path: Path, as_text: Collection[str] = ()) -> list[Document]:
    """Read a file as `read_bytes` does. Raise InvalidInput also if the file cannot be opened."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)  # One byte past the limit shows that the file is too large.
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    return read_bytes(data, str(path), as_text)


def read_bytes(
    data: bytes, source: str, as_text: Collection[str] = (), *, last_key_wins: bool = False
) -> list[Document]:
    """Return the documents in `data` that are not empty, or raise InvalidInput. `source` names the data in messages.

    The value of any key in `as_text` stays as it was typed, so that `version: 1.30` is "1.30" and not 1.3. With
    `last_key_wins`, the data is read as YAML, and a repeated key is no error.
    """
    if len(data) > MAX_BYTES:
        raise InvalidInput(f"{source} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    refuse_if_dense(data, source, MAX_BYTES)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{source} is not UTF-8 or UTF-16 text (byte {error.start})") from None
    if last_key_wins:
        return read_yaml(text, source, as_text, last_key_wins=True)
    try:
        return JsonReader(source, as_text).read(text)
    except json.JSONDecodeError:
        pass  # The text may be YAML. If it is not, the YAML parser's error names the line.
    return read_yaml(text, source, as_text)
