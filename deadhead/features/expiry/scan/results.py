"""Merges what the rules and the finders say about each object into its one result."""

from collections import defaultdict
from contextlib import suppress

from deadhead.base.errors import DeadheadError
from deadhead.base.patterns import matches
from deadhead.base.text import shorten
from deadhead.base.times import format_duration
from deadhead.features.expiry.scan.by_rules import UNUSED, Judged
from deadhead.features.expiry.scan.costs import Holding, holdings_of
from deadhead.features.expiry.scan.finders.left_behind import LEFT_BEHIND
from deadhead.features.expiry.scan.findings import ScanResult, Suspicion, may_have_traffic
from deadhead.features.expiry.scan.inventory import Inventory
from deadhead.fleet.owners import owner_if_known
from deadhead.kube.helm.releases import is_release, is_spared_by_helm
from deadhead.kube.objects import NAMESPACE, Obj, cache_key, created_at
from deadhead.kube.sizes import MEASURES
from deadhead.safety.managers import manager_of
from deadhead.safety.marks import without_helms_mark
from deadhead.safety.protection import EXPIRE, exempt_from_expiry, keep_mark_on
from deadhead.schema.policy import Policy
from deadhead.schema.policy.owners import Owners
from deadhead.schema.results import MAX_REASON_LENGTH, Outcome
from deadhead.schema.savings import describe_retained, priced

USUAL_OWNERS = Owners.model_validate({"from": ["label:team", "label:owner", "annotation:team", "annotation:owner"]})
"""Where a scan looks for owners if the policy does not say."""


def results_of(
    judged: list[Judged], suspicions: list[Suspicion], inventory: Inventory, policy: Policy
) -> list[ScanResult]:
    """Make one result for each object that a rule has judged or a finder suspects."""
    if not policy.owner_sources:
        policy = policy.model_copy(update={"owners": USUAL_OWNERS})
    judged_by_uid = {cache_key(each.obj): each for each in judged}

    # A finder's wording is more exact than a rule's, so it comes first.
    suspected = defaultdict[str, list[Suspicion]](list)
    for suspicion in (*suspicions, *(each.suspicion for each in judged if each.suspicion)):
        if not _is_wanted(suspicion.obj, inventory, policy):
            suspected[cache_key(suspicion.obj)].append(suspicion)
    holdings = holdings_of((first.obj for first, *_ in suspected.values()), inventory)

    for uid, (first, *_) in suspected.items():
        judged_by_uid.setdefault(uid, Judged(first.obj, first.category, first.evidence))
    results = []
    for uid, each in judged_by_uid.items():
        fields = _fields_of(each, inventory, policy)
        if uid in suspected:
            fields |= _fields_of_a_finding(each, suspected[uid], holdings[uid], inventory, policy)
        results.append(ScanResult(**fields))
    return results


def _is_wanted(obj: Obj, inventory: Inventory, policy: Policy) -> bool:
    """Tell whether a person has marked the object or its Namespace to be kept, which settles the review.

    Helm's own keep mark does not count. It is the usual reason why something is left behind.
    """
    if keep_mark_on(policy, without_helms_mark(obj), inventory.now) or exempt_from_expiry(obj):
        return True
    with suppress(DeadheadError):
        if namespace := inventory.cluster.get(
            NAMESPACE, None, obj["metadata"].get("namespace", ""), metadata_only=True
        ):
            return bool(keep_mark_on(policy, without_helms_mark(namespace), inventory.now, for_others=True))
    return False


def _fields_of(judged: Judged, inventory: Inventory, policy: Policy) -> Obj:
    obj = judged.obj
    metadata = obj["metadata"]
    fields = {
        "cluster": inventory.cluster.name,
        "kind": obj["kind"],
        "namespace": metadata.get("namespace"),
        "name": metadata["name"],
        "uid": metadata.get("uid"),
        "owner": owner_if_known(policy, inventory.cluster, obj),
        "action": EXPIRE if judged.rule == UNUSED else "",
        "outcome": Outcome.KEPT,
        "rule": judged.rule,
        "reason": shorten(judged.reason, MAX_REASON_LENGTH),
    }
    if judged.planned:
        fields |= judged.planned.model_dump(include={"action", "outcome", "dependents", "due", "cause", "remedy"})
    return fields


def _fields_of_a_finding(
    judged: Judged, suspicions: list[Suspicion], holding: Holding, inventory: Inventory, policy: Policy
) -> Obj:
    # What a rule can safely take needs no review, whatever else is suspected of it.
    safe = [suspicion for suspicion in suspicions if suspicion.is_safe]
    leading = (safe or suspicions)[0]
    against = [] if safe else _evidence_against(judged, suspicions, holding, policy)
    since = next((suspicion.since for suspicion in (leading, *suspicions) if suspicion.since), created_at(judged.obj))
    age = max(int(inventory.now - since), 0) if since else None
    return {
        "finding": "delete" if safe else "review",
        "category": leading.category,
        "evidence_for": tuple(dict.fromkeys(shorten(suspicion.evidence) for suspicion in (leading, *suspicions))),
        "evidence_against": tuple(dict.fromkeys(map(shorten, against))),
        "age": None if age is None else format_duration(age, units=1),
        "age_seconds": age,
        "amounts": priced({measure: holding.amounts[measure] for measure in MEASURES}, policy.prices),
        "retained": holding.retained,
        "currency": policy.prices.currency if policy.prices else None,
    }


def _evidence_against(judged: Judged, suspicions: list[Suspicion], holding: Holding, policy: Policy) -> list[str]:
    obj = judged.obj
    against = [doubt for suspicion in suspicions for doubt in suspicion.against]
    if holding.working_pods and not (is_release(obj) or obj["kind"] == NAMESPACE.kind):
        against.append(may_have_traffic(holding.working_pods))

    manager = manager_of(obj)
    is_managed = manager and manager.certain
    if usage := judged.usage:
        if usage.status == "used":
            against.append(f"the search for unused objects says {usage}")
        elif not is_managed:
            against += usage.doubts or [usage.evidence]
    if is_managed and suspicions[0].category != LEFT_BEHIND:
        against.append(f"it is managed by {manager}, where it would have to be removed")
    if is_spared_by_helm(obj):
        against.append("its chart asks Helm to keep it")
    if matches(obj["metadata"].get("namespace") or "", policy.protected_namespaces):
        against.append("its namespace is protected")
    if holding.retained:
        against.append(f"deleting it leaves the disk of {describe_retained(holding.retained)}, which is still billed")
    return against
