"""What the ledger keeps for people who sign in."""

from deadhead.ledger import keys, sessions
from deadhead.ledger.sessions import KeyHolder, digest


def test_a_sign_in_key_keeps_its_owners(ledger):
    for owners, expected in [(None, None), (["shop"], ("shop",)), ([], ())]:
        key = ledger.sessions.issue_key("cli:ana", 60, owners)

        assert ledger.sessions.holder_of(digest(key)) == KeyHolder("cli:ana", expected)


def test_a_sign_in_key_of_an_earlier_release_has_every_right(ledger):
    ledger.store.redis.set(keys.SIGN_IN_KEY.of(digest("old")), '"cli:ana"')

    assert ledger.sessions.holder_of(digest("old")) == KeyHolder("cli:ana", None)


def test_only_the_newest_pending_sign_ins_are_kept_and_each_is_taken_once(ledger, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_PENDING_SIGN_INS", 2)
    for name in "abc":
        ledger.sessions.await_sign_in(name, {"next": name}, 60)

    assert [ledger.sessions.take_sign_in(name) for name in "abcc"] == [None, {"next": "b"}, {"next": "c"}, None]
