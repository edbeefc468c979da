"""The fields that expressions read, checked against a real API server's OpenAPI documents."""

import gc
import secrets
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from deadhead.base.cel_fields import FieldPath, Into
from deadhead.base.errors import DeadheadError
from deadhead.base.processes import wait_for
from deadhead.features.expiry.rules.kinds import rules_by_kind
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import CRD, POD, SHOOT, Resource
from deadhead.kube.recorded import RecordedCluster
from deadhead.kube.schemas.models import from_models
from deadhead.safety import fields
from deadhead.safety.field_lookup import look_up
from deadhead.safety.fields import FAILURE_LIFETIME, SCHEMA_LIFETIME, unknown_field
from deadhead.sandbox.web import CLOSE_CONNECTION, Reply
from deadhead.schema.policy.rules import Rule
from deadhead.schema.policy.shoots import ShootRule
from tests.commands import invoke
from tests.policies import policies_and_built_in_rules, written_to
from tests.proxy import status_reply

DEPLOYMENT = Resource("apps/v1", "Deployment", "deployments")
UNKNOWN = "unknown-field:r"
UNREADABLE = "cannot-read-schema"
# A custom kind's spec, with each form that a CRD's schema can take.
WIDGET_SPEC = """
type: object
properties:
  colour: {type: string}
  port: {x-kubernetes-int-or-string: true}
  parts: {type: array, items: {type: object, properties: {size: {type: integer}}}}
  byName: {type: object, additionalProperties: {type: object, properties: {size: {type: integer}}}}
  values: {x-kubernetes-preserve-unknown-fields: true}
  partly:
    type: object
    x-kubernetes-preserve-unknown-fields: true
    properties: {known: {type: object, properties: {size: {type: integer}}}}
  template:
    type: object
    x-kubernetes-embedded-resource: true
    properties: {data: {type: string}}
"""


def rule(when=None, **keys):
    return Rule.model_validate({"name": "r", "kinds": ["x"], "namespaces": ["a"], "after": "1d", "when": when, **keys})


def cause(cluster, resource, when):
    """Return the cause that blocks a rule with this `when` on that resource, or None if nothing does."""
    blocker = unknown_field(cluster, resource, rule(when))
    return blocker.cause if blocker else None


def schema_requests(proxy):
    return [request.path for request in proxy.calls if request.path.startswith("/openapi")]


def answer_schemas_with(proxy, reply):
    """Have the proxy give this reply to each request for a schema. With None, it forwards them again."""
    proxy.intercept = lambda request: reply if request.path.startswith("/openapi") else None


def wait_until_published(cluster, resource):
    def published():
        try:
            return cluster.schema(resource)
        except DeadheadError:
            return None

    wait_for(published, f"the schema of {resource} to be published")


@pytest.fixture
def cluster(proxy):
    """Give a new client that goes through the proxy. Unlike `admin.cluster`, it remembers no schema yet."""
    return Cluster.connect("default", proxy.kubeconfig)


@pytest.fixture(scope="module")
def widget(plane):
    """Install a kind with `WIDGET_SPEC`, and give its resource once its schema and that of shoots are published."""
    resource = Resource(f"g{secrets.token_hex(4)}.example.com/v1", "Widget", "widgets")
    root = {"type": "object", "properties": {"spec": yaml.safe_load(WIDGET_SPEC)}}
    spec = {
        "group": resource.group,
        "names": {"kind": resource.kind, "plural": resource.plural},
        "scope": "Namespaced",
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": root}}],
    }
    definition = {"apiVersion": CRD.api_version, "kind": CRD.kind, "metadata": {"name": str(resource)}, "spec": spec}
    plane.admin.install(definition)
    wait_until_published(plane.admin.cluster, resource)
    wait_until_published(plane.admin.cluster, SHOOT)
    yield resource
    plane.admin.delete(definition)


@pytest.fixture
def skip(monkeypatch):
    """Stop the time source by which remembered schemas expire, and give a function that moves it by some seconds."""
    skipped = []
    monkeypatch.setattr(fields, "monotonic", lambda: sum(skipped))
    return skipped.append


@pytest.mark.parametrize("text", policies_and_built_in_rules())
def test_the_documented_policies_and_the_built_in_rules_are_not_blocked(text, tmp_path, admin):
    policy = written_to(tmp_path, text)
    for resource, rules in rules_by_kind(policy.rules, admin.cluster.discovery()).items():
        assert [unknown_field(admin.cluster, resource, kind_rule) for kind_rule in rules] == [None] * len(rules)
    if policy.shoots:
        assert not any(unknown_field(admin.cluster, SHOOT, shoot_rule) for shoot_rule in policy.shoots.rules)


# Each case has a resource, an expression, the cause that blocks it given the cluster's schema, and the cause while that
# schema cannot be read. None means that nothing blocks it. "widget" stands for the fixture of that name.
CASES = [
    (POD, "object.spec.containers.exists(c, has(c.resources.limits.cpu))", None, None),
    (POD, "!has(object.metadata.ownerRefrences)", UNKNOWN, UNKNOWN),
    (POD, "has(object.spec.quantumLink)", UNKNOWN, UNREADABLE),
    (POD, "has(object.spec.containers[0].resources.limits.cpu.value)", UNKNOWN, UNKNOWN),
    (POD, "namespaceObject.status.phase == 'Active'", None, None),
    (POD, "has(namespaceObject.status.phaze)", UNKNOWN, UNKNOWN),
    (DEPLOYMENT, "!has(object.spec.replicas)", None, None),
    (DEPLOYMENT, "!has(object.spec.replica)", UNKNOWN, UNKNOWN),
    (DEPLOYMENT, "!has(object.spec.suspend)", UNKNOWN, UNREADABLE),
    (DEPLOYMENT, "object.kind == 'CronJob' ? object.spec.suspend : object.spec.paused", None, None),
    (SHOOT, "object.spec.?purpose.orValue('') == 'production'", None, None),
    (SHOOT, "object.spec.?purpse.orValue('') == 'production'", UNKNOWN, UNKNOWN),
    (SHOOT, "has(object.spec.quantumLink)", UNKNOWN, UNREADABLE),
    (SHOOT, "has(object.spec.kubernetes.kubelet.maxPods)", None, UNREADABLE),
    (SHOOT, "has(object.spec.provider.infrastructureConfig.networks)", None, None),
    ("widget", "has(object.metadata.labels.team)", None, None),
    ("widget", "has(object.metadata.lables)", UNKNOWN, UNKNOWN),
    ("widget", "has(object.spec.colour)", None, UNREADABLE),
    ("widget", "has(object.spec.color)", UNKNOWN, UNREADABLE),
    ("widget", "has(object.status)", UNKNOWN, UNREADABLE),
    ("widget", "has(object.spec.port.name)", UNKNOWN, UNREADABLE),
    ("widget", "object.spec.parts.exists(p, has(p.size))", None, UNREADABLE),
    ("widget", "object.spec.parts.exists(p, has(p.sise))", UNKNOWN, UNREADABLE),
    ("widget", "object.spec.byName.exists(key, has(object.spec.byName[key].size))", None, UNREADABLE),
    ("widget", "object.spec.byName.exists(key, has(object.spec.byName[key].sise))", UNKNOWN, UNREADABLE),
    ("widget", "object.spec.values.any.exists(v, has(v.thing))", None, UNREADABLE),
    ("widget", "has(object.spec.partly.other.thing)", None, UNREADABLE),
    ("widget", "has(object.spec.partly.known.sise)", UNKNOWN, UNREADABLE),
    ("widget", "has(object.spec.template.metadata.labels.team)", None, UNREADABLE),
    ("widget", "has(object.spec.template.metadata.lables)", UNKNOWN, UNREADABLE),
]


@pytest.mark.parametrize(("resource", "when", "expected", "expected_in_failure"), CASES)
def test_what_blocks_and_that_a_failed_request_never_lets_more_through(
    admin, proxy, cluster, widget, resource, when, expected, expected_in_failure
):
    resource = widget if resource == "widget" else resource
    answer_schemas_with(proxy, status_reply(503))

    assert cause(admin.cluster, resource, when) == expected
    assert cause(cluster, resource, when) == expected_in_failure


def test_a_blocker_names_the_rule_the_key_the_field_and_the_nearest_name(admin, widget):
    blocker = unknown_field(admin.cluster, widget, rule(since="object.spec.color"))
    assert str(blocker) == (
        "rule r: `since` reads object.spec.color, which Widget does not have (did you mean colour?); "
        "to unblock it, correct the field in rule r, or read it only for the kinds that have it"
    )
    shoot_rule = ShootRule(name="production", when="has(object.spec.purpse)", keep=True)
    assert unknown_field(admin.cluster, SHOOT, shoot_rule).cause == "unknown-field:production"


@pytest.mark.parametrize(
    "reply",
    [
        CLOSE_CONNECTION,
        status_reply(403),
        Reply(404, b"not found"),
        Reply(200, b"<html>"),
        Reply(200, {"components": {"schemas": {}}}),
        Reply(200, {"components": {"schemas": {"Widget": {"properties": 5}}}}),
        Reply(200, {"kind": "Status"}),
    ],
)
def test_a_failure_blocks_a_custom_kind_and_is_remembered_for_seconds(proxy, cluster, widget, skip, reply):
    when = "has(object.spec.colour)"
    answer_schemas_with(proxy, reply)
    assert cause(cluster, widget, when) == UNREADABLE

    answer_schemas_with(proxy, None)
    assert cause(cluster, widget, when) == UNREADABLE
    skip(FAILURE_LIFETIME)
    assert cause(cluster, widget, when) is None


def change_deployment_spec(proxy, admin, change):
    """Have the proxy serve a Deployment schema whose spec's properties `change` has edited in place."""
    document = admin.cluster.read("/openapi/v3/apis/apps/v1")
    change(document["components"]["schemas"]["io.k8s.api.apps.v1.DeploymentSpec"]["properties"])
    answer_schemas_with(proxy, Reply(200, document))


def test_a_field_that_is_newer_than_the_models_is_accepted_where_the_cluster_has_it(admin, proxy, cluster):
    change_deployment_spec(proxy, admin, lambda spec: spec.update(quantumLink={"type": "object"}))
    assert cause(cluster, DEPLOYMENT, "has(object.spec.quantumLink.anything)") is None
    assert cause(admin.cluster, DEPLOYMENT, "has(object.spec.quantumLink.anything)") == UNKNOWN


def test_a_field_that_is_newer_than_the_cluster_is_accepted_as_it_is_when_the_request_fails(admin, proxy, cluster):
    change_deployment_spec(proxy, admin, lambda spec: spec.pop("paused"))
    assert cause(cluster, DEPLOYMENT, "has(object.spec.paused)") is None
    assert schema_requests(proxy) == ["/openapi/v3/apis/apps/v1"]


def test_a_rule_that_reads_only_common_fields_makes_no_request(proxy, cluster, widget):
    when = "object.kind == 'Widget' && !has(object.metadata.ownerReferences) && has(namespaceObject.metadata.labels.a)"
    assert unknown_field(cluster, widget, rule()) is None
    assert unknown_field(cluster, widget, rule(when, since="object.metadata.creationTimestamp")) is None
    assert proxy.calls == []


def test_threads_and_rules_share_one_request_for_some_minutes(proxy, cluster, skip):
    correct = rule("has(object.spec.replicas)")
    misspelt = rule("has(object.spec.replica)")
    rules = [correct, misspelt] * 50
    with ThreadPoolExecutor(16) as pool:
        blockers = list(pool.map(lambda asked: unknown_field(cluster, DEPLOYMENT, asked), rules))
    assert [bool(blocker) for blocker in blockers] == [False, True] * 50

    skip(SCHEMA_LIFETIME - 1)
    remembered = unknown_field(cluster, DEPLOYMENT, misspelt)
    assert unknown_field(cluster, DEPLOYMENT, misspelt) is remembered
    assert len(schema_requests(proxy)) == 1

    skip(1)
    assert unknown_field(cluster, DEPLOYMENT, misspelt) == remembered
    assert len(schema_requests(proxy)) == 2


def test_clusters_share_equal_schemas_and_are_not_kept_alive(admin, proxy):
    cluster = Cluster.connect("leaving", proxy.kubeconfig)
    assert cluster.schema(POD) is admin.cluster.schema(POD)
    assert cause(cluster, POD, "has(object.spec.nodeName)") is None
    answer_schemas_with(proxy, status_reply(503))
    assert cause(cluster, DEPLOYMENT, "has(object.spec.quantumLink)") == UNREADABLE

    reference = weakref.ref(cluster)
    del cluster
    gc.collect()
    assert reference() is None


def test_a_recorded_cluster_asks_the_live_one(cluster, widget):
    recorded = RecordedCluster(cluster, "default", is_secret=lambda _: False)
    assert cause(recorded, widget, "has(object.spec.colour)") is None
    assert cause(recorded, widget, "has(object.spec.color)") == UNKNOWN


def paths_in(schema, path):
    """Yield `path`, and the path of every field and list item below it in the schema."""
    yield path
    for name, inner in schema.fields.items():
        yield from paths_in(inner, path.then(name))
    if schema.item:
        yield from paths_in(schema.item, path.then(Into.INDEX))


def test_no_field_of_a_built_in_kind_is_refused_offline(admin):
    served = admin.cluster.discovery(fresh=True).preferred("list", "delete")
    built_in = [resource for resource in served if not resource.is_custom]
    assert len(built_in) > 50
    for resource in built_in:
        models = from_models(resource)
        served_paths = paths_in(admin.cluster.schema(resource), FieldPath("object"))
        lookups = [look_up(path, models) for path in served_paths]
        assert len(lookups) > 30, resource
        assert [lookup.field for lookup in lookups if lookup.is_plainly_a_mistake] == [], resource


def test_doctor_fails_for_each_rule_and_kind_that_is_blocked(system, proxy, namespace, widget):
    def failures(replicas, colour, purpose):
        """Run `doctor` on a policy that spells three fields in this way, and return what it finds wrong."""
        shared = {"namespaces": [namespace], "after": "1d"}
        rules = [
            {"name": "idle", "kinds": ["deploy", "sts"], "when": f"!has(object.spec.{replicas})", **shared},
            {"name": "plain", "kinds": [str(widget)], "when": f"!has(object.spec.{colour})", **shared},
        ]
        production = {"name": "production", "when": f"has(object.spec.{purpose})", "keep": True}
        system.policy(via=proxy, rules=rules, shoots={"namespaces": [namespace], "rules": [production]})
        checks = invoke(system, "doctor", "-o", "json").json["checks"]
        failed = [check for check in checks if (check["status"], check["check"]) == ("failed", "cluster default")]
        return [f"{check['detail']} -> {check['remedy']}" for check in failed]

    assert failures("replicas", "colour", "purpose") == []

    expected = [
        ("deployments.apps are blocked: rule idle", "did you mean replicas?"),
        ("statefulsets.apps are blocked: rule idle", "did you mean replicas?"),
        (f"{widget} are blocked: rule plain", "did you mean colour?"),
        (f"{SHOOT} are blocked: rule production", "did you mean purpose?"),
    ]
    for line, (start, hint) in zip(failures("replica", "color", "purpse"), expected, strict=True):
        assert line.startswith(start)
        assert f"({hint}) -> correct the field in rule" in line

    answer_schemas_with(proxy, status_reply(403))
    [line] = failures("replicas", "colour", "purpose")
    assert "the schema of Widget cannot be read" in line
    assert "403" in line
    assert "/openapi/v3" in line
