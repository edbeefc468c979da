"""References that spell no name: derived names, templates and label selectors."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from typing import Any

from deadhead.base.errors import InvalidInput
from deadhead.features.expiry.ttl import claims
from deadhead.features.expiry.unused import Usage
from deadhead.kube.objects import CLAIM, SERVICE_ACCOUNT, Obj, Resource, describe, dig, labels, object_name
from deadhead.kube.selectors import Selector
from deadhead.kube.unparsed import Unparsed

_PLACEHOLDER = re.compile(r"\$\{[^}]*\}")
"""Matches a placeholder in a StorageClass's parameter, such as `${pvc.name}`."""
_CLAIM_USERS = {(resource.group, resource.kind): resource for resource in claims.USERS}


class IndirectReferences:
    """Collects the references that spell no name. A `Search` shows it every object, and then asks about each target.

    It keeps only what it needs of each object. A text that is stored beside a reference describes the referring object.
    """

    def __init__(self) -> None:
        # By a claim's namespace and its name as `claims.claims_of` gives it.
        self._user_by_claim: dict[tuple[str, str], str] = {}
        # The kind of each custom resource, by its namespace or "", and then by its name.
        self._custom_kinds = defaultdict[str, dict[str, str]](dict)
        # The label selectors of custom resources, by namespace. Those of cluster-scoped ones are under "".
        self._selectors = defaultdict[str, list[tuple[Selector, str]]](list)
        # The templates by which StorageClasses and their like name Secrets, such as `${pvc.name}-key`.
        self._secret_templates: list[tuple[str, str]] = []
        # What a placeholder can stand for: the name, the namespace and the volume of each claim.
        self._placeholder_values: set[str] = set()
        # The kind of each admission policy's parameters, by the policy's name.
        self._parameter_kinds: dict[str, str] = {}
        # The bindings of admission policies that select their parameters by label.
        self._admission_bindings: list[Obj] = []

    def collect(self, resource: Resource, listed: Unparsed) -> None:
        """Note the indirect references that one object makes."""
        # Parsing is costly. Of the built-in namespaced objects, only claims and their users matter here.
        if resource.namespaced and not (resource.is_custom or b"Claim" in listed.text):
            return
        obj = listed.parsed()
        namespace = obj["metadata"].get("namespace", "")
        name = obj["metadata"]["name"]

        if user_kind := _CLAIM_USERS.get((resource.group, resource.kind)):
            for claim_name in claims.claims_of(user_kind, obj):
                self._user_by_claim[namespace, claim_name] = describe(obj)
        elif resource.kind == CLAIM.kind:
            self._placeholder_values |= {name, namespace, dig(obj, "spec", "volumeName") or name}
        elif resource.kind.endswith("AdmissionPolicy"):
            self._parameter_kinds[name] = dig(obj, "spec", "paramKind", "kind")
        elif resource.kind.endswith("AdmissionPolicyBinding") and dig(obj, "spec", "paramRef", "selector") is not None:
            self._admission_bindings.append(obj)
        elif resource.is_custom:
            self._custom_kinds[namespace][name] = resource.kind
            if b'"match' in listed.text:  # It may have a `matchLabels` or a `matchExpressions`.
                self._selectors[namespace] += [(selector, describe(obj)) for selector in _selectors_in(obj.get("spec"))]

        parameters = obj.get("parameters")
        if not resource.namespaced and isinstance(parameters, dict):
            for key, template in parameters.items():
                if key.endswith("secret-name") and "${" in str(template):
                    self._secret_templates.append((template, describe(obj)))

    def usage_of(self, obj: Obj) -> Usage | None:
        """Return the first indirect use of an object, trying the certain ones first. Return None if there is none."""
        return (
            self._use_as_a_volume(obj)
            or self._use_as_admission_parameters(obj)
            or self._use_by_a_template(obj)
            or self._use_by_a_selector(obj)
            or self._use_by_a_derived_name(obj)
        )

    def _use_as_a_volume(self, obj: Obj) -> Usage | None:
        if obj["kind"] != CLAIM.kind:
            return None
        for spelling in claims.spellings(obj["metadata"]["name"]):
            if user := self._user_by_claim.get((obj["metadata"]["namespace"], spelling)):
                return Usage("used", f"by {user}, whose volumes or volumeClaimTemplates give that name")
        return None

    def _use_as_admission_parameters(self, obj: Obj) -> Usage | None:
        for binding in self._admission_bindings:
            reference = binding["spec"]["paramRef"]
            parameter_kind = self._parameter_kinds.get(binding["spec"].get("policyName"))
            kind_fits = parameter_kind in (None, obj["kind"])
            namespace_fits = reference.get("namespace") in (None, obj["metadata"]["namespace"])
            if kind_fits and namespace_fits and Selector.from_spec(reference["selector"]).matches(labels(obj)):
                return Usage("used", f"by {describe(binding)}, in spec.paramRef.selector")
        return None

    def _use_by_a_template(self, obj: Obj) -> Usage | None:
        if obj["kind"] != "Secret":
            return None
        for template, referrer in self._secret_templates:
            if self._fits_template(obj["metadata"]["name"], template):
                return Usage("unknown", f"its name fits the template {template} of {referrer}")
        return None

    def _fits_template(self, name: str, template: str) -> bool:
        # A placeholder alone would fit any name, so there the name must come from some claim.
        if _PLACEHOLDER.fullmatch(template):
            return name in self._placeholder_values
        literal_parts = [re.escape(part) for part in _PLACEHOLDER.split(template)]
        return bool(re.fullmatch(".+".join(literal_parts), name))

    def _use_by_a_selector(self, obj: Obj) -> Usage | None:
        if not labels(obj):
            return None
        for selector, referrer in (*self._selectors[obj["metadata"]["namespace"]], *self._selectors[""]):
            if selector.matches(labels(obj)):
                return Usage("unknown", f"its labels match a selector of {referrer}")
        return None

    def _use_by_a_derived_name(self, obj: Obj) -> Usage | None:
        """Look for a custom resource whose name is a part of the object's name.

        Operators read `alertmanager-NAME`, or `NAME-superuser`, for a custom resource NAME that mentions neither. The
        first form, KIND-NAME, counts for every kind. The second counts for all but ConfigMaps. For a claim, NAME counts
        at any place.

        A cluster-scoped custom resource counts only in the first form, and at any place for a ServiceAccount, such as
        Gardener's `extension-NAME`.
        """
        kind = obj["kind"]
        words = obj["metadata"]["name"].split("-")
        for namespace in (obj["metadata"]["namespace"], ""):
            custom_kinds = self._custom_kinds[namespace]
            if not custom_kinds:
                continue
            counts_anywhere = kind == (CLAIM.kind if namespace else SERVICE_ACCOUNT.kind)
            for start, end in combinations(range(len(words) + 1), 2):
                custom_name = "-".join(words[start:end])
                custom_kind = custom_kinds.get(custom_name)
                if not custom_kind:
                    continue
                follows_its_kind = start > 0 and words[start - 1] == custom_kind.lower()
                is_a_prefix = start == 0 and namespace and kind != "ConfigMap"
                if follows_its_kind or is_a_prefix or counts_anywhere:
                    custom_object = object_name(custom_kind, namespace, custom_name)
                    return Usage("unknown", f"its name may be derived from that of {custom_object}")
        return None


def _selectors_in(value: Any) -> Iterator[Selector]:
    """Yield everything that is shaped like a label selector, at any depth."""
    if isinstance(value, dict):
        if value.get("matchLabels") or value.get("matchExpressions"):
            with suppress(InvalidInput, AttributeError, TypeError):  # A custom resource may hold anything.
                yield Selector.from_spec(value)
        for child in value.values():
            yield from _selectors_in(child)
    elif isinstance(value, list):
        for child in value:
            yield from _selectors_in(child)
