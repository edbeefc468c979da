"""A worker whose policy was never checked deletes nothing by a misspelt field."""

from contextlib import suppress

import yaml

from deadhead.base.errors import NotServed
from deadhead.base.processes import wait_for
from deadhead.kube.objects import CRD, SHOOT
from deadhead.sandbox.garden import plant_shoot
from tests.chains.safety.objects import by_name
from tests.environments import workload
from tests.harness import outcomes


def test_an_owned_object_and_a_serving_deployment_are_blocked(system, admin, namespace, rule, make):
    """`!has(...)` is true of every object if its field is misspelt, so these rules would delete both."""
    owned = make("owned", make("owning"), labels={"rule": "bare"})
    serving = make("serving", kind="Deployment", api_version="apps/v1", spec=workload())
    control = make("control", labels={"rule": "sound"})
    rules = [
        rule(name="bare", selector="rule=bare", when="!has(object.metadata.ownerRefrences)"),
        rule(name="idle", kinds=["Deployment"], when="!has(object.spec.replica)"),
        rule(name="sound", selector="rule=sound", when="!has(object.metadata.ownerReferences)"),
    ]
    system.serve(rules=rules)

    results = by_name(system.do("object.expire", namespace=namespace))

    assert admin.get(owned)
    assert admin.get(serving)
    assert not admin.get(control)
    assert results["owned"].cause == "unknown-field:bare"
    assert "ownerReferences" in results["owned"].reason
    assert results["serving"].cause == "unknown-field:idle"
    assert "replicas" in results["serving"].reason
    assert system.cli("policy", "check").status == 2


def test_a_production_shoot_is_blocked_until_the_rule_that_keeps_it_is_mended(system, admin, namespace, stale_shoots):
    admin.patch(plant_shoot(admin, namespace, "production"), {"spec": {"purpose": "production"}})
    plant_shoot(admin, namespace, "dev")

    def serve_rule_on(field):
        keep_rule = {"name": "production", "when": f"object.spec.?{field}.orValue('') == 'production'", "keep": True}
        system.serve(shoots=stale_shoots | {"rules": [keep_rule]})

    serve_rule_on("purpse")
    assert outcomes(system.do("shoot.retire")) == {"production": "blocked", "dev": "blocked"}

    serve_rule_on("purpose")
    wait_for(lambda: admin.names(SHOOT, namespace) == ["production"], "the other shoot to go")


def test_a_custom_kind_is_checked_against_the_clusters_schema(system, admin, namespace, rule, make, define):
    widget = define("Widget")
    definition = admin.cluster.get(CRD, None, str(widget))
    spec = {"type": "object", "properties": {"pinned": {"type": "boolean"}}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    [version] = definition["spec"]["versions"]
    admin.patch(definition, {"spec": {"versions": [version | {"schema": schema}]}})

    def is_published():
        with suppress(NotServed):
            return "pinned" in str(admin.cluster.read(f"/openapi/v3/apis/{widget.api_version}"))

    wait_for(is_published, "the schema")
    for name, pinned in (("pinned", True), ("control", False)):
        make(name, kind=widget.kind, api_version=widget.api_version, spec={"pinned": pinned})

    system.serve(rules=[rule(kinds=[str(widget)], when="!object.spec.?pined.orValue(false)")])

    assert system.cli("policy", "check").status == 0  # It asks no cluster, so it cannot know.
    assert outcomes(system.do("object.expire", namespace=namespace)) == {"pinned": "blocked", "control": "blocked"}

    system.serve(rules=[rule(kinds=[str(widget)], when="!object.spec.?pinned.orValue(false)")])
    system.do("object.expire", namespace=namespace)
    assert admin.names(widget, namespace) == ["pinned"]


def test_a_rule_file_with_a_misspelt_field_is_refused_and_blocked(system, admin, make, ttl, sweep, later):
    owned = make("owned", make("owning", kind="ServiceAccount"))
    control = make("control")

    def serve_rule_on(field):
        bare = {"id": "bare", "resources": ["configmaps"], "jmespath": f"!(metadata.{field})", "ttl": "1s"}
        (system.folder / "rules.yaml").write_text(yaml.safe_dump({"rules": [bare]}))
        system.serve(ttl=ttl | {"rulesFile": "rules.yaml"})
        later(2)

    serve_rule_on("ownerRefrences")
    assert outcomes(sweep()) == {"owned": "blocked", "control": "blocked"}
    assert "did you mean ownerReferences?" in system.cli("policy", "check").stderr

    serve_rule_on("ownerReferences")
    sweep()
    assert admin.get(owned)
    assert not admin.get(control)


def test_a_rule_with_a_misspelt_kind_still_brings_its_safeguards(system, rule, plant, sweep):
    plant("guarded", labels={"careful": "yes"})
    plant("control")
    system.serve(rules=[rule(), rule(name="careful", kinds=["ConfigMapp"], selector="careful", approval=True)])

    assert outcomes(sweep()) == {"guarded": "held", "control": "deleted"}
