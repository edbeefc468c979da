import secrets
import time

import yaml

from deadhead.base.processes import wait_for
from deadhead.base.times import format_time, parse_time
from deadhead.features.expiry.ttl.rules import NOTIFIED
from deadhead.kube.objects import CLAIM, CONFIG_MAP, EVENT, NAMESPACE, SECRET, Resource, annotations
from deadhead.ledger.queue.job import State
from deadhead.operations.jobs import UNFINISHED
from deadhead.safety.marks import JANITOR_EXPIRES, JANITOR_TTL, KEEP, NOTIFIED_FOR
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.web import Reply, WebServer
from tests.harness import outcomes
from tests.proxy import status_reply
from workers.deletion.reading import WORTH_A_LIST

ROLE = Resource("rbac.authorization.k8s.io/v1", "Role", "roles")
DEPLOYMENT = Resource("apps/v1", "Deployment", "deployments")
REPLICA_SET = Resource("apps/v1", "ReplicaSet", "replicasets")
STATEFUL_SET = Resource("apps/v1", "StatefulSet", "statefulsets")
PAST = {JANITOR_EXPIRES: "2020-01-01"}
CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def plant(admin, namespace, name, marks=None, resource=CONFIG_MAP, metadata=None, **body):
    metadata = {"namespace": namespace, "name": name, "annotations": marks, **(metadata or {})}
    return admin.create({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, **body})


def pod_spec(claim=None):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}] if claim else []
    return {"containers": [{"name": "app", "image": "app"}], "volumes": volumes}


def workload(claim=None, **more):
    template = {"metadata": {"labels": {"app": "a"}}, "spec": pod_spec(claim)}
    return {"selector": {"matchLabels": {"app": "a"}}, "template": template, **more}


def rules_file(system, resources, expression, ttl="1s"):
    rule = {"id": "tidy", "resources": resources, "jmespath": expression, "ttl": ttl}
    (system.folder / "rules.yaml").write_text(yaml.safe_dump({"rules": [rule]}))
    return "rules.yaml"


def notices(admin, namespace):
    return sorted((each["involvedObject"]["name"], each["reason"]) for each in admin.cluster.list(EVENT, namespace))


def quiet(system):
    counts = system.ledger.jobs.counts()
    return not system.ledger.stream.backlog() and not any(counts[state] for state in State if state.active)


def settle(system):
    wait_for(lambda: quiet(system) and not time.sleep(1.2) and quiet(system), "the workers to rest", 90)


def test_plan_a_dry_run_and_a_run_agree(system, plane, admin, namespace):
    plant(admin, namespace, "old", {JANITOR_TTL: "1s"}, data={"a": "b"})
    plant(admin, namespace, "by-rule", data={"temporary": "yes"})
    plant(admin, namespace, "dated", PAST, SECRET)
    plant(admin, namespace, "odd name, é?", PAST, ROLE)
    plant(admin, namespace, "plain")
    kept = {
        "young": {JANITOR_TTL: "1w"},
        "soon": {JANITOR_TTL: "10m"},
        "zero": {JANITOR_TTL: "0s"},
        "invalid": {JANITOR_TTL: "1h30m"},
        "marked": PAST | {KEEP: "true"},
    }
    for name, marks in kept.items():
        plant(admin, namespace, name, marks, data={"temporary": "yes"})
    admin.delete(plant(admin, namespace, "leaving", PAST, metadata={"finalizers": ["example.com/hold"]}))
    rules = rules_file(system, ["configmaps"], "data.temporary")
    kinds = "configmaps,secrets,roles"
    system.policy(
        ttl={
            "includeNamespaces": [namespace],
            "includeResources": kinds,
            "rulesFile": rules,
            "deleteNotification": "1h",
        },
        protect={"allowKinds": ["Secret"]},
    )
    system.worker()
    system.skip(1)

    def expected(outcome):
        expired = dict.fromkeys(["old", "by-rule", "dated", "odd name, é?"], outcome)
        return expired | dict.fromkeys([*kept, "leaving"], "kept")

    assert system.cli("plan", "-o", "json").outcomes == expected("would-delete")
    assert outcomes(system.do("object.expire", dryRun=True)) == expected("would-delete")
    assert plane.writes(namespace) == []
    assert system.ledger.objects.counts().total() == 0

    done = system.cli("run", "-o", "json")

    assert (done.status, done.outcomes) == (0, expected("deleted"))
    assert admin.names(CONFIG_MAP, namespace) == sorted([*kept, "leaving", "plain"])
    assert notices(admin, namespace) == [
        ("by-rule", "TimeToLiveExpired"),
        ("dated", "ExpiryTimeReached"),
        ("odd name, é?", "ExpiryTimeReached"),
        ("old", "TimeToLiveExpired"),
        ("soon", "DeleteNotification"),
    ]
    deletions = {each.name: each for each in system.audit() if each.verb == "delete"}
    assert deletions["by-rule"].rule == "ttl.rule.tidy"
    assert system.ledger.blobs.backups.get(deletions["old"].uid)["manifest"]["data"] == {"a": "b"}
    assert len(system.audit()) == len(plane.writes(namespace))


def test_the_watcher_follows_expiries_warnings_and_new_kinds(system, admin, namespace, proxy, define):
    system.policy(ttl={"includeNamespaces": [namespace], "deleteNotification": "2h"}, watch={"resync": "2s"}, via=proxy)
    system.worker()
    system.watcher()

    extended = plant(admin, namespace, "extended", {JANITOR_TTL: "1h"})
    first = wait_for(lambda: annotations(admin.get(extended)).get(NOTIFIED_FOR), "a warning")
    admin.annotate(extended, {JANITOR_TTL: "90m"})
    wait_for(lambda: annotations(admin.get(extended))[NOTIFIED_FOR] != first, "a second warning")
    assert annotations(admin.get(extended))[NOTIFIED] == "yes"
    assert notices(admin, namespace) == [("extended", "DeleteNotification")] * 2

    widget = define("Widget")
    brief = [
        plant(admin, namespace, "new", {JANITOR_TTL: "3s"}, widget),
        plant(admin, namespace, "a b", {JANITOR_TTL: "3s"}, ROLE),
    ]
    wait_for(lambda: not any(map(admin.get, brief)), "both to expire", 60)
    born = {obj["metadata"]["name"]: parse_time(obj["metadata"]["creationTimestamp"]) for obj in brief}
    early = {each.name: parse_time(each.time) < born[each.name] + 3 for each in system.audit() if each.verb == "delete"}
    assert early == {"new": False, "a b": False}

    reads = [call for call in proxy.calls if call.method == "GET" and call.path.endswith(("s", "/extended"))]
    whole = {call.path for call in reads if "PartialObjectMetadata" not in call.headers["accept"]}
    assert whole == {"/apis"}


def test_waiting_objects_have_no_job_and_cause_no_polling(system, admin, namespace, proxy, monkeypatch):
    monkeypatch.setattr("deadhead.kube.async_cluster.LEAST_GRACE", 60)
    ttl = {"includeNamespaces": [namespace], "includeResources": ["configmaps"]}
    system.policy(ttl=ttl, watch={"resync": "500ms"}, via=proxy)
    system.worker()
    watcher = system.watcher()
    watcher.wait_until(lambda: watcher.output().count('"synced"') == 3)
    in_parallel(lambda n: plant(admin, namespace, f"c{n}", {JANITOR_TTL: "1w"}), range(100))
    wait_for(lambda: system.ledger.objects.counts().total() == 100, "a due time for each", 60)
    settle(system)
    idle_from = len(proxy.calls)

    time.sleep(3)

    assert not list(system.ledger.jobs.having(*UNFINISHED))
    # Discovery is read a last time some seconds after the start.
    assert {call.path for call in proxy.calls[idle_from:] if "watch" not in call.query} <= {"/api", "/readyz", "/apis"}


def test_objects_that_expire_together_go_in_batches_with_one_scan_each(system, admin, namespace, proxy):
    system.policy(ttl={}, via=proxy)
    system.worker()
    moment = format_time(time.time() + 3600)
    in_parallel(lambda n: plant(admin, namespace, f"c{n}", {JANITOR_EXPIRES: moment}), range(250))

    system.do("object.expire", namespace=namespace, params={"kind": "ConfigMap"})
    system.skip(3400)
    system.rest()
    assert len(admin.names(CONFIG_MAP, namespace)) == 250
    system.skip(200)
    wait_for(lambda: not admin.names(CONFIG_MAP, namespace), "all to expire", 90)

    # On a slow machine, a permit that was taken ahead runs out, and is on record as unused.
    deletions = [each for each in system.audit() if each.verb == "delete" and "not used" not in each.result]
    assert len(deletions) == 250 and (batches := len({each.job for each in deletions})) <= 3
    assert 0 < sum(call.path.endswith("/services") for call in proxy.calls) <= batches, "the scans"
    assert sum(call.path.endswith("/configmaps") for call in proxy.calls) <= 1 + 3 * batches, "verdicts and backups too"
    assert sum(call.method == "GET" and "/configmaps/" in call.path for call in proxy.calls) <= 2 * WORTH_A_LIST


def test_events_by_name_and_a_ttl_that_is_extended_at_the_last_moment(system, admin, namespace, proxy, define):
    twins = [define("Twin"), define("Twin")]
    for resource in twins:
        plant(admin, namespace, "twin", PAST, resource)
    late = plant(admin, namespace, "late", PAST)
    plant(admin, namespace, "held", PAST, metadata={"finalizers": ["example.com/hold"]})
    plant(admin, namespace, "plain")
    plant(admin, namespace, "secret", PAST, SECRET)

    def meddle(request):
        if request.method == "DELETE" and request.path.endswith("/late"):
            proxy.intercept = lambda _: None
            admin.annotate(late, {JANITOR_EXPIRES: format_time(time.time() + 3600)})

    proxy.intercept = meddle
    system.policy(ttl={"excludeResources": ["secrets"], "stuckAfter": "1s"}, via=proxy)
    system.worker()

    def ask(name, **params):
        [result] = system.do("object.expire", namespace=namespace, name=name, params=params).results
        return f"{result.outcome}: {result.reason}"

    assert ask("late", kind="ConfigMap").startswith("kept: expires at")
    assert ask("plain", kind="ConfigMap") == "kept: no TTL or rule applies to it"
    assert ask("absent", kind="ConfigMap") == "gone: it does not exist"
    assert ask("secret", kind="Secret") == "kept: neither the ttl section nor a rule covers secrets"
    assert ask("plain") == "failed: params.kind is required with a name"
    assert ask("plain", kind="Nothing").startswith("failed: cluster default serves no kind Nothing")
    assert "set params.apiVersion" in ask("twin", kind="Twin")
    assert ask("twin", kind="Twin", apiVersion=twins[0].api_version).startswith("deleted")
    assert [admin.names(resource, namespace) for resource in twins] == [[], ["twin"]]
    held = ask("held", kind="ConfigMap")
    assert held.startswith("stuck") and "example.com/hold" in held
    assert admin.get(late)
    system.skip(3600)
    wait_for(lambda: not admin.get(late), "the extended TTL to end, with no watcher")


def test_a_broken_group_and_a_forbidden_kind_that_may_go_unseen_are_named_and_stop_nothing(
    system, admin, namespace, proxy
):
    group = f"g{secrets.token_hex(4)}.example.com"
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec["service"] = {"namespace": namespace, "name": "absent"}
    service = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": f"v1.{group}"}}
    admin.create(service | {"spec": spec})
    try:
        wait_for(lambda: f"{group}/v1" in admin.cluster.discovery(fresh=True).broken, "the group to break")
        proxy.intercept = lambda r: status_reply(403, "secrets is forbidden") if "/secrets" in r.path else None
        plant(admin, namespace, "old", PAST, ROLE)
        plant(admin, namespace, "old", resource=EVENT, marks=PAST, involvedObject={"namespace": namespace})
        protect = {"ignoreUnlistable": ["secrets", f"*.{group}"]}
        system.policy(ttl={"includeNamespaces": [namespace], "excludeResources": []}, protect=protect, via=proxy)
        system.worker()

        status = system.do("object.expire", namespace=namespace)

        assert [(each.kind, each.outcome) for each in status.results] == [("Event", "deleted"), ("Role", "deleted")]
        assert sum(each.verb == "delete" for each in system.audit()) == 2
        assert any(group in error for error in status.errors)
        assert any("secrets is forbidden" in error for error in status.errors)

        watcher = system.watcher()
        later = plant(admin, namespace, "later", PAST)
        wait_for(lambda: not admin.get(later), "the watcher to go on", 60)

        def complaints():
            return " ".join(
                line for line in watcher.output().splitlines() if '"job"' not in line and '"object"' not in line
            )

        wait_for(lambda: group in complaints() and "secrets is forbidden" in complaints(), "both to be named")
    finally:
        admin.delete(service)
        wait_for(lambda: f"{group}/v1" not in admin.cluster.discovery(fresh=True).broken, "the group to go")


def test_an_unreadable_object_holds_up_no_other_and_a_failed_deletion_is_tried_again(system, admin, namespace, proxy):
    for name in ("cursed", "fine"):
        plant(admin, namespace, name, PAST)
    proxy.intercept = lambda r: status_reply(500, "etcd") if r.path.endswith("/cursed") else None
    ttl = {"includeNamespaces": [namespace], "includeResources": ["configmaps"]}
    system.policy(ttl=ttl, via=proxy, watch={"resync": "1s"}, retries={"expire.find": {"attempts": 1}})
    system.worker()
    objects = [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": n} for n in ("cursed", "fine")]

    status = system.do("object.expire", params={"objects": objects})

    assert outcomes(status) == {"fine": "deleted"} and "500: etcd" in status.errors[0]
    proxy.intercept = lambda r: status_reply(403, "a webhook says no") if r.method == "DELETE" else None
    system.watcher()
    wait_for(lambda: any("refused" in each.result for each in system.audit()), "a refusal")
    proxy.intercept = lambda _: None
    wait_for(lambda: not admin.names(CONFIG_MAP, namespace), "the overdue object to be swept again")


def test_a_claim_goes_only_while_nothing_is_known_to_use_it(system, admin, namespace, proxy):
    def pod(name, claim):
        return plant(admin, namespace, name, resource=Resource("v1", "Pod", "pods"), spec=pod_spec(claim))

    def doomed():
        return [each.name for each in system.audit() if each.verb == "delete"]

    for name in ("released", "replaced", "deployed", "data-db-0", "shared"):
        plant(admin, namespace, name, resource=CLAIM, spec=CLAIM_SPEC)
    users = [pod("one", "released"), pod("two", "replaced")]
    plant(admin, namespace, "web", resource=DEPLOYMENT, spec=workload("deployed"))
    templates = [{"metadata": {"name": "data"}, "spec": CLAIM_SPEC}]
    plant(admin, namespace, "db", resource=STATEFUL_SET, spec=workload("shared", volumeClaimTemplates=templates))
    rules = rules_file(system, [CLAIM.plural], "_context.pvc_is_not_mounted && _context.pvc_is_not_referenced")
    ttl = {"includeNamespaces": [namespace], "includeResources": [CLAIM.plural], "rulesFile": rules}
    system.policy(ttl=ttl, protect={"allowKinds": [CLAIM.kind]}, via=proxy)
    system.worker()

    proxy.intercept = lambda r: status_reply(403, "pods is forbidden") if r.path.endswith("/pods") else None
    status = system.do("object.expire", namespace=namespace)
    assert [(result.outcome, result.cause) for result in status.results] == [("blocked", "forbidden:pods")] * 5
    proxy.intercept = lambda _: None

    watcher = system.watcher()
    watcher.wait_until(lambda: watcher.output().count('"synced"') == 9)
    settle(system)
    assert doomed() == []
    for each in users:
        admin.delete(each)

    def condemned():
        waiting = system.ledger.jobs.having(State.WAITING, State.QUEUED, State.RUNNING)
        return {each["metadata"]["name"] for job in waiting for each in job.memory.data.get("candidates", ())}

    wait_for(lambda: condemned() == {"released", "replaced"}, "both claims to be found unused")
    pod("two-again", "replaced")
    system.skip(10)
    wait_for(lambda: doomed() and not condemned(), "the second look")
    assert set(doomed()) == {"released"}


def test_namespaces_and_deployments_with_the_real_controllers(system, managed_plane):
    admin = managed_plane.admin
    preview, guarded, home = (f"ttl-{secrets.token_hex(4)}" for _ in range(3))
    for name in (preview, guarded):
        admin.namespace(name, annotations=PAST)
    plant(admin, preview, "content")
    plant(admin, guarded, "content", {KEEP: "true"})
    web = plant(admin, admin.namespace(home), "web", {JANITOR_TTL: "1s"}, DEPLOYMENT, spec=workload())
    [replicas] = wait_for(lambda: admin.names(REPLICA_SET, home), "a ReplicaSet")
    admin.annotate(web, {JANITOR_TTL: None})
    assert annotations(admin.cluster.get(REPLICA_SET, home, replicas))[JANITOR_TTL] == "1s"
    ttl = {"includeNamespaces": [preview, guarded, home]}
    system.policy(ttl=ttl, protect={"allowKinds": ["Namespace"]}, via=managed_plane)
    system.worker()

    assert outcomes(system.do("object.expire", namespace=home)) == {replicas: "kept"}
    status = system.settled(system.send("object.expire"), 120)

    assert outcomes(status) == {preview: "deleted", guarded: "kept", replicas: "kept"}
    assert {preview, guarded, home} & set(admin.names(NAMESPACE)) == {guarded, home}
    assert (preview, "ExpiryTimeReached") in notices(admin, "default")


def test_a_batch_that_is_retried_under_another_policy_is_judged_again(system, admin, namespace, proxy):
    doomed = plant(admin, namespace, "old", PAST)
    proxy.intercept = lambda request: status_reply(503) if request.method == "DELETE" else None
    settings = {"via": proxy, "retries": {"expire.delete": {"backoff": "1m"}}}
    system.serve(ttl={}, **settings)
    event = system.send("object.expire", namespace=namespace, params={"kind": "ConfigMap"})
    system.until(event, lambda status: status.state is State.RETRYING)
    [batch] = system.ledger.jobs.having(State.RETRYING)

    proxy.intercept = lambda _: status_reply(503)
    system.serve(ttl={"excludeNamespaces": [namespace]}, **settings)
    system.skip(70)
    wait_for(lambda: system.ledger.jobs.get(batch.id).progress.attempts == 2, "one more attempt to fail")
    proxy.intercept = lambda _: None
    system.cli("retry", batch.id)

    assert outcomes(system.settled(event)) == {"old": "kept"} and admin.get(doomed)


def test_what_is_stuck_is_announced_once_and_listed_by_name_until_it_is_gone(system, admin, namespace):
    stuck = plant(admin, namespace, "held", PAST, metadata={"finalizers": ["example.com/hold"]})
    plant(admin, namespace, "free", PAST)
    ttl = {"includeNamespaces": [namespace], "includeResources": ["configmaps"], "stuckAfter": "1h"}

    def listed():
        system.rest()
        return [(job["state"], job["kind"], job["name"]) for job in system.cli("jobs", "-o", "json").json["jobs"]]

    with WebServer(lambda _: Reply(200)) as hook:
        system.policy(ttl=ttl, notify={})
        system.worker(env={"DEADHEAD_WEBHOOK_URL": hook.url})
        event = system.send("object.expire")
        wait_for(lambda: hook.calls, "the other object's deletion to be announced")
        system.skip(3601)
        assert outcomes(system.settled(event)) == {"free": "deleted", "held": "stuck"}

        for stuck_after in ("1h", "2h"):
            system.serve(ttl=ttl | {"stuckAfter": stuck_after}, notify={})
            system.skip(7200)
            system.do("object.expire")
            assert listed() == [("stuck", "ConfigMap", "held")]
        explained = system.cli("explain", "configmap/held", "-n", namespace, "-o", "json")
        assert explained.outcomes == {"held": "stuck"}

        admin.patch(stuck, {"metadata": {"finalizers": None}})
        system.skip(600)
        assert listed() == []
    assert [call.json()["counts"] for call in hook.calls] == [{"deleted": 1}, {"stuck": 1}, {"deleted": 1}]
