"""Objects of any kind that expire: by `ttl/`, in kube-janitor's and Kyverno's terms, and by the policy's `rules/`."""

from collections.abc import Iterator

from deadhead.base.patterns import places
from deadhead.features.contract import EVERY_KIND, READ, Feature, Permission, View
from deadhead.features.expiry import scopes
from deadhead.features.expiry.watches import watches
from deadhead.kube.objects import API_SERVICE, CRD, EVENT, NAMESPACE, POD
from deadhead.schema.events import Event


def _permissions(view: View) -> Iterator[Permission]:
    for each in scopes.coverage(view):
        verbs, section = (*READ, "delete", "patch") if each.warns else (*READ, "delete"), "ttl" if each.ttl else "rules"
        for place in places(each.namespaces) or [None]:
            yield Permission(each.resource, verbs, place, section=section)
            if each.warns:
                yield Permission(EVENT, ("create",), place, section=section)
        yield from (Permission(other, ("list", "watch")) for other in each.read_beside)
        if any(rule.reads_namespace for rule in each.rules):
            yield Permission(NAMESPACE, READ, section="rules")
        if any(rule.unused for rule in each.rules):
            yield Permission(
                EVERY_KIND,
                ("list",),
                section="rules",
                otherwise="`unused` finds nothing unless it can search every kind",
            )
            yield from (
                Permission(POD, ("list", "watch"), place, section="rules")
                for place in places(each.namespaces) or [None]
            )
        if str(each.resource) == str(NAMESPACE) and NAMESPACE.kind in view.policy.protect.allow_kinds:
            yield Permission(
                EVERY_KIND,
                ("list",),
                section=section,
                otherwise="a Namespace goes only if all that it holds can be listed",
            )
    yield from (Permission(each, ("list", "watch"), optional=True) for each in (CRD, API_SERVICE))


FEATURE = Feature(
    "ttl",
    lambda view: dict.fromkeys(_permissions(view)),
    sweeps=lambda view: [Event(action="object.expire", cluster=view.cluster)],
    scopes=scopes.scopes,
    watches=watches,
    any_kind=True,
    gaps=scopes.unknown_kinds,
)
