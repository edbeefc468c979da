"""The one call that changes a Snow device. Only the guard may import this, and import-linter checks that."""

from base64 import b64encode

from deadhead.features.snow.devices import Device


def import_key(device: Device, name: str, public_key: str) -> None:
    device._ec2("ImportKeyPair", {"KeyName": name, "PublicKeyMaterial": b64encode(public_key.encode()).decode()})
