"""Which kinds can expire on a cluster, and by what. Whatever gives objects an expiry comes in here."""

from dataclasses import dataclass
from functools import partial

from deadhead.base.patterns import matches
from deadhead.features.contract import Gap, View
from deadhead.features.expiry.rules.kinds import by_kind, resolve, rules_on, with_a_misspelling_of
from deadhead.features.expiry.surroundings import Surroundings
from deadhead.features.expiry.ttl import claims
from deadhead.features.expiry.ttl.copies import copied_from
from deadhead.features.expiry.ttl.rules import BY_RULE, judge_expiry, needs_context
from deadhead.features.expiry.verdicts import Judge
from deadhead.kube.objects import NAMESPACE, Obj, Resource
from deadhead.kube.sizes import has_a_size
from deadhead.safety.batch import Candidate
from deadhead.safety.readings import Readings
from deadhead.safety.scope import Scope
from deadhead.schema.policy import Policy, switched_on
from deadhead.schema.policy.rules import Rule
from deadhead.schema.policy.ttl import Ttl
from deadhead.schema.results import Verdict


@dataclass(frozen=True)
class Coverage:
    """What applies to one kind."""

    resource: Resource
    ttl: Ttl | None
    rules: list[Rule]

    @property
    def namespaces(self) -> tuple[str, ...]:
        """Where it need be listed. Empty for everywhere."""
        if self.ttl or not self.resource.namespaced or not all(each.namespaces for each in self.rules):
            return ()
        return tuple(dict.fromkeys(name for each in self.rules for name in each.namespaces or ()))

    @property
    def metadata_only(self) -> bool:
        by_ttl = self.ttl.rules_for(self.resource.plural) if self.ttl else []
        return not any(each.reads_body for each in by_ttl) and not any(each.reads_body for each in self.rules)

    @property
    def warns(self) -> bool:
        by_ttl = self.ttl and (self.ttl.delete_notification or self.ttl.warn_for)
        return bool(by_ttl) or any(each.warn_for for each in self.rules)

    @property
    def read_beside(self) -> list[Resource]:
        """The other kinds on which a TTL's verdict about this one can depend."""
        return list(claims.USERS) if self.ttl and needs_context(self.resource, self.ttl) else []

    def by_ttl(self, obj: Obj, around: Surroundings, now: float) -> Verdict | None:
        original = partial(copied_from, around)
        return judge_expiry(obj, self.resource, switched_on(self.ttl), around.claim_context, original, now)


def coverage(view: View) -> list[Coverage]:
    ttl, rules = view.policy.ttl, by_kind(rules_on(view.policy, view.cluster), view.discovery)
    expiring = [
        each
        for each in (view.discovery.deletable() if ttl and matches(view.cluster, ttl.clusters) else ())
        if ttl and (each.namespaced or str(each) == str(NAMESPACE)) and ttl.covers_resource(each.plural)
    ]
    return [
        Coverage(each, ttl if each in expiring else None, rules.get(each, []))
        for each in dict.fromkeys([*expiring, *rules])
    ]


def scopes(view: View, early: bool = False, readings: Readings | None = None) -> list[Scope]:
    """Make a scope for each kind. They share what they read of other objects: once, unless `readings` renews it."""
    shared = readings or Readings.once(view.snapshot.cluster(view.cluster))

    def scope(covered: Coverage) -> Scope:
        resource, by_ttl = covered.resource, covered.by_ttl if covered.ttl else None
        other_rules = [rule for rule in rules_on(view.policy, view.cluster) if rule not in covered.rules]
        doubtful = with_a_misspelling_of(resource, other_rules, view.discovery)
        judge = Judge(view.policy, resource, by_ttl, covered.rules, shared, view.clocks, early, doubtful)
        return Scope(
            view.policy,
            "object.expire",
            resource,
            judge,
            covered.namespaces,
            covered.metadata_only and not has_a_size(resource.api_version, resource.kind),
            mismatches=judge.mismatches,
        )

    return [scope(each) for each in coverage(view)]


def unknown_kinds(view: View) -> list[Gap]:
    """A rule for a pattern of clusters may name a kind that only some of them have."""
    return [
        Gap(f"rule {rule.name} on cluster {view.cluster}: {found}", view.cluster in rule.clusters)
        for rule in rules_on(view.policy, view.cluster)
        for word in rule.kinds
        if isinstance(found := resolve(word, view.discovery), str)
    ]


def needs_a_second_look(policy: Policy, candidate: Candidate) -> bool:
    """Its verdict rests on whether a claim is used."""
    return candidate.why.rule.startswith(BY_RULE) and bool(policy.ttl and needs_context(candidate.resource, policy.ttl))


def stuck_after(policy: Policy) -> float:
    return (policy.ttl or Ttl()).stuck_after
