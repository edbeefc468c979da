"""A stand-in for a Snow device: the few calls that Deadhead makes, over TLS, with their signatures checked.

A device has two APIs, on two ports. Its EC2 API takes forms and answers in XML. Its device API speaks JSON.
"""

import hashlib
import hmac
import ipaddress
import re
import secrets
import ssl
from base64 import b64decode
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from deadhead.features.snow.credentials import CA_VARIABLE, CREDENTIALS_VARIABLE
from deadhead.sandbox.web import Reply, Request, WebServer

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<access_key>\w+)/\S+, SignedHeaders=(?P<headers>\S+), Signature=(?P<signature>\w+)"
)
_EC2_XML_NAMESPACE = "http://ec2.amazonaws.com/doc/2016-11-15/"


class SnowDevice:
    """One device, which serves for the length of a `with` block. Tests and the demo run it.

    A test changes what the device has by setting its attributes.
    """

    def __init__(self, folder: Path, address: str = "127.0.0.1", beside: "SnowDevice | None" = None) -> None:
        """Bind both APIs, with new credentials and a new certificate, whose file goes in `folder`.

        Deadhead reaches all devices on the same ports. So a second device has another loopback `address`, and takes its
        ports from the device that it is `beside`.
        """
        self.address = address
        self.access_key = secrets.token_hex(10)
        self.secret_key = secrets.token_hex(20)
        self.state = "UNLOCKED"
        self.software = "102"
        """The installed version of the device's software."""
        self.images = {"ami-ubuntu"}
        self.keys = {"ops": "ssh-rsa AAAA"}
        """The public SSH keys, by their names."""
        self.instance_types: dict[str, int | None] = {"sbe-c.small": 1, "sbe-c.large": 2, "sbe-c.xlarge": 4}
        """The vCPUs of each instance type, or None if the device does not state them."""
        self.actions: list[str] = []
        """The names of the calls that have arrived with a valid signature, on either API."""

        self.certificate, tls = _self_signed_tls(folder / f"{address}.pem", address)
        ec2_port = beside.ec2.port if beside else 0
        api_port = beside.api.port if beside else 0
        self.ec2: WebServer = WebServer(self._answer_ec2, (address, ec2_port), tls)
        self.api: WebServer = WebServer(self._answer_device_api, (address, api_port), tls)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(self.ec2)
        self._stack.enter_context(self.api)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _answer_device_api(self, request: Request) -> Reply:
        if not self._is_signed(request, "snowballdevice"):
            return Reply(403)
        action = request.headers["x-amz-target"].removeprefix("SnowballDevice_20171127.")
        self.actions.append(action)

        answers = {
            "DescribeDevice": {"UnlockStatus": {"State": self.state}},
            "DescribeDeviceSoftware": {"InstalledVersion": self.software},
        }
        return Reply(body=answers[action]) if action in answers else Reply(400)

    def _answer_ec2(self, request: Request) -> Reply:
        if not self._is_signed(request, "ec2"):
            return _ec2_error(401, "AuthFailure")
        form = dict(parse_qsl(request.body.decode()))
        action = form["Action"]
        self.actions.append(action)

        match action:
            case "DescribeImages" if form["ImageId.1"] in self.images:
                content = f"<imagesSet><item><imageId>{escape(form['ImageId.1'])}</imageId></item></imagesSet>"
            case "DescribeKeyPairs":
                name = form["KeyName.1"]
                item = f"<item><keyName>{escape(name)}</keyName></item>" if name in self.keys else ""
                content = f"<keySet>{item}</keySet>"
            case "ImportKeyPair" if form["KeyName"] not in self.keys:
                self.keys[form["KeyName"]] = b64decode(form["PublicKeyMaterial"]).decode()
                content = f"<keyName>{escape(form['KeyName'])}</keyName>"
            case "DescribeInstanceTypes":
                content = self._instance_type_page(int(form.get("NextToken", 0)))
            case _:
                # This covers an unknown image, a key that exists already, and any other action.
                return _ec2_error(400, "400")
        return Reply(body=f'<{action}Response xmlns="{_EC2_XML_NAMESPACE}">{content}</{action}Response>'.encode())

    def _instance_type_page(self, page: int) -> str:
        """List only one type on each page, so that a client which reads only the first page is found out."""
        name, vcpus = list(self.instance_types.items())[page]
        cpu_info = "" if vcpus is None else f"<vCpuInfo><defaultVCpus>{vcpus}</defaultVCpus></vCpuInfo>"
        content = f"<instanceTypeSet><item><instanceType>{name}</instanceType>{cpu_info}</item></instanceTypeSet>"
        if page + 1 < len(self.instance_types):
            content += f"<nextToken>{page + 1}</nextToken>"
        return content

    def _is_signed(self, request: Request, service: str) -> bool:
        """Check the request's AWS Signature Version 4. This does without botocore, with which the client signs."""
        authorization = _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))
        if not authorization:
            return False

        # The canonical request is the method, path, query, signed headers, their names and the hash of the body.
        header_names = authorization["headers"]
        headers = "".join(f"{name}:{request.headers[name]}\n" for name in header_names.split(";"))
        body_hash = hashlib.sha256(request.body).hexdigest()
        canonical_request = "\n".join(["POST", "/", "", headers, header_names, body_hash])

        timestamp = request.headers["x-amz-date"]
        date = timestamp[:8]
        scope = [date, "snow", service, "aws4_request"]
        request_hash = hashlib.sha256(canonical_request.encode()).hexdigest()
        string_to_sign = "\n".join(["AWS4-HMAC-SHA256", timestamp, "/".join(scope), request_hash])

        signing_key = f"AWS4{self.secret_key}".encode()
        for part in scope:
            signing_key = hmac.digest(signing_key, part.encode(), "sha256")
        signature = hmac.digest(signing_key, string_to_sign.encode(), "sha256").hex()
        return authorization["access_key"] == self.access_key and authorization["signature"] == signature


def environment_for(folder: Path, devices: Iterable[SnowDevice]) -> dict[str, str]:
    """Write the devices' credentials and certificates, and return the variables that name those files and the ports."""
    devices = list(devices)
    credentials_file = folder / "snow-credentials.ini"
    credentials_file.write_text("\n".join(_credentials_section(device) for device in devices))
    certificates_file = folder / "snow-certificates.pem"
    certificates_file.write_bytes(b"".join(device.certificate for device in devices))

    # All devices have the same ports.
    first_device = devices[0]
    return {
        CREDENTIALS_VARIABLE: str(credentials_file),
        CA_VARIABLE: str(certificates_file),
        "DEADHEAD_SNOW_EC2_PORT": str(first_device.ec2.port),
        "DEADHEAD_SNOW_DEVICE_PORT": str(first_device.api.port),
        "DEADHEAD_SNOW_PROBE_PORT": str(first_device.api.port),
    }


def _credentials_section(device: SnowDevice) -> str:
    return (
        f"[{device.address}]\n"
        f"aws_access_key_id = {device.access_key}\n"
        f"aws_secret_access_key = {device.secret_key}\n"
        "region = snow\n"
    )


def _ec2_error(status: int, code: str) -> Reply:
    return Reply(status, f"<Response><Errors><Error><Code>{code}</Code></Error></Errors></Response>".encode())


def _self_signed_tls(path: Path, address: str) -> tuple[bytes, ssl.SSLContext]:
    """Make a self-signed certificate for an IP address. Return it in PEM, and a server context that presents it."""
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN=Snow stand-in {address}")
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=30),
    )
    alternative_name = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
    builder = builder.add_extension(alternative_name, critical=False)
    certificate_pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    # The ssl module loads a certificate and its key only from a file.
    key_pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(certificate_pem + key_pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    return certificate_pem, tls
