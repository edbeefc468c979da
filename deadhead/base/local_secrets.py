"""The token, the password and the backup key that Deadhead generates when the user has configured none.

Each is a file in the state folder that only this user can read. The first process that needs one generates it, and
every later start finds it there. Deleting the file replaces the secret at the next start. Without the old backup
key, no earlier backup opens.
"""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.settings import state_folder

FLOWER_USER = "admin"
SECRET_PATTERN = r"[-A-Za-z0-9._~+/=]{16,512}"
"""A secret has only the characters that a bearer token may have, and is too long to guess."""


@dataclass(frozen=True)
class LocalSecret:
    """A generated secret. The functions below make it. A process takes `value`, and shows only `file`."""

    file: Path
    value: str = field(repr=False)


def api_token() -> LocalSecret:
    """Return the token of an API that has no tokens file."""
    return _read_or_generate("api-token")


def flower_password() -> LocalSecret:
    """Return the password of `FLOWER_USER`, for a Flower that has no login of its own."""
    return _read_or_generate("flower-password")


def backup_key() -> LocalSecret:
    """Return the backup key of the private Redis and of `deadhead up`, for when DEADHEAD_BACKUP_KEY is not set."""
    return _read_or_generate("backup-key")


def flower_has_own_login() -> bool:
    """Tell whether the environment gives Flower a password or an OAuth provider."""
    return bool(os.environ.get("FLOWER_BASIC_AUTH") or os.environ.get("FLOWER_AUTH"))


def private_folder(folder: Path) -> Path:
    """Create the folder if it is missing, and close it to every other user."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            raise DeadheadError(f"{folder} belongs to another user: set XDG_STATE_HOME to a folder of your own")
        folder.chmod(0o700)
    except OSError as error:
        raise DeadheadError(f"cannot use {folder} ({error.strerror}): set XDG_STATE_HOME to another folder") from None
    return folder


def _read_or_generate(name: str) -> LocalSecret:
    file = private_folder(state_folder()) / name
    try:
        if not file.exists():
            _generate(file)
        file.chmod(0o600)
        value = file.read_text(errors="replace").strip()
    except OSError as error:
        raise DeadheadError(f"cannot use {file}: {error.strerror}") from None
    if not re.fullmatch(SECRET_PATTERN, value):
        raise InvalidInput(f"{file} must hold 16 to 512 letters, digits or -._~+/=: delete it to get a new secret")
    return LocalSecret(file, value)


def _generate(file: Path) -> None:
    """Write a new secret, unless another process is quicker. A reader never sees the file half written."""
    with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
        draft.write(f"{secrets.token_hex(32)}\n")
        draft.flush()
        with suppress(FileExistsError):
            os.link(draft.name, file)
