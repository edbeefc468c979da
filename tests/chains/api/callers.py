"""The policy and the tokens of the API's tests. No worker runs in these tests."""

from deadhead.ledger.queue.job import Origin
from tests.api import token

POLICY = {
    "clusters": {"eu": {}, "us": {}, "garden": {}},
    "pods": {"clusters": ["eu", "us"]},
    "shoots": {"cluster": "garden", "namespaces": ["dev"], "maxAge": "1h"},
    "seeds": {"cluster": "garden", "members": {"seed-eu": "eu", "seed-us": "us"}},
    "applications": {"cluster": "eu"},
    "environments": {"clusters": ["eu"]},
}
GRANTS = {
    "root": {"actions": ["*"], "clusters": ["*"]},
    "eu": {"actions": ["*"], "clusters": ["eu"]},
    "us": {"actions": ["*"], "clusters": ["us"]},
    "pods": {"actions": ["pods.collect"], "clusters": ["*"]},
    # These two may send an action, but not everything that the action can cause.
    "applier": {"actions": ["environment.apply"], "clusters": ["eu"]},
    "carer": {"actions": ["seed.care", "pods.collect"], "clusters": ["garden", "eu"]},
}
COLLECT_IN_EU = {"action": "pods.collect", "cluster": "eu"}


def submit(http, event, caller="root", key=None):
    """Post an event as the named caller, with an idempotency key in the header if one is given."""
    headers = token(caller)
    if key:
        headers["Idempotency-Key"] = key
    return http.post("/v1/events", json=event, headers=headers)


def take_in(ledger, event_id):
    """Turn an event into a job and take the event off the stream, as a worker would. Return the job."""
    entry = ledger.stream.get(event_id)
    ledger.jobs.accept(entry.event(), Origin(sender=entry.sender), event_id)
    ledger.stream.acknowledge(event_id)
    return ledger.jobs.get(ledger.status(event_id).job)
