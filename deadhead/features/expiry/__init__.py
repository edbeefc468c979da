"""Deletes objects of any kind when their time is up: by a TTL, or by one of the policy's `rules`.

Two parts of the policy give an object an expiry. `ttl` reads kube-janitor's annotations and rule file, and Kyverno's
label. `rules` are Deadhead's own. Both run as the action `object.expire`, whose steps are in `workers/chains/expiry`.

Start at `scopes`, which finds the kinds that can expire on a cluster, and then read `verdicts`.

| Module | Does |
|---|---|
| `scopes` | Makes a scope for each kind that a TTL or a rule covers |
| `verdicts` | Combines an object's TTL and all of its rules into one verdict |
| `warning_period` | Delays that verdict until the owner's warning has stood long enough |
| `ttl/` | Judges one object by its TTL |
| `rules/` | Judges one object by one rule |
| `surroundings` | Reads the other objects that a verdict depends on, such as the object's Namespace |
| `unused/` | Searches a cluster for references to an object, for rules that say `unused` |
| `dangling/` | Looks up an object's targets, for rules that say `dangling` and for a scan |
| `idle/` | Finds the last deploy, for rules that say `idle` |
| `early` | Says whether a sender's request to delete an object now still applies |
| `watches/` | Tells the watcher what to watch, and which changes call for an event |
| `events` | Builds the Kubernetes Events and the annotations that tell owners of an expiry |
| `permissions` | Lists the rights that all of this needs. Those for Helm releases are in `uninstall_permissions` |
| `scan/` | Is `deadhead scan`, which tries the built-in rules on a cluster without a policy |
"""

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
    covers_any_kind=True,
    kinds_for_roles=kinds_in,
    unmet_needs=scopes.unknown_kinds,
    rules_with_kinds=scopes.rules_with_kinds,
)
