"""Refusals and warnings of the real API server, and of real admission, name their cause and quote no value."""

import base64
import json

import pytest

from deadhead.base.errors import Permanent
from deadhead.base.processes import wait_for
from deadhead.kube.objects import Resource
from deadhead.kube.server_warnings import collect_warnings
from deadhead.sandbox.web import Reply, WebServer
from tests.certificates import Certificate
from tests.environments import Env
from tests.proxy import status_reply

# The password that an object holds, and the one that an apply would give it.
OLD = "swordfish"
NEW = "n3w-pa$$w0rd"
ADMISSION = "admissionregistration.k8s.io/v1"
CHANGES = [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE", "DELETE"], "resources": ["*"]}]
# A kind of Gardener's that counts as a Secret.
SHOOT_STATE = Resource("core.gardener.cloud/v1beta1", "ShootState", "shootstates")


@pytest.fixture
def env(system, admin, namespace):
    return Env(system, admin, namespace)


class Admission:
    """Installs admission for one namespace's objects that are labelled `vetted`, and waits until it acts."""

    def __init__(self, admin, namespace):
        self._admin = admin
        self._namespace = namespace
        self._scope = {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "objectSelector": {"matchLabels": {"vetted": "yes"}},
        }
        self.installed = []

    def add_policy(self, probe, message, action="Deny"):
        """Deny or warn of every change, with the CEL expression `message`. `probe` is an object in scope."""
        validations = [{"expression": "false", "messageExpression": message}]
        spec = {"matchConstraints": {"resourceRules": CHANGES, **self._scope}, "validations": validations}
        self._install("ValidatingAdmissionPolicy", spec=spec)
        binding = {"policyName": self._namespace, "validationActions": [action]}
        self._install("ValidatingAdmissionPolicyBinding", spec=binding)
        wait_for(lambda: self._acts_on(probe), "the policy to act")

    def add_webhook(self, probe, url, authority):
        webhook = {
            "name": "vet.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "rules": CHANGES,
            "clientConfig": {"url": url, "caBundle": base64.b64encode(authority.file.read_bytes()).decode()},
            **self._scope,
        }
        self._install("ValidatingWebhookConfiguration", webhooks=[webhook])
        wait_for(lambda: self._acts_on(probe), "the webhook to act")

    def _install(self, kind, **body):
        obj = {"apiVersion": ADMISSION, "kind": kind, "metadata": {"name": self._namespace}, **body}
        self.installed.append(self._admin.create(obj))

    def _acts_on(self, obj):
        """Tell whether a dry run of the object's deletion is refused or warned of."""
        with collect_warnings() as warnings:
            try:
                self._admin.delete(obj, dryRun=["All"])
            except Permanent:
                return True
            return bool(warnings)


@pytest.fixture
def admission(admin, namespace):
    admission = Admission(admin, namespace)
    yield admission
    for obj in admission.installed:
        admin.delete(obj)


def vetted(manifest):
    manifest["metadata"]["labels"]["vetted"] = "yes"
    return manifest


def reasons_of_applying(env, manifest):
    """Apply the manifest as a dry run and then for real, and return the two results' reasons."""
    name = manifest["metadata"]["name"]
    return [env.told(env.apply([manifest], dry_run=dry_run))[name] for dry_run in (True, False)]


def reason_of_pruning(env, name):
    """Prune with manifests that lack this object, and return the reason in the object's result."""
    return env.told(env.prune(env.maps("other"), allowMassDelete=True))[name]


def assert_no_value_is_kept(system, worker, reasons):
    """Search results, the log, jobs and all records. Diffs, backups and manifests hold values by design."""
    redis = system.ledger.store.redis
    jobs = [redis.get(key) for key in redis.scan_iter("deadhead:queue:job:*")]
    object_records = [repr(record) for record in system.ledger.objects.listed({})]
    everything = str([reasons, worker.output(), system.audit(), jobs, object_records])
    for value in (OLD, NEW):
        assert value not in everything
        assert base64.b64encode(value.encode()).decode().rstrip("=") not in everything


@pytest.mark.parametrize("filler", [0, 60], ids=["a short template", "a template that is cut in the message"])
def test_a_jobs_immutable_template_is_named_and_not_quoted(system, env, filler):
    def job(image):
        variables = [{"name": "PASSWORD", "value": OLD}]
        # The stray brace and quote would derail a parser that trusted what follows a cut.
        variables += [{"name": f"V{number}", "value": f'{number} }} " {NEW}'} for number in range(filler)]
        pod = {"restartPolicy": "Never", "containers": [{"name": "app", "image": image, "env": variables}]}
        return env("Job", "migrate", api="batch/v1", spec={"template": {"spec": pod}})

    worker = system.serve(environments={})
    assert env.told(env.apply([job("app:1")])) == {"migrate": "done: created"}

    reasons = reasons_of_applying(env, job("app:2"))

    for reason in reasons:
        assert reason.endswith('Job.batch "migrate" is invalid: spec.template: Invalid value: ***: field is immutable')
    assert_no_value_is_kept(system, worker, reasons)


def test_a_custom_resources_invalid_field_is_named_and_not_quoted(system, admin, env):
    definition = env.definition("Database")
    fields = {"password": {"type": "string", "pattern": "^[0-9]{4,8}$"}, "tier": {"type": "string", "enum": ["gold"]}}
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema
    definition["metadata"] = {"name": definition["metadata"]["name"]}
    admin.install(definition)
    worker = system.serve(environments={})
    database = env.custom("Database", "main", spec={"password": NEW, "tier": OLD})

    reasons = reasons_of_applying(env, database)
    admin.delete(definition)

    for reason in reasons:
        assert "spec.password: Invalid value: ***: spec.password in body should match '^[0-9]{4,8}$'" in reason
        assert 'spec.tier: Unsupported value: ***: supported values: "gold"' in reason
    assert_no_value_is_kept(system, worker, reasons)


@pytest.mark.parametrize("kind", ["ConfigMap", "ShootState"])
@pytest.mark.parametrize("action", ["Deny", "Warn"])
def test_a_policy_that_echoes_the_stored_object_keeps_its_own_words(system, admin, env, admission, kind, action):
    admin.define(SHOOT_STATE)
    api = SHOOT_STATE.api_version if kind == "ShootState" else "v1"

    def version(password):
        return vetted(env(kind, "db", api=api, data={"password": password}))

    [stored] = env.plant(version(OLD))
    message = "'ask the platform crew before ' + oldObject.data.password + ' is rotated'"
    admission.add_policy(stored, message, action)
    worker = system.serve(environments={})

    reasons = reasons_of_applying(env, version(NEW))
    reasons.append(reason_of_pruning(env, "db"))

    if action == "Deny":
        for reason in reasons:
            assert f"ValidatingAdmissionPolicy '{env.namespace}'" in reason
            assert reason.endswith("ask the platform crew before *** is rotated")
    else:
        warning = "warning: withheld" if kind == "ShootState" else "ask the platform crew before *** is rotated"
        dry_run_reason, apply_reason, prune_reason = reasons
        assert dry_run_reason.endswith(warning)
        assert apply_reason.endswith(warning)
        assert prune_reason.startswith("deleted")
        assert "cluster default warns" in worker.output()
    assert_no_value_is_kept(system, worker, reasons)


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
        admission.add_webhook(stored, server.url, authority)
        worker = system.serve(environments={})

        reasons = reasons_of_applying(env, version(NEW))
        reasons.append(reason_of_pruning(env, "db"))

    for reason in reasons:
        assert reason.endswith('"vet.example.com" denied the request: frozen until Monday: *** weak password ***')
    assert_no_value_is_kept(system, worker, reasons)


def test_only_common_words_stay_if_the_refused_object_cannot_be_read(system, env, proxy):
    env.plant(env("ConfigMap", "db", data={"password": OLD}))

    def refuse_the_deletion_and_then_the_read(request):
        if request.method == "DELETE":
            return status_reply(400, f'admission webhook "vet.example.com" denied the request: {OLD} is still in use')
        was_refused = any(call.method == "DELETE" for call in proxy.calls)
        return status_reply(403) if was_refused and request.path.endswith("/db") else None

    proxy.intercept = refuse_the_deletion_and_then_the_read
    worker = system.serve(via=proxy, environments={})

    reason = reason_of_pruning(env, "db")

    assert reason.endswith('admission webhook "vet.example.com" denied the request: *** is still in use')
    assert_no_value_is_kept(system, worker, [reason])
