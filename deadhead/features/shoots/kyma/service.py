"""Sends one HTTP request to one of Kyma's services, and turns every failure into a Transient or Permanent error."""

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
class Response:
    """A service's answer to one request. `Service.request` makes it, and the service's client interprets it."""

    service: str
    """The service's name in messages, such as "the broker"."""
    status: int
    json: Any
    """The parsed body, or None if the body is not JSON."""
    retry_after: float
    """The seconds that the service has asked to wait, or 0."""
    secrets: tuple[str, ...] = field(repr=False)
    """The secrets that the request has carried, which the service may echo."""

    def parse(self, model: type[Model], status: int = 200, under: str = "") -> Model:
        """Validate the body, or its key `under`, against the model.

        Raise an error if the status or the body is not the expected one. That must never pass for an empty answer.
        """
        if self.status != status:
            raise self.as_error()
        try:
            return model.model_validate(dig(self.json, under) if under else self.json)
        except ValidationError:
            flaw = "is not JSON" if self.json is None else "lacks the expected fields"
            raise Transient(f"{self.service} answered {self.status} with a body that {flaw}") from None

    def redact(self, message: object) -> str:
        """Shorten a message of the service, and take out the secrets that the service may have echoed."""
        text = str(message)
        for secret in self.secrets:
            if secret:
                text = text.replace(secret, "[secret]")
        return shorten(text)

    def as_error(self) -> Transient | Permanent:
        """Make the error for an unexpected status. A success of the wrong sort is worth a retry, as a 5xx is."""
        body = self.json if isinstance(self.json, dict) else {}
        description = body.get("description") or body.get("Description") or body.get("error") or "no message"
        message = f"{self.service} answered {self.status}: {self.redact(description)}"
        if self.status >= 300 and not is_retryable(self.status):
            return Permanent(message, self.status)
        return Transient(message, self.retry_after)


class Service:
    """The connection to one URL. The clients of the Kyma broker, its token endpoint and the Provisioner each have one.

    It follows no redirect and repeats no request, since the step's retry policy decides on that.
    """

    def __init__(self, name: str, url: str, settings: Kyma) -> None:
        self._name = name
        self._url = url
        self._settings = settings
        self._http: HttpClient | None = None

    def request(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None = None, secrets: tuple[str, ...] = ()
    ) -> Response:
        """Return the response, whatever its status. Raise Transient if the service cannot be reached."""
        http = self._http or HttpClient(self._url, Tls.also_trusting(self._settings.ca_file))
        self._http = http
        headers = {"Accept": "application/json"} | headers
        try:
            response = http.request(method, path, headers.items(), body, timeout=self._settings.timeout)
        except Unreachable as error:
            # After a TLS error the next request makes a new client, since the CA file may have been renewed.
            self._http = None if error.is_tls_failure else http
            raise Transient(f"cannot reach {self._name} at {without_credentials(self._url)}: {error}") from None
        return Response(self._name, response.status, response.json(), response.retry_after, secrets)
