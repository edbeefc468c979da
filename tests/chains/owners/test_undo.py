"""What people see of restores and of the archive: in commands, the API, the client and the console's HTML."""

import csv
import re
import shutil
from contextlib import ExitStack
from html import unescape

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import follow_policy
from deadhead.kube.objects import CRD
from deadhead.ledger import Ledger, keys
from deadhead.ledger.archive import Archive
from deadhead.ledger.audit import record_of_operator_act
from deadhead.monitoring.metrics import exposition
from deadhead.operations.report import report
from deadhead.sandbox.admin import manifest
from deadhead.schema.policy import Policy
from deadhead.schema.results import SavedObject
from producers.api.service import Service
from producers.api.tokens import Tokens
from tests.api import TOKEN_SUFFIX, in_a_thread, token, write_tokens_file
from tests.chains.safety.objects import EXPIRED, references
from tests.harness import outcomes
from tests.monitoring import samples
from tests.proxy import status_reply

RIGHTS = ["read", "operate"]
MISSING = "older history is missing"


@pytest.fixture
def start_api(system, namespace):
    """Give a function that starts the API under the present policy. Its client is signed in to the console as `all`."""
    grants = {"all": {"can": RIGHTS}, "team": {"can": RIGHTS, "namespaces": [namespace]}}

    def start_api():
        local = follow_policy()
        tokens = Tokens(write_tokens_file(system.folder / "tokens.json", grants), local.current.policy)
        ledger = Ledger.open(system.env["DEADHEAD_REDIS_URL"])
        http = stack.enter_context(in_a_thread(Service(local, ledger, Reloader(lambda _: tokens))))
        http.headers.update(token("all"))
        http.post("/sign-in", data={"token": f"all{TOKEN_SUFFIX}"})
        return http

    with ExitStack() as stack:
        yield start_api


@pytest.fixture
def delete_family(admin, plant, sweep):
    """Give a function that has the ConfigMap `owning` deleted with the named ones, and returns them all."""

    def delete_family(*names):
        owning = plant("owning", annotations=EXPIRED)
        owned = [plant(name, ownerReferences=references(owning)) for name in names]
        assert outcomes(sweep())["owning"] == "deleted"
        for obj in owned:
            admin.delete(obj)  # This plane has no garbage collector.
        return [owning, *owned]

    return delete_family


def naming(obj):
    metadata = {key: value for key, value in obj["metadata"].items() if key in ("namespace", "name", "uid")}
    return {"cluster": "default", "kind": obj["kind"], **metadata}


def restore_over_http(system, http, obj, caller="all"):
    event_id = http.post("/v1/restore", json=naming(obj), headers=token(caller)).json()["id"]
    system.settled(event_id)
    return http.get(f"/v1/jobs/{event_id}", headers=token(caller)).json()


def restore_in_console(http, obj):
    """Send the restore form, and return the message on the page that follows, with its tone."""
    form = http.get("/restore", params=naming(obj)).text
    fields = {name: unescape(value) for name, value in re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form)}
    page = http.post("/restore", data=fields, follow_redirects=True).text
    [(tone, message)] = re.findall(r'<p class="note (good|bad)" role="status">(.*)</p>', page)
    return tone, unescape(message)


def test_every_front_end_lists_a_restores_failure_first(system, namespace, proxy, client, delete_family, start_api):
    system.serve(via=proxy, ttl={})
    owning, *_ = delete_family("a", "b", "c", "d", "refused")
    http = start_api()
    proxy.intercept = lambda call: (
        status_reply(403, "not this one") if call.method == "POST" and b'"name":"refused"' in call.body else None
    )

    tone, message = restore_in_console(http, owning)
    table = system.cli("restore", "cm/owning", "-n", namespace)
    printed = system.cli("restore", "cm/owning", "-n", namespace, "-o", "json").json
    over_http = restore_over_http(system, http, owning)
    previewed = client.restore("cm", "owning", namespace=namespace, dry_run=True).wait()

    assert tone == "bad"
    assert message.startswith(f"ConfigMap {namespace}/refused failed:")
    assert message.endswith("5 done, 1 failed")
    assert table.status == 1
    assert table.stdout.splitlines()[1].startswith("failed")
    for results in (printed["results"], over_http["results"], previewed.model_dump()["results"]):
        assert [result["name"] for result in results] == ["refused", "a", "b", "c", "d", "owning"]


def test_during_a_pause_a_restore_is_shown_as_queued(system, admin, namespace, client, delete_family, start_api):
    system.serve(ttl={})
    family = owning, by_console, by_team = delete_family("by-console", "by-team")
    http = start_api()
    client.pause(reason="an audit")

    previewed = system.cli("restore", "cm/owning", "-n", namespace, "--dry-run", "-o", "json")
    command = system.cli("restore", "cm/owning", "-n", namespace)
    tone, message = restore_in_console(http, by_console)
    [held] = restore_over_http(system, http, by_team, "team")["results"]

    assert previewed.outcomes["owning"] == "done"
    assert command.status == 3
    assert "No worker stays" not in command.stderr
    assert tone == "good"
    for text in (command.stdout, message, held["reason"]):
        assert "queued until the pause ends" in text
    assert not admin.get(owning)
    client.resume()
    wait_for(lambda: all(map(admin.get, family)), "the restores")


def test_a_command_with_its_own_worker_says_what_a_queued_restore_needs(
    system, admin, namespace, client, delete_family
):
    system.serve(ttl={})
    [owning] = delete_family()
    client.pause()
    system.stop_workers()

    command = system.cli("restore", "cm/owning", "-n", namespace)

    assert command.status == 3
    assert "queued until the pause ends" in command.stdout
    assert "No worker stays to go on with this restore" in command.stderr
    client.resume()
    system.worker()
    wait_for(lambda: admin.get(owning), "the restore")


def test_what_went_along_is_found_and_restored_alone(system, admin, namespace, delete_family, start_api):
    system.serve(ttl={})
    owning, wanted, other = delete_family("wanted", "other")
    http = start_api()

    [over_http] = http.get("/v1/audit?name=wanted", headers=token("team")).json()["records"]
    [exported] = csv.DictReader(http.get("/history.csv?name=wanted").text.splitlines())

    assert over_http["root"] == exported["root"] == owning["metadata"]["uid"]
    assert "contents" not in exported
    assert f"it went with ConfigMap {namespace}/owning" in system.cli("audit", "--name", "wanted").stdout
    assert other["metadata"]["uid"] not in system.cli("audit").stdout + http.get("/history.csv").text
    for page in (http.get("/history?name=wanted&verb=delete"), http.get("/object", params=naming(wanted))):
        assert re.search(f'href="./restore[^"]*uid={wanted["metadata"]["uid"]}', page.text)
    assert restore_in_console(http, wanted)[0] == "good"
    assert [bool(admin.get(obj)) for obj in (owning, wanted, other)] == [False, True, False]


def test_objects_that_went_together_are_not_lost_between_two_pages(system, start_api):
    system.policy()
    contents = [SavedObject(api_version="v1", kind="Widget", namespace=name, name="web", uid=name) for name in "abc"]
    older = record_of_operator_act("test", "delete", "", "default", name="web", namespace="older")
    newer = record_of_operator_act("test", "delete", "", "default", name="widgets", uid="crd", contents=contents)
    for record in (older, newer):
        system.ledger.store.redis.xadd(keys.AUDIT, {"json": record.model_dump_json()})
    http = start_api()

    first = http.get("/v1/audit?name=web&limit=2").json()
    second = http.get(f"/v1/audit?name=web&limit=2&before={first['next']}").json()

    assert [record["namespace"] for record in first["records"] + second["records"]] == ["a", "b", "c", "older"]


def test_a_limited_token_neither_sees_nor_restores_a_cluster_role_that_its_namespace_owned(
    system, managed_plane, namespace, start_api
):
    admin = managed_plane.admin
    home = admin.create(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": {"of": namespace}}}
    )
    inside = admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": "a"}})
    role_name = f"{namespace}-role"
    metadata = {"name": role_name, "ownerReferences": references(home)}
    role = admin.create({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata})
    rule = {"name": "r", "kinds": ["Namespace"], "selector": f"of={namespace}", "after": "0s"}
    system.serve(via=managed_plane, rules=[rule], protect={"allowKinds": ["Namespace"]})
    assert outcomes(system.do("object.expire", name=namespace, params={"kind": "Namespace"})) == {namespace: "deleted"}
    wait_for(lambda: not admin.get(role), "the garbage collector")
    http = start_api()

    for path in ("/v1/audit", "/v1/explain"):
        query = {"kind": "Namespace", "name": namespace}
        assert role_name in http.get(path, params=query).text
        [record] = http.get(path, params=query, headers=token("team")).json()["records"]
        assert [content["name"] for content in record["contents"]] == ["a"]
    assert not http.get("/v1/audit", params={"name": role_name}, headers=token("team")).json()["records"]

    restore_over_http(system, http, home, "team")
    assert admin.get(inside)
    assert not admin.get(role)


def test_of_a_crd_a_limited_token_sees_its_own_objects_and_restores_none(system, admin, namespace, define, start_api):
    widgets = define("Widget")
    places = (namespace, admin.namespace(f"{namespace}-2"))
    own, _ = (admin.create(manifest(widgets, place, "web", {})) for place in places)
    definition = admin.patch(admin.cluster.get(CRD, None, str(widgets)), {"metadata": {"labels": {"of": namespace}}})
    rule = {"name": "r", "kinds": [CRD.kind], "selector": f"of={namespace}", "after": "0s"}
    system.serve(rules=[rule], protect={"allowKinds": [CRD.kind]})
    assert outcomes(system.do("object.expire", params={"kind": CRD.kind}))[str(widgets)] == "deleted"
    http = start_api()

    seen = http.get("/v1/audit?name=web", headers=token("team")).json()["records"]
    refusal = http.post("/v1/restore", json=naming(own), headers=token("team"))

    assert [record["namespace"] for record in seen] == [namespace]
    assert not http.get("/v1/audit?verb=delete", headers=token("team")).json()["records"]
    assert refusal.status_code == 403
    assert "went with its CRD" in refusal.json()["detail"]
    assert not admin.get(definition)


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
def archived(system, archive, delete_family):
    """Give a deleted ConfigMap of which only the archive knows. Redis has been wiped, and no worker runs."""
    system.serve(ttl={}, archive={"url": archive.as_uri()})
    [owning] = delete_family()
    system.rest()
    ledger = system.ledger
    wait_for(lambda: ledger.archive.copied_until() == ledger.audit.last_id(), "the audit log's copy")
    wait_for(lambda: not ledger.archive.status().waiting_backups, "the backup's copy")
    system.stop_workers()
    ledger.store.redis.flushall()
    return owning


def take_away(archive):
    shutil.rmtree(archive)
    archive.write_text("A file is in the way of the folder.")


def test_after_a_wipe_every_front_end_reads_the_archive(system, admin, namespace, client, archived, start_api):
    http = start_api()
    elsewhere = system.policy_file.rename(system.folder / "elsewhere.yaml")

    command = system.cli("audit", "--policy", elsewhere, "-o", "json")
    history = http.get("/history").text

    assert [record["name"] for record in command.json["records"]] == ["owning"]
    assert [record["name"] for record in http.get("/v1/audit").json()["records"]] == ["owning"]
    assert http.get("/v1/report").json()["totals"]["deleted"] == 1
    assert ">Restore</a>" in history
    assert "data-live" not in history, "a refresh would lose the archived rows"

    elsewhere.rename(system.policy_file)
    system.worker()
    for answer in (
        client.explain("cm", "owning", namespace=namespace),
        system.cli("explain", "cm/owning", "-n", namespace, "-o", "json").json,
    ):
        assert answer["errors"] == []
        assert answer["results"][0]["reason"].endswith("can bring it back")
    assert ">Restore</a>" in http.get("/object", params=naming(archived)).text
    assert restore_in_console(http, archived)[0] == "good"
    assert admin.get(archived)


def test_an_archive_that_is_away_leaves_what_redis_has_and_is_named(
    system, namespace, client, archive, archived, start_api
):
    take_away(archive)
    recent = {"kind": "ConfigMap", "namespace": namespace, "name": "recent", "uid": "recent"}
    system.ledger.audit.note("test", "delete", "it was due", "default", action="object.expire", **recent)
    system.worker()
    http = start_api()

    for arguments in (["audit"], ["report"], ["report", "-o", "csv"], ["explain", "cm/recent", "-n", namespace]):
        command = system.cli(*arguments)
        assert command.status == 1
        assert "it was due" in command.stdout
        assert f"deadhead: {MISSING}: cannot use the archive {archive.as_uri()}" in command.stderr
    for path in ("/v1/audit", "/v1/report", f"/v1/explain?kind=cm&namespace={namespace}&name=recent"):
        for caller in ("all", "team"):
            reply = http.get(path, headers=token(caller))
            [error] = reply.json()["errors"]
            assert "it was due" in reply.text
            assert error.startswith(MISSING)
            assert (archive.as_uri() in error) == (caller == "all")
    for page in (http.get("/history"), http.get("/object", params=recent), http.get("/history.csv")):
        assert "it was due" in page.text
        assert MISSING in page.text
    assert "incomplete" in page.headers["content-disposition"]
    assert client.report()["errors"][0].startswith(MISSING)
    refusal = http.post("/v1/restore", json=naming(archived))
    assert refusal.status_code == 503
    assert MISSING in refusal.json()["detail"]

    # A page that Redis fills is complete.
    system.ledger.audit.note("test", "retry", "")
    assert system.cli("audit", "--limit", "1").status == 0


def test_refreshes_metrics_the_digest_and_resuming_never_ask_the_archive(
    system, client, archived, start_api, monkeypatch
):
    system.worker()
    http = start_api()
    wait_for(system.ledger.archive.status, "the worker to name its archive")

    def fail(*_, **__):
        raise AssertionError("the archive was asked")

    monkeypatch.setattr(Archive, "audit_lines", fail)
    monkeypatch.setattr("deadhead.ledger.archive.bucket.Bucket.has", fail)
    client.pause()

    for path, query in (("/", {}), ("/history", {}), ("/object", naming(archived))):
        assert http.get(path, params=query, headers={"X-Refresh": "1"}).status_code == 200
    assert "does not exist" in http.get("/object", params=naming(archived), headers={"X-Refresh": "1"}).text
    assert http.get("/metrics").status_code == 200
    assert list(report(system.ledger, None, since=0, until=0)) == []
    assert system.cli("resume").status == 0
    assert not system.ledger.pauses.standing()
    assert system.cli("objects", "--cluster", "misspelt").status == 2


def test_doctor_and_the_metrics_follow_the_archive(system, archive, delete_family):
    def findings():
        checks = system.cli("doctor", "-o", "json").json["checks"]
        return [f"{check['status']}: {check['detail']}" for check in checks if check["check"] == "archive"]

    def metrics():
        return samples(exposition(system.ledger, Policy()).decode())

    archive.write_text("A file is in the way of the folder.")
    system.serve(ttl={}, archive={"url": archive.as_uri()})
    delete_family()
    wait_for(lambda: metrics()["archive_failing"], "a copy to fail")

    reading, copying = findings()
    assert reading.startswith("failed: this process cannot use the archive")
    assert re.match("failed: the last copy has failed.* 1 backup to copy", copying)
    assert metrics()["archive_waiting_backups"] == 1
    assert metrics()["archive_lag_seconds"] > 0

    archive.unlink()
    names = ("archive_failing", "archive_waiting_backups", "archive_lag_seconds")
    wait_for(lambda: not any(map(metrics().get, names)), "the archive to catch up")
    [sound] = findings()
    assert sound.startswith("ok")

    system.stop_workers()
    shutil.rmtree(archive)
    [missing] = findings()
    assert missing.endswith("there is no such folder here")
    archive.mkdir()
    [not_mounted] = findings()
    assert not_mounted.endswith("from here it is empty")
