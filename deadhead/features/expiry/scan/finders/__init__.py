"""The finders, each of which looks for one sort of probable waste that no rule could safely delete.

A finder is a function from an `Inventory` to `Suspicion`s, and what it finds is for `review`. To add one, write it and
list it below. If several suspect one object, the first of them gives the finding its category.
"""

from collections.abc import Callable, Iterator

from deadhead.features.expiry.scan.finders import access, left_behind, namespaces, services, storage, workloads
from deadhead.features.expiry.scan.findings import Suspicion
from deadhead.features.expiry.scan.inventory import Inventory

FINDERS: tuple[Callable[[Inventory], Iterator[Suspicion]], ...] = (
    left_behind.left_by_their_managers,
    storage.unmounted_claims,
    storage.unbound_volumes,
    storage.old_snapshots,
    storage.contents_without_a_snapshot,
    services.idle_load_balancers,
    services.webhooks_without_a_service,
    services.apis_without_a_service,
    workloads.stopped_or_broken,
    workloads.failing_cron_jobs,
    workloads.stray_pods,
    access.unbound_roles,
    namespaces.stuck_namespaces,
    namespaces.idle_namespaces,
)
