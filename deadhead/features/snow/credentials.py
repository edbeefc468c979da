"""The devices' credentials and certificates, and the Secrets that hold them. No message here quotes either."""

import configparser
import io
import json
import os
import re
import ssl
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from pathlib import Path

from deadhead.base.errors import InvalidInput
from deadhead.features.snow.addresses import parse_address
from deadhead.kube.objects import Obj

CREDENTIALS_VARIABLE = "EKSA_AWS_CREDENTIALS_FILE"
CA_VARIABLE = "EKSA_AWS_CA_BUNDLES_FILE"
SECRET_KEYS = ("credentials", "ca-bundle")
MASK = "***"
"""Not base64, so that an API server refuses a masked Secret."""
MAX_FILE_BYTES = 2**18

_LOGIN_KEYS = ("aws_access_key_id", "aws_secret_access_key", "region")


@dataclass(frozen=True)
class Login:
    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)


@dataclass(frozen=True)
class Credentials:
    ini: str = field(repr=False)
    certificates: str = field(repr=False)

    def secret_data(self) -> dict[str, str]:
        """Encoded twice: the Secret's values are themselves base64, which is what the provider expects."""
        files = (self.ini.encode(), self.certificates.encode())
        return {key: b64encode(b64encode(content)).decode() for key, content in zip(SECRET_KEYS, files, strict=True)}

    def logins(self) -> dict[str, Login]:
        """By device address."""
        parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=("#", ";"))
        try:
            parser.read_string(self.ini)
        except configparser.ParsingError as error:
            line = error.lineno if isinstance(error, configparser.MissingSectionHeaderError) else error.errors[0][0]
            raise InvalidInput(f"the file in {CREDENTIALS_VARIABLE} is not an INI file: see line {line}") from None
        logins = {}
        for device in filter(parse_address, parser.sections()):
            values = [parser[device].get(key, "").strip("\"'") for key in _LOGIN_KEYS]
            for key, value in zip(_LOGIN_KEYS, values, strict=True):
                if not re.fullmatch("[!-~]+", value):
                    fault = "is not one word of ASCII" if value else "is missing"
                    raise InvalidInput(f"in the file in {CREDENTIALS_VARIABLE}, the {key} of {device} {fault}")
            logins[device] = Login(*values[:2])
        if not logins:
            raise InvalidInput(f"the file in {CREDENTIALS_VARIABLE} has no section named by a device's IP address")
        return logins


def credentials_are_set() -> bool:
    return any(os.environ.get(variable) for variable in (CREDENTIALS_VARIABLE, CA_VARIABLE))


def read_credentials() -> Credentials:
    if unset := [variable for variable in (CREDENTIALS_VARIABLE, CA_VARIABLE) if not os.environ.get(variable)]:
        raise InvalidInput(f"{' and '.join(unset)} must be set, to the path of a file")
    return Credentials(_read(CREDENTIALS_VARIABLE), _read(CA_VARIABLE))


def credentials_secret(namespace: str, name: str, data: dict[str, str], **metadata: object) -> Obj:
    metadata = {"name": name, "namespace": namespace, **metadata}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "Opaque", "data": data}


def data_of(secret: Obj) -> dict[str, str]:
    """The two values of a credentials Secret, as they are sent to the API."""
    data, plain = (value if isinstance(value := secret.get(key), dict) else {} for key in ("data", "stringData"))
    data = data | {key: b64encode(str(value).encode()).decode() for key, value in plain.items() if value}
    for key in SECRET_KEYS:
        if not data.get(key) or not isinstance(data[key], str):
            raise InvalidInput(f"Secret {secret['metadata']['name']} has no key {key}")
    return {key: data[key] for key in SECRET_KEYS}


def decoded(value: str) -> str:
    try:
        return b64decode(value).decode()
    except ValueError:
        raise InvalidInput("the credentials Secret is not encoded twice in base64") from None


def _read(variable: str) -> str:
    """The text goes into the Secret, so the provider too gets a clean file, however this one was saved."""
    # The value is not quoted back: a common slip is to put the credentials themselves there.
    try:
        with Path(os.environ[variable]).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read the file in {variable}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InvalidInput(f"the file in {variable} is larger than the limit of {MAX_FILE_BYTES // 2**10} KiB")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeError:
        raise InvalidInput(f"the file in {variable} is not UTF-8 or UTF-16 text") from None
    if not text.strip():
        raise InvalidInput(f"the file in {variable} is empty")
    return text.replace("\ufeff", "")  # Files that were joined each bring their byte order mark.


def holds_certificates(pem: str) -> bool:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError, TypeError):
        return False
    return True
