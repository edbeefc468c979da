import secrets

from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger.processes import Heartbeat
from deadhead.sandbox.kyma import Broker, Provisioner, TokenEndpoint
from deadhead.sandbox.web import Reply
from deadhead.schema.policy import Policy
from deadhead.schema.policy.pods import Pods
from producers.doctor.ledger import examine_ledger
from tests.commands import invoke
from tests.proxy import status_reply
from tests.rights import guest_may


def problems(done):
    checks = done.json["checks"]
    assert all(bool(each["remedy"]) == (each["status"] != "ok") for each in checks)
    return [
        f"{each['status']} {each['check']}: {each['detail']} -> {each['remedy']}" for each in checks if each["remedy"]
    ]


def expect(lines, *fragments):
    """One line for each tuple of fragments, in order."""
    assert len(lines) == len(fragments), lines
    for line, wanted in zip(lines, fragments, strict=True):
        assert all(each in line for each in wanted), (line, wanted)


def test_a_sound_system_passes_and_only_questions_are_asked(system, admin, namespace, proxy):
    with TokenEndpoint() as tokens, Broker(admin, tokens=tokens) as broker, Provisioner(admin) as provisioner:
        kyma = {"brokerUrl": broker.url, "tokenUrl": tokens.url, "clientId": tokens.client_id}
        shoots = {"namespaces": [namespace], "maxAge": "1d", "kyma": kyma | {"provisionerUrl": provisioner.url}}
        system.policy(via=proxy, shoots=shoots)
        system.worker()
        watcher = system.watcher()
        watcher.wait_until(lambda: "every watch has started" in watcher.output())
        done = invoke(system, "doctor", "-o", "json", env={"DEADHEAD_KYMA_CLIENT_SECRET": tokens.secret})

        assert (done.status, problems(done)) == (0, [])
        checked = {each["check"] for each in done.json["checks"]}
        assert checked == {"redis", "workers", "watcher", "cluster default", "broker", "provisioner"}
        assert {each.path.rpartition("/")[2] for each in proxy.calls if each.method != "GET"} == {
            "selfsubjectaccessreviews"
        }
        assert {each.method for each in broker.calls} == {"GET"} and not provisioner.started

        provisioner.fail_next(Reply(502, {}))
        done = invoke(system, "doctor", "-o", "json", env={"DEADHEAD_KYMA_CLIENT_SECRET": "stale-secret"})
    expect(problems(done), ("failed broker", "401", "brokerUrl"), ("failed provisioner", "502"))
    assert done.status == 1 and "stale-secret" not in done.stdout + done.stderr


def test_each_fault_is_named_with_its_remedy(system, plane, namespace, proxy):
    redis = system.ledger.store.redis
    redis.config_set("appendonly", "no")
    redis.config_set("maxmemory-policy", "allkeys-lru")
    system.send("pods.collect")
    system.ledger.pauses.add("guest", "test", "paused for an incident")

    def hide_groups(request):
        if request.path.endswith(("/customresourcedefinitions", "/apiservices")):
            return Reply(200, {"kind": "PartialObjectMetadataList", "metadata": {}, "items": []})
        return Reply(200, {"kind": "APIGroupDiscoveryList", "items": []}) if request.path == "/apis" else None

    proxy.intercept = hide_groups
    clusters = {
        "guest": {"kubeconfig": str(plane.kubeconfig_for("guest"))},
        "bare": {"kubeconfig": str(proxy.kubeconfig)},
        "lost": {"kubeconfig": "nowhere.yaml"},
    }
    shoots = {"cluster": "bare", "namespaces": [namespace], "maxAge": "1d"}
    system.policy("dry-run", clusters=clusters, pods={"clusters": ["guest"]}, shoots=shoots)

    done = invoke(system, "doctor", "-o", "json")

    assert done.status == 1
    expect(
        problems(done),
        ("failed redis", "appendonly yes"),
        ("failed redis", "allkeys-lru", "noeviction"),
        ("failed workers", "none is alive; the backlog is 1", "celery -A workers worker"),
        ("warning watcher", "bare"),
        ("warning watcher", "guest"),
        ("warning brakes", "an incident", "deadhead resume --version"),
        ("failed cluster bare", "does not serve shoots.core.gardener.cloud", "CRD"),
        ("failed cluster guest", "needs to get, list, watch pods", "deadhead policy rbac --cluster guest"),
        ("warning cluster guest", "may later need to delete pods"),
        ("warning cluster guest", "pods with ephemeral volumes are blocked"),
        ("warning cluster guest", "forced deletions are blocked"),
        ("failed cluster lost", "nowhere.yaml"),
    )


def test_namespaces_cannot_expire_under_an_account_that_cannot_list_what_they_hold(system, plane, admin, namespace):
    verbs = ["get", "list", "watch", "create", "patch", "delete"]
    rules = [{"apiGroups": [""], "resources": ["namespaces", "events"], "verbs": verbs}]
    clusters = {"default": {"kubeconfig": str(plane.kubeconfig_for("guest"))}}

    def failures(**more):
        system.policy(clusters=clusters, ttl={"includeResources": ["namespaces"]}, **more)
        return [each for each in problems(invoke(system, "doctor", "-o", "json")) if each.startswith("failed cluster")]

    with guest_may(admin, namespace, rules):
        expect(failures(protect={"allowKinds": ["Namespace"]}), ("cannot list", "deletions by `ttl` are blocked"))
        assert not failures(protect={"allowKinds": ["Namespace"], "ignoreUnlistable": ["*"]})


def test_without_redis_the_clusters_are_still_checked_and_their_words_stay_text(system, redis_server, proxy):
    password = secrets.token_hex(8)
    proxy.intercept = lambda _: status_reply(503, "\x1b[2Jdown")
    system.policy(via=proxy, pods={})

    done = system.cli("doctor", env={"DEADHEAD_REDIS_URL": redis_server.url.replace("//", f"//nobody:{password}@")})

    expect(done.stdout.splitlines()[1:], ("failed", "Redis"), ("-> check",), ("failed", "\\x1b[2Jdown"), ("-> check",))
    assert done.status == 1 and password not in done.stdout + done.stderr


def test_workers_with_another_policy_are_named(ledger, redis_server, monkeypatch):
    monkeypatch.setenv("DEADHEAD_REDIS_URL", redis_server.url)
    policy = Policy(pods=Pods())

    def after_joining(name, digest, group=""):
        ledger.processes.report_in(Heartbeat(name=name, slots=16, policy=digest, mode="dry-run", group=group))
        return [
            f"{each.status}: {each.detail}" for each in examine_ledger(Snapshot.of(policy)) if each.check == "workers"
        ]

    expect(after_joining("temporary", "other", group="c1"), ("warning: none is alive",))
    expect(after_joining("old", "0ld"), ("warning", "differs from 0ld (dry-run) on old"))
    expect(after_joining("new", policy.digest), ("failed: their policies differ, so work waits", "on new", "on old"))
