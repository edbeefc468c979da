"""Lists the objects among which a rule with `keepNewest` keeps the newest.

One list of a kind in a namespace serves all of that kind's rules, and all objects of a batch. It is evidence like any
other, so it is at most ten seconds old at a deletion. No setting excuses a list that has failed.

Within those seconds, another rule or a TTL could delete the very objects that were counted as newer, and leave the
group with too few. So an object does not count if anything else may be deleting it. That is judged generously: by the
earliest time that the other rule could give, and whatever its mode, its safeguards or the object's keep marks. To add
one of those therefore never lets `keepNewest` delete more.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from deadhead.base.cel import EvaluationError
from deadhead.base.errors import DeadheadError
from deadhead.base.times import MINUTE
from deadhead.features.expiry.rules.matching import mismatch, stated_start
from deadhead.features.expiry.rules.newest import Peer, Ranking, Standing
from deadhead.features.expiry.surroundings import Surroundings, Unanswered
from deadhead.fleet.selection import why_not_selected
from deadhead.kube.helm.releases import helm_is_at_work, is_release, status_of
from deadhead.kube.objects import Obj, Resource, cache_key, created_at, terminating
from deadhead.kube.provenance import restored_from
from deadhead.safety.gaps import unreadable_kind
from deadhead.safety.safeguards import skipped_for_its_manager
from deadhead.schema.policy.rules import NAMESPACE_OBJECT, Rule
from deadhead.schema.results import Blocker, Verdict

ABOUT_TO_GO = MINUTE
"""An object that could fall due within this many seconds counts as going. That outlasts the list's ten seconds."""
_BY_TTL = "its TTL"

JudgeByTtl = Callable[[Obj, Surroundings, float], Verdict | None]


@dataclass
class _Listed:
    """All that is kept of one object while the list is read."""

    peers: dict[str, Peer]
    """The object as each rule with `keepNewest` sees it, by the rule's name. A rule that leaves it out has no entry."""
    due_rules: list[Rule]
    """The rules that may be deleting the object, if their own `keepNewest` allows that."""
    has_a_due_ttl: bool


@dataclass(frozen=True)
class Peers:
    """Says where an object stands among the others of its kind. A `Judge` has one, and hands it to `judge_by_rule`."""

    resource: Resource
    rules: Sequence[Rule]
    """All rules for the kind, also those without `keepNewest`."""
    judge_by_ttl: JudgeByTtl | None
    metadata_only: bool

    def standing_of(self, rule: Rule, obj: Obj, surroundings: Surroundings, now: float) -> Standing:
        """Place an object that the rule otherwise matches. Raise EvaluationError or Unanswered if that fails."""
        subject = _as_peer(rule, obj, surroundings, now)
        namespace = obj["metadata"].get("namespace")
        rankings = surroundings.derived(("newest", str(self.resource), namespace), partial(self._rank, namespace, now))
        if isinstance(rankings, Blocker):
            raise Unanswered(rankings)
        standing = rankings[rule.name].standing_of(subject)
        if standing.blocker:
            raise Unanswered(standing.blocker)
        return standing

    def _rank(self, namespace: str | None, now: float, surroundings: Surroundings) -> dict[str, Ranking] | Blocker:
        """List the kind, and return the ranking of each rule with `keepNewest`, by the rule's name."""
        try:
            objects = surroundings.cluster.list(self.resource, namespace, metadata_only=self.metadata_only)
            listed = [entry for obj in objects if (entry := self._summarize(obj, surroundings, now))]
        except DeadheadError as error:
            return unreadable_kind(self.resource, namespace, error, excusable=False).blocker

        # Each rule first ranks as if it were alone. That shows the most that it could delete.
        keep_by_rule = {rule.name: rule.keep_newest for rule in self.rules if rule.keep_newest}
        alone = {
            name: Ranking(keep, (entry.peers[name] for entry in listed if name in entry.peers))
            for name, keep in keep_by_rule.items()
        }
        rankings = {}
        for name, keep in keep_by_rule.items():
            entries = (entry for entry in listed if name in entry.peers)
            peers = (entry.peers[name]._replace(may_go_by=_rival(entry, name, alone)) for entry in entries)
            rankings[name] = Ranking(keep, peers)
        return rankings

    def _summarize(self, obj: Obj, surroundings: Surroundings, now: float) -> _Listed | None:
        """Judge one listed object by all rules. Return None if it is nobody's newer."""
        if terminating(obj) or (is_release(obj) and (helm_is_at_work(obj) or status_of(obj) == "uninstalled")):
            return None
        peers = {}
        for rule in self.rules:
            if rule.keep_newest and (peer := self._peer_if_matching(rule, obj, surroundings, now)):
                peers[rule.name] = peer
        if not peers:
            return None
        rivals = [rule for rule in self.rules if peers.keys() != {rule.name}]
        due_rules = [rule for rule in rivals if self._may_be_due(rule, obj, surroundings, now)]
        return _Listed(peers, due_rules, self._ttl_may_be_due(obj, surroundings, now))

    def _peer_if_matching(self, rule: Rule, obj: Obj, surroundings: Surroundings, now: float) -> Peer | None:
        if why_not_selected(rule, obj) or skipped_for_its_manager(obj, rule, rule.name):
            return None
        try:
            peer = _as_peer(rule, obj, surroundings, now)
        except (EvaluationError, Unanswered):
            return None
        try:
            return None if mismatch(rule, self.resource, obj, surroundings, now) else peer
        except EvaluationError:
            return None
        except Unanswered as unanswered:
            problem = f"the newer {peer.name} cannot be judged: {unanswered.blocker.problem}"
            return peer._replace(blocker=Blocker(unanswered.blocker.cause, problem, unanswered.blocker.remedy))

    def _may_be_due(self, rule: Rule, obj: Obj, surroundings: Surroundings, now: float) -> bool:
        """Tell whether a rule may be deleting the object. A clock or a deploy can only make its time later."""
        if why_not_selected(rule, obj):
            return False
        earliest_start = created_at(obj)
        with suppress(EvaluationError, Unanswered):
            namespace = surroundings.namespace_of(obj) if rule.reads_namespace else None
            earliest_start = stated_start(rule, obj, namespace, now)
        if earliest_start + rule.after > now + ABOUT_TO_GO:
            return False
        try:
            return not mismatch(rule, self.resource, obj, surroundings, now)
        except (EvaluationError, Unanswered):
            return True

    def _ttl_may_be_due(self, obj: Obj, surroundings: Surroundings, now: float) -> bool:
        if not self.judge_by_ttl:
            return False
        try:
            verdict = self.judge_by_ttl(obj, surroundings, now + ABOUT_TO_GO)
        except Unanswered:
            return True
        return bool(verdict and (verdict.delete or verdict.blocker))


def _rival(entry: _Listed, own_rule: str, alone: dict[str, Ranking]) -> str:
    """Name what may be deleting the object, other than the rule `own_rule`. Return "" if nothing may."""
    if entry.has_a_due_ttl:
        return _BY_TTL
    for rule in entry.due_rules:
        peer = entry.peers.get(rule.name)
        is_spared = peer and alone[rule.name].standing_of(peer).is_among_the_newest
        if rule.name != own_rule and not is_spared:
            return "its team's own rule" if rule.owner else f"rule {rule.name}"
    return ""


def _as_peer(rule: Rule, obj: Obj, surroundings: Surroundings, now: float) -> Peer:
    namespace = surroundings.namespace_of(obj) if rule.reads_namespace else None
    # A restored object ranks where the deleted one did. As the newest, it would push a newer one out.
    former = restored_from(obj, obj["driver"] if is_release(obj) else None)
    as_first_made = obj | {"metadata": obj["metadata"] | {"creationTimestamp": former.created}} if former else obj
    at = stated_start(rule, as_first_made, namespace, now)
    return Peer(cache_key(obj), obj["metadata"]["name"], _group_of(rule, obj, namespace, now), at)


def _group_of(rule: Rule, obj: Obj, namespace: Obj | None, now: float) -> str:
    """Evaluate `groupBy`. The value is never shown, as it may come from a Secret."""
    if not rule.group_expression:
        return ""
    try:
        value = rule.group_expression.value({"object": obj, NAMESPACE_OBJECT: namespace}, now)
    except EvaluationError as error:
        raise EvaluationError(f"`groupBy`: {error}") from None
    if not isinstance(value, str | int):
        raise EvaluationError("`groupBy` gives no string, whole number or boolean")
    return repr(value)
