"""Reads whose each of an object's dependents is, so that a team's own rule takes nothing that is another team's."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from deadhead.base.errors import DeadheadError
from deadhead.fleet.owners import owner_named_on
from deadhead.kube.helm.releases import is_release
from deadhead.kube.objects import NAMESPACE, Obj, Resource, cache_key
from deadhead.kube.well_known import plural_of
from deadhead.safety.gaps import EvidenceGap, unreadable_kind
from deadhead.safety.readings import Reading, Readings
from deadhead.safety.surveys import Surveyor
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import Rule


def team_of(policy: Policy, rule_name: str) -> str | None:
    """Return the owner from whose file a rule comes, or None for any other rule."""
    rule = policy.rule_named(rule_name)
    return rule.owner if isinstance(rule, Rule) else None


class OwnerReader:
    """Reads the owners of an object's dependents, whose outlines lack them. The reader of its evidence makes one."""

    def __init__(self, readings: Readings, sources: Sequence[str], value_of: Callable[[Reading[Any]], Any]) -> None:
        """Prepare to read. `value_of` unwraps a reading, and counts its age towards the evidence."""
        self._readings = readings
        self._sources = tuple(sources)
        self._value_of = value_of

    def owner_of(self, outline: Obj) -> str | EvidenceGap | None:
        """Return the owner that an object or its Namespace names. No setting excuses a gap here."""
        # A release's records are dependents too, and have its labels.
        if is_release(outline):
            return None
        namespace = outline["metadata"].get("namespace")
        key = ("owners", self._sources, outline["apiVersion"], outline["kind"], namespace)
        owners = self._value_of(self._readings.read(key, partial(self._list_owners, outline, namespace)))
        if isinstance(owners, EvidenceGap):
            return owners.inexcusable()
        owner: str | EvidenceGap | None = owners.get(cache_key(outline))
        if namespace and not owner:
            read = partial(self._owner_of_namespace, namespace)
            owner = self._value_of(self._readings.read(("owner of namespace", self._sources, namespace), read))
        return owner

    def _list_owners(self, outline: Obj, namespace: str | None) -> dict[str, str | None] | EvidenceGap:
        """List the objects of the outline's kind, and return the owner that each names by its UID."""
        owners = {}

        def keep_its_owner(obj: Obj) -> None:
            owners[cache_key(obj)] = owner_named_on(obj, self._sources)

        try:
            resource = self._readings.cluster.resource(outline["apiVersion"], outline["kind"])
        except DeadheadError as error:
            guessed = Resource(outline["apiVersion"], outline["kind"], plural_of(outline["kind"]))
            return unreadable_kind(guessed, namespace, error)
        listing = Surveyor(self._readings).list_now(resource, namespace, keep_its_owner)
        return listing if isinstance(listing, EvidenceGap) else owners

    def _owner_of_namespace(self, name: str) -> str | EvidenceGap | None:
        try:
            namespace = self._readings.cluster.get(NAMESPACE, None, name, metadata_only=True)
        except DeadheadError as error:
            return unreadable_kind(NAMESPACE, None, error, "get", excusable=False)
        return owner_named_on(namespace, self._sources) if namespace else None
