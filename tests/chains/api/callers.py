"""The policy and tokens of these tests. No worker runs: `take_in` does what one does with an entry."""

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
    "root": (["*"], ["*"]),
    "eu": (["*"], ["eu"]),
    "us": (["*"], ["us"]),
    "pods": (["pods.collect"], ["*"]),
}
NARROW = {"applier": (["environment.apply"], ["eu"]), "carer": (["seed.care", "pods.collect"], ["garden", "eu"])}
PODS = {"action": "pods.collect", "cluster": "eu"}


def post(http, event, name="root", key=None):
    return http.post("/v1/events", json=event, headers=token(name) | ({"Idempotency-Key": key} if key else {}))


def take_in(ledger, event_id):
    entry = ledger.stream.get(event_id)
    ledger.jobs.accept(entry.event(), Origin(sender=entry.sender), event_id)
    ledger.stream.acknowledge(event_id)
    return ledger.jobs.get(ledger.status(event_id).job)
