"""Data opens with any key of the ring, and with no other. An error names the cause, and never a key."""

import pytest

from deadhead.base.encryption import CannotDecrypt, Encrypted, Keyring, encrypt_for_workers
from deadhead.base.errors import InvalidInput

FIRST = "a" * 32
SECOND = "ü" * 32


def test_the_first_key_encrypts_and_every_key_decrypts():
    backup = Keyring(f"{FIRST},{SECOND}").encrypt(b"plain")
    manifests = encrypt_for_workers(b"plain", Keyring(FIRST).public_key)

    # A key that comes from a file may have white space around it, and a list may end with a comma.
    rotated = Keyring(f" {SECOND} ,\n{FIRST},\r\n")

    assert rotated.decrypt(backup, "it") == rotated.decrypt_from_sender(manifests, "it") == b"plain"
    assert backup.key == manifests.key == rotated.ids[1]


@pytest.mark.parametrize(("setting", "words"), [(SECOND, "has only"), ("", "is not set")])
def test_a_missing_key_is_named_by_its_id(setting, words):
    backup = Keyring(FIRST).encrypt(b"plain")

    with pytest.raises(CannotDecrypt, match=f"the key with the id {backup.key}.*DEADHEAD_BACKUP_KEY {words}"):
        Keyring(setting).decrypt(backup, "it")


@pytest.mark.parametrize("damage", [lambda data: data[:-8], lambda data: data[::-1], lambda _: "", lambda _: "é"])
def test_damaged_data_is_refused(damage):
    ring = Keyring(FIRST)
    backup = ring.encrypt(b"plain")
    manifests = encrypt_for_workers(b"plain", ring.public_key)

    with pytest.raises(CannotDecrypt, match="damaged"):
        ring.decrypt(Encrypted(key=backup.key, data=damage(backup.data)), "it")
    with pytest.raises(CannotDecrypt, match="damaged"):
        ring.decrypt_from_sender(Encrypted(key=manifests.key, data=damage(manifests.data)), "it")


def test_a_short_key_is_refused_without_being_shown():
    with pytest.raises(InvalidInput, match="key 2 in DEADHEAD_BACKUP_KEY has 7 characters") as refusal:
        Keyring(f"{FIRST},hunter2")

    assert "hunter2" not in str(refusal.value)


def test_a_backup_that_this_format_has_stored_stays_readable():
    data = "gAAAAABrNxOpHw8KeCFzOhV-jx3Sm0tr8xVOqwPnBm1yCH-hkStPFFeTAzHkfHmYv3YNWlIctMeZefJLL3Jmk_Y44HXNNsOisQ=="
    stored = Encrypted(key="49f9c14b", data=data)

    assert Keyring(FIRST).decrypt(stored, "it") == b"plain"
