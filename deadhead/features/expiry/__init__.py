"""Objects of any kind that expire. `ttl/` says when, in kube-janitor's terms; the rest knows scopes and verdicts."""

from collections.abc import Iterator

from deadhead.features.contract import READ, Feature, Permission, View
from deadhead.features.expiry.scopes import kinds, read_beside, scopes_on, warns
from deadhead.features.expiry.watches import watches
from deadhead.fleet.scope import Scope
from deadhead.kube.objects import API_SERVICE, CRD, EVENT
from deadhead.schema.events import Event


def _scopes(view: View) -> list[Scope]:
    scope = scopes_on(view.policy, view.snapshot.cluster(view.cluster))
    return [scope(resource) for resource in kinds(view.policy, view.discovery)]


def _permissions(view: View) -> Iterator[Permission]:
    verbs = (*READ, "delete", "patch") if warns(view.policy) else (*READ, "delete")
    for resource in kinds(view.policy, view.discovery):
        yield Permission(resource, verbs)
        yield from (Permission(each, ("list", "watch")) for each in read_beside(view.policy, resource))
    if warns(view.policy):
        yield Permission(EVENT, ("create",))
    yield from (Permission(each, ("list", "watch"), optional=True) for each in (CRD, API_SERVICE))


FEATURE = Feature(
    "ttl",
    _permissions,
    sweeps=lambda view: [Event(action="object.expire", cluster=view.cluster)],
    scopes=_scopes,
    watches=watches,
    any_kind=True,
)
