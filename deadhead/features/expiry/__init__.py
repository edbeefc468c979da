"""Objects of any kind that expire: by `ttl/`, in kube-janitor's and Kyverno's terms, and by the policy's `rules/`."""

from deadhead.features.contract import Feature
from deadhead.features.expiry import scopes
from deadhead.features.expiry.permissions import permissions
from deadhead.features.expiry.rules.kinds import kinds_in
from deadhead.features.expiry.watches import watches
from deadhead.schema.events import Event

FEATURE = Feature(
    "ttl",
    permissions,
    sweeps=lambda view: [Event(action="object.expire", cluster=view.cluster)],
    scopes=scopes.scopes,
    watches=watches,
    any_kind=True,
    kinds_in=kinds_in,
    gaps=scopes.unknown_kinds,
)
