"""The two APIs of a Snow device.

botocore only signs the requests. No session or client of its is made, so it has no configuration to read,
no chain of credentials, and no way to fall back on a metadata service.
"""

from collections.abc import Iterator
from typing import Annotated
from urllib.parse import urlencode
from xml.etree import ElementTree

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from deadhead.base.errors import InvalidInput, Permanent, Transient
from deadhead.base.http import HttpClient, Response, Tls, Unreachable, is_retryable
from deadhead.features.snow.addresses import host_and_port, may_be_dialled
from deadhead.features.snow.credentials import CA_VARIABLE, CREDENTIALS_VARIABLE, Credentials, Login, holds_certificates
from deadhead.kube.objects import Obj

EXTRA_NEEDED = "talking to a Snow device needs the extra: pip install 'deadhead[snow]'"
TIMEOUT = 20
MAX_PAGES = 100

Port = Annotated[int, Field(ge=1, le=65535)]


class Ports(BaseSettings):
    """Other than the usual ones for a tunnel, or for a stand-in."""

    model_config = SettingsConfigDict(env_prefix="DEADHEAD_SNOW_", env_ignore_empty=True)

    ec2_port: Port = 8243
    device_port: Port = 9092
    probe_port: Port = 80


def read_ports() -> Ports:
    try:
        return Ports()
    except ValidationError as error:
        raise InvalidInput(f"DEADHEAD_SNOW_{str(error.errors()[0]['loc'][0]).upper()} must be 1 to 65535") from None


class Device:
    def __init__(self, address: str, login: Login, tls: Tls, ports: Ports) -> None:
        self.address, self._login, self._tls, self._ports = address, login, tls, ports

    def has_image(self, image: str) -> bool:
        return image in self._listed("DescribeImages", {"ImageId.1": image}, "imagesSet", "imageId")

    def has_key(self, name: str) -> bool:
        return name in self._listed("DescribeKeyPairs", {"KeyName.1": name}, "keySet", "keyName")

    def instance_types(self) -> dict[str, str | None]:
        """Each with its default number of vCPUs, if the device gives one."""
        items = self._items("DescribeInstanceTypes", {}, "instanceTypeSet")
        return {each.findtext("{*}instanceType", ""): each.findtext("{*}vCpuInfo/{*}defaultVCpus") for each in items}

    def describe(self, operation: str) -> Obj:
        """`DescribeDevice` or `DescribeDeviceSoftware`."""
        headers = {"Content-Type": "application/x-amz-json-1.1", "X-Amz-Target": f"SnowballDevice_20171127.{operation}"}
        response = self._post("snowballdevice", self._ports.device_port, headers, "{}")
        if not response.ok:
            raise self._failure(operation, response.status)
        if not isinstance(description := response.json(), dict):
            raise Transient(f"device {self.address} did not answer {operation} with a JSON object")
        return description

    def _listed(self, action: str, parameters: dict[str, str], collection: str, key: str) -> list[str | None]:
        try:
            return [each.findtext(f"{{*}}{key}") for each in self._items(action, parameters, collection)]
        except _NoSuchThing:
            return []

    def _items(self, action: str, parameters: dict[str, str], collection: str) -> Iterator[ElementTree.Element]:
        for _ in range(MAX_PAGES):
            page = self._ec2(action, parameters)
            yield from page.iterfind(f"{{*}}{collection}/{{*}}item")
            if not (token := page.findtext("{*}nextToken")):
                return
            parameters = parameters | {"NextToken": token}
        raise Permanent(f"device {self.address} answered {action} with more than {MAX_PAGES} pages")

    def _ec2(self, action: str, parameters: dict[str, str]) -> ElementTree.Element:
        headers = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
        body = urlencode({"Action": action, "Version": "2016-11-15", **parameters})
        response = self._post("ec2", self._ports.ec2_port, headers, body)
        try:
            reply = ElementTree.fromstring(response.body)
        except ElementTree.ParseError:
            reply = ElementTree.Element("unreadable")
        if not response.ok:
            raise self._failure(action, response.status, reply.findtext(".//{*}Code", ""))
        if not reply.tag.endswith(f"{action}Response"):
            raise Transient(f"device {self.address} did not answer {action} as EC2 does")
        return reply

    def _post(self, service: str, port: int, headers: dict[str, str], body: str) -> Response:
        try:
            from botocore.auth import SigV4Auth
            from botocore.awsrequest import AWSRequest
            from botocore.credentials import Credentials as Keys
        except ImportError:
            raise InvalidInput(EXTRA_NEEDED) from None
        place = host_and_port(self.address, port)
        request = AWSRequest("POST", f"https://{place}/", headers, body.encode())
        SigV4Auth(Keys(self._login.access_key, self._login.secret_key), service, "snow").add_auth(request)
        try:
            http = HttpClient(request.url, self._tls)
            return http.request("POST", "", request.headers.items(), body.encode(), timeout=TIMEOUT)
        except Unreachable as error:
            if error.untrusted:
                raise Permanent(f"the file in {CA_VARIABLE} does not vouch for device {place}: {error}") from None
            raise Transient(f"cannot reach device {place}: {error}") from None

    def _failure(self, action: str, status: int, code: str = "") -> Permanent | Transient:
        """Only the code is passed on, since a complaint about a signature may quote the access key."""
        message = f"device {self.address} answered {action} with {status} {code:.80}".strip()
        if is_retryable(status):
            return Transient(message)
        return (_NoSuchThing if code == "400" or code.endswith(".NotFound") else Permanent)(message, status)


class _NoSuchThing(Permanent):
    pass


class Devices:
    """Nothing is dialled before the first call, and only an address that the credentials name."""

    def __init__(self, credentials: Credentials) -> None:
        self._logins, self._ports = credentials.logins(), read_ports()
        self._tls = Tls(credentials.certificates.encode("ascii", "ignore"))
        if not holds_certificates(self._tls.authorities.decode()):
            raise InvalidInput(f"the file in {CA_VARIABLE} holds no PEM certificate, or a damaged one")

    def at(self, address: str) -> Device:
        if not may_be_dialled(address):
            raise Permanent(f"{address!r:.80} is not an address that a device can have")
        if address not in self._logins:
            raise Permanent(f"the file in {CREDENTIALS_VARIABLE} has no section for device {address}")
        return Device(address, self._logins[address], self._tls, self._ports)
