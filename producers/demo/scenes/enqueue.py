"""Other systems enqueue work in five ways, and none of them gets past the policy."""

import secrets
from functools import partial
from typing import Any

import orjson
from celery import Celery

from deadhead import Client, Outcome, State
from deadhead.base.http import HttpClient
from deadhead.base.processes import Process, free_port, python
from deadhead.safety.marks import KEEP
from deadhead.sandbox.admin import EVICTED
from producers.cli.output import print_table
from producers.demo.stage import Stage

ORDER = 90


def prepare(stage: Stage) -> dict[str, Any]:
    stage.admin.namespace("billing")
    return {"pods": {}}


def play(stage: Stage) -> None:
    stage.title("Enqueue from other systems")
    token, port, url = secrets.token_hex(16), free_port(), stage.env["DEADHEAD_REDIS_URL"]
    with _start_api(stage, token, port) as api, Client(url) as client, Celery(broker=url, set_as_current=False) as app:
        pod = stage.admin.pod("billing", "ledger", EVICTED, annotations={KEEP: "true"})
        stage.say("A dead pod is marked to be kept. Five systems ask for it to be collected:")
        stage.command("submit", "pods.collect", "ledger", "-n", "billing", "--cluster", "default", "--wait")

        event = {"action": "pods.collect", "cluster": "default", "namespace": "billing", "name": "ledger"}
        api.wait_until(lambda: "api ready" in api.output())
        headers = {
            "Authorization": f"Bearer {token}",
            "Idempotency-Key": "build-4711",
            "Content-Type": "application/json",
        }
        post = partial(
            HttpClient(f"http://127.0.0.1:{port}").request, "POST", "/v1/events", headers.items(), timeout=30
        )
        first, repeated = (post(orjson.dumps(event)).json()["id"] for _ in range(2))
        beyond = post(orjson.dumps({"action": "shoot.retire"}))
        ids = {
            "Python": client.submit(event).id,
            "XADD": stage.ledger.stream.append_unchecked(orjson.dumps(event).decode(), "demo"),
            "send_task": app.send_task("deadhead.submit", [event], queue="deadhead").id,
            "HTTP": first,
        }
        answers = {way: client.job(event_id).wait(30).results[0] for way, event_id in ids.items()}
        stage.say("")
        print_table(
            ("WAY", "ID", "OUTCOME", "REASON"),
            [(way, ids[way], result.outcome, result.reason) for way, result in answers.items()],
        )
        kept = {result.outcome for result in answers.values()} == {Outcome.KEPT}
        stage.check("no sender gets past the policy", lambda: kept and stage.admin.get(pod))
        stage.check("an HTTP request sent twice with one Idempotency-Key is one job", lambda: first == repeated)
        stage.check(f"a token has limits: {beyond.json()['detail']}", lambda: beyond.status == 403)
        typo = client.job(stage.ledger.stream.append_unchecked('{"action": "pods.colect"}', "demo")).wait(30)
        stage.check(f"a typo is a dead letter: {'; '.join(typo.errors)}", lambda: typo.state is State.PARKED)


def _start_api(stage: Stage, token: str, port: int) -> Process:
    grant = {"name": "ci", "token": token, "actions": ["pods.collect"], "clusters": ["default"]}
    file = stage.folder / "tokens.json"
    file.write_bytes(orjson.dumps({"tokens": [grant]}))
    env = stage.env | {"DEADHEAD_API_TOKENS_FILE": str(file)}
    return Process("the API", python("producers", "api", "--port", port), stage.folder / "api-with-tokens.log", env)
