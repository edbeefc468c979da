"""A stand-in for a Snow device: the few calls that Deadhead makes, over TLS, with their signatures checked."""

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

_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


class SnowDevice:
    def __init__(self, folder: Path, address: str = "127.0.0.1", beside: "SnowDevice | None" = None) -> None:
        """Devices `beside` each other have different loopback addresses and the same ports."""
        self.address, self.access_key, self.secret_key = address, secrets.token_hex(10), secrets.token_hex(20)
        self.state, self.software = "UNLOCKED", "102"
        self.images, self.keys = {"ami-ubuntu"}, {"ops": "ssh-rsa AAAA"}
        self.instance_types: dict[str, int | None] = {"sbe-c.small": 1, "sbe-c.large": 2, "sbe-c.xlarge": 4}
        self.actions: list[str] = []
        self.certificate, tls = _identity(folder / f"{address}.pem", address)
        self.ec2: WebServer = WebServer(self._answer_ec2, (address, beside.ec2.port if beside else 0), tls)
        self.api: WebServer = WebServer(self._answer_api, (address, beside.api.port if beside else 0), tls)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(self.ec2)
        self._stack.enter_context(self.api)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _answer_api(self, request: Request) -> Reply:
        if not self._signed(request, "snowballdevice"):
            return Reply(403)
        self.actions.append(action := request.headers["x-amz-target"].removeprefix("SnowballDevice_20171127."))
        answers = {
            "DescribeDevice": {"UnlockStatus": {"State": self.state}},
            "DescribeDeviceSoftware": {"InstalledVersion": self.software},
        }
        return Reply(body=answers[action]) if action in answers else Reply(400)

    def _answer_ec2(self, request: Request) -> Reply:
        if not self._signed(request, "ec2"):
            return _refusal(401, "AuthFailure")
        form = dict(parse_qsl(request.body.decode()))
        self.actions.append(action := form["Action"])
        match action:
            case "DescribeImages" if (image := form["ImageId.1"]) in self.images:
                content = f"<imagesSet><item><imageId>{escape(image)}</imageId></item></imagesSet>"
            case "DescribeKeyPairs":
                item = f"<item><keyName>{escape(form['KeyName.1'])}</keyName></item>"
                content = f"<keySet>{item if form['KeyName.1'] in self.keys else ''}</keySet>"
            case "ImportKeyPair" if form["KeyName"] not in self.keys:
                self.keys[form["KeyName"]] = b64decode(form["PublicKeyMaterial"]).decode()
                content = f"<keyName>{escape(form['KeyName'])}</keyName>"
            case "DescribeInstanceTypes":
                content = self._instance_type_page(int(form.get("NextToken", 0)))
            case _:
                return _refusal(400, "400")
        namespace = "http://ec2.amazonaws.com/doc/2016-11-15/"
        return Reply(body=f'<{action}Response xmlns="{namespace}">{content}</{action}Response>'.encode())

    def _instance_type_page(self, page: int) -> str:
        """One type a page, so that a client which reads only the first is found out."""
        name, vcpus = list(self.instance_types.items())[page]
        cpus = "" if vcpus is None else f"<vCpuInfo><defaultVCpus>{vcpus}</defaultVCpus></vCpuInfo>"
        more = f"<nextToken>{page + 1}</nextToken>" if page + 1 < len(self.instance_types) else ""
        return f"<instanceTypeSet><item><instanceType>{name}</instanceType>{cpus}</item></instanceTypeSet>{more}"

    def _signed(self, request: Request, service: str) -> bool:
        """Signature Version 4, worked out without the library that the client signs with."""
        if not (found := _AUTHORIZATION.fullmatch(request.headers.get("authorization", ""))):
            return False
        access_key, _, signed, signature = found.groups()
        time = request.headers["x-amz-date"]
        scope = [time[:8], "snow", service, "aws4_request"]
        headers = "".join(f"{name}:{request.headers[name]}\n" for name in signed.split(";"))
        canonical = "\n".join(["POST", "/", "", headers, signed, hashlib.sha256(request.body).hexdigest()])
        text = "\n".join(["AWS4-HMAC-SHA256", time, "/".join(scope), hashlib.sha256(canonical.encode()).hexdigest()])
        key = f"AWS4{self.secret_key}".encode()
        for part in (*scope, text):
            key = hmac.digest(key, part.encode(), "sha256")
        return (access_key, signature) == (self.access_key, key.hex())


def environment_for(folder: Path, devices: Iterable[SnowDevice]) -> dict[str, str]:
    """Writes the two credential files, and returns the variables that lead to them and to the devices' ports."""
    devices, ini, bundle = list(devices), folder / "snow-credentials.ini", folder / "snow-certificates.pem"
    section = (
        "[{0.address}]\naws_access_key_id = {0.access_key}\naws_secret_access_key = {0.secret_key}\nregion = snow\n"
    )
    ini.write_text("\n".join(map(section.format, devices)))
    bundle.write_bytes(b"".join(device.certificate for device in devices))
    return {
        CREDENTIALS_VARIABLE: str(ini),
        CA_VARIABLE: str(bundle),
        "DEADHEAD_SNOW_EC2_PORT": str(devices[0].ec2.port),
        "DEADHEAD_SNOW_DEVICE_PORT": str(devices[0].api.port),
        "DEADHEAD_SNOW_PROBE_PORT": str(devices[0].api.port),
    }


def _refusal(status: int, code: str) -> Reply:
    return Reply(status, f"<Response><Errors><Error><Code>{code}</Code></Error></Errors></Response>".encode())


def _identity(path: Path, address: str) -> tuple[bytes, ssl.SSLContext]:
    """A self-signed certificate for `address`, and a server context that presents it."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN=Snow stand-in {address}")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now - timedelta(days=1), now + timedelta(days=30)
    ).add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), critical=False)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    path.write_bytes(certificate + key.private_bytes(*formats))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    return certificate, tls
