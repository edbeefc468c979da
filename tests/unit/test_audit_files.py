"""The archive's audit files hold each record once and in order, however often and in whatever parts it is copied."""

import math
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deadhead.base.times import DAY
from deadhead.ledger.archive import audit_files, backup_path
from deadhead.ledger.archive.bucket import ArchiveUnavailable, Bucket

END = (math.inf, 0)
HOURS = 6 * 3600 * 1000
"""The milliseconds between two records here, so that a day has four."""


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(audit_files, "RECORDS_PER_FILE", 3)


@pytest.fixture
def bucket(tmp_path):
    return Bucket(tmp_path.as_uri())


def line(number, result="accepted"):
    return {"id": f"{number * HOURS}-0", "name": f"object-{number}", "result": result}


def read(bucket, since=0, before=END, mentioning=None):
    return list(audit_files.newest_first(bucket, since, before, mentioning))


@settings(deadline=None, max_examples=40)
@given(st.lists(st.sets(st.integers(0, 11), min_size=1), min_size=1, max_size=5))
def test_copies_that_overlap_leave_each_record_once(copies):
    with TemporaryDirectory() as folder:
        bucket = Bucket(f"file://{folder}")

        for numbers in copies:
            audit_files.add(bucket, [line(number) for number in sorted(numbers)])

        everything = sorted(set().union(*copies), reverse=True)
        assert read(bucket) == [line(number) for number in everything]
        assert sum(bucket.read(file.path).content.count(b"\n") for file in bucket.files("")) == len(everything)


def test_a_result_is_filled_in_later_and_never_forgotten(bucket):
    for result in ("unknown", "accepted", "unknown"):
        audit_files.add(bucket, [line(1, result)])

    assert read(bucket) == [line(1, "accepted")]


def test_a_search_keeps_to_its_range_and_its_name(bucket):
    audit_files.add(bucket, [line(number) for number in range(12)])

    assert read(bucket, since=1.25 * DAY, before=(9 * HOURS, 0)) == [line(number) for number in (8, 7, 6, 5)]
    assert read(bucket, mentioning="object-1") == [line(1)]


def test_a_damaged_file_is_named(bucket):
    audit_files.add(bucket, [line(0)])
    bucket.write("audit/day=1970-01-01/0-0.jsonl", b"{half")

    with pytest.raises(ArchiveUnavailable, match=r"0-0\.jsonl in the archive is not JSON lines"):
        read(bucket)


def test_a_backups_name_stays_one_file_of_its_own():
    names = ["a/b", "a__b", "a_2Fb", "a%2Fb", "../a", "é", "a b"]

    paths = {backup_path(name) for name in names}

    assert len(paths) == len(names)
    assert all(path.count("/") == 1 for path in paths)
