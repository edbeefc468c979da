"""Parsing an event: any input gives a valid event or a clear error."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deadhead.base.errors import InvalidInput
from deadhead.ledger.queue.job import job_id
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event, parse_event

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner, max_size=3),
)
PARAMS = st.dictionaries(st.sampled_from(["now", "pods", "kind", "objects", "manifests", "backups", "uids"]), JSON)
FIELDS = {field.alias: JSON | st.just("a") for field in Event.model_fields.values() if field.alias != "action"}
# Events with a real action, and anything at all in their other keys.
EVENTS = st.fixed_dictionaries({"action": st.sampled_from(list(ACTIONS))}, optional=FIELDS | {"params": PARAMS | JSON})


@given(st.binary() | (EVENTS | JSON).map(json.dumps))
def test_anything_is_an_event_or_a_clear_error(raw):
    try:
        event = parse_event(raw)
    except InvalidInput as error:
        assert str(error).startswith("event: ")
    else:
        assert job_id(parse_event(event.to_json())) == job_id(event)


@pytest.mark.parametrize("field", ["cluster", "namespace", "name", "uid"])
@pytest.mark.parametrize("value", ["", " ", "../a b", "a\n"])
def test_a_blank_or_malformed_name_never_widens_to_all(field, value):
    event = {"action": "pods.collect", "namespace": "apps", "name": "web"} | {field: value}
    with pytest.raises(InvalidInput, match=field):
        parse_event(json.dumps(event))
