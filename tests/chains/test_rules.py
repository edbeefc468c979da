"""Rules on a real API server: their clocks, warnings and limits."""

import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, MINUTE, format_time, parse_time
from deadhead.features.shoots.stages import WARNED_AT
from deadhead.kube.mark_keys import HIBERNATED_AT, KEEP
from deadhead.kube.objects import EVENT, annotations
from deadhead.ledger.queue.job import State
from deadhead.ledger.queue.jobs import Jobs
from deadhead.monitoring.metrics import exposition
from deadhead.operations import holds
from deadhead.sandbox.garden import plant_shoot
from deadhead.schema.policy import load_policy
from tests.harness import outcomes
from tests.proxy import status_reply

IDLE = "object.data.state == 'idle'"


def due(status):
    """Return the time at which the one object of a sweep is to go."""
    [result] = status.results
    return parse_time(result.due)


def freeze(hours):
    """Make a schedule that is closed now, and opens in so many hours."""
    return {"freezes": [{"from": "2020-01-01", "until": format_time(time.time() + hours * HOUR), "reason": "audit"}]}


def test_a_first_match_survives_restarts_and_starts_again_with_a_new_condition(
    system, admin, namespace, rule, plant, sweep, later
):
    # The clock starts when the object is first seen to match, and not at its creation.
    obj = plant(state="busy")
    system.serve(rules=[rule(when=IDLE, after="2h")])
    assert not sweep().results
    later(DAY)
    admin.patch(obj, {"data": {"state": "idle"}})
    first = due(sweep())
    assert abs(first - time.time() - 2 * HOUR) < 60
    later(HOUR)

    # A new worker, a new name and a longer `after` all keep the clock.
    system.serve(rules=[rule(when=IDLE, after="3h", name="renamed")])
    assert due(sweep()) == first + HOUR
    for command in (["plan"], ["explain", "cm/a", "-n", namespace]):
        assert parse_time(system.cli(*command, "-o", "json").json["results"][0]["due"]) == first + HOUR

    # Another condition starts the clock again, even if the edit is then taken back.
    system.serve(rules=[rule(when=f"{IDLE} && true", after="3h")])
    system.serve(rules=[rule(when=IDLE, after="3h")])
    assert due(sweep()) >= first + 2 * HOUR

    later(2.9 * HOUR)
    assert admin.get(obj)
    later(0.2 * HOUR)
    assert not admin.get(obj)
    assert system.ledger.backups.get(obj["metadata"]["uid"])


def test_the_watcher_restarts_a_clock_whose_match_ends_while_no_worker_looks(system, admin, rule, plant, later):
    system.serve(rules=[rule(when=IDLE, after="2h")])
    watcher = system.watcher().watcher
    wait_for(lambda: not watcher.readiness(), "the watches")
    obj = plant()
    control = plant("control")
    wait_for(lambda: len(system.clocks()) == 2, "both clocks")
    later(1.5 * HOUR)
    system.stop_workers()

    for state in ("busy", "idle"):
        admin.patch(obj, {"data": {"state": state}})
    wait_for(system.events, "its event")
    system.worker()
    later(HOUR)

    assert admin.get(obj)
    assert not admin.get(control)


def test_a_rule_that_reads_the_time_is_looked_at_again_until_it_matches(system, admin, rule, plant):
    soon = f"object.metadata.name == 'timed' && now > timestamp('{format_time(time.time() + 5)}')"
    system.serve(rules=[rule(namespaceSelector="tier=dev"), rule(name="t", when=soon, recheck="1s")])
    timed = plant("timed")
    other = plant("other")

    system.watcher()

    wait_for(lambda: not admin.get(timed), "the time to come")
    assert admin.get(other)


def test_a_change_to_a_namespaces_labels_is_followed(system, admin, namespace, rule, plant):
    system.serve(rules=[rule(namespaceSelector="tier=dev")])
    obj = plant()
    watcher = system.watcher().watcher
    wait_for(lambda: not watcher.readiness(), "every watch")
    system.rest()
    assert admin.get(obj)

    namespace_object = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    admin.patch(namespace_object, {"metadata": {"labels": {"tier": "dev"}}})

    wait_for(lambda: not admin.get(obj), "the label to count")


def test_only_a_living_controller_keeps_its_objects(system, namespace, rule, plant, sweep):
    boss = plant("boss", state="busy")["metadata"]
    for name, uid in (("owned", boss["uid"]), ("orphan", "of-an-earlier-boss")):
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "boss", "uid": uid, "controller": True}
        plant(name, ownerReferences=[reference])
    system.serve(rules=[rule(when=IDLE)])

    assert outcomes(sweep()) == {"orphan": "deleted"}
    assert "left to its controller, ConfigMap boss" in system.cli("explain", "cm/owned", "-n", namespace).stdout
    system.serve(rules=[rule(when=IDLE, owned=True)])
    assert outcomes(sweep()) == {"owned": "deleted"}


def test_a_reference_with_the_uid_of_another_object_says_nothing_about_that_one(system, rule, plant, sweep):
    uid = plant("boss", state="busy")["metadata"]["uid"]
    for name, controller in (("a-stray", "absent"), ("owned", "boss")):
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": controller, "uid": uid, "controller": True}
        plant(name, ownerReferences=[reference])
    system.serve(rules=[rule(when=IDLE)])

    assert outcomes(sweep()) == {"a-stray": "deleted"}


def test_a_controller_whose_kind_is_not_served_is_not_taken_for_gone(system, rule, plant, sweep):
    reference = {"apiVersion": "late.example/v1", "kind": "Boss", "name": "b", "uid": "1", "controller": True}
    plant("owned", ownerReferences=[reference])
    plant("free")
    system.serve(rules=[rule(when=IDLE)])

    assert outcomes(sweep()) == {"free": "deleted"}


def test_a_rule_deletes_a_cluster_scoped_kind_and_reports_its_other_kind_that_is_not_served(system, admin, namespace):
    role = admin.create(
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": namespace, "labels": {"of": namespace}},
        }
    )
    kinds = ["clusterroles.v1.rbac.authorization.k8s.io", "Jbo"]
    system.serve(rules=[{"name": "r", "kinds": kinds, "selector": f"of={namespace}", "after": "0s"}])

    command = system.cli("run", "-o", "json")

    assert command.outcomes == {namespace: "deleted"}
    assert not admin.get(role)
    assert command.json["errors"] == ["rule r on cluster default: no kind Jbo is served (did you mean Job?)"]
    assert system.cli("doctor").status == 1


@pytest.mark.parametrize("by", ["rule", "ttl"])
@pytest.mark.parametrize("missed_by", ["a pause", "a dry run", "protection"])
def test_nothing_goes_until_its_warning_has_stood(system, admin, namespace, rule, plant, sweep, later, by, missed_by):
    ttl = {"includeResources": ["configmaps"], "includeNamespaces": [namespace], "warnFor": "4h"}
    sections = {"ttl": ttl} if by == "ttl" else {"rules": [rule(after="1h", warnFor="4h")]}
    obj = plant(annotations={"janitor/ttl": "1h"})

    # The object is a day past its time, and has had no warning that still counts.
    system.serve("dry-run" if missed_by == "a dry run" else "enforce", **sections)
    if missed_by == "a pause":
        system.cli("pause")
    sweep()
    if missed_by == "protection":
        admin.annotate(obj, {KEEP: "true"})
    later(DAY)

    # What was in the way ends, and nearly all of `warnFor` passes.
    system.serve(**sections)
    admin.annotate(obj, {KEEP: None})
    system.cli("resume")
    sweep()
    later(3.9 * HOUR)

    promised = parse_time(annotations(admin.get(obj))["deadhead.io/warned-for"])
    assert 0 < promised - time.time() < 0.2 * HOUR
    messages = [event["message"] for event in admin.cluster.list(EVENT, namespace)]
    assert any(f"to be deleted at {format_time(promised)}" in message for message in messages)
    later(0.2 * HOUR)
    assert not admin.get(obj)


def test_a_freeze_holds_the_deletion_but_not_the_warning_and_opens_by_itself(system, admin, rule, plant, sweep, later):
    obj = plant()
    schedule = freeze(hours=5)
    system.serve(rules=[rule(warnFor="1h")], schedule=schedule)
    sweep()
    later(2 * HOUR)

    [held] = sweep().results
    assert (held.outcome, held.due) == ("held", schedule["freezes"][0]["until"])
    assert "a freeze (audit)" in held.reason
    assert [record.verb for record in system.audit()] == ["warn"]
    assert system.cli("plan").status == system.cli("run", "--dry-run").status == 3
    later(3.1 * HOUR)
    assert not admin.get(obj)
    assert not list(system.ledger.jobs.in_states(State.HELD))


def test_one_rules_limits_hold_no_other(system, admin, namespace, rule, plant, sweep):
    limits = {
        "budgeted": {"budget": 1},
        "approved": {"approval": True},
        "trial": {"mode": "dry-run"},
        "frozen": {"schedule": freeze(hours=5)},
        "free": {},
    }
    # Each rule has two objects, which are named after it.
    objects = {}
    for name in limits:
        for number in (1, 2):
            objects[f"{name}-{number}"] = plant(f"{name}-{number}", labels={"by": name})
    system.serve(rules=[rule(name=name, selector=f"by={name}", **keys) for name, keys in limits.items()])

    def left():
        """Name the rule of each object that is still there."""
        system.rest()
        return sorted(obj["metadata"]["labels"]["by"] for obj in objects.values() if admin.get(obj))

    # Only the rule without limits deletes both of its objects, however often they are swept.
    for _ in range(2):
        assert outcomes(sweep())["trial-1"] == "would-delete"
    assert left() == ["approved", "approved", "budgeted", "frozen", "frozen", "trial", "trial"]

    # An approval and a resume each release one object.
    assert system.cli("approve", "cm/approved-1", "-n", namespace).status == 0
    assert system.cli("approve", "cm/frozen-1", "-n", namespace).status == 2
    assert system.cli("resume", "--budget", "budgeted").status == 0
    # A job that is held just after a release looks again a second later.
    wait_for(lambda: left() == ["approved", "frozen", "frozen", "trial", "trial"], "the two that were released")
    assert admin.get(objects["approved-2"])

    # What the rule in dry run would have deleted is recorded and counted once, apart from real deletions.
    recorded = system.cli("audit", "--dry-run", "-o", "json").json["records"]
    assert sorted((row["name"], row["rule"]) for row in recorded) == [("trial-1", "trial"), ("trial-2", "trial")]
    assert system.cli("audit", "--verb", "would-delete", "--rule", "trial", "-o", "json").json["records"] == recorded
    assert not system.cli("audit", "--dry-run", "--rule", "free", "-o", "json").json["records"]
    metrics = exposition(system.ledger, load_policy()).decode()
    for name, outcome in (("trial", "would-delete"), ("free", "deleted")):
        assert f'deadhead_rule_results_total{{cluster="default",outcome="{outcome}",rule="{name}"}} 2' in metrics


def test_a_resume_is_not_missed_by_a_job_that_also_waits_for_a_schedule(system, admin, rule, plant, sweep, monkeypatch):
    end_step = Jobs.end_step

    def resume_first(jobs, ran, findings, transition):
        """Resume after the step has tripped the breaker, and before its job is stored as held."""
        if system.ledger.limits.breakers():
            holds.resume(system.ledger, "a test", holds.ResumeOptions(budget="budgeted"))
        return end_step(jobs, ran, findings, transition)

    monkeypatch.setattr(Jobs, "end_step", resume_first)
    budgeted = [plant(name, labels={"by": "b"}) for name in ("b1", "b2")]
    frozen = plant("f", labels={"by": "f"})
    system.serve(
        rules=[
            rule(name="budgeted", selector="by=b", budget=1),
            rule(name="frozen", selector="by=f", schedule=freeze(hours=5)),
        ]
    )
    sweep()
    wait_for(lambda: not any(map(admin.get, budgeted)), "both to be deleted")
    assert admin.get(frozen)


@pytest.mark.parametrize(("allowed", "outcome"), [(True, "deleted"), (False, "failed")])
def test_a_sender_may_skip_the_wait_only_where_the_rule_allows(system, namespace, rule, plant, allowed, outcome):
    system.serve(rules=[rule(after="3d", warnFor="1d", allowEarly=allowed)])
    fields = {"namespace": namespace, "name": "a", "params": {"kind": "ConfigMap", "now": True}}
    uid = plant()["metadata"]["uid"]

    assert outcomes(system.do("object.expire", uid="another", **fields)) == {"a": "replaced"}
    assert outcomes(system.do("object.expire", uid=uid, **fields)) == {"a": outcome}


def test_a_pause_can_end_by_itself_and_never_shortens_another(system, admin, rule, plant, sweep, later):
    obj = plant()
    system.serve(rules=[rule()])
    system.cli("pause", "--cluster", "default", "--for", "2h", "--reason", "deploy")
    system.cli("pause", "--for", "1m")
    system.cli("pause", "--reason", "incident")
    assert system.cli("pause", "--until", "2020-01-01").status == 2
    later(2 * MINUTE)
    assert outcomes(sweep()) == {"a": "held"}

    output = system.cli("resume", "--only-global").stdout
    assert "Lifted the pause of every cluster" in output
    assert "incident" in output

    # The cluster's own pause is left, and ends by itself after its two hours.
    later(HOUR)
    assert admin.get(obj)
    assert list(system.ledger.pauses.reasons()) == ["default"]
    later(1.1 * HOUR)
    assert not admin.get(obj)
    assert not system.ledger.pauses.reasons()


def test_a_shoot_rules_stages_hold_and_a_schedule_holds_its_hibernation(system, admin, namespace, later):
    staged, direct = (plant_shoot(admin, namespace, name, labels={"kind": name}) for name in ("staged", "direct"))
    ci = {"name": "ci", "selector": "kind=staged", "warnFor": "1h", "hibernateFor": "1d", "schedule": freeze(hours=5)}
    system.serve(shoots={"namespaces": [namespace], "maxAge": "1ms", "rules": [ci]})

    assert outcomes(system.do("shoot.retire")) == {"staged": "kept", "direct": "deleted"}
    assert not admin.get(direct)
    later(2 * HOUR)
    assert annotations(admin.get(staged)).keys() & {WARNED_AT, HIBERNATED_AT} == {WARNED_AT}
    later(4 * HOUR)
    assert HIBERNATED_AT in annotations(admin.get(staged))
    later(1.1 * DAY)
    assert not admin.get(staged)
    assert system.audit()[-1].rule == "ci"


def test_a_shoot_that_comes_under_a_rule_with_stages_half_way_gets_them(system, admin, namespace):
    shoot = plant_shoot(admin, namespace, "a")
    rules = [{"name": "careful", "selector": "careful", "warnFor": "1d"}]
    worker = system.serve(shoots={"namespaces": [namespace], "maxAge": "1ms", "rules": rules})

    def label_it_before_the_confirmation(step):
        if step == "shoot.confirm":
            admin.patch(shoot, {"metadata": {"labels": {"careful": ""}}})

    worker.before_step = label_it_before_the_confirmation

    system.do("shoot.retire")

    wait_for(lambda: WARNED_AT in annotations(admin.get(shoot)), "its warning")


def test_a_controller_whose_add_on_is_down_holds_up_only_its_own_objects(
    system, namespace, rule, plant, sweep, proxy, define
):
    boss = define("Boss")
    reference = {"apiVersion": boss.api_version, "kind": "Boss", "name": "b", "uid": "1", "controller": True}
    plant("owned", ownerReferences=[reference])
    plant("free")
    proxy.intercept = lambda request: status_reply(503) if request.path.endswith("/bosss") else None
    system.serve(rules=[rule()], protect={"ignoreUnlistable": [str(boss)]}, via=proxy)

    status = sweep()

    assert outcomes(status) == {"owned": "blocked", "free": "deleted"}
    assert "Boss b, cannot be read" in str(status.results)
