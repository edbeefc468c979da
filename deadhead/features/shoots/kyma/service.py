"""One HTTP request to a Kyma service, with every failure classed."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from deadhead.base.errors import Permanent, Transient
from deadhead.base.http import HttpClient, Tls, Unreachable, is_retryable
from deadhead.base.text import shorten, without_credentials
from deadhead.kube.objects import dig
from deadhead.schema.policy.kyma import Kyma

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Answer:
    service: str
    status: int
    json: Any
    """None if the body is not JSON."""
    retry_after: float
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
        if self.status >= 300 and not is_retryable(self.status):
            return Permanent(message, self.status)
        return Transient(message, self.retry_after)


class Service:
    """Follows no redirect and repeats no request: the step's retry policy decides that."""

    def __init__(self, name: str, url: str, settings: Kyma) -> None:
        self._name, self._url, self._settings = name, url, settings
        self._http: HttpClient | None = None

    def request(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None = None, secrets: tuple[str, ...] = ()
    ) -> Answer:
        http = self._http = self._http or HttpClient(self._url, Tls.also_trusting(self._settings.ca_file))
        headers = {"Accept": "application/json"} | headers
        try:
            response = http.request(method, path, headers.items(), body, timeout=self._settings.timeout)
        except Unreachable as error:
            self._http = None if error.in_tls else http  # The CA file may have been renewed.
            raise Transient(f"cannot reach {self._name} at {without_credentials(self._url)}: {error}") from None
        return Answer(self._name, response.status, response.json(), response.retry_after, secrets)
