"""The default SSH key pair. Its private half stays on the sender's disk."""

import os
from pathlib import Path

from deadhead.base.errors import InvalidInput
from deadhead.features.snow.devices import EXTRA_NEEDED


def private_key_path(cluster_name: str) -> Path:
    """Where EKS Anywhere's own command line keeps it: in the cluster's folder, under the working one."""
    return Path(cluster_name, "eks-a-id_rsa")


def public_key(path: Path) -> str:
    """Of the private key at `path`, which is made if there is none. An existing one is never replaced."""
    try:
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives import serialization as formats
        from cryptography.hazmat.primitives.asymmetric import rsa
    except ImportError:
        raise InvalidInput(EXTRA_NEEDED) from None
    try:
        if not path.exists():
            new = rsa.generate_private_key(65537, 4096)
            path.parent.mkdir(exist_ok=True)
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(
                    new.private_bytes(
                        formats.Encoding.PEM, formats.PrivateFormat.TraditionalOpenSSL, formats.NoEncryption()
                    )
                )
        pem = path.read_bytes()
        key = (formats.load_ssh_private_key if b"OPENSSH" in pem[:40] else formats.load_pem_private_key)(pem, None)
        if not isinstance(key, rsa.RSAPrivateKey):
            raise TypeError
        line = key.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode()
        path.with_suffix(".pub").write_text(f"{line}\n")
    except OSError as error:
        raise InvalidInput(f"cannot keep the SSH key in {path}: {error.strerror}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise InvalidInput(f"{path} is not an RSA private key without a passphrase") from None
    return line
