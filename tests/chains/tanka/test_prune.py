"""`environment.prune` on a real API server deletes the orphans, and keeps whatever is in doubt."""

import secrets

import pytest

from deadhead.base.processes import wait_for
from deadhead.features.tanka.search import trace_owning_objects
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import CONFIG_MAP, EVENT, Resource
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.ledger.queue.job import State
from tests.backups import saved_object
from tests.environments import Env, manifest, workload
from tests.holds import clear_breakers, lift_pauses
from tests.proxy import status_reply

# Without this, the policy protects these kinds before the prune's own rules come into it.
ALL_KINDS = {"allowKinds": ["Namespace", "CustomResourceDefinition", "PersistentVolume"]}


def owned_by(obj, **more):
    """Return the `ownerReferences` of a dependent of `obj`."""
    metadata = obj["metadata"]
    return [{"apiVersion": "v1", "kind": obj["kind"], "name": metadata["name"], "uid": metadata["uid"], **more}]


def test_orphans_go_in_reverse_order_and_everything_else_stays(system, admin, env):
    team_b = admin.namespace(f"{env.namespace}-b")
    billing = f"{env.namespace}-billing"
    volume = f"{env.namespace}-pv"
    desired = [env("StatefulSet", "live-store", spec=workload()), *env.maps("wanted", "dependant")]
    # Objects are applied in both of Tanka's ways, and in one way that is not Tanka's.
    env.kubectl_apply([desired[0], env("StatefulSet", "old-store", spec=workload()), *env.maps("client-side")])
    env.kubectl_apply([env("Deployment", "server-side", spec=workload())], "--server-side", "--field-manager=tanka")
    env.kubectl_apply(env.maps("not-tankas"), "--server-side")
    parent, owner, pod = env.plant(*env.maps("wanted", "owner"), env("Pod", "pod", spec=workload()["template"]["spec"]))
    # These have a reason to stay.
    inherited = {"annotations": {LAST_APPLIED: "{}"}, "ownerReferences": owned_by(parent, controller=True)}
    admin.create(env("Service", "child", metadata=inherited, spec={"ports": [{"port": 80}]}))
    storage = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}}
    env.plant(
        env("ConfigMap", "dependant", metadata={"ownerReferences": owned_by(owner)}),
        env("ConfigMap", "marked", metadata={"annotations": {KEEP: "true"}}),
        env("ConfigMap", "another-environment", label="other"),
        env("ConfigMap", "b", namespace=team_b),
        env("Namespace", billing, namespace=None),
        env("PersistentVolume", volume, namespace=None, spec=storage),
    )
    # Two API groups serve Events. The desired one is listed under the other group too, and is no orphan there.
    events = [env("Event", name, involvedObject={"namespace": env.namespace}) for name in ("note", "old-note")]
    env.plant(*events)
    desired.append(events[0] | {"apiVersion": "events.k8s.io/v1"})
    system.serve(environments={}, protect=ALL_KINDS)

    plan = env.prune(desired, dry_run=True)
    status = env.prune(desired)

    deleted = ["old-note", "old-store", "server-side", "pod", "client-side"]
    kept = dict.fromkeys(["child", "owner", "marked", "b", billing, volume], "kept")
    assert env.outcomes(plan) == kept | dict.fromkeys(deleted, "would-delete")
    assert (env.outcomes(status), status.errors) == (kept | dict.fromkeys(deleted, "deleted"), [])
    assert [record.name for record in system.audit()] == deleted
    assert saved_object(system.ledger, pod["metadata"]["uid"])["spec"] == pod["spec"]
    told = env.told(status)
    assert "controlled by ConfigMap wanted" in told["child"]
    assert "/dependant, which is desired" in told["owner"]
    assert "outside the scope" in told["b"]
    assert "cluster-scoped" in told[billing]
    assert (admin.names(EVENT, env.namespace), admin.names(CONFIG_MAP, team_b)) == (["note"], ["b"])


def test_a_reference_with_the_uid_of_another_object_hides_none_of_that_ones_owners(plane, admin, env):
    [top] = env.plant(*env.maps("top"))
    between = admin.create(env("Secret", "between", label=None, metadata={"ownerReferences": owned_by(top)}))
    [reference] = owned_by(between)
    wanted = env("ConfigMap", "wanted", metadata={"ownerReferences": [reference | {"name": "absent"}, reference]})

    assert top["metadata"]["uid"] in trace_owning_objects(admin.cluster, [wanted])


def test_an_orphan_stays_if_something_desired_or_protected_would_go_with_it(system, admin, env, proxy):
    # `top` owns the desired object through `between`, and `keeper` owns a protected one.
    top, keeper, _ = env.plant(*env.maps("top", "keeper", "free"))
    between = admin.create(env("Secret", "between", label=None, metadata={"ownerReferences": owned_by(top)}))
    marks = {"ownerReferences": [owned_by(keeper)[0] | {"controller": True}], "annotations": {KEEP: "true"}}
    wanted, _ = env.plant(
        env("ConfigMap", "wanted", metadata={"ownerReferences": owned_by(between)}),
        env("ConfigMap", "marked", metadata=marks),
    )
    retired = {"apiVersion": "example.com/v1", "kind": "Retired", "name": "a", "uid": "a"}
    admin.patch(top, {"metadata": {"ownerReferences": [*owned_by(wanted), retired]}})  # A cycle, and a dead end.
    system.serve(environments={}, via=proxy)

    proxy.intercept = lambda request: status_reply(403) if "between" in request.target else None
    blind = env.told(env.prune(env.maps("wanted")))
    assert "cannot look up Secret between, which owns" in blind["request"]
    assert system.audit() == []

    proxy.intercept = lambda _: None
    status = env.prune(env.maps("wanted"))

    assert env.outcomes(status) == {"free": "deleted"} | dict.fromkeys(["top", "keeper", "marked"], "kept")
    told = env.told(status)
    assert "/wanted, which is desired" in told["top"]
    assert "/marked, which is protected" in told["keeper"]


@pytest.mark.parametrize("listable", [True, False])
def test_an_orphan_that_becomes_an_owner_while_the_prune_is_held_stays(system, admin, env, proxy, listable):
    wanted, orphan = env.plant(env("ConfigMap", "wanted"), env("Secret", "orphan"))
    system.serve(environments={}, via=proxy)
    system.ledger.pauses.add(None, "test", "paused")
    event = env.send("prune", env.maps("wanted"))
    assert env.outcomes(system.settled(event)) == {"orphan": "held"}

    admin.patch(wanted, {"metadata": {"ownerReferences": owned_by(orphan)}})
    if not listable:
        proxy.intercept = lambda request: status_reply(403) if request.path.endswith("/secrets") else None
    lift_pauses(system.ledger)
    system.ledger.controls.wake([State.HELD])

    told = env.told(system.until(event, lambda status: status.state.ended))
    assert "/wanted, which is desired" in told["orphan"]
    assert system.audit() == []


def test_a_namespace_or_crd_goes_only_with_nothing_of_worth_inside(system, managed_plane):
    admin = managed_plane.admin
    env = Env(system, admin, admin.namespace(f"test-{secrets.token_hex(4)}"))
    # All three Namespaces and all three CRDs are orphans. `shared` and Shared hold somebody else's object.
    pruned = f"{env.namespace}-pruned"
    shared = f"{env.namespace}-shared"
    definitions = {kind: env.definition(kind) for kind in ("Wanted", "Shared", "Unused")}
    env.plant(*(env("Namespace", name, namespace=None) for name in (env.namespace, pruned, shared)))
    for definition in definitions.values():
        del definition["metadata"]["namespace"]
        admin.install(env.plant(definition)[0] | {"metadata": definition["metadata"]})
    service = {"ports": [{"port": 80}], "selector": {"app": "a"}}
    env.plant(
        env("Deployment", "web", namespace=pruned, spec=workload()),
        env("Service", "front", namespace=pruned, spec=service),
        env.custom("Unused", "old"),
        env.custom("Shared", "theirs", label=None),
        env("ConfigMap", "theirs", namespace=shared, label=None),
    )
    wait_for(lambda: admin.names(Resource("v1", "Pod", "pods"), pruned), "the Deployment's pod")
    desired = [env.custom("Wanted", "not-yet-applied")]
    names = {kind: definition["metadata"]["name"] for kind, definition in definitions.items()}
    system.serve(environments={}, via=managed_plane)
    assert "protect.allowKinds" in env.told(env.prune(desired, everywhere=True, dry_run=True))[pruned]
    system.serve(environments={}, via=managed_plane, protect=ALL_KINDS)

    status = env.prune(desired, everywhere=True, allowMassDelete=True)

    assert env.outcomes(status) == {
        **dict.fromkeys(["web", "front", "old", pruned, names["Unused"]], "deleted"),
        **dict.fromkeys([env.namespace, shared, names["Wanted"], names["Shared"]], "kept"),
    }
    told = env.told(status)
    assert all("not-yet-applied, which is desired" in told[name] for name in (env.namespace, names["Wanted"]))
    assert all("theirs, which is not being pruned" in told[name] for name in (shared, names["Shared"]))
    for kind in ("Wanted", "Shared"):
        admin.delete(definitions[kind])


def test_what_changes_after_the_search_is_judged_again(system, admin, env, proxy):
    doomed_home = f"{env.namespace}-home"
    [_, replaced, moved, _] = env.plant(*env.maps("wanted", "replaced", "moved", "z-first"))
    env.plant(env("Namespace", doomed_home, namespace=None))

    def meddle(request):
        """Change each other orphan while the first one, which is the last by name, is deleted."""
        if request.method == "DELETE" and request.path.endswith("z-first"):
            admin.delete(replaced)
            env.plant(*env.maps("replaced"), env("ConfigMap", "moved", label="other"))
            env.plant(env("ConfigMap", "newcomer", namespace=doomed_home))

    proxy.intercept = meddle
    system.serve(environments={}, via=proxy, protect=ALL_KINDS)

    status = env.prune(env.maps("wanted"), everywhere=True, allowMassDelete=True)

    assert env.outcomes(status) == {"z-first": "deleted", "replaced": "replaced", "moved": "kept", doomed_home: "kept"}
    assert "newcomer" in env.told(status)[doomed_home]
    assert admin.get(moved)
    assert [record.name for record in system.audit()] == ["z-first"]
    lists = [call for call in proxy.calls if "labelSelector" in call.query]
    assert len(lists) > 40  # One for each kind that the server has.
    assert all("PartialObjectMetadataList" in call.headers["accept"] for call in lists)


def test_an_orphan_with_a_finalizer_is_gone_only_when_seen_gone_and_stuck_after_two_minutes(system, admin, env):
    hold = {"finalizers": ["example.com/hold"]}
    slow, _ = env.plant(*(env("ConfigMap", name, metadata=hold) for name in ("slow", "held")))
    system.serve(environments={})

    event = env.send("prune", env.maps("wanted"))

    waiting = system.until(event, lambda status: status.state is State.WAITING)
    assert env.outcomes(waiting) == {"slow": "deleting", "held": "deleting"}
    admin.patch(slow, {"metadata": {"finalizers": None}})
    system.skip(121)
    status = system.settled(event)
    assert (env.outcomes(status), status.state) == ({"slow": "deleted", "held": "stuck"}, State.STUCK)
    assert "example.com/hold" in env.told(status)["held"]
    assert system.ledger.jobs.get(status.job).due is None  # It does not bring its desired state back later.


def test_a_failed_lookup_of_what_is_desired_deletes_nothing(system, plane, env, proxy):
    env.plant(*env.maps("a", "b", "c", "orphan"))
    system.serve(environments={}, via=proxy, retries={"environment.find": {"attempts": 2, "backoff": "50ms"}})
    # The path that fails, its status, words of the error, and how often the path is tried.
    faults = [
        ("/configmaps", 500, "desired configmaps", 2),
        ("/configmaps/new", 500, f"desired ConfigMap {env.namespace}/new", 2),
        ("/configmaps/new", 403, f"desired ConfigMap {env.namespace}/new", 1),
        ("/configmaps/new", 404, "does not serve", 1),
    ]
    for path, code, message, attempts in faults:
        proxy.calls.clear()
        proxy.intercept = lambda request, path=path, code=code: (
            status_reply(code) if request.path.endswith(path) else None
        )
        status = env.prune(env.maps("a", "b", "c", "new"))
        assert status.state is State.PARKED
        assert message in env.told(status)["request"]
        assert sum(call.path.endswith(path) for call in proxy.calls) == attempts
    retired_version = env("Deployment", "web", api="extensions/v1beta1")
    assert "not served" in env.told(env.prune([*env.maps("a"), retired_version]))["request"]
    assert plane.writes(env.namespace) == []


def test_a_broken_group_and_a_forbidden_kind_that_may_go_unseen_are_named_and_the_rest_goes_on(
    system, admin, env, proxy
):
    emptied = f"{env.namespace}-empty"
    # An APIService whose Service does not exist makes its group unavailable.
    group = f"metrics.{env.namespace}.example.com"
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": {"namespace": env.namespace, "name": "absent"}, "insecureSkipTLSVerify": True}
    env.plant(
        *env.maps("wanted", "orphan"), env("ServiceAccount", "account"), env("Namespace", emptied, namespace=None)
    )
    forbidden = ("/secrets", "/api/v1/serviceaccounts")
    proxy.intercept = lambda request: status_reply(403, "forbidden") if request.path.endswith(forbidden) else None
    unseen = {"ignoreUnlistable": ["secrets", f"*.{group}"]}
    system.serve(environments={}, via=proxy, protect=ALL_KINDS | unseen)
    broken = admin.create(manifest("APIService", f"v1.{group}", None, None, "apiregistration.k8s.io/v1", spec=spec))
    try:
        wait_for(lambda: admin.cluster.discovery(fresh=True).broken, "a stale group")
        done = env.prune(env.maps("wanted"), everywhere=True, allowMassDelete=True)
    finally:
        admin.delete(broken)
        wait_for(lambda: not admin.cluster.discovery(fresh=True).broken, "the stale group to go")

    assert env.outcomes(done) == {"orphan": "deleted", "account": "deleted", emptied: "blocked"}
    errors = str(done.errors)
    assert all(words in errors for words in (f"{group}/v1 is unavailable", "list secrets", "serviceaccounts outside"))


def test_mass_deletion_needs_its_flag_and_a_held_prune_deletes_only_what_it_had_found(system, admin, env):
    old = [f"old-{n}" for n in range(7)]
    env.plant(*env.maps("wanted", *old))
    system.serve(environments={}, budget={"objects": 4})

    assert "7 of the environment's 8 objects" in env.told(env.prune(env.maps("wanted")))["request"]
    # What the same request has just created does not make the environment larger.
    new = env.maps(*(f"new-{n}" for n in range(9)))
    assert "--allow-mass-delete" in env.told(env.apply(new, prune=True))["request"]
    assert not [record for record in system.audit() if record.verb == "delete"]

    # The budget lets four of the eight orphans go. While the rest is held, one is recreated and a new one comes.
    event = env.send("prune", new, allowMassDelete=True)
    assert sorted(env.outcomes(system.settled(event)).values()) == ["deleted"] * 4 + ["held"] * 4
    admin.delete(env.maps("old-0")[0])
    env.plant(*env.maps("old-0", "latecomer"))
    clear_breakers(system.ledger)
    system.ledger.controls.wake([State.HELD])

    status = system.until(event, lambda status: status.state.ended)
    assert env.outcomes(status) == dict.fromkeys(["wanted", *old], "deleted") | {"old-0": "replaced"}
    assert [name for name in admin.names(CONFIG_MAP, env.namespace) if "new" not in name] == ["latecomer", "old-0"]
