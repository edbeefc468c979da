"""Reads the secrets for Kyma's services, and fetches the Kyma broker's OAuth2 token.

A secret's file is read at each use, so that the secret can be rotated without a restart. No error quotes a secret.
"""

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
"""The environment variable that holds the client secret, unless the policy names a file."""
RENEW_AT = 0.9
"""The share of its lifetime after which a token is replaced."""
_TOKEN = r"^[!-~]+$"
"""Visible ASCII characters, which are safe to send in an HTTP header."""


def read_secret(path: Path) -> str:
    """Return the one line in a file. The file may be UTF-16, as Windows tools write it."""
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
    """Return the bearer token in a file."""
    token = read_secret(path)
    if not re.fullmatch(_TOKEN, token):
        raise Permanent(f"{path} must hold the token alone: visible ASCII characters, and no space")
    return token


class _Grant(BaseModel):
    access_token: str = Field(pattern=_TOKEN)
    expires_in: float | None = None


class Tokens:
    """Keeps an OAuth2 token fresh, by the client credentials grant. The `Broker` makes it, and all threads share it."""

    def __init__(self, url: str, settings: Kyma) -> None:
        self._service = Service("the token endpoint", url, settings)
        self._settings = settings
        self._lock = threading.Lock()
        self._token = ""
        self._renew_at = 0.0

    def current(self, refused: str = "") -> str:
        """Return a valid token. Fetch a new one if the present one is about to expire, or is the `refused` one.

        So when many threads have the same token refused, only the first of them fetches another.
        """
        with self._lock:
            if self._token == refused or time.monotonic() >= self._renew_at:
                asked_at = time.monotonic()
                grant = self._fetch()
                self._token = grant.access_token
                self._renew_at = asked_at + RENEW_AT * (grant.expires_in or HOUR)
            return self._token

    def _fetch(self) -> _Grant:
        settings = self._settings
        secret_file = settings.client_secret_file
        secret = read_secret(secret_file) if secret_file else os.environ.get(CLIENT_SECRET, "").strip()
        if not secret:
            raise Permanent(f"shoots.kyma.tokenUrl needs a secret: set clientSecretFile or {CLIENT_SECRET}")

        # RFC 6749, 2.3.1 asks that both parts are form-encoded before they are joined.
        id_and_secret = f"{quote_plus(settings.client_id or '')}:{quote_plus(secret)}"
        encoded = b64encode(id_and_secret.encode()).decode()
        headers = {"Authorization": f"Basic {encoded}", "Content-Type": "application/x-www-form-urlencoded"}
        form = urlencode({"grant_type": "client_credentials", "scope": settings.scope})
        response = self._service.request("POST", "", headers, form.encode(), secrets=(encoded, id_and_secret, secret))
        return response.parse(_Grant)
