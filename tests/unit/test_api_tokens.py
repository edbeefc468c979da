import json

import pytest

from deadhead.base.errors import InvalidInput
from deadhead.schema.policy import Policy
from deadhead.schema.results import About
from producers.api.server import is_loopback
from producers.api.tokens import Caller, Tokens

SECRET = "s3cret-s3cret-s3cret"
GRANT = {"name": "ci", "token": SECRET, "actions": ["pods.collect"], "clusters": ["default"]}


def granting(*grants):
    return json.dumps({"tokens": grants})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds 0"),
        (granting(), "at least 1"),
        (granting(GRANT | {"token": "s3cret"}), "tokens.0.token: must be 16 to 512"),
        (granting(GRANT | {"token": f"{SECRET} x"}), "tokens.0.token: must be 16 to 512"),
        (granting(GRANT | {"name": "watcher"}), "watcher is reserved"),
        (granting(GRANT | {"actions": ["pod.collect"]}), "did you mean pods.collect"),
        (granting(GRANT | {"clusters": ["defualt"]}), "did you mean default"),
        (granting(GRANT | {"clusters": []}), "clusters: .*at least 1"),
        (granting(GRANT | {"clusters": None}), "clusters: .*list"),
        (granting({"name": "ci", "token": SECRET}), "actions: is required; .*clusters: is required"),
        (granting(GRANT, GRANT | {"name": "cd"}), "ci and cd have the same token"),
        (granting(GRANT, GRANT | {"token": SECRET * 2}), "ci appears twice"),
        (json.dumps({SECRET: {"name": "ci"}}), "tokens: is required; …: unknown key"),
        (SECRET, "must be a mapping"),
        (f"tokens:\n- token: '{SECRET}", "not valid YAML"),
    ],
)
def test_a_wrong_tokens_file_is_refused_without_showing_a_token(tmp_path, text, cause):
    (tmp_path / "tokens").write_text(text)
    with pytest.raises(InvalidInput, match=cause) as refusal:
        Tokens(tmp_path / "tokens", Policy())
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_of_digits_stays_text_however_the_file_was_saved(tmp_path, encoding):
    text = 'tokens:\r\n- {name: ci, token: 0012345678901234567, actions: ["*"], clusters: [default]}\r\n'
    (tmp_path / "tokens").write_bytes(text.encode(encoding))
    tokens = Tokens(tmp_path / "tokens", Policy())

    caller = tokens.caller("0012345678901234567")
    assert (caller.may_use_on("shoot.retire", "default"), caller.may_use_on("shoot.retire", "other")) == (True, False)
    assert tokens.caller("12345678901234567") is None


def test_only_loopback_counts_as_loopback():
    loopback = ["127.0.0.1", "127.8.8.8", "::1", "localhost", "LOCALHOST"]
    others = ["", "0.0.0.0", "::", "0", "192.0.2.1", "localhost.example", "127.0.0.1.example"]
    assert list(filter(is_loopback, loopback + others)) == loopback


def test_a_tokens_clusters_take_patterns(tmp_path):
    (tmp_path / "tokens").write_text(granting(GRANT | {"clusters": ["lab.team-*", "?efault", "lab.one"]}))
    policy = Policy(clusters={"default": {}}, discover={"lab": {"folder": "fleet"}})

    caller = Tokens(tmp_path / "tokens", policy).caller(SECRET)

    asked = ("lab.team-a", "default", "lab.one", "lab.other", "*")
    assert [caller.may_use_on("pods.collect", each) for each in asked] == [True, True, True, False, False]


def test_a_custom_resource_called_namespace_is_where_it_is():
    team = Caller("team", frozenset(), frozenset("*"), frozenset({"approve"}), ("shop",))
    assert team.covers("object.expire", About(cluster="c", kind="Namespace", namespace="shop", name="pay"))
    assert not team.covers("object.expire", About(cluster="c", kind="Namespace", namespace="pay", name="shop"))
