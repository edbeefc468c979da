"""Finds the reasons to keep an object that a rule wants to delete. These are the first checks of `decide`.

A wish to keep may be on the object itself, on what covers it, or on anything that would go with it. An object that
another system manages is also kept, unless a rule that may take it is due.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from deadhead.kube.objects import CLAIM, Obj, controller, describe, is_a
from deadhead.safety import protection
from deadhead.safety.evidence import Evidence
from deadhead.safety.managers import Manager, ManagingSystem, installed_releases, manager_of, release_recorded_by
from deadhead.safety.marks import without_helms_mark
from deadhead.safety.proposal import Proposal
from deadhead.safety.protection import kept
from deadhead.safety.records import RecordView
from deadhead.safety.safeguards import leaves_to, left_to_its_manager, rule_behind
from deadhead.schema.policy import Policy
from deadhead.schema.results import Verdict


def reason_to_keep(
    proposal: Proposal, evidence: Evidence, record: RecordView, policy: Policy, now: float
) -> Verdict | None:
    """Return the wish that keeps the object the longest, or None if nothing keeps it."""
    wish = protection.longest_lasting(_wishes_to_keep(proposal, evidence, record, policy, now))
    if wish is None:
        return None
    return protection.overrule(proposal.verdict, wish)


def _wishes_to_keep(
    proposal: Proposal, evidence: Evidence, record: RecordView, policy: Policy, now: float
) -> Iterator[Verdict | None]:
    """Yield the answer of each check that can keep the object. A check that finds nothing yields None."""
    obj = evidence.obj
    objections = record.objections

    def wishes_of_covers(covers: tuple[Obj, ...]) -> Iterator[Verdict]:
        for cover in covers:
            mark = protection.keep_mark_on(policy, cover, now, for_others=True)
            wish = mark or objections.postponement_of(cover, proposal.clusters, now)
            if wish:
                yield kept("protect.covered", f"{describe(cover)} covers it: {wish.reason}", until=wish.due)

    # First come the wishes about the object itself.
    yield protection.protection_of(policy, proposal.action, obj, now, proposal.verdict.original.rule)
    yield protection.keep_if_unidentified(obj)
    yield _keep_if_not_covered(proposal, evidence, policy)
    yield objections.against(obj, proposal.clusters, now)

    yield from wishes_of_covers(evidence.covered_by.found)

    # A wish about a dependent keeps the object too, because the dependent would go with it.
    for dependent in evidence.dependents.found:
        # The action is empty because no action was asked about the dependent. So a Shoot is never a side effect.
        wishes = [protection.wish_to_keep(policy, "", dependent.obj, now)]
        if _has_its_own_ttl(dependent.obj):
            wishes.append(protection.exempt_from_expiry(dependent.obj))
        wishes.append(objections.against(dependent.obj, proposal.clusters, now))
        if dependent.certain:
            wishes.extend(wishes_of_covers(dependent.covered_by))
        for wish in wishes:
            if wish:
                why = "that is to be kept" if dependent.is_another_owners else wish.reason
                yield kept("protect.cascade", f"{dependent.as_clause()}: {why}", until=wish.due)

    for uninstall in evidence.uninstalls:
        if wish := protection.keep_while_helm_works(uninstall.release):
            yield kept("protect.cascade", f"it holds {describe(uninstall.release)}: {wish.reason}")
        # Helm's own mark only spares an object. Any other mark on that object says that it is still wanted as it is.
        for spared in uninstall.installation.spared:
            if wish := protection.keep_mark_on(policy, without_helms_mark(spared), now):
                reason = f"{describe(uninstall.release)} has installed {describe(spared)}: {wish.reason}"
                yield kept("protect.cascade", reason, until=wish.due)


def _keep_if_not_covered(proposal: Proposal, evidence: Evidence, policy: Policy) -> Verdict | None:
    """Keep an object that is outside its cluster's confinement, or that would take another namespace's object along."""
    confinement = policy.confinement_of(proposal.cluster)
    if not confinement:
        return None
    dependents = (dependent.obj for dependent in evidence.dependents.found)
    in_namespaces = [obj for obj in dependents if obj["metadata"].get("namespace")]
    # A claim's volume follows its claim. But Deadhead itself deletes each object of a Helm release.
    installed = [obj for uninstall in evidence.uninstalls for obj in uninstall.installation.objects]
    if all(map(confinement.covers, [evidence.obj, *in_namespaces, *installed])):
        return None
    return kept("protect.namespace", str(confinement))


def _has_its_own_ttl(obj: Obj) -> bool:
    """Tell whether a TTL on a dependent counts as its author's word.

    What a controller has made may bear a copy of a TTL that has since changed, so that TTL does not count. The TTL of
    a claim always counts, since a claim holds data.
    """
    return is_a(CLAIM, obj) or not controller(obj)


@dataclass(frozen=True)
class _ManagedObject:
    """The object that is being decided on, or one of its contents, with the system that manages it."""

    subject: str
    """The words that stand before "is managed by" in a reason."""
    manager: Manager


def unless_managed(proposal: Proposal, evidence: Evidence, policy: Policy, now: float) -> Verdict:
    """Return the verdict that holds once the object's manager is taken into account.

    The proposed rule may have to leave a managed object alone while another matching rule may take it. That other rule
    then sets the time. If no rule may take the object, the verdict says why it stays.
    """
    verdict = proposal.verdict
    if proposal.action != protection.EXPIRE:
        return verdict
    managed_objects = list(_managed_objects(evidence))
    if not managed_objects:
        return verdict

    def reason_to_skip(rule_name: str) -> str | None:
        for managed in managed_objects:
            if leaves_to(managed.manager, rule_behind(policy, rule_name)):
                return left_to_its_manager(rule_name, managed.subject, managed.manager)
        return None

    skip_reason = reason_to_skip(verdict.rule)
    if not skip_reason:
        return verdict

    # Among the other rules that may take the object, the earliest wins. One in dry run wins only if none enforces.
    able = [other for other in verdict.other_matches if other.deadline and not reason_to_skip(other.rule)]
    if not able:
        return kept("protect.managed", skip_reason)
    enforcing = [other for other in able if not policy.why_dry_run(proposal.cluster, "ttl", other.rule)]
    winner = min(enforcing or able, key=lambda other: other.deadline or 0)
    if now < (winner.deadline or 0):
        not_due_yet = kept(winner.rule, f"{winner.reason}; {skip_reason}", until=winner.deadline)
        return replace(not_due_yet, deadline=winner.deadline)

    # The proposed rule becomes one of the others, so that its safeguards still apply.
    others = [replace(verdict, other_matches=())]
    others += [other for other in verdict.other_matches if other is not winner]
    return replace(verdict, rule=winner.rule, reason=winner.reason, other_matches=tuple(others))


def _managed_objects(evidence: Evidence) -> Iterator[_ManagedObject]:
    """Find who manages the object or its contents. A Helm release whose records cannot be read counts as installed."""
    manager = manager_of(evidence.obj)
    if manager and (manager.system is not ManagingSystem.HELM or evidence.release_is_installed):
        yield _ManagedObject("it", manager)
    installed = installed_releases(dependent.obj for dependent in evidence.dependents.found)
    for dependent in evidence.dependents.found:
        if not (dependent.is_among_contents or dependent.is_part_of_a_release):
            continue
        manager = manager_of(dependent.obj)
        release = release_recorded_by(dependent.obj) if not evidence.uninstalls else None
        if release and release in installed:
            manager = Manager(ManagingSystem.HELM, "release", release)
        if manager and (release in installed or manager.recreates_by_itself):
            if dependent.is_another_owners:
                manager = replace(manager, name="(not shown)", namespace="")
            yield _ManagedObject(f"{dependent.as_clause()}, which", manager)
