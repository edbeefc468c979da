"""How issuers and grants are read, whom a grant applies to, and what several grants allow together."""

import json
import re

import pytest
from fastapi import HTTPException

from deadhead.base.errors import InvalidInput
from deadhead.operations.subjects import Subject
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.results import About
from producers.api.callers import Caller, Grant
from producers.api.oidc.identity import Refused, identity_of
from producers.api.oidc.issuers import IssuerEntry
from producers.api.permissions import authorize_object
from producers.api.tokens import Tokens

SECRET = "s3cret-s3cret-s3cret"
ISSUER = {"name": "staff", "url": "https://localhost", "audience": "deadhead"}
GRANT = {"issuer": "staff", "groups": ["shop"], "can": ["read"]}


def read(folder, issuers=(ISSUER,), grants=(GRANT,), previous=None):
    (folder / "tokens").write_text(json.dumps({"issuers": issuers, "grants": grants}))
    return Tokens(folder / "tokens", Policy(), previous)


def identity(issuer=ISSUER, **claims):
    return identity_of(validate(IssuerEntry, issuer, "test"), {"sub": "u-1"} | claims)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"url": "http://login.example.com"}, "url: must be an https URL"),
        ({"url": "http://127.0.0.1.example.com"}, "url: must be an https URL"),
        ({"url": "http://localhost:x@example.com"}, "url: must be an https URL"),
        ({"url": "https://localhost:99999"}, "url: must be an https URL"),
        ({"url": "https://localhost/.well-known/openid-configuration"}, "url: must be the `iss` claim"),
        ({"keysUrl": "http://login.example.com/keys"}, "keysUrl: must be an https URL"),
        ({"name": "a/b"}, "name: must be 1 to 32"),
        ({"audience": ""}, "audience: must not be empty"),
        ({"scopes": ["email"]}, "scopes: .* needs clientSecretFile"),
        ({"clientSecret": SECRET}, "did you mean clientSecretFile"),
        ({"clientSecretFile": SECRET}, "staff: clientSecretFile: cannot read .* No such file"),
        ({"clientSecretFile": f"{SECRET}/+x="}, "staff: clientSecretFile: cannot read"),
        ({"clientSecretFile": "two-lines"}, "must hold the secret alone"),
        ({"tokenFile": "missing"}, "staff: tokenFile: cannot read"),
        ({"caFile": "two-lines"}, "staff: caFile: .* holds no PEM certificate"),
    ],
)
def test_a_wrong_issuer_is_refused_without_showing_a_secret(tmp_path, changes, cause):
    (tmp_path / "two-lines").write_text(f"{SECRET}\n{SECRET}\n")

    with pytest.raises(InvalidInput, match=cause) as refusal:
        read(tmp_path, [ISSUER | changes])

    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("issuers", "grant", "cause"),
    [
        ([ISSUER], {"issuer": "staff", "can": ["read"]}, "grants.0: needs `groups` or `subjects`"),
        ([ISSUER], GRANT | {"groups": []}, "groups: .*at least 1"),
        ([ISSUER], GRANT | {"groups": [""]}, "must not be empty"),
        ([ISSUER], {"issuer": "staff", "groups": ["a"]}, "actions: is required"),
        ([ISSUER], GRANT | {"issuer": "staf"}, "grants.0: unknown issuer staf .did you mean staff"),
        ([ISSUER], GRANT | {"clusters": ["defualt"]}, "grants.0: unknown cluster"),
        ([ISSUER], GRANT | {"owners": ["shop"]}, "owners.from"),
        ([ISSUER, ISSUER | {"name": "Staff", "audience": "b"}], GRANT, "appears twice"),
        ([ISSUER, ISSUER | {"name": "ci"}], GRANT, "the same url and audience"),
    ],
)
def test_a_wrong_grant_or_a_repeated_issuer_is_refused(tmp_path, issuers, grant, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(tmp_path, issuers, [grant])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_client_secret_is_read_however_it_was_saved_and_is_followed(tmp_path, encoding):
    issuers = [ISSUER | {"clientSecretFile": "secret"}]
    (tmp_path / "secret").write_bytes(f"{SECRET}\r\n".encode(encoding))
    first = read(tmp_path, issuers)
    same = read(tmp_path, issuers, previous=first)
    (tmp_path / "secret").write_text("another")
    rotated = read(tmp_path, issuers, previous=same)

    assert first.providers["staff"].issuer.client_secret == SECRET
    assert tmp_path / "secret" in first.files
    assert same.providers["staff"] is first.providers["staff"]
    assert rotated.providers["staff"].issuer.client_secret == "another"


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("repo:a/shop:*", ["repo:a/shop:ref:refs/heads/x"], ["repo:a/shop-2:x", "Repo:a/shop:x", "x:repo:a/shop:x"]),
        ("u-?", ["u-1"], ["u-", "u-12"]),
        ("a.b", ["a.b"], ["axb", "a.b\n"]),
        ("bot[ab]*", ["bot[ab]1"], ["bota1"]),
    ],
)
def test_a_subject_pattern_matches_the_whole_subject(tmp_path, pattern, matching, others):
    tokens = read(tmp_path, grants=[{"issuer": "staff", "subjects": [pattern], "can": ["read"]}])

    assert [sub for sub in matching + others if tokens.caller_for(identity(sub=sub)).grants] == matching


def test_a_grant_applies_by_an_exact_group_or_by_a_subject_of_its_own_issuer(tmp_path):
    tokens = read(tmp_path, grants=[GRANT | {"groups": ["shop", "team-*"], "subjects": ["u-2"]}])

    assert tokens.caller_for(identity(groups=["shop"])).grants
    assert tokens.caller_for(identity(sub="u-2")).grants
    for groups in (["Shop"], ["team-a"], "shopping", {"shop": 1}, [["shop"]], None):
        assert not tokens.caller_for(identity(groups=groups)).grants
    assert not tokens.caller_for(identity(ISSUER | {"name": "ci"}, sub="u-2", groups=["shop"])).grants


def test_the_claims_for_groups_and_names_can_be_chosen():
    issuer = ISSUER | {"groupsClaim": "kubernetes.io.namespace", "nameClaim": "login"}

    holder = identity(issuer, login="ana", **{"kubernetes.io": {"namespace": "shop"}})

    assert (holder.name, holder.groups) == ("staff/ana", ("shop",))
    with pytest.raises(Refused, match="lacks the claim `login`"):
        identity(issuer)


@pytest.mark.parametrize("verified", [False, None, "false", 1])
def test_an_unverified_address_is_neither_a_name_nor_a_group(verified):
    holder = identity(ISSUER | {"groupsClaim": "email"}, email="ana@example.com", email_verified=verified)

    assert (holder.name, holder.groups) == ("staff/u-1", ())


def test_different_holders_have_different_names_that_are_safe_to_show():
    subjects = [
        "ana@example.com",
        "sub:ana@example.com",
        "a b",
        "a%20b",
        "a`\x1b\n",
        "\N{CYRILLIC SMALL LETTER A}",
        "a",
    ]
    subjects += ["x" * 200 + "1", "x" * 200 + "2"]
    addresses = ["ana@example.com", "sub:ana@example.com"]

    names = [identity(sub=subject).name for subject in subjects]
    names += [identity(email=address, email_verified=True).name for address in addresses]
    names.append(identity(ISSUER | {"name": "ci"}, sub="a").name)

    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[-\w@:/%#.]{1,100}", name, re.ASCII) for name in names)


def test_no_static_token_can_have_a_persons_name(tmp_path):
    (tmp_path / "tokens").write_text(
        json.dumps({"tokens": [{"name": identity().name, "token": SECRET, "can": ["read"]}]})
    )

    with pytest.raises(InvalidInput, match="name: must be"):
        Tokens(tmp_path / "tokens", Policy())


def about(cluster="eu", namespace="a", owner=None):
    return About(cluster=cluster, kind="Pod", namespace=namespace, owner=owner)


def test_a_right_holds_only_within_the_grant_that_gives_it():
    person = Caller("p", (Grant(can=frozenset({"read"})), Grant(can=frozenset({"approve"}), owners=("shop",))))
    reader = person.with_right("read")

    assert reader.is_unlimited
    assert reader.may("approve", "object.expire", about(owner="shop"))
    assert not reader.may("approve", "object.expire", about(owner="pay"))
    assert not reader.with_right("approve").covers("object.expire", about(owner="pay"))
    assert not person.with_right("operate").has_cluster("eu")


def test_one_grants_clusters_do_not_combine_with_anothers_namespaces():
    in_eu = Grant(clusters=frozenset({"eu"}), namespaces=("a",))
    person = Caller("p", (in_eu, Grant(clusters=frozenset({"us"}))))

    assert person.has_object(about("eu", "a"))
    assert person.has_object(about("us", "b"))
    assert not person.has_object(about("eu", "b"))
    assert not person.covers_all_of("eu")
    with pytest.raises(HTTPException, match="covers only a"):
        authorize_object(person, Subject("Pod", "web", "b", "eu"))
