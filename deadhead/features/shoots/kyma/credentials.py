"""Secrets, read at each use so that they can be rotated, and the broker's OAuth2 token."""

import json
import os
import re
import threading
import time
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote_plus, urlencode

from pydantic import BaseModel, Field

from deadhead.base.errors import Permanent
from deadhead.base.times import HOUR
from deadhead.features.shoots.kyma.service import Service
from deadhead.schema.policy.kyma import Kyma

CLIENT_SECRET = "DEADHEAD_KYMA_CLIENT_SECRET"
RENEW_AT = 0.9
"""The share of its lifetime after which a token is replaced."""
_TOKEN = r"^[!-~]+$"


def read_secret(path: Path) -> str:
    try:
        data = path.read_bytes()
        secret = data.decode(json.detect_encoding(data)).strip()
    except OSError as error:
        raise Permanent(f"cannot read the secret in {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Permanent(f"{path} is not UTF-8 or UTF-16 text") from None
    if not secret or not secret.isprintable():
        raise Permanent(f"{path} must hold the secret on one line, and nothing else")
    return secret


def read_token(path: Path) -> str:
    if not re.fullmatch(_TOKEN, token := read_secret(path)):
        raise Permanent(f"{path} must hold the token alone: visible ASCII characters, and no space")
    return token


class _Grant(BaseModel):
    access_token: str = Field(pattern=_TOKEN)
    expires_in: float | None = None


class Tokens:
    """OAuth2 client credentials. All threads of a process share one token."""

    def __init__(self, url: str, settings: Kyma) -> None:
        self._service, self._settings = Service("the token endpoint", url, settings), settings
        self._lock = threading.Lock()
        self._token, self._renew_at = "", 0.0

    def current(self, refused: str = "") -> str:
        """A token other than the `refused` one."""
        with self._lock:
            if self._token == refused or time.monotonic() >= self._renew_at:
                asked_at, grant = time.monotonic(), self._fetch()
                self._token, self._renew_at = grant.access_token, asked_at + RENEW_AT * (grant.expires_in or HOUR)
            return self._token

    def _fetch(self) -> _Grant:
        settings = self._settings
        file = settings.client_secret_file
        if not (secret := read_secret(file) if file else os.environ.get(CLIENT_SECRET, "").strip()):
            raise Permanent(f"shoots.kyma.tokenUrl needs a secret: set clientSecretFile or {CLIENT_SECRET}")
        pair = f"{quote_plus(settings.client_id or '')}:{quote_plus(secret)}"  # As RFC 6749, 2.3.1 asks.
        basic = b64encode(pair.encode()).decode()
        headers = {"Authorization": f"Basic {basic}", "Content-Type": "application/x-www-form-urlencoded"}
        form = urlencode({"grant_type": "client_credentials", "scope": settings.scope})
        return self._service.request("POST", "", headers, form.encode(), (basic, pair, secret)).read(_Grant)
