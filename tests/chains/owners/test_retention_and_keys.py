"""`policy check` and `doctor` say when Redis cannot keep a retention, and when a worker lacks a backup key."""

import pytest

from deadhead.base.encryption import HOW_TO_MAKE_A_KEY
from deadhead.ledger.processes import Heartbeat
from deadhead.monitoring.metrics import exposition
from deadhead.schema.policy import Policy
from producers.doctor.backups import examine_backups
from tests.chains.safety.objects import EXPIRED
from tests.monitoring import samples

A_YEAR = {"audit": "365d", "backups": "365d"}


def doctors_findings(system):
    checks = system.cli("doctor", "-o", "json").json["checks"]
    return [check["detail"] for check in checks if check["check"] == "retention"]


def test_a_long_retention_without_an_archive_is_warned_of_with_the_rate_that_fits(system, tmp_path):
    system.policy(retention=A_YEAR)

    check = system.cli("policy", "check")

    assert check.status == 0
    for text in (check.stderr, " ".join(doctors_findings(system))):
        assert "enough for 2,739 a day" in text
        assert "enough for 718" in text

    for sections in ({}, {"retention": A_YEAR, "archive": {"url": (tmp_path / "archive").as_uri()}}):
        system.policy(**sections)
        assert "retention" not in system.cli("policy", "check").stderr
        assert doctors_findings(system) == []


def test_doctor_projects_the_default_retention_from_the_real_rate(system, plant, sweep, monkeypatch):
    system.serve(ttl={}, retention={"backupMegabytes": 1})
    plant(state="x" * 300_000, annotations=EXPIRED)
    sweep()
    monkeypatch.setattr("deadhead.operations.retention.MAX_RECORDS", 10)

    audit, backups = doctors_findings(system)

    assert "Redis keeps them for about 10d, and retention.audit is 30d" in audit
    assert "last about 3d" in backups


@pytest.mark.parametrize(
    ("mode", "keys_of_a", "keys_of_b", "expected", "keyless"),
    [
        ("enforce", [], [], [f"none on a, b, so deletions that need a backup are held there: {HOW_TO_MAKE_A_KEY}"], 2),
        ("enforce", ["old"], [], ["none on b"], 1),
        ("enforce", ["old"], ["new", "old"], ["a cannot open what b encrypts"], 0),
        ("enforce", ["old", "new"], ["new", "old"], [], 0),
        ("dry-run", [], [], [], 0),
    ],
)
def test_missing_and_differing_keys_are_named(ledger, mode, keys_of_a, keys_of_b, expected, keyless):
    for name, key_ids in (("a", keys_of_a), ("b", keys_of_b)):
        ledger.processes.report_in(Heartbeat(name=name, policy="p", mode=mode, key_ids=key_ids))

    findings = list(examine_backups(ledger, Policy()))

    for finding, text in zip(findings, expected, strict=True):
        assert text in f"{finding.detail}: {finding.remedy}"
    assert samples(exposition(ledger, Policy()).decode())["workers_without_backup_key"] == keyless
