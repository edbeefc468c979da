"""Missing evidence blocks a deletion. That shows, and it ends when the cause does."""

import threading
import time

import pytest

from deadhead.base.processes import free_port, wait_for
from deadhead.base.times import HOUR, MINUTE
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import CONFIG_MAP, CRD, SHOOT
from deadhead.ledger.queue.job import State
from deadhead.monitoring.metrics import exposition
from deadhead.safety.readings import MAX_AGE
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import CLOSE_CONNECTION, Reply
from deadhead.schema.policy import load_policy
from tests.chains.safety.objects import CONTAINERS, EXPIRED, by_name, is_list_of
from tests.environments import Env
from tests.harness import outcomes
from tests.monitoring import samples
from tests.proxy import status_reply


def fail_lists_of(plural, reply, namespace=""):
    """Return an intercept that gives this reply to each list of a resource, in one namespace or in any."""
    return lambda call: reply if is_list_of(call, plural) and f"/{namespace}" in call.path else None


@pytest.mark.parametrize(
    "reply", [status_reply(code) for code in (403, 404, 429, 500, 503)] + [CLOSE_CONNECTION], ids=repr
)
def test_a_list_that_fails_blocks_until_it_works(system, admin, namespace, make, ttl, proxy, later, reply):
    owning = make("owning", annotations=EXPIRED)
    plain = make("plain", annotations=EXPIRED)
    make("kept-dependent", owning, kind="ServiceAccount", annotations={KEEP: "true"})
    elsewhere = admin.namespace(f"{namespace}-b")
    make("control", namespace=elsewhere, annotations=EXPIRED)
    proxy.intercept = fail_lists_of("serviceaccounts", reply, f"{namespace}/")
    system.serve(ttl=ttl | {"includeNamespaces": [namespace, elsewhere]}, via=proxy)

    status = system.do("object.expire")

    assert outcomes(status) == {"owning": "blocked", "plain": "blocked", "control": "deleted"}
    assert f"cannot list serviceaccounts in {namespace}" in by_name(status)["owning"].reason

    proxy.intercept = lambda _: None
    later(MINUTE)
    assert admin.get(owning)
    assert not admin.get(plain)
    [kept] = system.ledger.objects.listed({})
    assert not kept.plan.cause
    assert "it owns ServiceAccount" in kept.reason


def test_a_conversion_webhook_that_is_down_blocks_and_names_its_kind(system, admin, namespace, make, ttl, define):
    widget = define("Widget")
    owning = make("owning", annotations=EXPIRED)
    dependent = make("kept", owning, kind=widget.kind, api_version=widget.api_version, annotations={KEEP: "true"})
    # The kind gets a second version, whose conversion webhook is at a loopback port where nothing listens.
    definition = admin.cluster.get(CRD, None, str(widget))
    [stored] = definition["spec"]["versions"]
    webhook = {"clientConfig": {"url": f"https://127.0.0.1:{free_port()}/"}, "conversionReviewVersions": ["v1"]}
    conversion = {"strategy": "Webhook", "webhook": webhook}
    admin.patch(
        definition,
        {"spec": {"versions": [stored, stored | {"name": "v2", "storage": False}], "conversion": conversion}},
    )
    wait_for(lambda: f"{widget.group}/v2" in admin.cluster.discovery(fresh=True).api_versions, "the new version")
    system.serve(ttl=ttl)

    try:
        [result] = system.do("object.expire", namespace=namespace).results
    finally:  # While the kind cannot be listed, it would block the deletions of later tests.
        admin.patch(definition, {"spec": {"versions": [stored], "conversion": {"strategy": "None", "webhook": None}}})

    assert result.outcome == "blocked"
    assert str(widget) in result.reason
    assert admin.get(owning)
    assert admin.get(dependent)


def test_a_metrics_api_that_is_down_blocks_nothing_and_any_other_does(system, admin, namespace, make, ttl):
    system.serve(ttl=ttl)

    def expire(name):
        make(name, annotations=EXPIRED)
        return by_name(system.do("object.expire", namespace=namespace, name=name, params={"kind": "cm"}))[name]

    with admin.api_that_is_down("metrics.k8s.io"), admin.api_that_is_down("external.metrics.k8s.io"):
        assert expire("a").outcome == "deleted"
    with admin.api_that_is_down("stores.example.com"):
        blocked = expire("b")
        assert blocked.outcome == "blocked"
        assert "stores.example.com" in blocked.remedy

        system.serve(ttl=ttl, protect={"ignoreUnlistable": ["*.stores.example.com"]})
        wait_for(lambda: not admin.names(CONFIG_MAP, namespace), "the policy's exception to let it go")


@pytest.mark.parametrize("ignored", ["secrets", "Secret", "*"])
def test_an_ignored_kind_may_go_unseen_and_the_audit_says_so(system, namespace, make, ttl, proxy, ignored):
    make("free", annotations=EXPIRED)
    make("kept-dependent", make("owning", annotations=EXPIRED), annotations={KEEP: "true"})
    proxy.intercept = fail_lists_of("secrets", status_reply(403))
    system.serve(ttl=ttl, via=proxy, protect={"ignoreUnlistable": [ignored]})

    assert outcomes(system.do("object.expire", namespace=namespace)) == {"free": "deleted", "owning": "kept"}
    [deletion] = [record for record in system.audit() if record.verb == "delete"]
    assert deletion.evidence.endswith("cannot look for dependents among secrets")


@pytest.mark.parametrize(
    ("plural", "code", "outcome"), [("pods", 403, "deleted"), ("pods", 500, "blocked"), ("secrets", 403, "blocked")]
)
def test_a_shoot_is_excused_only_what_gardener_forbids_to_project_members(
    system, admin, namespace, proxy, stale_shoots, plural, code, outcome
):
    plant_shoot(admin, namespace, "dev")
    proxy.intercept = fail_lists_of(plural, status_reply(code))
    system.serve(shoots=stale_shoots, via=proxy)

    assert outcomes(system.do("shoot.retire")) == {"dev": outcome}
    assert bool(admin.names(SHOOT, namespace)) == (outcome == "blocked")


def test_what_is_blocked_shows_everywhere_is_announced_once_and_goes_with_its_cause(
    system, admin, namespace, make, ttl, proxy, hooks, later, planned
):
    in_parallel(lambda number: make(f"c{number}", annotations=EXPIRED), range(1000))
    proxy.intercept = fail_lists_of("secrets", status_reply(403))
    system.serve(ttl=ttl, via=proxy, notify={"routes": [hooks.route("ops")]}, budget={"objects": 1000})
    remedy = "grant `list` on secrets"

    def blocked_metric():
        all_samples = samples(exposition(system.ledger, load_policy()).decode())
        return {name: value for name, value in all_samples.items() if name.startswith("blocked_objects")}

    status = system.do("object.expire", namespace=namespace)

    # The cause and the remedy show in `explain`, `plan`, `report` and the metrics.
    assert status.state is State.HELD
    assert list(outcomes(status).values()) == ["blocked"] * 1000
    [explained] = system.cli("explain", "cm/c7", "-n", namespace, "-o", "json").json["results"]
    for result in (planned()["c7"], explained):
        assert (result["outcome"], result["cause"]) == ("blocked", "forbidden:secrets")
        assert remedy in result["remedy"]
        assert remedy in result["reason"]
    plan = system.cli("plan")
    assert plan.status == 3
    assert remedy in plan.stdout
    report = system.cli("report", "-o", "json").json
    assert len(report["blocked"]) == 1000
    assert remedy in report["blocked"][0]["reason"]
    [(labels, count)] = blocked_metric().items()
    assert count == 1000
    assert "forbidden:secrets" in labels
    assert remedy in labels

    # There is one notice, however many objects, looks and sweeps there are.
    for _ in range(3):
        later(HOUR / 4)
    system.do("object.expire", namespace=namespace)
    system.rest()
    [notice] = hooks.awaited("ops", "blocked")
    assert remedy in notice["reason"]
    assert len(hooks.messages("ops")) == 1

    proxy.intercept = lambda _: None
    later(11 * MINUTE)  # Ten minutes are the longest wait between two looks.
    assert not admin.names(CONFIG_MAP, namespace)
    assert not blocked_metric()


def test_a_blocked_object_is_looked_at_less_often_as_its_cause_lasts(system, namespace, make, ttl, proxy):
    make("a", annotations=EXPIRED)
    proxy.intercept = fail_lists_of("secrets", status_reply(403))
    system.serve(ttl=ttl, via=proxy)
    system.do("object.expire", namespace=namespace)
    waits = []

    for seconds in (0, MINUTE, 10 * MINUTE, 50 * MINUTE):
        system.skip(seconds)
        system.rest()
        [job] = system.ledger.jobs.in_states(State.HELD)
        waits.append(job.due - time.time())

    first, second, third, fourth = waits
    assert first <= 15 < second < 3 * MINUTE < third < 9 * MINUTE < fourth <= 10 * MINUTE


@pytest.mark.parametrize("details", [{"name": "prod", "kind": "clusters"}, {"name": "a", "kind": "clusters"}])
def test_a_404_about_another_object_does_not_prove_this_one_gone(system, admin, namespace, make, ttl, proxy, details):
    obj = make("a", annotations=EXPIRED)
    control = make("control", annotations=EXPIRED)
    not_found = Reply(404, {"kind": "Status", "code": 404, "reason": "NotFound", "details": details})
    proxy.intercept = lambda call: not_found if call.path.endswith("/configmaps/a") else None
    system.serve(ttl=ttl, via=proxy, retries={"expire.delete": {"attempts": 2, "backoff": "100ms"}})

    assert outcomes(system.do("object.expire", namespace=namespace)) == {"a": "failed", "control": "deleted"}
    assert admin.get(obj)
    assert not admin.get(control)


def test_evidence_is_at_most_ten_seconds_old_when_the_deletion_is_sent(system, admin, namespace, make, proxy):
    # An object counts as used if another one mentions its name, so these names are unique.
    names = [f"c{number:03}x-{namespace}" for number in range(150)]
    objects = in_parallel(make, names)
    rule = {"name": "r", "kinds": ["cm"], "namespaces": [namespace], "unused": True, "after": "0s"}
    cluster = {"kubeconfig": str(proxy.kubeconfig), "requestsPerSecond": 20}
    first_deletion = threading.Lock()
    evidence_is_old = threading.Event()

    def rescue_two_in_mid_batch(call):
        """At the first deletion, give the last two objects a reason to stay. Then stall until the evidence is old."""
        if call.method != "DELETE":
            return
        if first_deletion.acquire(blocking=False):
            volumes = [{"name": "v", "configMap": {"name": names[-1]}}]
            make("user", kind="Pod", spec={"containers": CONTAINERS, "volumes": volumes})
            make("kept-dependent", objects[-2], kind="ServiceAccount", annotations={KEEP: "true"})
            threading.Timer(MAX_AGE, evidence_is_old.set).start()  # Evidence ages in real time.
        evidence_is_old.wait()

    proxy.intercept = rescue_two_in_mid_batch
    system.serve(rules=[rule], clusters={"default": cluster})

    system.settled(system.send("object.expire", namespace=namespace, params={"kind": "cm"}), timeout=180)

    assert admin.names(CONFIG_MAP, namespace) == names[-2:]


def test_a_prune_whose_manifests_were_cut_off_is_refused_as_a_mass_deletion(system, admin, namespace):
    env = Env(system, admin, namespace)
    everything = env.maps(*"abcdef")
    env.plant(*everything)
    system.serve(environments={})

    refused = env.prune(everything[:1])

    assert "which is over half" in str(env.told(refused))
    assert len(admin.names(CONFIG_MAP, namespace)) == 6
    assert env.outcomes(env.prune(everything[:3])) == dict.fromkeys("def", "deleted")


@pytest.mark.parametrize(
    ("ignored", "outcome_and_cause"), [([], ("blocked", "slow-evidence")), (["pods"], ("deleted", None))]
)
def test_a_list_that_is_too_slow_blocks_unless_its_kind_is_ignored(
    system, namespace, make, ttl, proxy, ignored, outcome_and_cause
):
    for number in range(30):
        make(f"c{number}", annotations=EXPIRED)

    def delay(call):
        if is_list_of(call, "pods"):
            time.sleep(MAX_AGE)  # This is the fault: the list is too old to use by the time that it arrives.
        elif call.method == "DELETE":
            time.sleep(0.5)  # So the batch outlasts its first evidence.

    proxy.intercept = delay
    system.serve(ttl=ttl, via=proxy, protect={"ignoreUnlistable": ignored})

    results = system.do("object.expire", namespace=namespace).results

    assert [(result.outcome, result.cause) for result in results] == [outcome_and_cause] * 30
