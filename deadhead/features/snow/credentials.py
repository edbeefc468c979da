"""Reads the devices' credentials and certificates, and builds the Secrets that hold them.

Two environment variables name the files, as they do for EKS Anywhere. No message here quotes what the files hold.
"""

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
"""Names an INI file with a section for each device, under the device's IP address."""
CA_VARIABLE = "EKSA_AWS_CA_BUNDLES_FILE"
"""Names a file with the devices' PEM certificates."""
SECRET_KEYS = ("credentials", "ca-bundle")
"""The keys under which a credentials Secret holds the two files."""
MASK = "***"
"""Stands for a hidden value. It is not base64, so that an API server refuses a masked Secret."""
MAX_FILE_BYTES = 2**18
"""Two files of this size, each in base64, still fit into the 1 MiB that a Secret may hold."""


@dataclass(frozen=True)
class Login:
    """The keys that sign the requests to one device. `Credentials` makes it, and a `Device` uses it."""

    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)


@dataclass(frozen=True)
class Credentials:
    """The text of the two files. `read_credentials` makes it, for the Secret and for `Devices`."""

    ini: str = field(repr=False)
    certificates: str = field(repr=False)

    def secret_data(self) -> dict[str, str]:
        """Return the Secret's `data`. It is encoded once for Kubernetes, and again for Cluster API's Snow provider."""
        return {"credentials": _encode_twice(self.ini), "ca-bundle": _encode_twice(self.certificates)}

    def logins(self) -> dict[str, Login]:
        """Parse the INI file into a login for each device's address. Sections with other names are ignored."""
        parser = _parse_ini(self.ini)
        logins = {name: _parse_login(parser[name]) for name in parser.sections() if parse_address(name)}
        if not logins:
            raise InvalidInput(f"the file in {CREDENTIALS_VARIABLE} has no section named by a device's IP address")
        return logins


def credentials_are_set() -> bool:
    """Tell whether at least one of the two variables is set."""
    return any(os.environ.get(variable) for variable in (CREDENTIALS_VARIABLE, CA_VARIABLE))


def read_credentials() -> Credentials:
    """Read the files that the two variables name, without parsing either."""
    unset = [variable for variable in (CREDENTIALS_VARIABLE, CA_VARIABLE) if not os.environ.get(variable)]
    if unset:
        raise InvalidInput(f"{' and '.join(unset)} must be set, to the path of a file")
    return Credentials(_read_file_in(CREDENTIALS_VARIABLE), _read_file_in(CA_VARIABLE))


def credentials_secret(namespace: str, name: str, data: dict[str, str], **metadata: object) -> Obj:
    metadata = {"name": name, "namespace": namespace, **metadata}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "Opaque", "data": data}


def secret_data_of(secret: Obj) -> dict[str, str]:
    """Return the two values of a credentials Secret as its `data` holds them, with any `stringData` merged in."""
    data = dict(_mapping_at(secret, "data"))
    for key, value in _mapping_at(secret, "stringData").items():
        if value:
            data[key] = b64encode(str(value).encode()).decode()
    for key in SECRET_KEYS:
        if not data.get(key) or not isinstance(data[key], str):
            raise InvalidInput(f"Secret {secret['metadata']['name']} has no key {key}")
    return {key: data[key] for key in SECRET_KEYS}


def decode_once(value: str) -> str:
    """Take the outer layer of base64 off a value of the Secret's `data`. What is left is the file in base64."""
    try:
        return b64decode(value).decode()
    except ValueError:
        raise InvalidInput("the credentials Secret is not encoded twice in base64") from None


def holds_certificates(pem: str) -> bool:
    """Tell whether `pem` holds at least one certificate, and no damaged one."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError, TypeError):
        return False
    return True


def _encode_twice(text: str) -> str:
    return b64encode(b64encode(text.encode())).decode()


def _mapping_at(secret: Obj, key: str) -> Obj:
    """Return a top-level mapping of a Secret, or an empty one. A Secret in a file can hold anything there."""
    value = secret.get(key)
    return value if isinstance(value, dict) else {}


def _parse_ini(text: str) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(text)
    except configparser.ParsingError as error:
        # Only the line's number is passed on, since the parser's own message quotes the line.
        if isinstance(error, configparser.MissingSectionHeaderError):
            line_number = error.lineno
        else:
            line_number, _ = error.errors[0]
        raise InvalidInput(f"the file in {CREDENTIALS_VARIABLE} is not an INI file: see line {line_number}") from None
    return parser


def _parse_login(section: configparser.SectionProxy) -> Login:
    access_key = _login_value(section, "aws_access_key_id")
    secret_key = _login_value(section, "aws_secret_access_key")
    # Deadhead always signs for the region `snow`, but EKS Anywhere requires the key.
    _login_value(section, "region")
    return Login(access_key, secret_key)


def _login_value(section: configparser.SectionProxy, key: str) -> str:
    value = section.get(key, "").strip("\"'")
    if not re.fullmatch("[!-~]+", value):
        fault = "is not one word of ASCII" if value else "is missing"
        raise InvalidInput(f"in the file in {CREDENTIALS_VARIABLE}, the {key} of {section.name} {fault}")
    return value


def _read_file_in(variable: str) -> str:
    """Read the file that a variable names, as text with Unix line ends and no byte order marks.

    The text goes into the Secret, so the provider too gets a clean file, however this one was saved. No message quotes
    the variable's value, since a common slip is to put the credentials themselves there.
    """
    try:
        with Path(os.environ[variable]).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read the file in {variable}: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InvalidInput(f"the file in {variable} is larger than the limit of {MAX_FILE_BYTES // 2**10} KiB")

    # JSON's detection tells UTF-8 from UTF-16 in any text that starts in ASCII. The wrapper converts the line ends.
    encoding = json.detect_encoding(content)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeError:
        raise InvalidInput(f"the file in {variable} is not UTF-8 or UTF-16 text") from None
    if not text.strip():
        raise InvalidInput(f"the file in {variable} is empty")
    # Files that were joined have each brought their byte order mark.
    return text.replace("\ufeff", "")
