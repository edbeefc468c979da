"""Which of a cluster's kinds the words in a rule mean."""

from contextlib import suppress

from deadhead.base.errors import Transient
from deadhead.base.patterns import matches
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import Resource
from deadhead.schema.fields import nearest
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import Rule


def rules_on(policy: Policy, cluster: str) -> list[Rule]:
    return [each for each in policy.rules if matches(cluster, each.clusters)]


def resolve(word: str, discovery: Discovery) -> Resource | str:
    """The kind, or why there is none. As for kubectl, Kubernetes' own wins over a namesake."""
    found: list[Resource] = []
    with suppress(Transient):
        found = discovery.named(word)
    if not found:
        if discovery.broken:
            return f"no API group that answers serves {word}"
        hint = nearest(word, [each.kind for each in discovery.resources])
        return f"no kind {word} is served" + f" ({hint})" * hint.endswith("?")
    own = "." not in found[0].group or found[0].group.endswith(".k8s.io")
    if len(found) > 1 and not own:
        return f"{word} may mean {' or '.join(map(str, found))}: spell it so"
    return found[0] if found[0].verbs >= {"list", "delete"} else f"{found[0]} cannot be listed and deleted"


def by_kind(rules: list[Rule], discovery: Discovery) -> dict[Resource, list[Rule]]:
    kinds = {word: resolve(word, discovery) for word in {word for rule in rules for word in rule.kinds}}
    found: dict[Resource, list[Rule]] = {}
    for rule in rules:
        for kind in dict.fromkeys(kinds[word] for word in rule.kinds):
            if isinstance(kind, Resource):
                found.setdefault(kind, []).append(rule)
    return found
