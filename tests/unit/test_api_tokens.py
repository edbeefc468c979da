"""How the tokens file is read, what a token covers, and where the API may listen without such a file."""

import json

import pytest

from deadhead.base.errors import InvalidInput
from deadhead.schema.policy import Policy
from deadhead.schema.results import About
from producers.api.callers import Caller, Grant
from producers.api.server import may_generate_a_token
from producers.api.tokens import Tokens

SECRET = "s3cret-s3cret-s3cret"
GRANT = {"name": "ci", "token": SECRET, "actions": ["pods.collect"], "clusters": ["default"]}


def tokens_file(*grants):
    return json.dumps({"tokens": grants})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds 0"),
        (tokens_file(), "at least 1"),
        (tokens_file(GRANT | {"token": "s3cret"}), "tokens.0.token: must be 16 to 512"),
        (tokens_file(GRANT | {"token": f"{SECRET} x"}), "tokens.0.token: must be 16 to 512"),
        (tokens_file(GRANT | {"name": "watcher"}), "watcher is reserved"),
        (tokens_file(GRANT | {"actions": ["pod.collect"]}), "did you mean pods.collect"),
        (tokens_file(GRANT | {"clusters": ["defualt"]}), "did you mean default"),
        (tokens_file(GRANT | {"clusters": []}), "clusters: .*at least 1"),
        (tokens_file(GRANT | {"clusters": None}), "clusters: .*list"),
        (tokens_file({"name": "ci", "token": SECRET}), "actions: is required; .*clusters: is required"),
        (tokens_file(GRANT, GRANT | {"name": "cd"}), "ci and cd have the same token"),
        (tokens_file(GRANT, GRANT | {"token": SECRET * 2}), "ci appears twice"),
        (json.dumps({SECRET: {"name": "ci"}}), "…: unknown key"),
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
    assert caller.may_use_on("shoot.retire", "default")
    assert not caller.may_use_on("shoot.retire", "other")
    # Read as a number, the token would have lost its leading zeros.
    assert tokens.caller("12345678901234567") is None


def test_only_loopback_counts_as_loopback():
    loopback = ["127.0.0.1", "127.8.8.8", "::1", "localhost", "LOCALHOST"]
    others = ["", "0.0.0.0", "::", "0", "192.0.2.1", "localhost.example", "127.0.0.1.example"]

    assert [host for host in loopback + others if may_generate_a_token(host)] == loopback


def test_a_tokens_clusters_take_patterns(tmp_path):
    (tmp_path / "tokens").write_text(tokens_file(GRANT | {"clusters": ["lab.team-*", "?efault", "lab.one"]}))
    policy = Policy(clusters={"default": {}}, discover={"lab": {"folder": "fleet"}})

    caller = Tokens(tmp_path / "tokens", policy).caller(SECRET)

    for cluster in ("lab.team-a", "default", "lab.one"):
        assert caller.may_use_on("pods.collect", cluster)
    for cluster in ("lab.other", "*"):
        assert not caller.may_use_on("pods.collect", cluster)


def test_a_namespaced_custom_kind_called_namespace_goes_by_its_namespace_and_not_by_its_name():
    team = Caller("team", (Grant(namespaces=("shop",)),))

    assert team.covers("object.expire", About(cluster="c", kind="Namespace", namespace="shop", name="pay"))
    assert not team.covers("object.expire", About(cluster="c", kind="Namespace", namespace="pay", name="shop"))
