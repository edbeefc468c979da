"""A client for the two APIs of a Snow device: its EC2 API, which answers in XML, and its own, which answers in JSON.

botocore only signs the requests. No botocore session or client is made, so botocore has no configuration to read, no
chain of credentials, and no way to fall back on a metadata service.

The public methods only read. The one write is in `writes`.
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

_EXTRA_NEEDED = "talking to a Snow device needs the extra: pip install 'deadhead[snow]'"
TIMEOUT = 20
"""The seconds that a device has for one answer."""
MAX_PAGES = 100
"""Ends a list whose device keeps giving a token for a next page."""

Port = Annotated[int, Field(ge=1, le=65535)]


class Ports(BaseSettings):
    """The ports to connect to. Environment variables can change them, for a tunnel or a stand-in."""

    model_config = SettingsConfigDict(env_prefix="DEADHEAD_SNOW_", env_ignore_empty=True)

    ec2_port: Port = 8243
    device_port: Port = 9092
    probe_port: Port = 80
    """The port on which `online.check_address` probes the control plane's address."""


def read_ports() -> Ports:
    try:
        return Ports()
    except ValidationError as error:
        first_error = error.errors()[0]
        setting = str(first_error["loc"][0])
        raise InvalidInput(f"DEADHEAD_SNOW_{setting.upper()} must be 1 to 65535") from None


class Device:
    """The client of one device. `Devices.at` makes it, for the online checks and for importing the default key."""

    def __init__(self, address: str, login: Login, tls: Tls, ports: Ports) -> None:
        self.address = address
        self._login = login
        self._tls = tls
        self._ports = ports

    def has_image(self, image: str) -> bool:
        return image in self._list_values("DescribeImages", {"ImageId.1": image}, "imagesSet", "imageId")

    def has_key(self, name: str) -> bool:
        return name in self._list_values("DescribeKeyPairs", {"KeyName.1": name}, "keySet", "keyName")

    def instance_types(self) -> dict[str, str | None]:
        """Return the default number of vCPUs of each instance type, or None where the device gives no number."""
        # In a path, `{*}` matches any XML namespace.
        return {
            item.findtext("{*}instanceType", ""): item.findtext("{*}vCpuInfo/{*}defaultVCpus")
            for item in self._list_items("DescribeInstanceTypes", {}, "instanceTypeSet")
        }

    def describe(self, operation: str) -> Obj:
        """Call `DescribeDevice` or `DescribeDeviceSoftware` on the device's own API."""
        headers = {"Content-Type": "application/x-amz-json-1.1", "X-Amz-Target": f"SnowballDevice_20171127.{operation}"}
        response = self._signed_post("snowballdevice", self._ports.device_port, headers, "{}")
        if not response.ok:
            raise self._error_for(operation, response.status)
        description = response.json()
        if not isinstance(description, dict):
            raise Transient(f"device {self.address} did not answer {operation} with a JSON object")
        return description

    def _list_values(self, action: str, parameters: dict[str, str], collection: str, tag: str) -> list[str | None]:
        """Return one value of each item of an EC2 list. EC2 fails a search for a name that it lacks: that gives []."""
        try:
            return [item.findtext(f"{{*}}{tag}") for item in self._list_items(action, parameters, collection)]
        except _Ec2NotFound:
            return []

    def _list_items(self, action: str, parameters: dict[str, str], collection: str) -> Iterator[ElementTree.Element]:
        """Yield the items of an EC2 list, from all of its pages."""
        for _ in range(MAX_PAGES):
            page = self._ec2(action, parameters)
            yield from page.iterfind(f"{{*}}{collection}/{{*}}item")
            next_token = page.findtext("{*}nextToken")
            if not next_token:
                return
            parameters = parameters | {"NextToken": next_token}
        raise Permanent(f"device {self.address} answered {action} with more than {MAX_PAGES} pages")

    def _ec2(self, action: str, parameters: dict[str, str]) -> ElementTree.Element:
        """Call one action of the EC2 API, and return the root of its reply."""
        headers = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}
        body = urlencode({"Action": action, "Version": "2016-11-15", **parameters})
        response = self._signed_post("ec2", self._ports.ec2_port, headers, body)
        try:
            reply = ElementTree.fromstring(response.body)
        except ElementTree.ParseError:
            # One of the two checks below reports it, with the HTTP status if that is an error.
            reply = ElementTree.Element("unreadable")
        if not response.ok:
            raise self._error_for(action, response.status, reply.findtext(".//{*}Code", ""))
        if not reply.tag.endswith(f"{action}Response"):
            raise Transient(f"device {self.address} did not answer {action} as EC2 does")
        return reply

    def _signed_post(self, service: str, port: int, headers: dict[str, str], body: str) -> Response:
        try:
            from botocore.auth import SigV4Auth
            from botocore.awsrequest import AWSRequest
            from botocore.credentials import Credentials as AwsKeys
        except ImportError:
            raise InvalidInput(_EXTRA_NEEDED) from None

        endpoint = host_and_port(self.address, port)
        request = AWSRequest("POST", f"https://{endpoint}/", headers, body.encode())
        keys = AwsKeys(self._login.access_key, self._login.secret_key)
        SigV4Auth(keys, service, region_name="snow").add_auth(request)
        try:
            http = HttpClient(request.url, self._tls)
            return http.request("POST", "", request.headers.items(), body.encode(), timeout=TIMEOUT)
        except Unreachable as error:
            if error.untrusted:
                raise Permanent(f"the file in {CA_VARIABLE} does not vouch for device {endpoint}: {error}") from None
            raise Transient(f"cannot reach device {endpoint}: {error}") from None

    def _error_for(self, action: str, status: int, code: str = "") -> Permanent | Transient:
        """Make the error for a failed call.

        Only the device's error code is passed on, since its message about a signature may quote the access key.
        """
        message = f"device {self.address} answered {action} with {status} {code:.80}".strip()
        if is_retryable(status):
            return Transient(message)
        # EKS Anywhere too reads the error code "400" as "no such image".
        if code == "400" or code.endswith(".NotFound"):
            return _Ec2NotFound(message, status)
        return Permanent(message, status)


class _Ec2NotFound(Permanent):
    """The device has no image or key of the name that was asked for."""


class Devices:
    """Makes the client of each device that the credentials name. Nothing is dialled before a client's first call."""

    def __init__(self, credentials: Credentials) -> None:
        self._logins = credentials.logins()
        self._ports = read_ports()
        # PEM is ASCII, so any other character is in a comment between the certificates.
        self._tls = Tls(credentials.certificates.encode("ascii", "ignore"))
        if not holds_certificates(self._tls.authorities.decode()):
            raise InvalidInput(f"the file in {CA_VARIABLE} holds no PEM certificate, or a damaged one")

    def at(self, address: str) -> Device:
        """Return the client of a device. Refuse an address that no device can have, or that has no credentials."""
        if not may_be_dialled(address):
            raise Permanent(f"{address!r:.80} is not an address that a device can have")
        if address not in self._logins:
            raise Permanent(f"the file in {CREDENTIALS_VARIABLE} has no section for device {address}")
        return Device(address, self._logins[address], self._tls, self._ports)
