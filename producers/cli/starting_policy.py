"""The body of `deadhead init`: writes a policy to start from, and the JSON Schema that its first line names."""

import json
import shlex
from importlib.resources import files
from pathlib import Path

from deadhead.base.errors import InvalidInput
from deadhead.base.text import printable
from deadhead.schema.json_schemas import policy_schema
from deadhead.schema.policy import DEFAULT_FILE

SCHEMA_FILE = "deadhead.schema.json"


def write_starting_policy(file: Path) -> None:
    """Write the policy, and the schema beside it. No file that exists is replaced."""
    _create(file, files("deadhead.schema.policy").joinpath("starter.yaml").read_text())
    print(f"Wrote {printable(file)}, a dry run that deletes nothing.")

    schema_file = file.with_name(SCHEMA_FILE)
    if not schema_file.exists():
        _create(schema_file, json.dumps(policy_schema(), indent=2) + "\n")
        print(f"Wrote {printable(schema_file)}, which gives editors completion.")

    flag = "" if file == DEFAULT_FILE else f" --policy {shlex.quote(str(file))}"
    print(printable(f"To see what the policy would delete, run: deadhead plan{flag}"))


def _create(file: Path, text: str) -> None:
    try:
        with file.open("x") as stream:
            stream.write(text)
    except FileExistsError:
        raise InvalidInput(f"{file} exists already, and was left as it is: name another file") from None
    except OSError as error:
        raise InvalidInput(f"cannot write {file}: {error.strerror}") from None
