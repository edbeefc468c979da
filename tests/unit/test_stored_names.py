"""Stored clocks and waiting messages are keyed by hashes of the policy, so an upgrade must not change those hashes.

The expected values are those that release 0.2 computes for this policy.
"""

import pytest

from deadhead.schema.policy import Policy

POLICY = """
clusters: {default: {}, edge-1: {}}
owners: {from: ["label:team"]}
rules:
  - {name: named, kinds: [ConfigMap], namespaces: [ci], after: 1d}
  - name: narrow
    kinds: [Deployment]
    namespaces: ["team-*"]
    excludeNamespaces: [team-core]
    selector: preview=true
    namespaceSelector: env=dev
    when: " object.spec.replicas == 0 "
    owned: true
    after: 3d
    mode: dry-run
  - {name: unused, kinds: [ConfigMap], namespaces: [ci], unused: true, after: 7d}
  - {name: empty, kinds: [Namespace], empty: true, after: 7d}
notify:
  routes:
    - {urlFile: hooks/all}
    - {urlFile: other/all}
    - {urlFile: shop, owners: [shop], format: slack, topics: [warned], perMinute: 5}
    - {urlFile: shop, namespaces: [ci], format: slack}
    - {urlFile: edge, namespaces: ["team-*"], clusters: [edge-1], format: apprise}
"""


@pytest.fixture
def policy(tmp_path):
    path = tmp_path / "deadhead.yaml"
    path.write_text(POLICY)
    return Policy.read(path)


def test_a_rule_finds_the_clocks_that_release_0_2_started(policy):
    assert {rule.name: rule.match_hash for rule in policy.rules} == {
        "named": "1de7892fcac7aff6",
        "narrow": "b17d7bbbc5241db8",
        "unused": "21301a751ad6b226",
        "empty": "ded3eb2608a70a2e",
    }


def test_a_route_finds_the_messages_that_release_0_2_left_for_it(policy):
    first, namesake, for_owner, for_namespace, edge = policy.routes

    assert policy.notify.destinations == {
        "48863922afa9": [first],
        "19802e8a22c3": [namesake],
        "875200e1faef": [for_owner, for_namespace],
        "5565baca1cb2": [edge],
    }
