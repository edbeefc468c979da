"""Finds what blocks a deletion. `decide` asks this once it has found no reason to keep the object.

A deletion is blocked if it would lose data for good and the policy has not opted in to that, or if evidence is missing.
It is blocked too if the object keeps coming back, or if the policy does not say what to do about a release's hooks.
A team's own rule is blocked from taking another owner's object along, and a team's broken file blocks its objects.
A forced deletion is also stopped if it could leave two copies of a pod running.
"""

from deadhead.kube.objects import POD, SHOOT, Obj, cache_key, created_at, describe, dig, is_a
from deadhead.kube.provenance import OUR_FIELD_MANAGER, managed_fields
from deadhead.safety import protection
from deadhead.safety.evidence import ERASES, Dependent, Evidence
from deadhead.safety.gaps import EvidenceGap, blocker_among
from deadhead.safety.gardener import is_forbidden_to_project_members
from deadhead.safety.outlines import owner_references
from deadhead.safety.proposal import Proposal
from deadhead.safety.records import RecordView
from deadhead.safety.safeguards import hooks_setting
from deadhead.safety.teams import team_of
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import Hooks
from deadhead.schema.results import Blocker, Verdict

COMES_BACK = "comes-back"
"""The cause that blocks an object which something keeps making again."""
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
"""With this taint, an operator confirms that a node has really shut down."""


def find_blocker(
    evidence: Evidence, policy: Policy, verdict: Verdict, record: RecordView, proposal: Proposal
) -> Blocker | None:
    """Return what blocks the verdict's deletion, or None. What the policy lacks is named before missing evidence."""
    blocker = (
        _broken_rules_of_its_team(proposal, policy)
        or _another_owners_dependent(evidence, policy, verdict)
        or _comeback(evidence, record.objections.stopped_until(evidence.obj, proposal.clusters))
        or _missing_opt_in(evidence, policy, verdict.rule)
        or _undecided_hooks(evidence, hooks_setting(policy, verdict))
    )
    if blocker:
        return blocker
    unexcused = [gap for gap in evidence.gaps() if not _is_excused(gap, evidence.obj, policy)]
    return blocker_among(unexcused) if unexcused else None


def danger_of_forcing(evidence: Evidence) -> str | None:
    """Say why a pod must not be forced, or return None if it may be.

    A forced deletion does not wait for the kubelet. If the node is only cut off, the pod keeps running there. The
    evidence has a node only for a pod that is to be forced, and that belongs to a StatefulSet or uses a claim.
    """
    node = evidence.node
    if not isinstance(node, dict):
        return None
    taints = dig(node, "spec", "taints") or ()
    if any(taint.get("key") == OUT_OF_SERVICE for taint in taints):
        return None
    return (
        f"it may still be running on node {node['metadata']['name']}, and a second copy could write to its data. "
        f"It is forced once that node is deleted or tainted {OUT_OF_SERVICE}"
    )


def _is_excused(gap: EvidenceGap, obj: Obj, policy: Policy) -> bool:
    """Tell whether the deletion may go ahead in spite of the gap."""
    if gap.is_ignored(policy.protect):
        return True
    # No project member can list every kind in a Shoot's namespace, so those refusals cannot block it.
    if is_a(SHOOT, obj) and gap.forbidden and gap.resource and gap.resource.namespaced:
        return is_forbidden_to_project_members(gap.resource)
    return False


def _broken_rules_of_its_team(proposal: Proposal, policy: Policy) -> Blocker | None:
    """Block the expiry of an object whose owner's file of rules is broken, as that may have held a safeguard for it."""
    if proposal.action != protection.EXPIRE or not policy.broken_teams:
        return None
    if isinstance(proposal.owner, EvidenceGap):
        return proposal.owner.inexcusable().blocker
    team = policy.broken_teams.get(proposal.owner or "")
    if not team:
        return None
    return Blocker(f"team-rules:{team.owner}", team.describe_problem(), "mend that file in owners.rulesFolder")


def _another_owners_dependent(evidence: Evidence, policy: Policy, verdict: Verdict) -> Blocker | None:
    """Block a team's own rule from taking along what is another owner's."""
    team = team_of(policy, verdict.rule)
    if not team and evidence.uninstalls:
        # A team's `uninstall` also widens what a rule of the main policy takes.
        uninstalling = (name for name in verdict.rule_names if getattr(policy.rule_named(name), "uninstall", False))
        team = next(filter(None, (team_of(policy, name) for name in uninstalling)), None)
    if not team:
        return None

    for dependent in evidence.dependents.found:
        owner = evidence.owners[cache_key(dependent.obj)]
        if isinstance(owner, EvidenceGap):
            return owner.blocker
        if owner and owner != team:
            # The team reads this, and is not to learn the names of others' objects.
            problem = (
                f"it {dependent.relation} a {dependent.obj['kind']} of another owner, which a team's rule may not take"
            )
            return Blocker(
                "another-owner", problem, "move that object, or delete this one by a rule of the main policy"
            )
    return None


def _comeback(evidence: Evidence, stopped_until: float) -> Blocker | None:
    """Block an object that was made again after each of three deletions, all within a day."""
    origin = evidence.origin
    if not origin or created_at(origin) > stopped_until:
        return None
    # Whoever wrote first has made the object. Others may since have taken over some of its fields.
    entries = sorted(managed_fields(origin), key=lambda entry: entry.get("time") or "")
    makers = dict.fromkeys(entry.get("manager") for entry in entries if not entry.get("subresource"))
    others = [name for name in makers if name and name != OUR_FIELD_MANAGER]
    names = ", ".join(others) or "something that leaves no name"
    return Blocker(
        COMES_BACK,
        f"it has been deleted and made again three times in a day, by {names:.200}, so deleting it saves nothing",
        "stop what makes it, and then delete it by hand",
    )


def _undecided_hooks(evidence: Evidence, setting: Hooks | None) -> Blocker | None:
    """Find a Helm release with delete hooks that the policy says nothing about, or that cannot be run."""
    for uninstall in evidence.uninstalls:
        installation = uninstall.installation
        release = describe(installation.release)
        if installation.has_hooks and not setting:
            remedy = "give each rule that matches it `hooks: run` or `hooks: skip` (for a TTL, `ttl.hooks`)"
            return Blocker("helm-hooks", f"{release} has delete hooks", remedy)
        if installation.why_hooks_cannot_run and setting == "run":
            problem = f"the hooks of {release} cannot be run: {installation.why_hooks_cannot_run}"
            return Blocker("helm-hooks-refused", problem, "give its rule `hooks: skip`, or run `helm uninstall`")
    return None


def _missing_opt_in(evidence: Evidence, policy: Policy, rule_name: str) -> Blocker | None:
    """Find a kind that would be lost for good, and that neither `protect` nor the rule allows."""
    for dependent in evidence.dependents.found:
        kind = dependent.obj["kind"]
        is_closed = protection.needs_an_opt_in(policy, dependent.obj, rule_name)
        if is_closed and not _needs_no_opt_in_of_its_own(dependent):
            return _not_allowed(kind, f"{dependent.as_clause()}: a {kind} is kept unless protect.allowKinds names it")
    return None


def _not_allowed(kind: str, problem: str) -> Blocker:
    return Blocker(
        cause=f"not-allowed:{kind}", problem=problem, remedy=f"name {kind} in protect.allowKinds, or in the rule's"
    )


def _needs_no_opt_in_of_its_own(dependent: Dependent) -> bool:
    """Tell whether the dependent is the volume of a claim that may go, or a claim that only pods own.

    The opt-in for a claim covers its volume. A claim that only pods own is ephemeral, and was meant to go with them.
    """
    if dependent.relation.endswith(ERASES):
        return True
    references = owner_references(dependent.obj)
    return bool(references) and all(reference["kind"] == POD.kind for reference in references)
