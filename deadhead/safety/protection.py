"""What is never deleted, whatever a rule says. Each function here goes by one object and the policy alone."""

from dataclasses import replace

from deadhead.base.patterns import matches
from deadhead.base.text import shorten
from deadhead.base.times import format_time
from deadhead.kube.objects import POD, Obj, is_a, terminating, type_of
from deadhead.safety.managers import release_recorded_by
from deadhead.safety.marks import JANITOR_TTL, REJECTED, KeepMark, keep_marks, never_expires, written_rejection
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
RETIRED_CLUSTERS = {("core.gardener.cloud", "Shoot"), ("infrastructuremanager.kyma-project.io", "Runtime")}
OTHER_CLUSTERS = {
    ("anywhere.eks.amazonaws.com", "Cluster"),
    ("cluster.x-k8s.io", "Cluster"),
    ("hive.openshift.io", "ClusterDeployment"),
    ("hypershift.openshift.io", "HostedCluster"),
    ("management.cattle.io", "Cluster"),
    ("provisioning.cattle.io", "Cluster"),
    ("seedmanagement.gardener.cloud", "ManagedSeed"),
}
PROJECTS = {("project.openshift.io", "Project"), ("core.gardener.cloud", "Project")}
"""Deleting one of these deletes a Namespace, which no owner reference shows."""


def is_a_protection(rule_name: str | None) -> bool:
    """Tell a reason to keep an object from a rule whose time has not come."""
    return bool(rule_name and rule_name.startswith("protect."))


def stands_for_a_cluster(obj: Obj) -> bool:
    return type_of(obj) in RETIRED_CLUSTERS | OTHER_CLUSTERS


def budget_of(obj: Obj) -> str:
    if type_of(obj) in RETIRED_CLUSTERS:
        return "shoots"
    return "pods" if is_a(POD, obj) else "objects"


def objection(policy: Policy, action: str, obj: Obj, now: float) -> Verdict | None:
    """Say why `action` must not delete the object itself. A reason that lasts comes before one that will pass."""
    wish = wish_to_keep(policy, action, obj, now)
    if wish and not wish.due:
        return wish
    if needs_an_opt_in(policy, obj):
        return Verdict(False, "protect.kind", f"a {obj['kind']} is kept unless protect.allowKinds names it")
    if release := release_recorded_by(obj):
        reason = f"it is a record of the Helm release {release}, which `helm uninstall` needs"
        return Verdict(False, "protect.helm-record", reason)
    return wish


def wish_to_keep(policy: Policy, action: str, obj: Obj, now: float) -> Verdict | None:
    """Say why the object must not go, be it by its own deletion or along with another object."""
    marked = keep_mark_on(policy, obj, now)
    if marked and not marked.due:
        return marked
    metadata, kind = obj["metadata"], type_of(obj)
    namespace = metadata["name"] if kind == ("", "Namespace") else metadata.get("namespace")
    if namespace and matches(namespace, policy.protected_namespaces):
        return Verdict(False, "protect.namespace", f"namespace {namespace} is protected")
    if kind in RETIRED_CLUSTERS and action != RETIRE:
        return Verdict(False, "protect.kind", f"only shoot.retire deletes a {obj['kind']}")
    if kind in OTHER_CLUSTERS:
        return Verdict(False, "protect.kind", f"a {obj['kind']} stands for a whole cluster, and is never deleted")
    if kind in PROJECTS:
        return Verdict(False, "protect.kind", "a Project is never deleted: write a rule for its Namespace")
    return marked


def keep_mark_on(policy: Policy, obj: Obj, now: float, *, for_others: bool = False) -> Verdict | None:
    """Say which of the object's marks keeps it the longest. With `for_others`, pass over those for itself alone."""
    longest: Verdict | None = None
    for mark in keep_marks(obj):
        if for_others and not mark.covers_others:
            continue
        verdict = _by_one_mark(policy, mark, now)
        if verdict and not verdict.due:
            return verdict
        if verdict and (not longest or (verdict.due or 0) > (longest.due or 0)):
            longest = verdict
    return longest


def exempt_from_expiry(obj: Obj) -> Verdict | None:
    """Honour `janitor/ttl: forever` against every rule."""
    if never_expires(obj):
        return Verdict(False, "protect.forever", f"it never expires, by its {JANITOR_TTL}")
    return None


def rejection_written_on(obj: Obj) -> Verdict | None:
    words = written_rejection(obj)
    if words is None or terminating(obj):
        return None
    return Verdict(False, REJECTED_RULE, f"{shorten(words, 500)}; that stands while it is annotated {REJECTED}")


def needs_an_opt_in(policy: Policy, obj: Obj) -> bool:
    return type_of(obj) in _NEEDS_AN_OPT_IN and obj["kind"] not in policy.protect.allow_kinds


def unidentified(obj: Obj) -> Verdict | None:
    """Keep what has no UID or version. Some aggregated APIs give none, and a deletion could then hit another object."""
    if lacking := " or ".join(key for key in ("uid", "resourceVersion") if not obj["metadata"].get(key)):
        return Verdict(False, "protect.identity", f"its server gives it no {lacking}, so it cannot be deleted safely")
    return None


def protected(verdict: Verdict | None, policy: Policy, action: str, obj: Obj, now: float) -> Verdict | None:
    """Overrule a rule's verdict where the object itself is protected. That needs no request to the cluster."""
    if verdict is None or not (verdict.delete or verdict.due or verdict.blocker):
        return verdict
    found = objection(policy, action, obj, now)
    if found:
        return overruled(verdict, found)
    return unidentified(obj) or verdict


def overruled(verdict: Verdict, protection: Verdict) -> Verdict:
    """Give a protection that will pass the time at which the object then goes, after a new warning."""
    if not (protection.due and (verdict.delete or verdict.deadline)):
        return protection
    goes = protection.due + verdict.warn_for + verdict.hibernate_for
    return replace(protection, deadline=max(verdict.deadline or 0, goes), proposed=verdict)


def _by_one_mark(policy: Policy, mark: KeepMark, now: float) -> Verdict | None:
    if not mark.is_dated:
        return Verdict(False, "protect.keep", str(mark))
    until = mark.until(policy.schedule.timezone if policy.schedule else "UTC")
    if until is None:
        problem = f"{mark.key} is {mark.value!r:.60}, not a time such as 2030-01-31T18:00:00Z"
        return Verdict(False, "protect.keep-until", problem)
    if now < until:
        return Verdict(False, "protect.keep-until", f"{mark} {format_time(until)}", until)
    return None
