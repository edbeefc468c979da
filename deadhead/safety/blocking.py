"""Finds what blocks a deletion. `decide` asks this once it has found no reason to keep the object.

A deletion is blocked if it would lose data for good and the policy has not opted in to that, or if evidence is missing.
It is blocked too if the object keeps coming back, or if the policy does not say what to do about a release's hooks.
A forced deletion is also stopped if it could leave two copies of a pod running.
"""

from deadhead.base.times import parse_time
from deadhead.kube.objects import POD, SHOOT, Obj, describe, dig, is_a
from deadhead.kube.provenance import managed_fields
from deadhead.safety import protection
from deadhead.safety.evidence import ERASES, Dependent, Evidence
from deadhead.safety.gaps import EvidenceGap, blocker_among
from deadhead.safety.gardener import is_forbidden_to_project_members
from deadhead.safety.outlines import owner_references
from deadhead.safety.records import RecordView
from deadhead.safety.safeguards import hooks_setting
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import Hooks
from deadhead.schema.results import Blocker, Verdict

COMES_BACK = "comes-back"
"""The cause that blocks an object which something keeps making again."""
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
"""With this taint, an operator confirms that a node has really shut down."""


def find_blocker(
    evidence: Evidence, policy: Policy, verdict: Verdict, record: RecordView, clusters: tuple[str, ...]
) -> Blocker | None:
    """Return what blocks the verdict's deletion, or None. What the policy lacks is named before missing evidence."""
    blocker = (
        _comeback(evidence, record.objections.stopped_until(evidence.obj, clusters))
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


def _comeback(evidence: Evidence, stopped_until: float) -> Blocker | None:
    """Block an object that was made again after each of three deletions, all within a day."""
    origin = evidence.origin
    if not origin or (parse_time(origin["metadata"].get("creationTimestamp")) or 0) > stopped_until:
        return None
    # Whoever wrote first has made the object. Others may since have taken over some of its fields.
    entries = sorted(managed_fields(origin), key=lambda entry: entry.get("time") or "")
    makers = dict.fromkeys(entry.get("manager") for entry in entries if not entry.get("subresource"))
    names = ", ".join(name for name in makers if name and name != "deadhead") or "something that leaves no name"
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
