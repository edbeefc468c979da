"""The policy's own webhook is told what has happened. It holds up no deletion, and its URL stays secret."""

import threading

from deadhead.base.processes import wait_for
from deadhead.kube.objects import EVENT
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED, in_parallel
from deadhead.sandbox.garden import REFUSAL_ANNOTATION, plant_shoot
from deadhead.sandbox.web import Reply, WebServer
from tests.harness import outcomes


def summary_of(text):
    """Return the counts that follow the colon in the first line of a Slack message."""
    heading = text.splitlines()[0]
    _, _, summary = heading.partition(": ")
    return summary


def test_notifications_are_retried_summed_up_and_never_hold_a_deletion(system, admin, namespace, stale_shoots):
    plant_shoot(admin, namespace, "stale")
    # Gardener's refusal is quoted in a message. Unless it is escaped, this one would alert a whole Slack channel.
    plant_shoot(admin, namespace, "refused", annotations={REFUSAL_ANNOTATION: "<!channel> no"})
    in_parallel(lambda number: admin.pod(namespace, f"p{number}", EVICTED), range(30))
    webhook_is_up = threading.Event()
    delivered = []

    def answer(request):
        if not webhook_is_up.is_set():
            return Reply(503)
        delivered.append(request.json()["text"])
        return Reply(200)

    with WebServer(answer) as webhook:
        system.policy(
            shoots=stale_shoots,
            pods={},
            budget={"pods": 25},
            notify={"format": "slack"},
            retries={"notify.webhook": {"attempts": 100, "backoff": "100ms"}},
        )
        worker = system.worker(env={"DEADHEAD_WEBHOOK_URL": f"{webhook.url}/hooks/s3cret"})

        # The work is done while the webhook is down.
        assert outcomes(system.do("shoot.retire")) == {"stale": "deleted", "refused": "failed"}
        assert system.do("pods.collect", namespace=namespace).state is State.HELD
        wait_for(lambda: len(webhook.calls) >= 3, "failed deliveries")

        webhook_is_up.set()
        system.rest()

    # Notices gather for a second, so those about the two shoots may leave in one message or in two.
    assert sorted(map(summary_of, delivered)) in (
        ["1 breaker-tripped, 25 deleted", "1 deleted", "1 failed"],
        ["1 breaker-tripped, 25 deleted", "1 deleted, 1 failed"],
    )
    all_text = "".join(delivered)
    assert "&lt;!channel&gt; no" in all_text
    assert "<" not in all_text
    posted = {event["involvedObject"]["name"]: event["reason"] for event in admin.cluster.list(EVENT, namespace)}
    assert posted == {"stale": "Retired", "refused": "RetirementFailed"}
    assert "s3cret" not in worker.output() + str(system.audit())
    assert "unknown: the webhook answered 503" in {record.result for record in system.audit()}
