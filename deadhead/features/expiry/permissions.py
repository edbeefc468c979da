"""The rights that TTLs and rules need on a cluster."""

from collections.abc import Iterator
from dataclasses import replace

from deadhead.base.patterns import places
from deadhead.features.contract import EVERY_KIND, READ, Permission, View
from deadhead.features.expiry import scopes
from deadhead.features.expiry.ttl.rules import BY_RULE
from deadhead.kube.objects import API_SERVICE, CRD, EVENT, NAMESPACE, POD

_WITHOUT_A_SEARCH = "`unused` and `empty` find nothing unless they can search every kind"


def permissions(view: View) -> list[Permission]:
    return list(dict.fromkeys(_permissions(view)))


def _permissions(view: View) -> Iterator[Permission]:
    for each in scopes.coverage(view):
        resource = each.resource
        has_contents = resource.kind in {NAMESPACE.kind, CRD.kind} & set(view.policy.protect.allow_kinds)
        if each.ttl:
            warns = bool(each.ttl.delete_notification or each.ttl.warn_for)
            yield from _to_expire(Permission(resource, READ, section="ttl", rule=BY_RULE), warns)
            yield from (Permission(other, ("list", "watch")) for other in each.read_beside)
        for rule in each.rules:
            for place in (resource.namespaced and places(rule.namespaces or ())) or [None]:
                yield from _to_expire(
                    Permission(resource, READ, place, section="rules", rule=rule.name), rule.warn_for > 0
                )
                if rule.unused:
                    yield Permission(POD, ("list", "watch"), place, section="rules")
            if rule.reads_namespace:
                yield Permission(NAMESPACE, READ, section="rules")
            if rule.unused or rule.empty:
                yield Permission(EVERY_KIND, ("list",), section="rules", otherwise=_WITHOUT_A_SEARCH)
        if has_contents:
            why = f"a {resource.kind} goes only if all that it holds can be listed"
            yield Permission(EVERY_KIND, ("list",), section="ttl" if each.ttl else "rules", otherwise=why)
    yield from (Permission(each, ("list", "watch"), optional=True) for each in (CRD, API_SERVICE))


def _to_expire(reading: Permission, warns: bool) -> Iterator[Permission]:
    yield replace(reading, verbs=(*READ, "delete", "patch") if warns else (*READ, "delete"))
    yield replace(reading, resource=EVENT, verbs=("create",), optional=not warns)
