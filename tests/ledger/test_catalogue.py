"""The catalogue of object records, and the console's searches of that and of the history."""

import random
from typing import get_args

import pytest
from msgspec.structs import replace

from deadhead.ledger import keys
from deadhead.ledger.audit import AuditFilter
from deadhead.ledger.objects.catalogue import listing_of
from deadhead.operations import object_search
from deadhead.operations.history_search import HistorySearch
from deadhead.operations.object_search import Order, SortField
from deadhead.operations.objects import Query, records
from deadhead.operations.subjects import everything
from producers.api.callers import EVERYTHING, Caller, Grant
from tests.ledger.test_objects import new_record, put, random_record, remove


def assert_up_to_date(ledger):
    def by_id(listings):
        return {listing.id: listing for listing in listings}

    assert by_id(ledger.objects.catalogue.listings()) == by_id(map(listing_of, records(ledger, Query())))


def names(listings):
    return sorted(listing.name for listing in listings)


def test_the_catalogue_follows_every_change_and_reads_only_what_has_changed(ledger, redis):
    chance = random.Random(1)
    assert_up_to_date(ledger)
    for _ in range(8):
        put(ledger, *(random_record(chance, str(chance.randrange(60))) for _ in range(20)))
        remove(ledger, [str(chance.randrange(60)) for _ in range(5)])
        assert_up_to_date(ledger)

    # No change is noted for this, so only a catalogue that reads everything again would notice it.
    count = len(ledger.objects.catalogue.listings())
    redis.delete(keys.OBJECTS)
    put(ledger, new_record("newcomer"))
    assert len(ledger.objects.catalogue.listings()) == count + 1


def test_a_record_that_is_only_looked_at_again_is_no_change(ledger, redis):
    put(ledger, new_record("a"))

    ledger.objects.edit(["a"], lambda record, _now: replace(record, look=500))

    assert redis.xlen(keys.OBJECT_CHANGES) == 1


@pytest.mark.parametrize("loss", ["trimmed", "wiped"])
def test_a_catalogue_that_has_missed_changes_reads_everything_again(ledger, redis, loss):
    put(ledger, new_record("old"))
    assert_up_to_date(ledger)

    put(ledger, new_record("missed"), new_record("last"))
    if loss == "trimmed":
        redis.xtrim(keys.OBJECT_CHANGES, maxlen=1, approximate=False)
    else:
        redis.flushall()

    assert_up_to_date(ledger)


@pytest.mark.parametrize("field", get_args(SortField))
def test_the_pages_of_any_order_and_of_its_reverse_have_each_record_once(ledger, field, monkeypatch):
    monkeypatch.setattr(object_search, "_FULL_SORT_FROM", 20)  # Early and late pages are sorted in different ways.
    chance = random.Random(2)
    put(ledger, *(random_record(chance, str(number)) for number in range(45)))
    listings = ledger.objects.catalogue.listings()

    def uids_on_all_pages(order):
        uids = []
        for offset in range(0, 45, 7):
            chance.shuffle(listings)
            uids += [entry.uid for entry in object_search.page_of(ledger, listings, order, offset, 7, None).entries]
        return uids

    uids = uids_on_all_pages(Order(field))

    assert sorted(uids, key=int) == [str(number) for number in range(45)]
    assert uids_on_all_pages(Order(field, is_reversed=True)) == uids[::-1]


def test_the_largest_saving_comes_first_and_an_offset_past_the_end_gives_the_last_page(ledger):
    for uid, size in (("none", 0), ("small", 1), ("large", 9)):
        record = new_record(uid)
        put(ledger, replace(record, plan=replace(record.plan, freed={"storageBytes": size} if size else {})))
    listings = ledger.objects.catalogue.listings()

    def page_at(offset):
        page = object_search.page_of(ledger, listings, Order("savings"), offset, 2, None)
        return page.offset, [entry.uid for entry in page.entries]

    assert page_at(0) == (0, ["large", "small"])
    assert page_at(4) == (2, ["none"])


def test_a_search_takes_parts_of_names_and_kinds_as_kubectl_spells_them(ledger):
    put(ledger, new_record("web", owner="shop"), new_record("webhook", namespace="ci"), new_record("db", cluster="us"))
    listings = ledger.objects.catalogue.listings()

    assert names(object_search.matching(listings, Query(), "WEB")) == ["name-web", "name-webhook"]
    assert names(object_search.matching(listings, Query(), "web sho")) == ["name-web"]
    assert names(object_search.matching(listings, Query(kind="cm", cluster="u*"))) == ["name-db"]
    assert names(object_search.matching(listings, Query(kind="cm.apps"))) == []


def test_two_grants_show_no_more_than_each_alone(ledger):
    put(ledger, new_record("nobodys"))
    for owner in ("shop", "pay"):
        put(ledger, *(new_record(f"{owner}-{cluster}", cluster=cluster, owner=owner) for cluster in ("eu", "us")))
    grants = (Grant(clusters=frozenset({"eu"}), owners=("shop",)), Grant(clusters=frozenset({"us"}), owners=("p*",)))

    assert names(object_search.visible_listings(ledger, Caller("a", grants))) == ["name-pay-us", "name-shop-eu"]
    assert len(object_search.visible_listings(ledger, Caller("b", (EVERYTHING,)))) == 5


def test_a_search_of_the_history_that_stops_early_goes_on_where_it_stopped(ledger):
    for number in range(10):
        ledger.audit.note("bo", "reject", "Needed" if number % 3 == 0 else "other", "eu", name=str(number))

    found = []
    searches = [HistorySearch(AuditFilter(), everything, "needed", max_reads=4)]
    for search in searches:
        found.append([record.name for record in search.records(ledger)])
        if search.stopped_at:
            searches.append(
                HistorySearch(AuditFilter(), everything, "needed", before=search.stopped_at.id, max_reads=4)
            )

    assert found == [["9", "6"], ["3"], ["0"]]
