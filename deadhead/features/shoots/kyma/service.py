"""One HTTP request to a Kyma service, with every failure classed."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import orjson
import urllib3
from pydantic import BaseModel, ValidationError

from deadhead.base.errors import Permanent, Transient
from deadhead.base.text import shorten, without_credentials
from deadhead.base.times import HOUR
from deadhead.kube.objects import dig

CONNECT_TIMEOUT = 5
POOL_SIZE = 64

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Answer:
    service: str
    status: int
    json: Any
    """None if the body is not JSON."""
    retry_after: str
    secrets: tuple[str, ...] = field(repr=False)

    def read(self, model: type[Model], status: int = 200, under: str = "") -> Model:
        """The body, if the status is the expected one. Anything else is a failure, never an empty answer."""
        if self.status != status:
            raise self.failure()
        try:
            return model.model_validate(dig(self.json, under) if under else self.json)
        except ValidationError:
            what = "is not JSON" if self.json is None else "lacks the expected fields"
            raise Transient(f"{self.service} answered {self.status} with a body that {what}") from None

    def quote(self, words: object) -> str:
        """The service's words, without the secrets that it may have echoed."""
        text = str(words)
        for secret in filter(None, self.secrets):
            text = text.replace(secret, "[secret]")
        return shorten(text)

    def failure(self) -> Transient | Permanent:
        body = self.json if isinstance(self.json, dict) else {}
        words = body.get("description") or body.get("Description") or body.get("error") or "no message"
        message = f"{self.service} answered {self.status}: {self.quote(words)}"
        if 300 <= self.status < 500 and self.status not in (408, 429):
            return Permanent(message, self.status)
        try:
            return Transient(message, min(urllib3.Retry().parse_retry_after(self.retry_after), HOUR))
        except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
            return Transient(message)


class Service:
    """Follows no redirect and repeats no request: the step's retry policy decides that."""

    def __init__(self, name: str, url: str, timeout: float) -> None:
        self._name, self._url = name, url
        limits = urllib3.Timeout(connect=min(CONNECT_TIMEOUT, timeout), read=timeout)
        self._pool = urllib3.PoolManager(maxsize=POOL_SIZE, retries=False, timeout=limits)

    def request(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None = None, secrets: tuple[str, ...] = ()
    ) -> Answer:
        headers = {"User-Agent": "deadhead", "Accept": "application/json"} | headers
        try:
            response = self._pool.urlopen(method, self._url + path, body=body, headers=headers, redirect=False)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            late = isinstance(error, urllib3.exceptions.TimeoutError)
            cause = getattr(error.__cause__, "strerror", None) or ("no answer in time" if late else error)
            raise Transient(f"cannot reach {self._name} at {without_credentials(self._url)}: {cause}") from None
        try:
            parsed = orjson.loads(response.data)
        except orjson.JSONDecodeError:
            parsed = None
        return Answer(self._name, response.status, parsed, response.headers.get("Retry-After", ""), secrets)
