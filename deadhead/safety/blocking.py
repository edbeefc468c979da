"""Finds what blocks a deletion. `decide` asks this once it has found no reason to keep the object.

A deletion is blocked if it would lose data for good and the policy has not opted in to that, or if evidence is missing.
A forced deletion is also stopped if it could leave two copies of a pod running.
"""

from deadhead.kube.objects import POD, SHOOT, Obj, dig, is_a
from deadhead.safety import protection
from deadhead.safety.evidence import ERASES, Dependent, Evidence
from deadhead.safety.gaps import EvidenceGap, blocker_among
from deadhead.safety.gardener import is_forbidden_to_project_members
from deadhead.safety.outlines import owner_references
from deadhead.schema.policy import Policy
from deadhead.schema.results import Blocker

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
"""With this taint, an operator confirms that a node has really shut down."""


def find_blocker(evidence: Evidence, policy: Policy) -> Blocker | None:
    """Return what blocks the deletion, or None. A missing opt-in is named before missing evidence."""
    missing_opt_in = _missing_opt_in(evidence, policy)
    if missing_opt_in:
        return missing_opt_in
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


def _missing_opt_in(evidence: Evidence, policy: Policy) -> Blocker | None:
    """Find a kind that would be lost for good, and that `protect.allowKinds` does not name."""
    for dependent in evidence.dependents.found:
        kind = dependent.obj["kind"]
        if protection.needs_an_opt_in(policy, dependent.obj) and not _needs_no_opt_in_of_its_own(dependent):
            return _not_allowed(kind, f"{dependent.as_clause()}: a {kind} is kept unless protect.allowKinds names it")
    return None


def _not_allowed(kind: str, problem: str) -> Blocker:
    return Blocker(cause=f"not-allowed:{kind}", problem=problem, remedy=f"name {kind} in protect.allowKinds")


def _needs_no_opt_in_of_its_own(dependent: Dependent) -> bool:
    """Tell whether the dependent is the volume of a claim that may go, or a claim that only pods own.

    The opt-in for a claim covers its volume. A claim that only pods own is ephemeral, and was meant to go with them.
    """
    if dependent.relation == ERASES:
        return True
    references = owner_references(dependent.obj)
    return bool(references) and all(reference["kind"] == POD.kind for reference in references)
