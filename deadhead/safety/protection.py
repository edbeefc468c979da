"""Says what is never deleted, whatever a rule says.

Each function here goes by one object and the policy alone, so it needs no request to the cluster. A
protection is a `Verdict` whose rule starts with `protect.`. If the verdict has a `due` time, the protection ends then.
"""

from collections.abc import Iterable
from dataclasses import replace

from deadhead.base.patterns import matches
from deadhead.base.text import shorten
from deadhead.base.times import format_time
from deadhead.kube.helm.releases import helm_is_at_work, is_release, status_of
from deadhead.kube.mark_keys import JANITOR_TTL, REJECTED
from deadhead.kube.objects import POD, Obj, is_a, terminating, type_of
from deadhead.safety.managers import release_recorded_by
from deadhead.safety.marks import KeepMark, keep_marks, never_expires, written_rejection
from deadhead.schema.policy import Policy
from deadhead.schema.results import Verdict

EXPIRE = "object.expire"
RETIRE = "shoot.retire"
REJECTED_RULE = "protect.rejected"

_NEEDS_AN_OPT_IN = {
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
}
"""Deleting one of these kinds loses data, so the policy must name it. Each is an API group and a kind."""
RETIRED_CLUSTERS = {("core.gardener.cloud", "Shoot"), ("infrastructuremanager.kyma-project.io", "Runtime")}
"""These kinds stand for a whole cluster, and only `shoot.retire` deletes them."""
OTHER_CLUSTERS = {
    ("anywhere.eks.amazonaws.com", "Cluster"),
    ("cluster.x-k8s.io", "Cluster"),
    ("hive.openshift.io", "ClusterDeployment"),
    ("hypershift.openshift.io", "HostedCluster"),
    ("management.cattle.io", "Cluster"),
    ("provisioning.cattle.io", "Cluster"),
    ("seedmanagement.gardener.cloud", "ManagedSeed"),
}
"""These kinds stand for a whole cluster, and nothing deletes them."""
PROJECTS = {("project.openshift.io", "Project"), ("core.gardener.cloud", "Project")}
"""Deleting one of these deletes a Namespace, which no owner reference shows."""


def kept(rule: str, reason: str, until: float | None = None) -> Verdict:
    """Make the verdict that an object stays, for good or until a time."""
    return Verdict(delete=False, rule=rule, reason=reason, due=until)


def longest_lasting(protections: Iterable[Verdict | None]) -> Verdict | None:
    """Return the protection that ends last. The search stops at the first one that never ends."""
    longest: Verdict | None = None
    for protection in protections:
        if protection is None:
            continue
        if not protection.due:
            return protection
        if longest is None or protection.due > (longest.due or 0):
            longest = protection
    return longest


def is_a_protection(rule_name: str | None) -> bool:
    """Tell whether a verdict's rule is a reason to keep the object, and not a rule whose time has yet to come."""
    return bool(rule_name and rule_name.startswith("protect."))


def stands_for_a_cluster(obj: Obj) -> bool:
    return type_of(obj) in RETIRED_CLUSTERS | OTHER_CLUSTERS


def budget_of(obj: Obj) -> str:
    """Name the budget that a deletion of the object counts against."""
    if type_of(obj) in RETIRED_CLUSTERS:
        return "shoots"
    return "pods" if is_a(POD, obj) else "objects"


def protection_of(policy: Policy, action: str, obj: Obj, now: float, rule_name: str = "") -> Verdict | None:
    """Say why `action` must not delete the object itself. A reason that lasts comes before one that will pass.

    This leaves out `rejection_written_on` and `keep_if_unidentified`. `keeping` combines them all. `rule_name`
    names the rule that wants the object gone, which may have `allowKinds` of its own.
    """
    wish = wish_to_keep(policy, action, obj, now)
    if wish and not wish.due:
        return wish
    if exemption := exempt_from_expiry(obj):
        return exemption
    if needs_an_opt_in(policy, obj, rule_name):
        return kept("protect.kind", f"a {obj['kind']} is kept unless protect.allowKinds names it, or its rule's does")
    if release := release_recorded_by(obj):
        reason = f"it is a record of the Helm release {release}, which `helm uninstall` needs"
        return kept("protect.helm-record", reason)
    return keep_while_helm_works(obj) or wish


def keep_while_helm_works(obj: Obj) -> Verdict | None:
    """Keep a Helm release whose status says that a command is working on it."""
    if is_release(obj) and helm_is_at_work(obj):
        return kept(
            "protect.helm-at-work", f"its status is {status_of(obj):.63}, so a Helm command is at work or has died"
        )
    return None


def wish_to_keep(policy: Policy, action: str, obj: Obj, now: float) -> Verdict | None:
    """Say why the object must not go, be it by its own deletion or along with another object.

    Unlike the further reasons in `protection_of`, these also keep whatever would take the object along. For such a
    dependent, `action` is empty.
    """
    marked = keep_mark_on(policy, obj, now)
    if marked and not marked.due:
        return marked
    metadata = obj["metadata"]
    kind = type_of(obj)
    namespace = metadata["name"] if kind == ("", "Namespace") else metadata.get("namespace")
    if namespace and matches(namespace, policy.protected_namespaces):
        return kept("protect.namespace", f"namespace {namespace} is protected")
    if kind in RETIRED_CLUSTERS and action != RETIRE:
        return kept("protect.kind", f"only shoot.retire deletes a {obj['kind']}")
    if kind in OTHER_CLUSTERS:
        return kept("protect.kind", f"a {obj['kind']} stands for a whole cluster, and is never deleted")
    if kind in PROJECTS:
        return kept("protect.kind", "a Project is never deleted: write a rule for its Namespace")
    return marked


def keep_mark_on(policy: Policy, obj: Obj, now: float, *, for_others: bool = False) -> Verdict | None:
    """Say which of the object's marks keeps it the longest.

    With `for_others`, the question is about an object that this one covers, so marks with the value `self` are skipped.
    """
    marks = [mark for mark in keep_marks(obj) if mark.covers_others or not for_others]
    if not marks:
        return None
    return longest_lasting(_by_one_mark(policy, mark, now) for mark in marks)


def exempt_from_expiry(obj: Obj) -> Verdict | None:
    """Keep an object that has `janitor/ttl: forever`, whichever action would delete it."""
    if never_expires(obj):
        return kept("protect.forever", f"it never expires, by its {JANITOR_TTL}")
    return None


def rejection_written_on(obj: Obj) -> Verdict | None:
    """Keep an object that bears a rejection, unless it is being deleted already."""
    text = written_rejection(obj)
    if text is None or terminating(obj):
        return None
    return kept(REJECTED_RULE, f"{shorten(text, 500)}; that stands while it is annotated {REJECTED}")


def needs_an_opt_in(policy: Policy, obj: Obj, rule_name: str = "") -> bool:
    """Tell whether the object is of a kind that holds data, and that neither `protect` nor the named rule allows."""
    return type_of(obj) in _NEEDS_AN_OPT_IN and obj["kind"] not in policy.allowed_kinds(rule_name)


def keep_if_unidentified(obj: Obj) -> Verdict | None:
    """Keep an object that has no UID or no resourceVersion.

    Some aggregated APIs give none. The DELETE would then lack its preconditions, and could hit another object.
    """
    lacking = " or ".join(key for key in ("uid", "resourceVersion") if not obj["metadata"].get(key))
    if lacking:
        return kept("protect.identity", f"its server gives it no {lacking}, so it cannot be deleted safely")
    return None


def apply_protection(verdict: Verdict | None, policy: Policy, action: str, obj: Obj, now: float) -> Verdict | None:
    """Overrule a rule's verdict where the object itself is protected. That needs no request to the cluster."""
    if verdict is None or not (verdict.delete or verdict.due or verdict.blocker):
        return verdict
    protection = protection_of(policy, action, obj, now, verdict.rule)
    if protection:
        return overrule(verdict, protection)
    return keep_if_unidentified(obj) or verdict


def overrule(verdict: Verdict, protection: Verdict) -> Verdict:
    """Return the verdict that results when a protection overrules a rule's verdict.

    If the protection will end, the result's `deadline` is no earlier than that end plus a full warning and hibernation.
    """
    if not (protection.due and (verdict.delete or verdict.deadline)):
        return protection
    earliest_deletion = protection.due + verdict.warn_for + verdict.hibernate_for
    return replace(protection, deadline=max(verdict.deadline or 0, earliest_deletion), overruled=verdict)


def _by_one_mark(policy: Policy, mark: KeepMark, now: float) -> Verdict | None:
    """Say what one keep mark does now. A mark with an unreadable date keeps the object for good."""
    if not mark.is_dated:
        return kept("protect.keep", str(mark))
    until = mark.until(policy.schedule.timezone if policy.schedule else "UTC")
    if until is None:
        problem = f"{mark.key} is {mark.value!r:.60}, not a time such as 2030-01-31T18:00:00Z"
        return kept("protect.keep-until", problem)
    if now < until:
        return kept("protect.keep-until", f"{mark} {format_time(until)}", until=until)
    return None
