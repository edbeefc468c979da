"""Applies and prunes Tanka environments, without Tanka or kubectl.

Tanka renders an environment's Jsonnet into manifests, and gives each the label `tanka.dev/environment`. Those manifests
are the environment's desired state. An apply makes the cluster's objects match them. A prune deletes the orphans: the
objects that have the label, were applied directly, and are no longer desired. The steps that write are in
`workers/chains/tanka/`. Start reading at `desired`, and then at `forecast` for an apply or `pruning` for a prune.

- On the sender's side, `sources` picks one environment from what `tk` has written. `export` reads the files, and
  `environment` reads the Environment's spec. `request` checks the result, and sorts it into Tanka's `order`.
- `desired` places the manifests on one cluster, within the policy's limits.
- For an apply, `handover` makes a server-side apply leave what kubectl's client-side one would. `forecast` is the dry
  run, `diff` shows the changes, and `refusals` interprets the server's errors. They read managedFields through `fields`
  and `ownership`.
- For a prune, `search` lists what has the label, `orphans` judges one object, and `pruning` decides for all of them.
"""

from deadhead.features.contract import EVERY_KIND, EVERY_NAMESPACED_KIND, Feature, Permission, evidence_permissions
from deadhead.features.tanka.request import prepare
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy

# Only a request tells which kinds and namespaces an environment has. So the rights for the search and for the evidence
# are asked for everywhere. They are optional, since an account that has them in fewer namespaces still works there.
_PERMISSIONS = (
    Permission(EVERY_KIND, ("list",), optional=True),
    # This yields only the reads that such a deletion needs. Granting `delete` itself is left to the user.
    *evidence_permissions(Permission(EVERY_NAMESPACED_KIND, ("delete",), optional=True)),
)


def _caused_actions(_policy: Policy, event: Event) -> list[tuple[str, str]]:
    """Count an apply with `prune` as a prune too, so that its sender needs the right to both."""
    if event.params.get("prune"):
        return [("environment.prune", event.cluster or "")]
    return []


FEATURE = Feature(
    "environments",
    permissions=lambda _: _PERMISSIONS,
    caused_actions=_caused_actions,
    prepare_request=prepare,
    further_rights_note="get, create, patch and delete on the kinds that your environments hold",
)
