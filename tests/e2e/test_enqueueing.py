"""Every way to enqueue an event works as the docs say, with a real worker and cluster."""

import datetime
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from celery import Celery

from deadhead import Client, State
from deadhead.base.binaries import find_binary
from deadhead.base.processes import free_port, python, wait_for
from deadhead.kube.objects import POD
from deadhead.ledger.keys import EVENTS
from deadhead.sandbox.admin import EVICTED
from deadhead.schema.events import MAX_EVENT_BYTES, Event, parse_event
from tests.commands import invoke
from tests.docs import write_launcher
from tests.harness import outcomes

PAGE = Path(__file__).parents[2] / "docs" / "enqueueing.md"
GUIDE = PAGE.parent / "guides" / "enqueue.md"


def examples():
    """Return the guide's and the page's code blocks by heading, each as its language and its code."""
    heading_or_block = re.compile(r"^#+ ([^\n]+)|^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
    found = {}
    heading = ""
    for title, language, code in heading_or_block.findall(GUIDE.read_text() + PAGE.read_text()):
        heading = title or heading
        if code:
            found.setdefault(heading, []).append((language, code))
    return found


def test_every_example_in_the_docs_runs(system, admin, namespace, tmp_path):
    system.policy(pods={}, environments={})
    system.worker()
    blocks = examples()
    port = free_port()

    # The examples find `deadhead` and the other tools on their PATH.
    write_launcher(tmp_path)
    tools = [str(find_binary(name).parent) for name in ("redis-server", "curl", "openssl")]
    path = os.pathsep.join([str(tmp_path), *tools, os.environ["PATH"]])
    env = system.env | {"PATH": path, "no_proxy": "*"}

    def command(heading):
        """Take the heading's next example, and fit it to this test's namespace and port."""
        language, code = blocks[heading].pop(0)
        code = re.sub(r"\bapps\b", namespace, code).replace("8080", str(port))
        if language == "python":
            return [sys.executable, "-c", code]
        return ["sh", "-ec", f"cd {shlex.quote(str(tmp_path))}\n{code}"]

    def run(heading):
        return subprocess.check_output(command(heading), env=os.environ | env, text=True, timeout=120)

    def collects(heading, name, sender):
        """Check that the heading's next example deletes a pod in the sender's name. Return its output."""
        pod = admin.pod(namespace, name, EVICTED)
        output = run(heading)
        wait_for(lambda: not admin.get(pod), f"the pod {name} to go")
        senders = [record.sender for record in system.audit() if record.name == name]
        assert [full_name.split(":")[0] for full_name in senders] == [sender]
        return output

    assert collects("Python", "a", "python").startswith("deleted a ")
    assert "1 deleted" in collects("Shell", "b", "cli")
    assert json.loads(collects("Shell", "c", "cli"))["results"][0]["outcome"] == "deleted"
    assert re.search("queued|running|waiting|finished", collects("Redis, from any language", "d", "nightly"))
    assert collects("Celery", "e", "celery") == "finished\n"
    api = system.start("api", command("HTTP"), env)
    api.wait_until(lambda: "api ready" in api.output())
    assert json.loads(collects("HTTP", "f", "ci"))["records"][0]["name"] == "f"
    api.kill()
    port = free_port()
    api = system.start("api", python("producers", "api", "--port", port))
    api.wait_until(lambda: "api ready" in api.output())
    assert "jobs" in json.loads(run("Without a tokens file"))

    _language, event_json = blocks["The event"].pop(0)
    assert parse_event(event_json).name == "web-0"
    run("The event")
    titles = [json.loads((tmp_path / f"{name}.schema.json").read_text())["title"] for name in ("event", "policy")]
    assert titles == ["Event", "Policy"]
    assert run("Manifests") == "finished\n"
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": "settings"}}
    assert admin.get(settings)["data"] == {"colour": "green"}
    assert not any(blocks.values()), "an example was not run"


def test_the_docs_name_every_key_and_action_of_an_event():
    properties = Event.model_json_schema()["properties"]
    keys_and_actions = [*properties, *properties["action"]["enum"]]
    _, _, section = PAGE.read_text().partition("## The event")

    assert [word for word in keys_and_actions if f"`{word}`" not in section] == []


def test_whatever_is_wrong_on_the_stream_is_a_dead_letter_and_stops_nothing(system, admin, namespace):
    good = {"action": "pods.collect", "namespace": namespace}

    def changed(**fields):
        return {"json": json.dumps(good | fields)}

    # Each case is the fields of a stream entry, and a part of the reason for which it is refused.
    cases = [
        (good, "no field named json"),
        ({b"\xff": b"\xfe"}, "no field named json"),
        (changed() | {"dryRun": "true"}, "unknown field 'dryRun'"),
        ({"json": ""}, "not JSON"),
        ({"json": "pods.collect"}, "not JSON"),
        ({"json": changed()["json"][:-1]}, "not JSON"),
        ({"json": b'{"action": "\xff"}', "sender": b"\xff\x1b[2J"}, "not UTF-8"),
        ({"json": '{"action": "\\ud800"}'}, "not JSON"),
        ({"json": "[" * 200_000 + "]" * 200_000}, "nested too deeply"),
        ({"json": '{"action": "pods.collect", "params": {"pods": ' + "[" * 900 + "]" * 900 + "}}"}, "pods.0"),
        ({"json": " " * MAX_EVENT_BYTES + "{}"}, "larger than the limit"),
        ({"json": "null"}, "must be a mapping"),
        ({"json": "{}"}, "action: is required"),
        (changed(action="pods.colect"), "did you mean pods.collect"),
        (changed(action=["pods.collect"]), "action: Input should be a valid string"),
        (changed(action="shoot.retire"), "shoot.retire is off"),
        *[(changed(version=version), "unknown version") for version in (2, "1", True, None)],
        (changed(namspace="a"), "did you mean namespace"),
        (changed(**{"\x1b[2J": 1}), r"\x1b[2J: unknown key"),
        (changed(dryRun="true"), "dryRun"),
        (changed(name="../nodes"), "is not an object name"),
        (changed(manifests=[]), "manifests: unknown key"),
        (changed(cluster="defualt", idempotencyKey="k"), "unknown cluster defualt (did you mean default?)"),
    ]
    pod = admin.pod(namespace, "web", EVICTED)
    ids = [system.ledger.store.redis.xadd(EVENTS, fields) for fields, _ in cases]
    system.policy(pods={})
    worker = system.worker()

    for event_id, (_, reason) in zip(ids, cases, strict=True):
        status = system.settled(event_id)
        assert status.state is State.PARKED, status
        assert reason in status.errors[0], status
    letters = system.ledger.stream.dead_letters()
    assert [letter.id for letter in letters] == ids
    assert namespace in letters[0].json
    assert all((letter.reason + letter.sender).isprintable() for letter in letters)
    listed = invoke(system, "jobs", "--state", "parked", "-o", "json")
    assert all(event_id in listed.stdout for event_id in ids)

    # Celery can carry values that JSON cannot.
    client = Client(system.env["DEADHEAD_REDIS_URL"])
    with Celery(broker=system.env["DEADHEAD_REDIS_URL"], set_as_current=False) as app:
        for wrong in (None, "\ud800", good | {"name": 2**70}, good | {"params": datetime.date(2030, 1, 1)}):
            task = app.send_task("deadhead.submit", [wrong], queue="deadhead")
            assert client.job(task.id).wait(60).errors[0].startswith("event: ")

    # The worker goes on, and the idempotency key of a refused event is free again.
    assert admin.get(pod)
    assert outcomes(system.do(**good, idempotencyKey="k")) == {"web": "deleted"}
    assert system.ledger.stream.backlog() == 0
    assert "Traceback" not in worker.output()


def test_one_idempotency_key_is_one_job_across_the_ways_in(system, admin, namespace):
    event = {"action": "pods.collect", "namespace": namespace, "idempotencyKey": "once"}
    client = Client(system.env["DEADHEAD_REDIS_URL"])
    admin.pod(namespace, "first", EVICTED)
    ids = [system.send(**event), client.submit(event).id, system.send(**event)]
    system.policy(pods={})
    system.worker(env={"CELERY_BROKER_URL": "memory://"})  # Another app's broker must not draw it away.
    first = client.job(ids[0]).wait(60)
    admin.pod(namespace, "later", EVICTED)

    with Celery(broker=system.env["DEADHEAD_REDIS_URL"], set_as_current=False) as app:
        ids.append(app.send_task("deadhead.submit", [json.dumps(event)], queue="deadhead").id)
    ids.append(invoke(system, "submit", "pods.collect", "-n", namespace, "--idempotency-key", "once").stdout.strip())

    assert outcomes(first) == {"first": "deleted"}
    assert [client.job(event_id).wait(60) for event_id in ids] == [first] * 5
    assert "was used for another event" in system.do(**event, dryRun=True).errors[0]
    assert client.submit(event).id == first.id
    assert admin.names(POD, namespace) == ["later"]
    assert not client.job(ids[0]).cancel()


def test_a_dead_letter_that_is_sent_again_keeps_its_key(system):
    client = Client(system.env["DEADHEAD_REDIS_URL"])
    stream = system.ledger.stream
    refused = client.submit("seed.care", idempotency_key="k").id
    stream.dead_letter(stream.get(refused), "seed.care is off")

    *_, resent = invoke(system, "retry", refused).stdout.split()

    assert resent != refused
    assert client.submit("seed.care", idempotency_key="k").id == resent


def test_submit_carries_a_local_policys_mode_and_needs_no_policy(system, plane, admin, namespace, tmp_path):
    pod = admin.pod(namespace, "web", EVICTED)
    web = ("submit", "pods.collect", "web", "-n", namespace, "--wait", "-o", "json")

    # With no worker, the command stops waiting, and a worker that starts later still runs the event.
    system.policy(via=plane, pods={})
    late = invoke(system, *web, "--dry-run", "--timeout", "100ms")
    assert late.status == 1
    assert "No worker is running" in late.stderr
    assert "still queued" in late.json["errors"][0]
    assert system.events()[0].fingerprint
    system.worker()
    assert outcomes(system.settled(late.json["id"])) == {"web": "would-delete"}

    # The local policy's dry run counts, though the worker enforces.
    system.policy("dry-run", via=plane, pods={})
    assert invoke(system, *web).outcomes == {"web": "would-delete"}
    assert admin.get(pod)
    unknown = system.cli(*web, "--cluster", "mars")
    assert unknown.status == 2
    assert "unknown cluster mars" in unknown.stderr

    # With no local policy, it is the worker that checks the cluster's name.
    system.policy_file.unlink()
    bare = {"DEADHEAD_POLICY": "", "KUBECONFIG": str(tmp_path / "none")}
    refused = system.cli(*web, "--cluster", "mars", env=bare)
    assert refused.status == 1
    assert "unknown cluster mars" in refused.json["errors"][0]
    params = json.dumps({"pods": [{"namespace": namespace, "name": "web"}]})
    yaml = "action: pods.collect\r\n".encode("utf-16")  # As Windows PowerShell writes it.
    done = invoke(system, "submit", "-f", "-", "--params", params, "--wait", "-o", "json", env=bare, stdin=yaml)
    assert (done.status, done.outcomes) == (0, {"web": "deleted"})
