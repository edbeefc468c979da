"""Makes and reads a cluster's default SSH key pair. The private key stays on the machine that runs the command.

`cryptography` is imported only where it is used, because most commands never need it.
"""

import os
from pathlib import Path

from deadhead.base.errors import InvalidInput


def private_key_path(cluster_name: str) -> Path:
    """Return where EKS Anywhere's own command line keeps the key: in the cluster's folder, under the working one."""
    return Path(cluster_name, "eks-a-id_rsa")


def ensure_key_pair(path: Path) -> str:
    """Return the public half of the private key at `path`, and save it beside that as a `.pub` file.

    The private key is generated if there is none. An existing file is never replaced.
    """
    from cryptography.exceptions import UnsupportedAlgorithm

    try:
        if not path.exists():
            _generate_private_key(path)
        line = _public_half(path.read_bytes())
        path.with_suffix(".pub").write_text(f"{line}\n")
    except OSError as error:
        raise InvalidInput(f"cannot keep the SSH key in {path}: {error.strerror}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise InvalidInput(f"{path} is not an RSA private key without a passphrase") from None
    return line


def _generate_private_key(path: Path) -> None:
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = rsa.generate_private_key(public_exponent=65537, key_size=4096)
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    path.parent.mkdir(exist_ok=True)
    # Mode "x" fails if the file has appeared meanwhile, and the opener makes it private from its first moment.
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(pem)


def _public_half(private_key: bytes) -> str:
    """Return the public half of an RSA key in PEM or OpenSSH format, as a line of `authorized_keys`."""
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    is_openssh = b"OPENSSH" in private_key[:40]
    load = serialization.load_ssh_private_key if is_openssh else serialization.load_pem_private_key
    key = load(private_key, password=None)
    if not isinstance(key, rsa.RSAPrivateKey):
        raise TypeError("not an RSA key")
    return key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
