import pytest
import yaml

from deadhead.base.errors import InvalidInput, Transient
from deadhead.base.times import DAY, HOUR, parse_time
from deadhead.features.contract import View
from deadhead.features.expiry import scopes
from deadhead.features.expiry.ttl.rules import NOTIFIED, judge_expiry
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import CLAIM, CONFIG_MAP, NAMESPACE, SECRET, Resource
from deadhead.safety.marks import JANITOR_EXPIRES, JANITOR_TTL, NOTIFIED_FOR
from deadhead.safety.scope import Scope
from deadhead.schema.policy import load_policy
from deadhead.schema.policy.ttl_rules import Rule

BORN = parse_time("2030-01-01T00:00:00Z")
REPLICA_SET = Resource("apps/v1", "ReplicaSet", "replicasets")
SHOOT = Resource("core.gardener.cloud/v1beta1", "Shoot", "shoots")


def rule(name="r", resources=("*",), jmespath="metadata.name", ttl="1h", **extra):
    return {"id": name, "resources": list(resources), "jmespath": jmespath, "ttl": ttl, **extra}


def thing(marks=None, resource=CONFIG_MAP, **metadata):
    place = {"namespace": "shop"} if resource.namespaced else {}
    metadata = {"name": "x", "creationTimestamp": "2030-01-01T00:00:00Z", "annotations": marks, **place, **metadata}
    stored = {"uid": "uid-x", "resourceVersion": "1"}
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": stored | metadata}


@pytest.fixture
def policy(tmp_path):
    def load(rules=None, protect=None, **ttl):
        if rules is not None:
            (tmp_path / "rules.yaml").write_text(rules if isinstance(rules, str) else yaml.safe_dump({"rules": rules}))
            ttl["rulesFile"] = "rules.yaml"
        (tmp_path / "policy.yaml").write_text(yaml.safe_dump({"ttl": ttl, "protect": protect or {}}))
        return load_policy(tmp_path / "policy.yaml")

    return load


def judge(policy, obj, age=0, resource=CONFIG_MAP, context=None):
    def rule(obj, now):
        return judge_expiry(obj, resource, policy.ttl, context, lambda *_: None, now)

    return Scope(policy, "object.expire", resource, rule).judge(obj, BORN + age)


@pytest.mark.parametrize(
    ("marks", "lifetime"),
    [
        ({JANITOR_TTL: "45s"}, 45),
        ({JANITOR_TTL: "90m"}, 5400),
        ({JANITOR_TTL: "08h"}, 8 * HOUR),
        ({JANITOR_TTL: "3d"}, 3 * DAY),
        ({JANITOR_TTL: "2w"}, 14 * DAY),
        ({JANITOR_TTL: "1h\n"}, HOUR),
        ({JANITOR_TTL: "\N{ARABIC-INDIC DIGIT FIVE}s"}, 5),
        ({JANITOR_EXPIRES: "2030-01-01T01:00:07Z"}, HOUR + 7),
        ({JANITOR_EXPIRES: "2030-01-01T01:00"}, HOUR),
        ({JANITOR_EXPIRES: "2030-01-02"}, DAY),
        ({JANITOR_EXPIRES: "2030-1-2"}, DAY),
        ({JANITOR_TTL: "1h", JANITOR_EXPIRES: "2030-01-02"}, HOUR),
        ({JANITOR_TTL: "1w", JANITOR_EXPIRES: "2030-01-02"}, DAY),
        ({JANITOR_TTL: "forever", JANITOR_EXPIRES: "2030-01-02"}, DAY),
        ({JANITOR_TTL: "soon", JANITOR_EXPIRES: "2030-01-02"}, DAY),
        ({JANITOR_TTL: "1h", JANITOR_EXPIRES: "soon"}, HOUR),
        ({JANITOR_TTL: "1h", "deployed": "2030-01-02T00:00:00Z"}, DAY + HOUR),
        ({JANITOR_TTL: "1h", "deployed": "2020-01-02T00:00:00Z"}, HOUR),
        ({JANITOR_TTL: "1h", "deployed": "2030-01-02"}, HOUR),
    ],
)
def test_when_an_object_expires(policy, marks, lifetime):
    policy = policy(deploymentTimeAnnotation="deployed")
    before = judge(policy, thing(marks), lifetime - 0.001)
    assert (before.delete, before.due) == (False, BORN + lifetime)
    assert judge(policy, thing(marks), lifetime + 0.001).delete


@pytest.mark.parametrize("ttl", ["forever", "FOREVER", "0s", "00w", "9" * 5000 + "w"], ids=lambda ttl: ttl[:9])
def test_these_never_expire_and_beat_the_rules(policy, ttl):
    verdict = judge(policy([rule()]), thing({JANITOR_TTL: ttl}), 10_000 * DAY)
    assert (verdict.delete, verdict.due) == (False, None)
    assert verdict.reason.startswith("never expires")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (JANITOR_TTL, each)
        for each in ("1h30m", "1.5h", "60", "1H", "1 h", " 1h", "-1h", "1ms", "1y", "forever ", "1h\n\n")
    ]
    + [
        (JANITOR_EXPIRES, each)
        for each in (
            *("2020-01-01T00:00:00", "2020-01-01T00:00Z", "2020-01-01T00:00:00+00:00", "2020-01-01T00:00:00.5Z"),
            *("2020-01-01 00:00", "2020-02-30", "20200101", "01/02/2020", "2020-01-01\n"),
        )
    ],
)
def test_an_invalid_value_keeps_and_names_the_accepted_forms(policy, name, value):
    verdict = judge(policy([rule()] if name == JANITOR_TTL else None), thing({name: value}), 10_000 * DAY)
    assert (verdict.delete, verdict.due) == (False, None)
    assert repr(value) in verdict.reason
    assert ("90m, or forever" if name == JANITOR_TTL else "2030-01-31T18:00 or 2030-01-31") in verdict.reason


def test_the_first_matching_rule_wins_and_an_empty_annotation_is_none(policy):
    policy = policy(
        [
            rule("other-kind", ["secrets"], ttl="1s"),
            rule("zero-is-false", jmespath="length(metadata.labels || `[]`)", ttl="forever"),
            rule("named", ["configmaps"], "metadata.name == 'x'", "2h", comment="extra keys are ignored"),
            rule("later", ["configmaps"], "metadata.name == 'x'", "1s"),
        ]
    )
    verdict = judge(policy, thing({JANITOR_TTL: ""}))
    assert (verdict.rule, verdict.due) == ("ttl.rule.named", BORN + 2 * HOUR)
    assert judge(policy, thing(labels={"a": "b"})).due is None
    assert judge(policy, thing(name="y")) is None


@pytest.mark.parametrize("expression", ["abs(data.password)", "data.password > `1`"])
def test_a_rule_that_fails_keeps_the_object_and_does_not_quote_it(policy, expression):
    secret = thing(resource=SECRET) | {"data": {"password": "aHVudGVy"}}
    verdict = judge(policy([rule("odd", jmespath=expression), rule()]), secret, DAY, SECRET)
    assert not verdict.delete and "rule odd fails" in verdict.reason and "aHVudGVy" not in verdict.reason


def test_a_warning_is_due_once_for_each_expiry(policy):
    policy = policy(deleteNotification=600)
    warned = {NOTIFIED: "yes", NOTIFIED_FOR: "2030-01-01T01:00:00Z"}

    def seen(marks, age):
        verdict = judge(policy, thing(marks), age)
        return verdict.warn, verdict.due - BORN

    assert seen({JANITOR_TTL: "1h"}, 0) == (False, 3000)
    assert seen({JANITOR_TTL: "1h"}, 3000) == (True, HOUR)
    assert seen({JANITOR_TTL: "1h", NOTIFIED: "yes"}, 3000) == (True, HOUR)
    assert seen({JANITOR_TTL: "1h"} | warned, 3000) == (False, HOUR)
    assert seen({JANITOR_TTL: "2h"} | warned, 3000) == (False, 6600)
    assert seen({JANITOR_TTL: "2h"} | warned, 6600) == (True, 2 * HOUR)
    assert judge(policy, thing({JANITOR_TTL: "1h", "deadhead.io/keep": "true"}), 3000).rule == "protect.keep"


@pytest.mark.parametrize(
    ("resource", "metadata", "why"),
    [
        (CONFIG_MAP, {"deletionTimestamp": "2030-01-01T00:00:01Z"}, "ttl.terminating"),
        (CONFIG_MAP, {"creationTimestamp": None}, "ttl.invalid"),
        (SHOOT, {}, "protect.kind"),
        (NAMESPACE, {}, "protect.kind"),
        (CLAIM, {}, "protect.kind"),
    ],
)
def test_what_stays_past_its_ttl(policy, resource, metadata, why):
    verdict = judge(policy(), thing({JANITOR_TTL: "1s"}, resource, **metadata), DAY, resource)
    assert (verdict.delete, verdict.rule, verdict.due) == (False, why, None)


@pytest.mark.parametrize(
    ("lists", "covered"),
    [
        ({}, ["shop", "lab"]),
        ({"includeNamespaces": "shop, lab", "excludeNamespaces": ["lab"]}, ["shop"]),
        ({"excludeNamespaces": ""}, ["shop", "lab", "kube-system"]),
    ],
)
def test_the_namespace_lists_cover_namespaces_and_their_contents(policy, lists, covered):
    policy, names = policy(**lists), ["shop", "lab", "kube-system"]
    assert [each for each in names if judge(policy, thing({JANITOR_TTL: "1s"}, namespace=each))] == covered
    assert [
        each for each in names if judge(policy, thing({JANITOR_TTL: "1s"}, NAMESPACE, name=each), 0, NAMESPACE)
    ] == covered


@pytest.mark.parametrize(
    ("lists", "covered"),
    [
        ({}, "namespaces deployments.apps applications.argoproj.io applications.core.oam.dev"),
        ({"includeResources": "events,deployments,nodes"}, "deployments.apps"),
        ({"excludeResources": ["applications", "deployments"]}, "namespaces events"),
    ],
)
def test_the_kinds_that_can_expire(policy, lists, covered):
    verbs = frozenset({"list", "delete"})
    served = [
        Resource("v1", "Namespace", "namespaces", False, verbs),
        Resource("v1", "Node", "nodes", False, verbs),
        Resource("v1", "Event", "events", True, verbs),
        Resource("events.k8s.io/v1", "Event", "events", True, verbs),
        Resource("extensions/v1beta1", "Deployment", "deployments", True, verbs),
        Resource("apps/v1", "Deployment", "deployments", True, verbs),
        Resource("metrics.k8s.io/v1beta1", "PodMetrics", "pods", True, frozenset({"list"})),
        Resource("argoproj.io/v1", "Application", "applications", True, verbs),
        Resource("core.oam.dev/v1", "Application", "applications", True, verbs),
    ]
    view = View(Snapshot.of(policy(**lists)), "default", Discovery(served))
    assert " ".join(str(each.resource) for each in scopes.coverage(view)) == covered


@pytest.mark.parametrize(
    ("expression", "body", "context"),
    [
        ("metadata.labels.stage == 'preview' && kind != 'Pod'", False, False),
        ("metadata.ownerReferences[?kind == 'Job'] | length(@) > `0`", False, False),
        ("starts_with(metadata.name, 'pr-') && _context.pvc_is_not_mounted", False, True),
        ("!(spec.template.metadata.labels.application)", True, False),
        ("metadata.name && !status", True, False),
        ("{a: metadata.name, b: data}.b", True, False),
        ("contains(keys(@), 'data')", True, True),
        ("*.replicas", True, True),
    ],
)
def test_what_an_expression_reads(expression, body, context):
    parsed = Rule("r", ("*",), expression, "1h")
    assert (parsed.reads_body, parsed.reads_context) == (body, context)


def test_a_claim_whose_users_are_unknown_gets_no_verdict(policy):
    def unknown(_claim):
        raise Transient("pods cannot be listed")

    policy = policy([rule(jmespath="!(_context.pvc_is_not_mounted == `false`)")])
    with pytest.raises(Transient):
        judge(policy, thing(resource=CLAIM), DAY, CLAIM, unknown)


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("", "a list under `rules`"),
        ("rules:", "a list under `rules`"),
        (["text"], "rule 1 must be a mapping"),
        ([rule(), {"id": "b", "ttl": "1h"}], "rule 2 lacks resources, jmespath"),
        ([rule("Big")], "id 'Big'"),
        ([rule(ttl=60)], "ttl '60' is not a whole number and"),
        ([rule() | {"resources": "pods"}], "resources must be a list"),
        ([rule(jmespath="a ==")], "jmespath is not valid"),
        ([rule(jmespath="")], "jmespath is not valid"),
        ([rule(jmespath="(" * 5000)], "jmespath is not valid"),
        ([rule(jmespath="a && startswith(a, 'b')")], "no function startswith"),
    ],
)
def test_a_bad_rule_file_stops_the_start(policy, rules, words):
    with pytest.raises(InvalidInput, match=r"ttl\.rulesFile: .*rules\.yaml") as refusal:
        policy(rules)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"rulesFile": "absent.yaml"}, "cannot read"),
        ({"rulesFile": 3}, "must be the path of a file"),
        ({"rules": "rules.yaml"}, None),
        ({"excludeResources": ["Secret"]}, "not a plural name"),
        ({"excludeResources": ["deployments.apps"]}, "not a plural name"),
        ({"excludeNamespaces": ["Prod"]}, "not a namespace"),
        ({"deleteNotification": -5}, "not a duration"),
    ],
)
def test_bad_settings_are_refused(tmp_path, settings, words):
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump({"ttl": settings}))
    with pytest.raises(InvalidInput, match=words or "did you mean rulesFile"):
        load_policy(tmp_path / "policy.yaml")


def test_the_digest_follows_the_rules_and_not_their_file(policy, tmp_path):
    first = policy([rule()]).digest
    (tmp_path / "copy.yaml").write_text('# moved\nrules: [{id: r, resources: "*", jmespath: metadata.name, ttl: 1h}]')
    assert policy(rulesFile="copy.yaml").digest == first
    assert policy([rule(ttl="2h")]).digest != first
