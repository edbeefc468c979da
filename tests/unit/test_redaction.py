"""A server's refusal keeps its cause, and loses every value of the object that it is about."""

import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deadhead.base.errors import Permanent
from deadhead.base.text import shorten
from deadhead.fleet.redaction import redact_refusal

HEAD = "cluster default answered 403: "
SHOOT = {
    "apiVersion": "core.gardener.cloud/v1beta1",
    "kind": "Shoot",
    "metadata": {"namespace": "garden-dev", "name": "dev-1", "annotations": {"gardener.cloud/created-by": "ci"}},
    "spec": {"purpose": "evaluation", "seedName": "aws-eu1", "dns": {"domain": "dev-1.gardener.cloud"}},
    "status": {
        "lastOperation": {"type": "Migrate", "description": "Shoot cluster is being migrated"},
        "constraints": [{"type": "HibernationPossible", "status": "False", "message": "A webhook is problematic"}],
    },
}


def redacted(words, obj, head=HEAD):
    """Have a write about `obj` refused with these words, and return what is left of them."""

    def refuse():
        raise Permanent(head + shorten(words), 403)

    with pytest.raises(Permanent) as refusal:
        redact_refusal(refuse, obj)
    assert refusal.value.status == 403
    return str(refusal.value).removeprefix(head)


def config_map(**data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "postgres-0"}, "data": data}


@pytest.mark.parametrize(
    "words",
    [
        'shoots.core.gardener.cloud "dev-1" is forbidden: '
        'must have a "confirmation.gardener.cloud/deletion" annotation to delete',
        "cannot mark shoot for deletion during Migrate operation that is in state Processing",
        "'HibernationPossible' constraint is 'False': A webhook is problematic",
        "you are not allowed to both confirm the deletion and send the actual DELETE request - another subject must "
        "perform the deletion",
        'User "system:serviceaccount:deadhead:deadhead" cannot delete resource "shoots" in API group '
        '"core.gardener.cloud" in the namespace "garden-dev"',
        'seed "aws-eu1" is still referenced: [spec.seedName: Forbidden: not now, spec.region: Required value]',
    ],
)
def test_a_refusal_that_quotes_no_value_stays_whole(words):
    assert redacted(words, SHOOT) == words


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("got map[a:unseen b:[x y]] here", "got *** here"),
        ('got &v1.Secret{Data:[]uint8{0x68, 0x75}, Note:"}"} here', "got *** here"),
        ("got [104 117 110] and ['unseen'] here", "got *** and *** here"),
        ('got {"a": "unseen', "got ***"),
        (r'spec.a: Invalid value: "un\"seen": too short', "spec.a: Invalid value: ***: too short"),
        ("spec.pin: Invalid value: 4711: too short", "spec.pin: Invalid value: ***: too short"),
        ('metadata.name: Invalid value: "postgres-0": taken', 'metadata.name: Invalid value: "postgres-0": taken'),
        ("postgres-0 runs as postgres", "postgres-0 runs as ***"),
        ("the field is refused: POSTGRES, postgr...", "the field is refused: ***, ***..."),
    ],
)
def test_values_are_withheld_by_their_shape_or_their_text(words, expected):
    # The object is named postgres-0. Its notes hold common words, which must survive in a message all the same.
    obj = config_map(user="postgres", notes="the field is not used")

    assert redacted(words, obj) == expected


def test_a_secrets_refusal_keeps_only_plain_words():
    secret = config_map(key=base64.b64encode(b"swordfish").decode()) | {"kind": "Secret"}

    assert redacted("rotate swordfish soon (sum 9f86d081)", secret) == "rotate *** soon (sum ***)"


def test_an_outline_keeps_only_common_words():
    outline = {key: SHOOT[key] for key in ("apiVersion", "kind", "metadata")}

    assert redacted('shoot "dev-1" is protected by swordfish', outline) == 'shoot "dev-1" is protected by ***'


def test_an_error_that_no_cluster_has_worded_is_left_alone():
    assert redacted("{postgres}", config_map(user="postgres"), head="the broker answered 400: ") == "{postgres}"


SPELLINGS = [str, json.dumps, quote, str.upper, lambda text: base64.b64encode(text.encode()).decode()]
# Enough text on either side of the password that the cut in a long message can fall anywhere.
PADDING_LENGTHS = st.integers(0, 1100)


@given(
    middle=st.text(st.sampled_from('zq7 $"\\{}[]:,.=/é\n'), max_size=6),
    spell=st.sampled_from(SPELLINGS),
    template=st.sampled_from(["it has %s in it", "x=%s;", '"%s"', "{a: %s}", "prefix-%s"]),
    length_before=PADDING_LENGTHS,
    length_after=PADDING_LENGTHS,
)
def test_no_password_survives_wherever_a_long_message_is_cut(middle, spell, template, length_before, length_after):
    password = f"Xk9v{middle}Qw2j"
    words = ". " * (length_before // 2) + template % spell(password) + " ." * (length_after // 2)

    cleaned = redacted(words, config_map(password=password)).lower()

    # Each end is looked for by itself, since the cut may have split the password.
    spelling = spell(password).lower().strip('"=')
    assert spelling[:4] not in cleaned
    assert spelling[-4:] not in cleaned
