"""Other systems enqueue work in five ways, and none of them gets past the policy."""

from typing import Any

import orjson
from celery import Celery

from deadhead import Client, Outcome, State
from deadhead.kube.mark_keys import KEEP
from deadhead.sandbox.admin import EVICTED
from producers.cli.output import print_table
from producers.demo.api import DemoApi
from producers.demo.stage import DemoStage

ORDER = 90
TIMEOUT = 30
"""The seconds to wait for a job."""
EVENT = {"action": "pods.collect", "cluster": "default", "namespace": "billing", "name": "ledger"}


def prepare(stage: DemoStage) -> dict[str, Any]:
    stage.admin.namespace("billing")
    return {"pods": {}}


def play(stage: DemoStage) -> None:
    stage.title("Enqueue from other systems")
    redis_url = stage.env["DEADHEAD_REDIS_URL"]
    with (
        DemoApi(stage, actions=["pods.collect"], clusters=["default"]) as api,
        Client(redis_url) as client,
        Celery(broker=redis_url, set_as_current=False) as celery_app,
    ):
        pod = stage.admin.pod("billing", "ledger", EVICTED, annotations={KEEP: "true"})
        stage.say("A dead pod is marked to be kept. Five systems ask for it to be collected:")

        # The first way is the shell.
        stage.command("submit", "pods.collect", "ledger", "-n", "billing", "--cluster", "default", "--wait")

        # The second is HTTP. The same request goes twice, and then one that the token does not allow.
        first_id = api.post_event(EVENT, idempotency_key="build-4711").json()["id"]
        repeated_id = api.post_event(EVENT, idempotency_key="build-4711").json()["id"]
        forbidden = api.post_event({"action": "shoot.retire"})

        # The other three go straight to Redis.
        ids_by_way = {
            "Python": client.submit(EVENT).id,
            "XADD": stage.ledger.stream.append_unchecked(orjson.dumps(EVENT).decode(), "demo"),
            "send_task": celery_app.send_task("deadhead.submit", [EVENT], queue="deadhead").id,
            "HTTP": first_id,
        }
        results = {way: client.job(event_id).wait(TIMEOUT).results[0] for way, event_id in ids_by_way.items()}
        stage.say("")
        rows = [(way, ids_by_way[way], result.outcome, result.reason) for way, result in results.items()]
        print_table(("WAY", "ID", "OUTCOME", "REASON"), rows)

        all_kept = all(result.outcome == Outcome.KEPT for result in results.values())
        stage.check("no sender gets past the policy", lambda: all_kept and stage.admin.get(pod))
        stage.check("an HTTP request sent twice with one Idempotency-Key is one job", lambda: first_id == repeated_id)
        stage.check(f"a token has limits: {forbidden.json()['detail']}", lambda: forbidden.status == 403)

        typo_id = stage.ledger.stream.append_unchecked('{"action": "pods.colect"}', "demo")
        typo = client.job(typo_id).wait(TIMEOUT)
        stage.check(f"a typo is a dead letter: {'; '.join(typo.errors)}", lambda: typo.state is State.PARKED)
