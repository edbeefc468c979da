"""The store of object records: its index, its counts, and changes that race."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from deadhead.ledger import keys
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.record import ObjectRecord, ObjectState, Place, RecordedPlan, RecordGroup
from deadhead.operations.objects import Query, page, records

GROUP = RecordGroup("eu", "object.expire", "", "ConfigMap")
"""The group of the records that `new_record` makes by default."""


def new_record(uid, look=1, due=None, state=ObjectState.SCHEDULED, cluster="eu", namespace="apps", owner=None):
    place = Place(uid, cluster, "object.expire", "v1", "ConfigMap", namespace, f"name-{uid}")
    return ObjectRecord(place, look, owner=owner, plan=RecordedPlan(state, "why", "r", due))


def put(ledger, *new_records):
    """Store the records, in place of any that their objects have."""

    def transition_to(record):
        return lambda _stored, _now: record

    ledger.objects.change({record.place.uid: transition_to(record) for record in new_records})


def remove(ledger, uids):
    ledger.objects.change(dict.fromkeys(uids, transitions.gone))


def random_record(chance, uid):
    due = chance.choice([None, chance.randrange(1, 900)])
    state = chance.choice(list(ObjectState)[:3])
    look = chance.randrange(1, 900)
    return new_record(
        uid, look, due, state, cluster=chance.choice("ab"), namespace=chance.choice("cde"), owner=chance.choice("fg")
    )


def read_all_pages(ledger, query):
    page_size = 97  # It does not line up with the index's own pages.
    entries, after = page(ledger, query, page_size)
    while after:
        more, after = page(ledger, query, page_size, after)
        entries += more
    return entries


def assert_the_index_agrees(ledger, expected):
    """Compare queries and counts with a plain search of the `expected` records, which are given by UID."""
    for query in (
        Query(),
        Query([ObjectState.WARNED, ObjectState.SCHEDULED], cluster="a"),
        Query(namespace="d", owner="f", rule="r", kind="cm"),
    ):
        entries = read_all_pages(ledger, query)
        matching_uids = [uid for uid, record in expected.items() if query.admits(record)]
        assert sorted(entry.uid for entry in entries) == sorted(matching_uids)
        due_times = [entry.due or "" for entry in entries]
        assert due_times == sorted(due_times)

    in_range = {record.place.uid for record in records(ledger, Query(due_after=100, due_before=200))}
    assert in_range == {uid for uid, record in expected.items() if 100 <= (record.due or 0) <= 200}

    counted = Counter(tally.state for tally in ledger.objects.counts().elements())
    assert counted == Counter(record.state for record in expected.values())


def test_the_index_agrees_with_a_plain_search_through_growth_changes_and_shrinking(ledger, redis):
    chance = random.Random(1)
    expected = {}

    for share_that_stays in (1, 1, 0.5, 0.1, 0):
        # The UIDs of the rounds overlap, so some records are new and others replace earlier ones.
        written = [random_record(chance, str(number)) for number in chance.sample(range(1500), 700)]
        put(ledger, *written)
        expected |= {record.place.uid: record for record in written}
        gone = [uid for uid in expected if chance.random() >= share_that_stays]
        remove(ledger, gone)
        for uid in gone:
            del expected[uid]

        assert_the_index_agrees(ledger, expected)

    for group in ledger.objects.groups():
        ledger.objects.update_earliest_look(group)
    assert not redis.keys("deadhead:objects*")


def test_a_look_is_due_at_its_time_and_the_earliest_come_first(ledger, clock):
    start = clock.now
    put(ledger, new_record("a", look=start + 20), new_record("b", look=start + 10), new_record("c", look=start + 90))
    assert ledger.objects.next_look() == pytest.approx(start + 10, abs=0.01)
    assert not ledger.objects.due(GROUP, 9)

    clock.now += 30
    assert [record.place.uid for record in ledger.objects.due(GROUP, 9)] == ["b", "a"]

    remove(ledger, ["a", "b"])
    ledger.objects.update_earliest_look(GROUP)
    assert ledger.objects.next_look() == pytest.approx(start + 90, abs=0.01)


def test_a_transition_that_another_overtakes_is_made_again_on_the_newer_record(ledger):
    put(ledger, new_record("a"))
    was_overtaken = False

    def reject(record, now):
        return transitions.rejected(record, "bo", "no", now)

    def set_owner_after_a_rival(record, _now):
        nonlocal was_overtaken
        if not was_overtaken:
            was_overtaken = True
            ledger.objects.edit(["a"], reject)
        return replace(record, owner="shop")

    ledger.objects.edit(["a"], set_owner_after_a_rival)

    stored = ledger.objects.get("a")
    assert stored.state == "rejected"
    assert stored.owner == "shop"
    assert ledger.objects.rejections() == {"a": "no"}
    assert [tally.state for tally in ledger.objects.counts().elements()] == ["rejected"]


def test_a_step_that_is_still_under_way_cannot_record_what_has_gone(ledger, redis):
    put(ledger, new_record("a"))
    ledger.objects.forget_gone(["a"])

    put(ledger, new_record("a"))

    assert not ledger.objects.get("a")
    assert not redis.exists(keys.OBJECT_COUNTS)


def test_a_version_changes_only_with_what_people_decide_by_and_is_never_used_twice(ledger, clock):
    put(ledger, new_record("a", due=5))
    first = ledger.objects.get("a")

    put(ledger, replace(first, look=7, plan=replace(first.plan, reason="older now")))
    assert ledger.objects.get("a").version == first.version

    put(ledger, replace(first, plan=replace(first.plan, due=6)))
    assert ledger.objects.get("a").version == first.version + 1

    clock.now += 5
    remove(ledger, ["a"])
    put(ledger, new_record("a", due=5))
    assert ledger.objects.get("a").version > first.version + 1
