"""Specifies how deleted objects come back from their backups."""

import secrets

import pytest

from deadhead.base.errors import Gone, LeaseLost
from deadhead.base.processes import wait_for
from deadhead.kube.mark_keys import KEEP_UNTIL
from deadhead.kube.objects import CONFIG_MAP, NAMESPACE, Resource, annotations
from deadhead.ledger.queue.job import LEASE, State
from deadhead.safety.decision import Decision, DecisionState
from deadhead.safety.readings import Readings
from deadhead.schema.policy import load_policy
from tests.backups import store_clear_backup
from tests.environments import Env, workload
from tests.harness import outcomes
from tests.proxy import status_reply
from workers.chains.restore.manifests import restorable
from workers.guard.backups import Backups

SERVICE = Resource("v1", "Service", "services")
EXPIRED = {"janitor/expires": "2020-01-01"}
RUN_ONCE = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}
"""The spec of a pod that runs to its end."""


def create_expired(admin, namespace, name, api_version="v1", kind="ConfigMap", **fields):
    metadata = {"namespace": namespace, "name": name, "annotations": EXPIRED}
    return admin.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})


def without_assigned_fields(obj):
    """Return the object without the fields that the server assigns anew when it is recreated."""
    assigned = ("uid", "resourceVersion", "creationTimestamp", "generation")
    metadata = {name: value for name, value in obj["metadata"].items() if name not in assigned}
    spec = {name: value for name, value in obj.get("spec", {}).items() if not name.startswith("clusterIP")}
    return obj | {"spec": spec, "metadata": metadata}


def test_pruned_objects_come_back_equal_except_those_whose_name_is_taken(system, admin, namespace):
    env = Env(system, admin, namespace)
    wanted = env.maps(*"abcdef")  # With enough that stays, the prune is not refused as too large.
    env.plant(*wanted)
    *pruned_objects, _taken = env.plant(
        env("ConfigMap", "settings", data={"greeting": "héllo"}),
        env("Deployment", "web", spec=workload()),
        env("Service", "front", spec={"ports": [{"port": 80}]}),
        env("Secret", "login", stringData={"password": secrets.token_hex(8)}),
        env("ConfigMap", "taken", data={"old": "1"}),
    )
    system.policy(environments={})
    system.worker()
    pruned = env.prune(wanted)
    [newcomer] = env.plant(env("ConfigMap", "taken", data={"new": "2"}))

    command = system.cli("restore", "--job", pruned.job, "-o", "json")

    assert command.outcomes == {"settings": "done", "web": "done", "front": "done", "taken": "kept", "login": "done"}
    for original in pruned_objects:
        assert without_assigned_fields(admin.get(original)) == without_assigned_fields(original)
    assert admin.get(newcomer) == newcomer


def test_an_expired_object_comes_back_with_a_mark_that_keeps_it(system, admin, namespace):
    obj = create_expired(admin, namespace, "lapsed", data={"a": "b"})
    system.serve(ttl={})
    assert system.do("object.expire", namespace=namespace).state is State.FINISHED
    assert not admin.get(obj)

    command = system.cli("restore", "configmap/lapsed", "-n", namespace)

    assert command.status == 0
    assert KEEP_UNTIL in annotations(admin.get(obj))
    assert outcomes(system.do("object.expire", namespace=namespace)) == {"lapsed": "kept"}


def test_finished_work_comes_back_without_running_again(system, admin, namespace):
    def create_job(name):
        return create_expired(admin, namespace, name, "batch/v1", "Job", spec={"template": {"spec": RUN_ONCE}})

    done_job = create_job("done")
    running_job = create_job("running")
    older_job = create_job("older")
    long_ago = "2020-01-01T00:00:00Z"
    conditions = [{"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")]
    admin.set_status(done_job, {"conditions": conditions, "startTime": long_ago, "completionTime": long_ago})
    pod = create_expired(admin, namespace, "once", kind="Pod", spec=RUN_ONCE | {"nodeName": "node"})
    admin.set_status(pod, {"phase": "Succeeded"})
    system.serve(ttl={})
    expired = system.do("object.expire", namespace=namespace)

    # An earlier release's backup does not say whether the work had finished, so it must be taken as finished.
    store_clear_backup(system.ledger, older_job["metadata"]["uid"], restorable(older_job).manifest)

    command = system.cli("restore", "--job", expired.id, "-o", "json")

    reasons = {result["name"]: result["reason"] for result in command.json["results"]}
    assert admin.get(done_job)["spec"]["suspend"] is True
    assert "suspended" in reasons["done"]
    assert admin.get(running_job)["spec"]["suspend"] is False
    assert "suspended" not in reasons["running"]
    assert admin.get(older_job)["spec"]["suspend"] is True
    assert admin.get(pod)["spec"]["schedulingGates"]
    assert "scheduling gate" in reasons["once"]


def test_an_object_counts_as_restored_even_if_its_field_managers_cannot_be(system, admin, namespace, proxy):
    obj = create_expired(admin, namespace, "lapsed", data={"a": "b"})
    system.serve(ttl={}, via=proxy)
    system.do("object.expire", namespace=namespace)
    proxy.intercept = lambda request: status_reply(403) if request.method == "PATCH" else None

    command = system.cli("restore", "cm/lapsed", "-n", namespace, "-o", "json")

    [result] = command.json["results"]
    assert result["outcome"] == "done"
    assert "could not be handed back" in result["reason"]
    assert admin.get(obj)


def create_service(admin, namespace, name, ports, **spec):
    return create_expired(admin, namespace, name, kind="Service", spec={"ports": ports, **spec})


def reasons_of(command):
    return {result["name"]: result["reason"] for result in command.json["results"]}


def test_a_service_gets_new_ports_unless_its_author_chose_them(system, admin, namespace):
    balanced = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}
    assigned = create_service(admin, namespace, "assigned", [{"port": 80}], **balanced)
    probe = create_service(
        admin,
        namespace,
        "probe",
        [
            {"port": 80},
        ],
        type="NodePort",
    )
    free_port = probe["spec"]["ports"][0]["nodePort"]
    free_address = probe["spec"]["clusterIP"]
    admin.delete(probe)
    chosen_ports = [{"port": 80, "nodePort": free_port}]
    chosen = create_service(admin, namespace, "chosen", chosen_ports, type="NodePort", clusterIP=free_address)
    system.serve(ttl={})
    expired = system.do("object.expire", namespace=namespace)
    taken_ports = [assigned["spec"]["ports"][0]["nodePort"], assigned["spec"]["healthCheckNodePort"]]
    ports = [{"name": f"p{port}", "port": port, "nodePort": port} for port in taken_ports]
    create_service(admin, namespace, "newcomer", ports, type="NodePort")

    command = system.cli("restore", "--job", expired.id, "-o", "json")

    assert command.outcomes == {"assigned": "done", "chosen": "done"}
    assert "it has new node ports" in reasons_of(command)["assigned"]
    assert admin.get(assigned)["spec"]["healthCheckNodePort"] not in taken_ports
    assert admin.get(chosen)["spec"] == chosen["spec"]


@pytest.mark.parametrize("code", [422, 500])
def test_one_objects_failure_stops_no_other(system, admin, namespace, proxy, monkeypatch, code):
    monkeypatch.setattr("workers.chains.restore.RETRY_DELAYS", (0.01, 0.01))
    objects = [create_expired(admin, namespace, name) for name in ("first", "refused", "last")]
    system.serve(ttl={}, via=proxy)
    expired = system.do("object.expire", namespace=namespace)
    proxy.intercept = lambda request: status_reply(code) if b'"refused"' in request.body else None

    command = system.cli("restore", "--job", expired.id, "-o", "json")

    assert command.outcomes == {"first": "done", "refused": "failed", "last": "done"}
    assert [bool(admin.get(obj)) for obj in objects] == [True, False, True]
    assert not list(system.ledger.jobs.in_states(State.RETRYING, State.WAITING, State.PARKED))


def test_a_dry_run_shows_what_would_differ_and_fail_and_writes_nothing(system, plane, admin, namespace):
    create_service(admin, namespace, "front", [{"port": 80}])
    probe = create_service(admin, namespace, "probe", [{"port": 80}], type="NodePort")
    admin.delete(probe)
    fixed_ports = [{"port": 80, "nodePort": probe["spec"]["ports"][0]["nodePort"]}]
    create_service(admin, namespace, "fixed", fixed_ports, type="NodePort")
    create_expired(admin, namespace, "taken")
    system.serve(ttl={})
    expired = system.do("object.expire", namespace=namespace)
    create_service(admin, namespace, "newcomer", fixed_ports, type="NodePort")
    create_expired(admin, namespace, "taken")
    records_before = len(system.audit())

    preview = system.cli("restore", "--job", expired.id, "--dry-run", "-o", "json")

    assert len(system.audit()) == records_before
    assert admin.names(SERVICE, namespace) == ["newcomer"]
    assert reasons_of(preview)["front"].startswith("dry run: would be restored")
    assert "new cluster IP" in reasons_of(preview)["front"]
    real = system.cli("restore", "--job", expired.id, "-o", "json")
    assert preview.outcomes == real.outcomes == {"front": "done", "fixed": "failed", "taken": "kept"}


def test_a_restore_during_a_pause_is_queued_until_the_pause_ends(system, admin, namespace, client):
    obj = create_expired(admin, namespace, "lapsed")
    system.serve(ttl={})
    system.do("object.expire", namespace=namespace)
    client.pause(reason="an audit")

    restore = client.restore("configmap", "lapsed", namespace=namespace)

    [held] = restore.wait().results
    assert held.outcome == "held"
    assert held.reason.startswith("queued until the pause ends")
    client.resume()
    wait_for(lambda: restore.status().state is State.FINISHED, "the restore")
    assert outcomes(restore.status()) == {"lapsed": "done"}
    assert admin.get(obj)


def test_a_restore_whose_worker_is_lost_after_the_creation_is_finished_by_the_next(
    system, admin, namespace, client, monkeypatch
):
    obj = create_expired(admin, namespace, "lapsed", data={"a": "b"})
    system.serve(ttl={})
    system.do("object.expire", namespace=namespace)

    def lose_the_worker(ctx, *_):
        raise LeaseLost(ctx.job.id)

    with monkeypatch.context() as patch:
        patch.setattr("workers.chains.restore.hand_back", lose_the_worker)
        restore = client.restore("configmap", "lapsed", namespace=namespace)
        wait_for(lambda: admin.get(obj), "the creation")
        system.stop_workers()
    system.worker()
    system.skip(LEASE + 1)

    assert outcomes(system.settled(restore.id)) == {"lapsed": "done"}
    assert admin.get(obj)["metadata"]["managedFields"] == obj["metadata"]["managedFields"]


def test_an_object_of_an_earlier_releases_namespace_comes_back_alone_and_without_a_key(system, admin, namespace):
    gone = f"{namespace}-gone"
    contents = {
        f"{name}-uid": {
            "managedFields": [],
            "manifest": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": gone, "name": name}},
        }
        for name in ("wanted", "other")
    }
    manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": gone, "labels": {"team": "shop"}}}
    store_clear_backup(system.ledger, "namespace-uid", manifest, contents=contents, secrets=2)
    deletion = {"action": "object.expire", "kind": "Namespace", "name": gone, "uid": "namespace-uid"}
    system.ledger.audit.note("watcher", "delete", "it has expired", "default", **deletion)
    system.policy()
    system.worker(env={"DEADHEAD_BACKUP_KEY": ""})

    command = system.cli("restore", "cm/wanted", "-n", gone, "-o", "json", env={"DEADHEAD_BACKUP_KEY": ""})

    assert command.outcomes == {gone: "done", "wanted": "done"}
    assert "without 2 Secrets" in reasons_of(command)[gone]
    assert admin.cluster.get(NAMESPACE, None, gone)["metadata"]["labels"]["team"] == "shop"
    assert admin.names(CONFIG_MAP, gone) == ["wanted"]


def test_a_backup_is_not_replaced_by_that_of_a_job_which_comes_too_late(system, admin, namespace, plant, monkeypatch):
    owning = plant("owning", annotations=EXPIRED)
    uid = owning["metadata"]["uid"]
    owned = plant("owned", ownerReferences=[{"apiVersion": "v1", "kind": "ConfigMap", "name": "owning", "uid": uid}])
    system.serve(ttl={})
    system.do("object.expire", namespace=namespace)
    admin.delete(owned)  # This plane has no garbage collector.
    # The late job had read the object before it went, and finds that it owns nothing.
    late_decision = Decision(DecisionState.ALLOWED, proposal=None, obj=owning, verdict=None)
    late_job = Backups(system.ledger, load_policy(), "object.expire", Readings.once)

    late_job.save_ahead(admin.cluster, [(late_decision, owning)])
    with pytest.raises(Gone):
        late_job.save(admin.cluster, CONFIG_MAP, late_decision, whole=owning)

    assert [content.name for content in system.ledger.backups.get(uid).contents] == ["owned"]


def test_an_object_stays_while_one_of_its_dependents_cannot_be_read_whole(system, admin, namespace, plant, proxy):
    owning = plant("owning", annotations=EXPIRED)
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owning", "uid": owning["metadata"]["uid"]}
    plant("owned", ownerReferences=[reference])
    proxy.intercept = lambda request: status_reply(503) if "owned" in request.target else None
    retries = {"expire.delete": {"attempts": 1}}
    system.serve(ttl={}, via=proxy, protect={"ignoreUnlistable": ["*"]}, retries=retries)

    assert outcomes(system.do("object.expire", namespace=namespace))["owning"] == "failed"
    assert admin.get(owning)
