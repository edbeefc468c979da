"""Tells a label that a controller selects by, such as `grafana_dashboard`, from one that a company puts on everything.

An `unused` rule leaves an object with either sort alone. A scan shows the second sort for review.
"""

from functools import cache, cached_property

from deadhead.base.patterns import matches
from deadhead.features.expiry.scan.inventory import Inventory
from deadhead.features.expiry.ttl.claims import USERS
from deadhead.features.expiry.unused import KINDS
from deadhead.features.expiry.unused.signs import unfamiliar_marks
from deadhead.kube.objects import Obj, annotations, labels

_KNOWN_TO_BE_READ = (
    *("grafana_*", "argocd.argoproj.io/secret-type", "velero.io/plugin-config", "istio/multiCluster"),
    *("control-plane.alpha.kubernetes.io/leader", "reflector.v1.k8s.emberstack.com/*", "replicator.v1.mittwald.de/*"),
    *("sealedsecrets.bitnami.com/sealed-secrets-key", "jenkins.io/credentials-type", "gardener.cloud/role"),
    *("workflows.argoproj.io/configmap-type", "*.openshift.io/*", "addonmanager.kubernetes.io/mode"),
)
"""The keys by which well-known add-ons find objects, and which stand in no object of theirs."""


class MarkReaders:
    """Looks for what reads the labels and annotations of objects that nothing names. A `RuleJudge` has one."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._is_read = cache(self._look_for_a_reader)

    def have_a_reader(self, obj: Obj) -> bool:
        """Tell whether something finds the object by one of its marks. Raise an error if workloads cannot be listed."""
        _ = self._inventory.workloads
        return any(map(self._is_read, unfamiliar_marks(obj, familiar_keys=())))

    def _look_for_a_reader(self, key: str) -> bool:
        """Tell whether a key is known to be read, or is only on configuration and a workload has it as a setting."""
        if matches(key, _KNOWN_TO_BE_READ):
            return True
        if key in self._keys_on_other_kinds:
            return False
        cluster = self._inventory.cluster
        encoded = key.encode()
        return any(
            encoded in listed.text for kind in USERS for listed in cluster.unparsed(kind, self._inventory.namespace)
        )

    @cached_property
    def _keys_on_other_kinds(self) -> set[str]:
        configuration = {resource.kind for resource in KINDS}
        keys: set[str] = set()
        for obj in self._inventory.outlines():
            if obj["kind"] not in configuration:
                keys.update(labels(obj), annotations(obj))
        return keys
