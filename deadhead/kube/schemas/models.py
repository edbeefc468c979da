"""Makes the schemas of Kubernetes' own kinds from the generated models of the `kubernetes` package."""

import re
from typing import Any

from deadhead.kube.objects import Resource, version_of
from deadhead.kube.schemas import FREE, SCALAR, UNDESCRIBED, Schema, list_of, map_of, object_of
from deadhead.kube.well_known import RESOURCES, plural_of

_LESS_COMMON_KINDS = {
    "admissionregistration.k8s.io/v1": "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding "
    "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    "certificates.k8s.io/v1": "ClusterTrustBundle PodCertificateRequest",
    "coordination.k8s.io/v1beta1": "LeaseCandidate",
    "events.k8s.io/v1": "Event",
    "flowcontrol.apiserver.k8s.io/v1": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io/v1": "IPAddress ServiceCIDR",
    "resource.k8s.io/v1": "DeviceClass DeviceTaintRule ResourceSlice",
    "storage.k8s.io/v1": "VolumeAttributesClass",
    "storagemigration.k8s.io/v1": "StorageVersionMigration",
}
BUILT_IN_KINDS = RESOURCES + [
    Resource(api_version, kind, plural_of(kind))
    for api_version, kinds in _LESS_COMMON_KINDS.items()
    for kind in kinds.split()
]
"""The models do not name their API groups. This list keeps a custom kind from being taken for a built-in namesake."""

_SCALAR_TYPES = ("bool", "bytes", "datetime", "float", "int", "str")
_INT_OR_STRING_FIELDS = ("maxSurge", "maxUnavailable", "minAvailable", "port", "targetPort")
"""The models give these the type `object`, as they do schemaless fields."""


def from_models(resource: Resource) -> Schema | None:
    """Return the schema of a built-in kind, or None if the models do not have that kind in that version."""
    if all((known.group, known.kind) != (resource.group, resource.kind) for known in BUILT_IN_KINDS):
        return None
    from kubernetes.client import models  # The import takes half a second and tens of megabytes.

    # A model's name starts with its group only where two groups have a type of that name.
    first_label, _, _ = resource.group.partition(".")
    group = (first_label or "core").capitalize()
    version = version_of(resource.api_version).capitalize()
    for name in (group + version + resource.kind, version + resource.kind):
        if hasattr(models, name):
            return _Converter(models).convert(name)
    return None


class _Converter:
    """Turns the names of types, as the models spell them, into schemas."""

    def __init__(self, models: Any) -> None:
        self._models = models
        self._converted: dict[str, Schema] = {}

    def convert(self, type_name: str) -> Schema:
        if type_name in _SCALAR_TYPES:
            return SCALAR
        if type_name == "object":
            return FREE
        if list_type := re.fullmatch(r"List\[(?P<item>.+)]", type_name):
            return list_of(self.convert(list_type["item"]))
        if map_type := re.fullmatch(r"Dict\[str, (?P<item>.+)]", type_name):
            return map_of(self.convert(map_type["item"]))
        if type_name not in self._converted:
            self._converted[type_name] = UNDESCRIBED  # A model that contains itself finds this.
            self._converted[type_name] = self._model(getattr(self._models, type_name))
        return self._converted[type_name]

    def _model(self, model: Any) -> Schema:
        fields = {}
        for attribute, type_name in model.openapi_types.items():
            name = model.attribute_map[attribute]
            is_int_or_string = type_name == "object" and name in _INT_OR_STRING_FIELDS
            fields[name] = SCALAR if is_int_or_string else self.convert(type_name)
        return object_of(fields)
