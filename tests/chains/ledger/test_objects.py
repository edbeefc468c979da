"""The store of object records: its index, its counts, and changes that race."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from deadhead.ledger import keys
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.record import Group, ObjectRecord, ObjectState, Place, Plan
from deadhead.operations.objects import Query, page, records

GROUP = Group("eu", "object.expire", "", "ConfigMap")


def record(uid, look=1, due=None, state=ObjectState.SCHEDULED, cluster="eu", namespace="apps", owner=None):
    place = Place(uid, cluster, "object.expire", "v1", "ConfigMap", namespace, f"name-{uid}")
    return ObjectRecord(place, look, owner=owner, plan=Plan(state, "why", "r", due))


def put(ledger, *made):
    ledger.objects.change({one.place.uid: lambda *_, one=one: one for one in made})


@pytest.mark.parametrize("ledger", ["redis"], indirect=True)
def test_the_index_agrees_with_a_plain_search_through_growth_changes_and_shrinking(ledger):
    chance, expected = random.Random(1), {}

    def drawn(uid):
        due, state = chance.choice([None, chance.randrange(1, 900)]), chance.choice(list(ObjectState)[:3])
        return record(uid, chance.randrange(1, 900), due, state, *(chance.choice(one) for one in ("ab", "cde", "fg")))

    for share_that_stays in (1, 1, 0.5, 0.1, 0):
        made = [drawn(str(number)) for number in chance.sample(range(1500), 700)]
        put(ledger, *made)
        expected |= {one.place.uid: one for one in made}
        gone = [uid for uid in expected if chance.random() >= share_that_stays]
        ledger.objects.change(dict.fromkeys(gone, transitions.gone))
        expected = {uid: expected[uid] for uid in expected.keys() - gone}

        for query in (
            Query(),
            Query([ObjectState.WARNED, ObjectState.SCHEDULED], cluster="a"),
            Query(namespace="d", owner="f", rule="r", kind="cm"),
        ):
            found, after = page(ledger, query, 97)
            while after:
                more, after = page(ledger, query, 97, after)
                found += more
            assert sorted(entry.uid for entry in found) == sorted(
                uid for uid in expected if query.admits(expected[uid])
            )
            assert [entry.due or "" for entry in found] == sorted(entry.due or "" for entry in found)
        between = {one.place.uid for one in records(ledger, Query(due_after=100, due_before=200))}
        assert between == {uid for uid, one in expected.items() if 100 <= (one.due or 0) <= 200}
        counted = Counter(tally.state for tally in ledger.objects.counts().elements())
        assert counted == Counter(one.state for one in expected.values())

    for group in ledger.objects.groups():
        ledger.objects.renew(group)
    assert not ledger.store.redis.keys("deadhead:objects*")


def test_a_look_is_due_at_its_time_and_the_earliest_come_first(ledger, clock):
    put(ledger, *(record(uid, clock.now + wait) for uid, wait in {"a": 20, "b": 10, "c": 90}.items()))
    assert ledger.objects.next_look() == pytest.approx(clock.now + 10, abs=0.01) and not ledger.objects.due(GROUP, 9)

    clock.now += 30
    assert [one.place.uid for one in ledger.objects.due(GROUP, 9)] == ["b", "a"]
    ledger.objects.change(dict.fromkeys("ab", transitions.gone)), ledger.objects.renew(GROUP)
    assert ledger.objects.next_look() == pytest.approx(clock.now + 60, abs=0.01)


def test_a_transition_that_another_overtakes_is_made_again_on_the_newer_record(ledger):
    put(ledger, record("a"))
    rivals = [lambda: ledger.objects.edit(["a"], lambda one, now: transitions.rejected(one, "bo", "no", now))]

    def overtaken(one, _now):
        rivals and rivals.pop()()
        return replace(one, owner="shop")

    ledger.objects.edit(["a"], overtaken)

    stored = ledger.objects.get("a")
    assert (stored.state, stored.owner, ledger.objects.rejections()) == ("rejected", "shop", {"a": "no"})
    assert [tally.state for tally in ledger.objects.counts().elements()] == ["rejected"]


def test_a_step_that_is_still_under_way_cannot_record_what_has_gone(ledger):
    put(ledger, record("a"))
    ledger.objects.forget_gone(["a"])
    put(ledger, record("a"))
    assert not ledger.objects.get("a") and not ledger.store.redis.exists(keys.OBJECT_COUNTS)


def test_a_version_changes_only_with_what_people_decide_by_and_is_never_used_twice(ledger, clock):
    put(ledger, record("a", due=5))
    first = ledger.objects.get("a")
    put(ledger, replace(first, look=7, plan=replace(first.plan, reason="older now")))
    assert ledger.objects.get("a").version == first.version
    put(ledger, replace(first, plan=replace(first.plan, due=6)))
    assert ledger.objects.get("a").version == first.version + 1

    clock.now += 5
    ledger.objects.change({"a": transitions.gone}), put(ledger, record("a", due=5))
    assert ledger.objects.get("a").version > first.version + 1
