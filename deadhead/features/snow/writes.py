"""The one call that changes a Snow device. Only the guard may import this module, and import-linter checks that."""

from base64 import b64encode

from deadhead.features.snow.devices import Device


def import_key(device: Device, name: str, public_key: str) -> None:
    """Store an SSH public key on a device, as an EC2 key pair of that name."""
    key_material = b64encode(public_key.encode()).decode()
    device._ec2("ImportKeyPair", {"KeyName": name, "PublicKeyMaterial": key_material})
