"""Refusals and warnings of the real API server, and of real admission, name their cause and quote no value."""

import base64
import json
from contextlib import suppress

import pytest

from deadhead.base.errors import Permanent
from deadhead.base.processes import wait_for
from deadhead.kube.objects import Resource
from deadhead.kube.server_warnings import collect_warnings
from deadhead.sandbox.web import Reply, WebServer
from tests.certificates import Certificate
from tests.environments import Env
from tests.proxy import status_reply

OLD, NEW = "swordfish", "n3w-pa$$w0rd"
ADMISSION = "admissionregistration.k8s.io/v1"
SHOOT_STATE = Resource("core.gardener.cloud/v1beta1", "ShootState", "shootstates")


@pytest.fixture
def env(system, admin, namespace):
    return Env(system, admin, namespace)


@pytest.fixture
def admission(admin, namespace):
    """Installs admission for the namespace's objects that are labelled `vetted`, and waits until it acts."""
    installed = []
    scope = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "objectSelector": {"matchLabels": {"vetted": "yes"}},
    }
    rules = [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE", "DELETE"], "resources": ["*"]}]

    def install(kind, **body):
        installed.append(admin.create({"apiVersion": ADMISSION, "kind": kind, "metadata": {"name": namespace}, **body}))

    def acts_on(obj):
        with collect_warnings() as warnings, suppress(Permanent):
            admin.delete(obj, dryRun=["All"])
            return bool(warnings)
        return True

    class Admission:
        def policy(self, probe, message, action="Deny"):
            validations = [{"expression": "false", "messageExpression": message}]
            spec = {"matchConstraints": {"resourceRules": rules, **scope}, "validations": validations}
            install("ValidatingAdmissionPolicy", spec=spec)
            install("ValidatingAdmissionPolicyBinding", spec={"policyName": namespace, "validationActions": [action]})
            wait_for(lambda: acts_on(probe), "the policy to act")

        def webhook(self, probe, url, authority):
            client = {"url": url, "caBundle": base64.b64encode(authority.file.read_bytes()).decode()}
            hook = {"name": "vet.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
            install(
                "ValidatingWebhookConfiguration", webhooks=[hook | scope | {"rules": rules, "clientConfig": client}]
            )
            wait_for(lambda: acts_on(probe), "the webhook to act")

    yield Admission()
    for obj in installed:
        admin.delete(obj)


def vetted(manifest):
    manifest["metadata"]["labels"]["vetted"] = "yes"
    return manifest


def assert_no_value_is_kept(system, worker, *told):
    """Looks at results, the log, the audit records and the jobs. Diffs, backups and manifests hold values by design."""
    jobs = [system.ledger.store.redis.get(name) for name in system.ledger.store.redis.scan_iter("deadhead:queue:job:*")]
    jobs += map(repr, system.ledger.objects.listed({}))
    everything = str([told, worker.output(), system.audit(), jobs])
    for value in (OLD, NEW):
        assert value not in everything
        assert base64.b64encode(value.encode()).decode().rstrip("=") not in everything


@pytest.mark.parametrize("filler", [0, 60], ids=["a short template", "a template that is cut in the message"])
def test_a_jobs_immutable_template_is_named_and_not_quoted(system, env, filler):
    def job(image):
        variables = [{"name": "PASSWORD", "value": OLD}]
        variables += [{"name": f"V{number}", "value": f'{number} }} " {NEW}'} for number in range(filler)]
        pod = {"restartPolicy": "Never", "containers": [{"name": "app", "image": image, "env": variables}]}
        return env("Job", "migrate", api="batch/v1", spec={"template": {"spec": pod}})

    worker = system.serve(environments={})
    assert env.told(env.apply([job("app:1")])) == {"migrate": "done: created"}

    told = [env.told(env.apply([job("app:2")], dry_run=dry_run))["migrate"] for dry_run in (True, False)]

    for reason in told:
        assert reason.endswith('Job.batch "migrate" is invalid: spec.template: Invalid value: ***: field is immutable')
    assert_no_value_is_kept(system, worker, told)


def test_a_custom_resources_invalid_field_is_named_and_not_quoted(system, admin, env):
    definition = env.definition("Database")
    fields = {"password": {"type": "string", "pattern": "^[0-9]{4,8}$"}, "tier": {"type": "string", "enum": ["gold"]}}
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema
    definition["metadata"] = {"name": definition["metadata"]["name"]}
    admin.install(definition)
    worker = system.serve(environments={})
    database = env.custom("Database", "main", spec={"password": NEW, "tier": OLD})

    told = [env.told(env.apply([database], dry_run=dry_run))["main"] for dry_run in (True, False)]
    admin.delete(definition)

    for reason in told:
        assert "spec.password: Invalid value: ***: spec.password in body should match '^[0-9]{4,8}$'" in reason
        assert 'spec.tier: Unsupported value: ***: supported values: "gold"' in reason
    assert_no_value_is_kept(system, worker, told)


@pytest.mark.parametrize("kind", ["ConfigMap", "ShootState"])
@pytest.mark.parametrize("action", ["Deny", "Warn"])
def test_a_policy_that_echoes_the_stored_object_keeps_its_own_words(system, admin, env, admission, kind, action):
    admin.define(SHOOT_STATE)
    api = SHOOT_STATE.api_version if kind == "ShootState" else "v1"

    def version(password):
        return vetted(env(kind, "db", api=api, data={"password": password}))

    [stored] = env.plant(version(OLD))
    message = "'ask the platform crew before ' + oldObject.data.password + ' is rotated'"
    admission.policy(stored, message, action)
    worker = system.serve(environments={})

    told = [env.told(env.apply([version(NEW)], dry_run=dry_run))["db"] for dry_run in (True, False)]
    told.append(env.told(env.prune(env.maps("other"), allowMassDelete=True))["db"])

    if action == "Deny":
        for reason in told:
            assert f"ValidatingAdmissionPolicy '{env.namespace}'" in reason
            assert reason.endswith("ask the platform crew before *** is rotated")
    else:
        warning = "warning: withheld" if kind == "ShootState" else "ask the platform crew before *** is rotated"
        assert told[0].endswith(warning) and told[1].endswith(warning)
        assert told[2].startswith("deleted") and "cluster default warns" in worker.output()
    assert_no_value_is_kept(system, worker, told)


def test_a_webhook_that_echoes_the_whole_request_is_named(system, env, admission, tmp_path):
    def deny(request):
        review = request.json()
        stored = review["request"]["oldObject"]
        encoded = base64.b64encode(json.dumps(stored["data"]).encode()).decode()
        message = f"frozen until Monday: {json.dumps(stored['data'])} {encoded} weak password {OLD}"
        response = {"uid": review["request"]["uid"], "allowed": False, "status": {"message": message}}
        return Reply(body={"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})

    def version(password):
        return vetted(env("ConfigMap", "db", data={"app.ini": f"[db]\nuser=shop\npassword={password}\n"}))

    authority = Certificate(tmp_path, "authority")
    tls = Certificate(tmp_path, "webhook", authority, ["127.0.0.1"]).for_a_server()
    [stored] = env.plant(version(OLD))
    with WebServer(deny, tls=tls) as server:
        admission.webhook(stored, server.url, authority)
        worker = system.serve(environments={})

        told = [env.told(env.apply([version(NEW)], dry_run=dry_run))["db"] for dry_run in (True, False)]
        told.append(env.told(env.prune(env.maps("other"), allowMassDelete=True))["db"])

    for reason in told:
        assert reason.endswith('"vet.example.com" denied the request: frozen until Monday: *** weak password ***')
    assert_no_value_is_kept(system, worker, told)


def test_only_common_words_stay_if_the_refused_object_cannot_be_read(system, env, proxy):
    env.plant(env("ConfigMap", "db", data={"password": OLD}))

    def refuse(request):
        if request.method == "DELETE":
            return status_reply(400, f'admission webhook "vet.example.com" denied the request: {OLD} is still in use')
        was_refused = any(call.method == "DELETE" for call in proxy.calls)
        return status_reply(403) if was_refused and request.path.endswith("/db") else None

    proxy.intercept = refuse
    worker = system.serve(via=proxy, environments={})

    told = env.told(env.prune(env.maps("other"), allowMassDelete=True))["db"]

    assert told.endswith('admission webhook "vet.example.com" denied the request: *** is still in use')
    assert_no_value_is_kept(system, worker, told)
