"""Which of a cluster's kinds the words in a rule mean."""

import difflib
from collections.abc import Callable
from contextlib import suppress

from deadhead.base.errors import DeadheadError, InvalidInput, Transient
from deadhead.base.patterns import matches
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import Resource
from deadhead.kube.well_known import RESOURCES, VERBS
from deadhead.safety.field_lookup import SIMILARITY_OF_A_MISSPELLING
from deadhead.safety.protection import PROJECTS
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
    if len(found) > 1 and found[0].is_custom:
        return f"{word} may mean {' or '.join(map(str, found))}: spell it so"
    if (found[0].group, found[0].kind) in PROJECTS:
        return f"{found[0]} cannot be deleted, since a Project takes its Namespace unseen: write `kinds: [Namespace]`"
    return found[0] if found[0].verbs >= {"list", "delete"} else f"{found[0]} cannot be listed and deleted"


def by_kind(rules: list[Rule], discovery: Discovery) -> dict[Resource, list[Rule]]:
    kinds = {word: resolve(word, discovery) for word in {word for rule in rules for word in rule.kinds}}
    found: dict[Resource, list[Rule]] = {}
    for rule in rules:
        for kind in dict.fromkeys(kinds[word] for word in rule.kinds):
            if isinstance(kind, Resource):
                found.setdefault(kind, []).append(rule)
    return found


def with_a_misspelling_of(kind: Resource, rules: list[Rule], discovery: Discovery) -> list[Rule]:
    """Find the rules that have a safeguard, and name a kind that is not served and is spelt nearly as this one is."""
    spellings = [kind.kind.lower(), kind.plural, str(kind), *kind.aliases]

    def is_a_misspelling(word: str) -> bool:
        is_close = difflib.get_close_matches(word.lower(), spellings, cutoff=SIMILARITY_OF_A_MISSPELLING)
        return bool(is_close) and isinstance(resolve(word, discovery), str)

    safeguarded = [rule for rule in rules if rule.approval or rule.warn_for or rule.schedule or rule.budget is not None]
    return [rule for rule in safeguarded if any(map(is_a_misspelling, rule.kinds))]


def kinds_in(policy: Policy, cluster: str, discover: Callable[[], Discovery]) -> list[Resource]:
    """Those that the policy may mean. A TTL covers kinds that are yet to come, in any API group."""
    known = Discovery(list(RESOURCES))
    words = [word for rule in rules_on(policy, cluster) for word in rule.kinds]
    if strange := [word for word in words if isinstance(resolve(word, known), str)]:
        try:
            served = discover()
        except DeadheadError as error:
            raise InvalidInput(f"only the cluster knows the kind {strange[0]}: {error}") from None
        for found in (resolve(word, served) for word in strange):
            if isinstance(found, str):
                raise InvalidInput(f"cluster {cluster}: {found}")
            known.resources.append(found)
    plurals = {"*" if each == "all" else each for each in (policy.ttl.include_resources if policy.ttl else ())}
    plurals -= {each.plural for each in RESOURCES}
    return [*known.resources, *(Resource("*/*", f"any {each}", each, verbs=VERBS) for each in sorted(plurals))]
