"""`environment.apply` on a real API server: its order, its results, its retries and its limits."""

from deadhead.kube.objects import annotations
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.ledger.queue.job import State
from tests.environments import workload
from tests.proxy import status_reply


def test_objects_are_applied_in_order_each_with_its_result(system, admin, plane, env):
    system.serve(environments={})
    home = f"{env.namespace}-new"
    definition = env.definition("Widget")
    widget = env.custom("Widget", "w", namespace=home)
    settings = env("ConfigMap", "settings", namespace=home, data={"a": "1", "b": "2"})
    others = [env("Deployment", "web", namespace=home, spec=workload()), definition, settings, env("Namespace", home)]
    objects = [widget, *others]
    before = len(plane.writes())

    # The widget comes before its CRD in the list, and all come before their Namespace.
    assert set(env.told(env.apply(objects, dry_run=True, prune=True)).values()) == {"done: dry run: would create"}
    assert len(plane.writes()) == before
    assert list(env.told(env.apply(objects)).values()) == ["done: created"] * 5
    kinds = ["Namespace", "ConfigMap", "CustomResourceDefinition", "Deployment", "Widget"]
    assert [record.kind for record in system.audit()] == kinds
    [entry] = admin.get(settings)["metadata"]["managedFields"]
    assert (entry["manager"], entry["operation"]) == ("tanka", "Apply")

    # Four objects fail. The others are applied all the same, but the widget, now an orphan, is not pruned.
    del settings["data"]["b"]
    wrong = [
        env("ConfigMap", "typo", dat={}),
        env("ConfigMap", "homeless", namespace=f"{home}-absent"),
        env.custom("Gadget", "unknown"),
        env.custom("Widget", "too-new") | {"apiVersion": f"{definition['spec']['group']}/v2"},
    ]
    status = env.apply(others + wrong, prune=True)
    told = env.told(status)
    assert (told["settings"], told["web"], status.state) == ("done: configured", "done: unchanged", State.PARKED)
    assert "field not declared in schema" in told["typo"]
    assert "-absent does not exist" in told["homeless"]
    assert "Gadget is not served" in told["unknown"]
    assert "Widget is not served" in told["too-new"]
    assert told["request"] == "failed: 4 of 8 objects cannot be applied, so nothing is pruned"
    assert admin.get(widget)
    assert admin.get(settings)["data"] == {"a": "1"}

    assert env.outcomes(env.apply(others, prune=True))["w"] == "deleted"
    admin.delete(definition)


def test_what_kubectl_applied_is_taken_over_and_other_managers_need_force(system, admin, env):
    def state(suffix, **more):
        """Return four objects that each hold the key `kept`, and the keys in `more`."""
        return [
            env("ConfigMap", f"map-{suffix}", data={"kept": "1", **more}),
            env("Secret", f"secret-{suffix}", stringData={"kept": "1", **more}),
            env("Deployment", f"web-{suffix}", spec=workload(env=[{"name": name} for name in {"kept": 1, **more}])),
            env("Service", f"service-{suffix}", spec={"ports": [{"port": 80}], "selector": {"kept": "1", **more}}),
        ]

    env.kubectl_apply(state("client", kept="0", dropped="1"))
    env.kubectl_apply(state("server", kept="0", dropped="1"), "--server-side", "--field-manager=tanka")
    objects = state("client") + state("server")
    config_map, _, _, service, *_ = objects
    address = admin.get(service)["spec"]["clusterIP"]
    system.serve(environments={})

    assert set(env.told(env.apply(objects, dry_run=True)).values()) == {"done: dry run: would configure"}
    assert set(env.told(env.apply(objects)).values()) == {"done: configured"}

    for live in map(admin.get, objects):
        assert "dropped" not in str(live)
        assert LAST_APPLIED not in annotations(live)
    assert admin.get(service)["spec"]["clusterIP"] == address
    assert set(env.told(env.apply(objects, dry_run=True)).values()) == {"done: dry run: unchanged"}

    env.plant(env("ConfigMap", "map-client", data={"kept": "theirs"}), manager="operator")
    for dry_run in (True, False):
        told = env.told(env.apply(objects, dry_run=dry_run))["map-client"]
        assert told.startswith("failed")
        assert '"operator"' in told
        assert "data.kept" in told
        assert "--force" in told
    assert admin.get(config_map)["data"] == {"kept": "theirs"}
    assert env.apply(objects, force=True).state is State.FINISHED
    assert admin.get(config_map)["data"] == {"kept": "1"}


def test_a_passing_fault_is_retried_for_that_object_alone(system, env, proxy):
    faults = [status_reply(503)] * 2

    def fail_b_twice(request):
        applies_b = request.method == "PATCH" and request.path.endswith("/b")
        return faults.pop() if faults and applies_b else None

    proxy.intercept = fail_b_twice
    system.serve(environments={}, via=proxy, retries={"environment.apply": {"backoff": "50ms"}})

    assert env.told(env.apply(env.maps("a", "b", "c"))) == dict.fromkeys("abc", "done: created")
    assert [record.name for record in system.audit()] == ["a", "b", "c", "b", "b"]


def test_the_worker_trusts_neither_the_event_nor_the_manifests(system, plane, env):
    system.serve(environments={"namespaces": [env.namespace]})
    env.plant(*env.maps("orphan"))
    fine = env("ConfigMap", "fine")
    cases = {
        "is empty": [],
        "must be a list": {"a": fine},
        "not a Kubernetes manifest": [fine, "text"],
        "has no tanka.dev/environment label": [fine, env("ConfigMap", "x", label=None)],
        "belong to the environment other": [env("ConfigMap", "x", label="other")],
        "environments.namespaces": [fine, env("ConfigMap", "x", namespace="default")],
        "environments.clusterKinds": [fine, {"apiVersion": "v1", "kind": "List", "items": [env("ClusterRole", "x")]}],
    }
    for message, stored in cases.items():
        for action in ("environment.apply", "environment.prune"):
            params = {"manifests": system.ledger.manifests.put(stored), "everywhere": True}
            status = system.do(action, name=env.label, params=params)
            assert status.state is State.PARKED
            assert message in env.told(status)["request"]
    # No manifests are stored under this digest.
    expired = system.do("environment.prune", name=env.label, params={"manifests": "0" * 64})
    assert "send them again" in env.told(expired)["request"]
    assert plane.writes(env.namespace) == system.audit() == []


def test_an_object_waits_a_minute_for_its_crd_and_then_fails_alone(system, admin, env, proxy):
    definition = env.definition("Widget")
    served_at = f"{env.namespace}.example.com/v1"
    objects = [definition, env.custom("Widget", "w"), *env.maps("wanted")]
    [orphan] = env.plant(*env.maps("orphan"))
    proxy.intercept = lambda request: status_reply(404) if served_at in request.path else None
    system.serve(environments={}, via=proxy)
    event = env.send("apply", objects, prune=True)
    system.until(event, lambda status: status.state is State.WAITING)

    system.skip(61)
    status = system.settled(event)

    told = env.told(status)
    assert told["w"].startswith("failed")
    assert told["w"].endswith("is not served after 1m")
    assert (told["wanted"], status.state) == ("done: created", State.PARKED)
    assert admin.get(orphan)
    admin.delete(definition)
