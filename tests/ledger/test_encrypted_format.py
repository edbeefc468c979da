"""What format 2 has encrypted and archived opens in every later version. Never edit the sample."""

import json
from pathlib import Path

import pytest

from deadhead.ledger import keys
from deadhead.ledger.archive.bucket import Bucket
from deadhead.ledger.audit import AuditFilter

SAMPLE = json.loads(Path(__file__).with_name("format-2-encrypted.json").read_text())


@pytest.fixture(autouse=True)
def backup_key(monkeypatch):
    monkeypatch.setenv("DEADHEAD_BACKUP_KEY", SAMPLE["key"])


def test_an_archives_records_and_backups_open(ledger, tmp_path):
    for path, content in SAMPLE["archive"].items():
        Bucket(tmp_path.as_uri()).write(path, content.encode())
    ledger.archive.use(tmp_path.as_uri())

    [record] = ledger.audit.search(AuditFilter(name="login", verb="delete"))

    assert (record.kind, record.root, record.result) == ("Secret", "namespace-uid", "accepted")
    assert ledger.backups.get(record.root).find(record.uid).name == "login"
    assert ledger.backups.get(f"{record.root}/{record.uid}").objects()[record.uid]["data"] == {"k": "dg=="}


def test_stored_manifests_open(ledger, redis):
    [(digest, stored)] = SAMPLE["manifests"].items()
    redis.set(keys.MANIFESTS.of(digest), stored)

    [manifest] = ledger.manifests.get(digest)

    assert manifest["data"] == {"k": "dg=="}
