"""What `keepNewest` and `dangling` make of a set of manifests, and what `policy test` says of a chart's objects."""

import pytest

from deadhead.schema.policy.rules import Rule
from tests.unit.expiry.manifests import LATELY, manifest, rule


def made(name, year, **metadata):
    return manifest("ConfigMap", name=name, creationTimestamp=f"{year}-01-01T00:00:00Z", **metadata)


OLD = made("old", 2001)


@pytest.mark.parametrize(
    ("peer", "outcome"),
    [
        (made("newer", 2002), "would-delete"),
        (made("kept", 2002, annotations={"deadhead.io/keep": "true"}), "would-delete"),
        (made("as-old", 2001), "kept"),
        (made("elsewhere", 2002, namespace="other"), "kept"),
        (made("not-selected", 2002, labels={"draft": "yes"}), "kept"),
        (made("managed", 2002, labels={"kustomize.toolkit.fluxcd.io/name": "apps"}), "kept"),
        (made("when-fails", 2002, labels={"size": "many"}), "kept"),
        (made("of-another-kind", 2002) | {"kind": "ServiceAccount"}, "kept"),
    ],
    ids=lambda value: value if isinstance(value, str) else value["metadata"]["name"],
)
def test_only_a_strictly_newer_object_that_the_rule_matches_counts(judge, peer, outcome):
    when = "object.metadata.name != 'when-fails' || int(object.metadata.labels.size) > 0"
    entry = rule(kinds=["cm", "sa"], namespaces=["*"], selector="!draft", when=when, after="0s", keepNewest=1)

    assert judge({"rules": [entry]}, OLD, peer)["outcome"] == outcome


def test_a_rule_that_deletes_later_does_not_stop_newer_objects_from_counting(judge):
    rules = [rule(keepNewest=1), rule(name="all", after="30d", approval=True)]

    result = judge({"rules": rules}, OLD, manifest("ConfigMap", name="new", creationTimestamp=LATELY))

    assert "it is not among the newest 1 of its group (new)" in result["reason"]


def test_two_rules_do_not_each_count_on_what_the_other_deletes(judge):
    by_app = rule(keepNewest=1, groupBy="object.metadata.?labels.?app.orValue('')")
    overall = rule(name="overall", selector="release", keepNewest=1)
    peers = [made("next", 2002, labels={"release": "a"}), made("last", 2003, labels={"release": "a", "app": "b"})]

    result = judge({"rules": [by_app, overall]}, OLD, *peers)

    assert result["outcome"] == "kept"
    assert "the newer next may be going by rule overall" in result["reason"]


def test_the_new_keys_start_a_rules_clocks_again_and_group_by_can_need_the_whole_object():
    variants = [{}, {"keepNewest": 1}, {"keepNewest": 2}, {"keepNewest": 1, "groupBy": "object.spec.type"}]
    rules = [Rule.model_validate(rule(kinds=["svc"], **keys)) for keys in (*variants, {"dangling": True})]

    assert len({entry.match_hash for entry in rules}) == len(rules)
    assert [entry.reads_body for entry in rules] == [False, False, False, True, True]


def test_offline_a_target_is_gone_unless_it_is_among_the_manifests(judge):
    ingress = manifest("Ingress", {"defaultBackend": {"service": {"name": "x"}}})
    ingress["apiVersion"] = "networking.k8s.io/v1"
    policy = {"rules": [rule(kinds=["ing"], dangling=True)]}

    assert judge(policy, ingress)["outcome"] == "would-delete"
    assert judge(policy, ingress, manifest("Service"))["reason"] == "rule r does not match: its target exists"


def test_a_charts_object_without_its_records_is_not_called_safe(judge):
    rendered = manifest("Deployment", labels={"app.kubernetes.io/managed-by": "Helm"})

    assert "add its records" in judge({"rules": [rule(kinds=["releases.helm.sh"])]}, rendered)["reason"]
