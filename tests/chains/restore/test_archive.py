"""Specifies the archive, on a folder and on a real S3 server: what it gets, when, and who reads it."""

import json
import secrets
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import duckdb
import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR
from deadhead.kube.objects import NAMESPACE
from deadhead.ledger import keys
from deadhead.ledger.archive import audit_files
from deadhead.ledger.archive.bucket import ArchiveUnavailable, Bucket
from deadhead.ledger.archive.copier import Copier
from deadhead.schema.policy.general import Retention
from tests.backups import store_clear_backup
from tests.chains.safety.objects import EXPIRED
from tests.harness import outcomes
from tests.s3 import BUCKET, S3Server


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(params=["folder", "s3"])
def url(request, system, tmp_path, monkeypatch):
    """Give the URL of an empty archive of each sort."""
    if request.param == "folder":
        return (tmp_path / "an archive").as_uri()
    system.env |= request.getfixturevalue("s3").env
    for name, value in request.getfixturevalue("s3").env.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{secrets.token_hex(4)}"


@dataclass
class Folder:
    """An archive in a folder, which a test can take away as an unmounted volume would be."""

    path: Path

    @property
    def section(self):
        return {"url": self.path.as_uri()}

    def take_away(self):
        self.path.write_text("A file is in the way of the folder.")

    def bring_back(self):
        self.path.unlink()

    def files(self, pattern):
        return sorted(self.path.glob(pattern))


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "archive")


def wait_until_copied(system):
    def has_caught_up():
        status = system.ledger.archive.status()
        is_copied = status and system.ledger.archive.copied_until() == system.ledger.audit.last_id()
        return is_copied and not status.waiting_backups and system.ledger.archive.has_noted("problem")

    system.rest()
    wait_for(has_caught_up, "the archive to catch up")


def wait_until_found_away(system):
    wait_for(lambda: (status := system.ledger.archive.status()) and status.problem, "a copy to fail")


def backups_in_redis(system):
    return list(system.ledger.store.redis.scan_iter(keys.BACKUP.of("*")))


def plant_large(plant, name, **metadata):
    """Plant a ConfigMap of which two fit into a mebibyte, and three do not."""
    return plant(name, state=secrets.token_hex(200_000), **metadata)


def test_history_and_backups_outlast_a_wipe_of_redis(system, admin, namespace, plant, sweep, url):
    owning = plant("owning", state="a-private-value", annotations=EXPIRED)
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owning", "uid": owning["metadata"]["uid"]}
    owned = plant("owned", ownerReferences=[reference])
    system.serve(ttl={}, archive={"url": url})
    sweep()
    admin.delete(owned)  # This plane has no garbage collector.
    wait_until_copied(system)
    records_before = system.cli("audit", "-o", "json").json["records"]
    system.stop_workers()

    system.start_afresh()

    # With no worker, a command finds the archive in its own policy.
    assert system.cli("audit", "-o", "json").json["records"] == records_before
    assert [record["name"] for record in records_before] == ["owning"]
    assert "owning" in system.cli("report").stdout
    system.worker()
    assert system.cli("restore", "cm/owned", "-n", namespace, "-o", "json").outcomes == {"owned": "done"}
    assert system.cli("restore", "cm/owning", "-n", namespace, "-o", "json").outcomes["owning"] == "done"
    assert admin.get(owning)["data"] == owning["data"]

    # The new records join the old ones, each once.
    wait_until_copied(system)
    in_the_archive = [line["id"] for line in audit_files.newest_first(Bucket(url), 0, (float("inf"), 0), None)]
    assert [record.id for record in system.ledger.audit.newest_first()] == in_the_archive
    assert len(in_the_archive) > len(records_before)
    bucket = Bucket(url)
    assert not any(b"a-private-value" in bucket.read(file.path).content for file in bucket.files(""))


def test_of_two_processes_that_have_read_a_file_in_a_bucket_only_the_first_can_rewrite_it(s3, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    bucket = Bucket(f"s3://{BUCKET}/{secrets.token_hex(4)}")
    bucket.rewrite("file", b"first", as_read=None)
    as_read = bucket.read("file")
    bucket.rewrite("file", b"second", as_read)

    for stale in (as_read, None):
        with pytest.raises(ArchiveUnavailable):
            bucket.rewrite("file", b"stale", stale)

    assert bucket.read("file").content == b"second"


def test_a_wrong_key_for_the_bucket_is_named_as_the_cause_and_not_shown(s3, monkeypatch):
    for name, value in (s3.env | {"AWS_SECRET_ACCESS_KEY": "not-the-right-secret"}).items():
        monkeypatch.setenv(name, value)

    with pytest.raises(
        ArchiveUnavailable, match=f"cannot use the archive s3://{BUCKET}/a: .*(403|privileges)"
    ) as error:
        Bucket(f"s3://{BUCKET}/a").write("file", b"content")

    assert "not-the-right-secret" not in str(error.value)


def test_duckdb_reads_the_audit_files_by_day_and_an_event_is_no_record(system, plant, sweep, folder):
    for name in ("a", "b"):
        plant(name, annotations=EXPIRED)
    system.serve(ttl={}, archive=folder.section)
    sweep()
    wait_until_copied(system)

    query = "select name, verb, result, day = time::date from read_json(?, hive_partitioning = true) order by name"
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    rows = database.execute(query, [f"{folder.path}/audit/*/*.jsonl"]).fetchall()

    assert rows == [("a", "delete", "accepted", True), ("b", "delete", "accepted", True)]


def test_nothing_leaves_redis_while_the_archive_is_away_and_deletions_wait_once_its_share_is_full(
    system, admin, namespace, plant, sweep, folder
):
    folder.take_away()
    objects = [plant_large(plant, name, annotations=EXPIRED) for name in "abc"]
    system.serve(ttl={}, archive=folder.section, retention={"backupMegabytes": 1, "audit": "1h"})

    status = sweep()

    assert sorted(outcomes(status).values()) == ["deleted", "deleted", "held"]
    [held] = [result for result in status.results if result.outcome == "held"]
    assert "until the archive has taken the earlier ones: cannot use the archive" in held.reason
    wait_until_found_away(system)
    assert [system.ledger.store.redis.ttl(key) for key in backups_in_redis(system)] == [-1, -1]
    system.ledger.audit.trim(keep_for=0)
    assert sum("json" in fields for _, fields in system.ledger.store.redis.xrange(keys.AUDIT)) == 2

    # What Redis has can still be restored.
    deleted = next(result.name for result in status.results if result.outcome == "deleted")
    assert system.cli("restore", f"cm/{deleted}", "-n", namespace, "-o", "json").outcomes == {deleted: "done"}

    folder.bring_back()
    wait_until_copied(system)
    system.skip(61)
    wait_for(lambda: sum(bool(admin.get(obj)) for obj in objects) == 1, "the held deletion")
    wait_until_copied(system)
    assert len(folder.files("backups/*.json")) == 3
    assert len(backups_in_redis(system)) == 2
    assert all(system.ledger.store.redis.ttl(key) > 0 for key in backups_in_redis(system))


def test_a_backup_that_is_larger_than_rediss_share_passes_through_to_the_archive(
    system, admin, namespace, plant, sweep, folder
):
    owning = plant("owning", annotations=EXPIRED)
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owning", "uid": owning["metadata"]["uid"]}
    parts = [plant_large(plant, f"part-{number}", ownerReferences=[reference]) for number in range(7)]
    system.serve(ttl={}, archive=folder.section, retention={"backupMegabytes": 1})

    assert outcomes(sweep()) == {"owning": "deleted"}

    for part in parts:
        admin.delete(part)
    assert system.cli("restore", "cm/owning", "-n", namespace).status == 0
    assert [admin.get(part)["data"] for part in parts] == [part["data"] for part in parts]


def test_deletions_wait_once_the_audit_log_has_filled_its_share(system, admin, plant, sweep, folder, monkeypatch):
    monkeypatch.setattr("deadhead.ledger.audit.MAX_ENTRIES", 4)
    monkeypatch.setattr("deadhead.ledger.limits.MOST_UNTRIMMED_ENTRIES", 6)
    folder.take_away()
    obj = plant(annotations=EXPIRED)
    system.serve(ttl={}, archive=folder.section)
    for number in range(5):
        system.ledger.audit.note("someone", "retry", f"act {number}")

    [held] = sweep().results

    assert "the audit log has filled its share of Redis" in held.reason
    folder.bring_back()
    wait_for(lambda: system.ledger.store.redis.xlen(keys.AUDIT) <= 4, "the log to be trimmed")
    system.skip(6)
    wait_for(lambda: not admin.get(obj), "the deletion")
    assert sum(record.verb == "retry" for record in system.ledger.audit.newest_first()) == 5


def test_a_new_archive_gets_what_redis_has_and_an_earlier_releases_backup_is_encrypted_for_it(
    system, admin, namespace, plant, sweep, folder
):
    plant("earlier", annotations=EXPIRED)
    system.serve(ttl={})
    sweep()
    metadata = {"namespace": namespace, "name": "old"}
    old = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"key": "a-private-value"}}
    store_clear_backup(system.ledger, "old-uid", old)

    system.serve(ttl={}, archive=folder.section)
    wait_until_copied(system)

    assert len(folder.files("backups/*.json")) == 2
    assert not any("a-private-value" in file.read_text() for file in folder.files("backups/*.json"))
    assert '"earlier"' in folder.files("audit/*/*.jsonl")[0].read_text()
    system.ledger.store.redis.delete(keys.BACKUP.of("old-uid"))
    assert outcomes(system.do("object.restore", name="restore", params={"backups": ["old-uid"]})) == {"old": "done"}
    assert admin.get(old)["data"] == old["data"]


def test_a_backup_that_someone_has_put_into_the_archive_unencrypted_is_not_restored(system, admin, namespace, folder):
    saved = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": "a", "uid": "made-up"}
    obj = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": "a"}}
    backup = {"cluster": "default", "action": "object.expire", "object": saved, "clear": {"made-up": obj}}
    Bucket(folder.path.as_uri(), for_writing=True).write("backups/made-up.json", json.dumps(backup).encode())
    system.serve(archive=folder.section)

    status = system.do("object.restore", name="restore", params={"backups": ["made-up"]})

    assert status.errors == ["backups/made-up.json in the archive is damaged"]
    assert not admin.get(obj)


def test_retention_applies_to_the_archive_and_spares_other_files(system, plant, sweep, url):
    plant(annotations=EXPIRED)
    bucket = Bucket(url, for_writing=True)
    bucket.write("audit/notes.txt", b"Someone else has put this here.")
    system.serve(ttl={}, archive={"url": url}, retention={"audit": "3d", "backups": "1d"})
    sweep()
    wait_until_copied(system)

    def suffixes():
        return sorted(Path(file.path).suffix for file in bucket.files(""))

    assert suffixes() == [".json", ".jsonl", ".txt"]
    system.skip(DAY + HOUR)
    wait_for(lambda: suffixes() == [".jsonl", ".txt"], "the backup to be deleted")
    system.skip(2 * DAY)
    wait_for(lambda: suffixes() == [".txt"], "the audit records to be deleted")


def test_backups_expire_again_once_the_policy_has_no_archive(system, plant, sweep, folder):
    folder.take_away()
    plant(annotations=EXPIRED)
    system.serve(ttl={}, archive=folder.section)
    sweep()
    [key] = backups_in_redis(system)
    assert system.ledger.store.redis.ttl(key) == -1

    system.serve(ttl={})

    wait_for(lambda: system.ledger.store.redis.ttl(key) > 6 * DAY, "the backup to get its expiry")


def test_a_folder_that_a_reader_lacks_is_not_taken_for_an_empty_history(system, folder):
    system.policy(archive=folder.section)

    command = system.cli("audit")

    assert command.status == 1
    assert "cannot use the archive" in command.stdout + command.stderr
    assert not folder.path.exists()


def test_a_restore_of_a_job_says_if_the_archive_may_know_more(system, plant, sweep, folder):
    folder.take_away()
    plant(annotations=EXPIRED)
    system.serve(ttl={}, archive=folder.section)
    expiry = sweep()

    command = system.cli("restore", "--job", expiry.id, "-o", "json")

    assert command.outcomes == {"a": "done"}
    assert [error.partition(":")[0] for error in command.json["errors"]] == ["the job may have deleted more"]


@pytest.mark.parametrize("has_another", [True, False])
def test_a_copy_ends_when_the_workers_leave_its_archive(system, tmp_path, monkeypatch, has_another):
    ledger = system.ledger
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "shop", "name": "a"}}
    store_clear_backup(ledger, "uid", manifest)
    ledger.archive.use((tmp_path / "old").as_uri())
    uploads = []

    def change_the_archive_during_the_upload(_bucket, path, _content):
        assert not uploads, "the copier goes on writing to the old archive"
        uploads.append(path)
        ledger.archive.use((tmp_path / "new").as_uri() if has_another else None)

    monkeypatch.setattr(Bucket, "write", change_the_archive_during_the_upload)

    Copier(ledger).copy()

    assert uploads == ["backups/uid.json"]
    assert ledger.backups.awaiting_the_archive(10) == ["uid"]


def test_another_tools_files_in_the_folder_of_backups_are_never_deleted(system, folder):
    bucket = Bucket(folder.path.as_uri(), for_writing=True)
    foreign = {"backups/nightly/velero-backup.json", "backups/inventory.json"}
    for path in (*foreign, f"backups/{uuid4()}.json", f"backups/{uuid4()}__{uuid4()}.json"):
        bucket.write(path, b"{}")
    system.ledger.archive.use(bucket.url)
    system.skip(8 * DAY)

    Copier(system.ledger).remove_expired(Retention())

    assert {file.path for file in bucket.files("")} == foreign


def test_a_missing_namespace_is_not_made_bare_while_the_archive_may_have_its_backup(system, admin, namespace, folder):
    gone = f"{namespace}-gone"
    for uid, place in (("homeless-uid", gone), ("other-uid", namespace)):
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": place, "name": uid}}
        store_clear_backup(system.ledger, uid, manifest)
    folder.take_away()
    system.serve(archive=folder.section)

    status = system.do("object.restore", name="restore", params={"backups": ["homeless-uid", "other-uid"]})

    assert outcomes(status) == {gone: "failed", "homeless-uid": "failed", "other-uid": "done"}
    assert not admin.cluster.get(NAMESPACE, None, gone)
