"""Expiry by kube-janitor's annotations and rule file: what they mean, and which files and settings are refused."""

import pytest
import yaml

from deadhead.base.errors import InvalidInput, Transient
from deadhead.base.times import DAY, HOUR, parse_time
from deadhead.features.contract import ClusterView
from deadhead.features.expiry import scopes
from deadhead.features.expiry.ttl.rules import NOTIFIED, judge_expiry
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.discovery import Discovery
from deadhead.kube.mark_keys import JANITOR_EXPIRES, JANITOR_TTL, NOTIFIED_FOR
from deadhead.kube.objects import CLAIM, CONFIG_MAP, NAMESPACE, SECRET, Resource
from deadhead.safety.scope import Scope
from deadhead.schema.policy import load_policy
from deadhead.schema.policy.ttl_rules import JanitorRule

CREATED = parse_time("2030-01-01T00:00:00Z")
REPLICA_SET = Resource("apps/v1", "ReplicaSet", "replicasets")
SHOOT = Resource("core.gardener.cloud/v1beta1", "Shoot", "shoots")


def rule(name="r", resources=("*",), jmespath="metadata.name", ttl="1h", **extra):
    return {"id": name, "resources": list(resources), "jmespath": jmespath, "ttl": ttl, **extra}


def annotated(marks=None, resource=CONFIG_MAP, **metadata):
    """Make an object that was created at CREATED, with `marks` as its annotations."""
    place = {"namespace": "shop"} if resource.namespaced else {}
    metadata = {"name": "x", "creationTimestamp": "2030-01-01T00:00:00Z", "annotations": marks, **place, **metadata}
    stored = {"uid": "uid-x", "resourceVersion": "1"}
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": stored | metadata}


@pytest.fixture
def ttl_policy(tmp_path):
    """Provide a function that loads a policy with these `ttl` keys. `rules` are its rule file, as a list or as text."""

    def load(rules=None, protect=None, **ttl):
        if rules is not None:
            (tmp_path / "rules.yaml").write_text(rules if isinstance(rules, str) else yaml.safe_dump({"rules": rules}))
            ttl["rulesFile"] = "rules.yaml"
        (tmp_path / "policy.yaml").write_text(yaml.safe_dump({"ttl": ttl, "protect": protect or {}}))
        return load_policy(tmp_path / "policy.yaml")

    return load


def verdict_on(policy, obj, age=0, resource=CONFIG_MAP, context=None):
    """Judge an object that is `age` seconds old by its TTL and its own protection. No mark counts as a copy."""

    def by_ttl(obj, now):
        return judge_expiry(obj, resource, policy.ttl, context, lambda *_: None, now)

    return Scope(policy, "object.expire", resource, by_ttl).judge(obj, CREATED + age)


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
def test_an_object_expires_at_the_earliest_of_its_valid_limits(ttl_policy, marks, lifetime):
    policy = ttl_policy(deploymentTimeAnnotation="deployed")

    just_before = verdict_on(policy, annotated(marks), age=lifetime - 0.001)
    just_after = verdict_on(policy, annotated(marks), age=lifetime + 0.001)

    assert (just_before.delete, just_before.due) == (False, CREATED + lifetime)
    assert just_after.delete


@pytest.mark.parametrize("ttl", ["forever", "FOREVER", "0s", "00w", "9" * 5000 + "w"], ids=lambda ttl: ttl[:9])
def test_an_endless_ttl_never_expires_and_beats_the_rule_file(ttl_policy, ttl):
    verdict = verdict_on(ttl_policy([rule()]), annotated({JANITOR_TTL: ttl}), 10_000 * DAY)
    assert (verdict.delete, verdict.due) == (False, None)
    assert verdict.reason.startswith("never expires")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (JANITOR_TTL, value)
        for value in ("1h30m", "1.5h", "60", "1H", "1 h", " 1h", "-1h", "1ms", "1y", "forever ", "1h\n\n")
    ]
    + [
        (JANITOR_EXPIRES, value)
        for value in (
            *("2020-01-01T00:00:00", "2020-01-01T00:00Z", "2020-01-01T00:00:00+00:00", "2020-01-01T00:00:00.5Z"),
            *("2020-01-01 00:00", "2020-02-30", "20200101", "01/02/2020", "2020-01-01\n"),
        )
    ],
)
def test_an_invalid_value_keeps_and_names_the_accepted_forms(ttl_policy, name, value):
    # An invalid janitor/ttl also shields its object from the rule file. An invalid janitor/expires does not.
    policy = ttl_policy([rule()] if name == JANITOR_TTL else None)

    verdict = verdict_on(policy, annotated({name: value}), age=10_000 * DAY)

    assert (verdict.delete, verdict.due) == (False, None)
    assert repr(value) in verdict.reason
    assert ("90m, or forever" if name == JANITOR_TTL else "2030-01-31T18:00 or 2030-01-31") in verdict.reason


def test_the_first_matching_rule_wins_and_an_empty_annotation_counts_as_absent(ttl_policy):
    policy = ttl_policy(
        [
            rule("other-kind", ["secrets"], ttl="1s"),
            # This gives the number of labels, and zero is no match.
            rule("zero-is-false", jmespath="length(metadata.labels || `[]`)", ttl="forever"),
            rule("named", ["configmaps"], "metadata.name == 'x'", "2h", comment="extra keys are ignored"),
            rule("later", ["configmaps"], "metadata.name == 'x'", "1s"),
        ]
    )
    verdict = verdict_on(policy, annotated({JANITOR_TTL: ""}))
    assert (verdict.rule, verdict.due) == ("ttl.rule.named", CREATED + 2 * HOUR)
    assert verdict_on(policy, annotated(labels={"a": "b"})).due is None
    assert verdict_on(policy, annotated(name="y")) is None


@pytest.mark.parametrize("expression", ["abs(data.password)", "data.password > `1`"])
def test_a_rule_that_fails_keeps_the_object_and_does_not_quote_it(ttl_policy, expression):
    secret = annotated(resource=SECRET) | {"data": {"password": "aHVudGVy"}}
    verdict = verdict_on(ttl_policy([rule("odd", jmespath=expression), rule()]), secret, DAY, SECRET)

    assert not verdict.delete
    assert "rule odd fails" in verdict.reason
    assert "aHVudGVy" not in verdict.reason


def test_a_warning_is_due_once_for_each_expiry(ttl_policy):
    policy = ttl_policy(deleteNotification=600)
    # With a TTL of an hour, the warning is due at an age of 3000 s. With two hours, it is due at 6600 s.
    warned = {NOTIFIED: "yes", NOTIFIED_FOR: "2030-01-01T01:00:00Z"}

    def seen(marks, age):
        """Return whether a warning is due at that age, and the age at which the object is next looked at."""
        verdict = verdict_on(policy, annotated(marks), age)
        return verdict.warn_now, verdict.due - CREATED

    assert seen({JANITOR_TTL: "1h"}, 0) == (False, 3000)
    assert seen({JANITOR_TTL: "1h"}, 3000) == (True, HOUR)
    assert seen({JANITOR_TTL: "1h", NOTIFIED: "yes"}, 3000) == (True, HOUR)
    assert seen({JANITOR_TTL: "1h"} | warned, 3000) == (False, HOUR)
    assert seen({JANITOR_TTL: "2h"} | warned, 3000) == (False, 6600)
    assert seen({JANITOR_TTL: "2h"} | warned, 6600) == (True, 2 * HOUR)


def test_a_keep_mark_overrules_a_warning_that_is_due(ttl_policy):
    obj = annotated({JANITOR_TTL: "1h", "deadhead.io/keep": "true"})

    verdict = verdict_on(ttl_policy(deleteNotification=600), obj, age=3000)

    assert verdict.rule == "protect.keep"


@pytest.mark.parametrize(
    ("resource", "metadata", "kept_by"),
    [
        (CONFIG_MAP, {"deletionTimestamp": "2030-01-01T00:00:01Z"}, "ttl.terminating"),
        (CONFIG_MAP, {"creationTimestamp": None}, "ttl.invalid"),
        (SHOOT, {}, "protect.kind"),
        (NAMESPACE, {}, "protect.kind"),
        (CLAIM, {}, "protect.kind"),
    ],
)
def test_a_terminating_undated_or_protected_object_stays_past_its_ttl(ttl_policy, resource, metadata, kept_by):
    verdict = verdict_on(ttl_policy(), annotated({JANITOR_TTL: "1s"}, resource, **metadata), DAY, resource)
    assert (verdict.delete, verdict.rule, verdict.due) == (False, kept_by, None)


@pytest.mark.parametrize(
    ("lists", "covered"),
    [
        ({}, ["shop", "lab"]),
        ({"includeNamespaces": "shop, lab", "excludeNamespaces": ["lab"]}, ["shop"]),
        ({"excludeNamespaces": ""}, ["shop", "lab", "kube-system"]),
    ],
)
def test_the_namespace_lists_cover_namespaces_and_their_contents(ttl_policy, lists, covered):
    policy = ttl_policy(**lists)
    names = ["shop", "lab", "kube-system"]
    marks = {JANITOR_TTL: "1s"}

    def covers_contents(name):
        return verdict_on(policy, annotated(marks, namespace=name))

    def covers_namespace(name):
        return verdict_on(policy, annotated(marks, NAMESPACE, name=name), resource=NAMESPACE)

    assert list(filter(covers_contents, names)) == covered
    assert list(filter(covers_namespace, names)) == covered


@pytest.mark.parametrize(
    ("lists", "covered"),
    [
        ({}, "namespaces deployments.apps applications.argoproj.io applications.core.oam.dev"),
        ({"includeResources": "events,deployments,nodes"}, "deployments.apps"),
        ({"excludeResources": ["applications", "deployments"]}, "namespaces events"),
    ],
)
def test_a_ttl_covers_namespaces_and_the_deletable_namespaced_kinds_that_the_lists_allow(ttl_policy, lists, covered):
    verbs = frozenset({"list", "delete"})
    served = [
        Resource("v1", "Namespace", "namespaces", namespaced=False, verbs=verbs),
        Resource("v1", "Node", "nodes", namespaced=False, verbs=verbs),
        Resource("v1", "Event", "events", verbs=verbs),
        Resource("events.k8s.io/v1", "Event", "events", verbs=verbs),
        Resource("extensions/v1beta1", "Deployment", "deployments", verbs=verbs),
        Resource("apps/v1", "Deployment", "deployments", verbs=verbs),
        Resource("metrics.k8s.io/v1beta1", "PodMetrics", "pods", verbs=frozenset({"list"})),
        Resource("argoproj.io/v1", "Application", "applications", verbs=verbs),
        Resource("core.oam.dev/v1", "Application", "applications", verbs=verbs),
    ]
    view = ClusterView(Snapshot.of(ttl_policy(**lists)), "default", Discovery(served))

    assert [str(coverage.resource) for coverage in scopes.coverage(view)] == covered.split()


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
def test_a_rule_knows_whether_it_reads_the_body_and_the_context(expression, body, context):
    parsed = JanitorRule("r", ("*",), expression, "1h")
    assert (parsed.reads_body, parsed.reads_context) == (body, context)


def test_a_claim_whose_users_are_unknown_gets_no_verdict(ttl_policy):
    def unknown(_claim):
        raise Transient("pods cannot be listed")

    policy = ttl_policy([rule(jmespath="!(_context.pvc_is_not_mounted == `false`)")])
    with pytest.raises(Transient):
        verdict_on(policy, annotated(resource=CLAIM), DAY, CLAIM, unknown)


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
def test_a_bad_rule_file_stops_the_start(ttl_policy, rules, words):
    with pytest.raises(InvalidInput, match=r"ttl\.rulesFile: .*rules\.yaml") as refusal:
        ttl_policy(rules)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"rulesFile": "absent.yaml"}, "cannot read"),
        ({"rulesFile": 3}, "must be the path of a file"),
        ({"rules": "rules.yaml"}, "did you mean rulesFile"),
        ({"excludeResources": ["Secret"]}, "not a plural name"),
        ({"excludeResources": ["deployments.apps"]}, "not a plural name"),
        ({"excludeNamespaces": ["Prod"]}, "not a namespace"),
        ({"deleteNotification": -5}, "not a duration"),
    ],
)
def test_bad_settings_are_refused(tmp_path, settings, words):
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump({"ttl": settings}))
    with pytest.raises(InvalidInput, match=words):
        load_policy(tmp_path / "policy.yaml")


def test_the_digest_follows_the_rules_and_not_their_file(ttl_policy, tmp_path):
    first = ttl_policy([rule()]).digest
    (tmp_path / "copy.yaml").write_text('# moved\nrules: [{id: r, resources: "*", jmespath: metadata.name, ttl: 1h}]')
    assert ttl_policy(rulesFile="copy.yaml").digest == first
    assert ttl_policy([rule(ttl="2h")]).digest != first
