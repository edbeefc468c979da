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
from deadhead.kube.objects import CLAIM, Obj, Resource, describe, dig, labels
from deadhead.kube.selectors import Selector
from deadhead.kube.unparsed import Unparsed

_PLACEHOLDER = re.compile(r"\$\{[^}]*\}")
_USERS = {(each.group, each.kind): each for each in claims.USERS}


class Indirect:
    """Takes in every object of a cluster, and keeps only what it needs of each."""

    def __init__(self) -> None:
        self._claims: dict[tuple[str, str], str] = {}
        self._custom = defaultdict[str, dict[str, str]](dict)
        self._selectors = defaultdict[str, list[tuple[Selector, str]]](list)
        self._templates: list[tuple[str, str]] = []
        self._claim_names: set[str] = set()
        self._parameter_kinds: dict[str, str] = {}
        self._bindings: list[Obj] = []

    def take_in(self, resource: Resource, listed: Unparsed) -> None:
        if resource.namespaced and not (resource.is_custom or b"Claim" in listed.text):
            return
        obj = listed.parsed()
        namespace, name = obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
        if user := _USERS.get((resource.group, resource.kind)):
            self._claims |= {(namespace, each): describe(obj) for each in claims.claims_of(user, obj)}
        elif resource.kind == CLAIM.kind:
            self._claim_names |= {name, namespace, dig(obj, "spec", "volumeName") or name}
        elif resource.kind.endswith("AdmissionPolicy"):
            self._parameter_kinds[name] = dig(obj, "spec", "paramKind", "kind")
        elif resource.kind.endswith("AdmissionPolicyBinding") and dig(obj, "spec", "paramRef", "selector") is not None:
            self._bindings.append(obj)
        elif resource.is_custom:
            self._custom[namespace][name] = resource.kind
            found = _selectors_in(obj.get("spec")) if b'"match' in listed.text else ()
            self._selectors[namespace] += [(each, describe(obj)) for each in found]
        if not resource.namespaced and isinstance(parameters := obj.get("parameters"), dict):
            templated = (text for key, text in parameters.items() if key.endswith("secret-name") and "${" in str(text))
            self._templates += [(each, describe(obj)) for each in templated]

    def use_of(self, obj: Obj) -> Usage | None:
        kind, namespace, name = obj["kind"], obj["metadata"]["namespace"], obj["metadata"]["name"]
        for spelling in claims.spellings(name) if kind == CLAIM.kind else ():
            if user := self._claims.get((namespace, spelling)):
                return Usage("used", f"by {user}, whose volumes or volumeClaimTemplates give that name")
        for binding in self._bindings:
            reference, wanted = (
                binding["spec"]["paramRef"],
                self._parameter_kinds.get(binding["spec"].get("policyName")),
            )
            fits = wanted in (None, kind) and reference.get("namespace") in (None, namespace)
            if fits and Selector.from_spec(reference["selector"]).matches(labels(obj)):
                return Usage("used", f"by {describe(binding)}, in spec.paramRef.selector")
        for template, source in self._templates if kind == "Secret" else ():
            if self._fits(template, name):
                return Usage("unknown", f"its name fits the template {template} of {source}")
        for selector, source in (*self._selectors[namespace], *self._selectors[""]) if labels(obj) else ():
            if selector.matches(labels(obj)):
                return Usage("unknown", f"its labels match a selector of {source}")
        return self._derived(kind, namespace, name)

    def _fits(self, template: str, name: str) -> bool:
        """A placeholder alone would fit any name, so there it must be some claim's."""
        if _PLACEHOLDER.fullmatch(template):
            return name in self._claim_names
        return bool(re.fullmatch(".+".join(map(re.escape, _PLACEHOLDER.split(template))), name))

    def _derived(self, kind: str, namespace: str, name: str) -> Usage | None:
        """Operators read `alertmanager-NAME`, or `NAME-superuser`, for a custom resource that names neither."""
        parts, custom = name.split("-"), self._custom[namespace]
        for start, end in combinations(range(len(parts) + 1), 2) if custom else ():
            if its_kind := custom.get(stem := "-".join(parts[start:end])):
                by_kind = parts[start - 1 : start] == [its_kind.lower()]
                if by_kind or (kind != "ConfigMap" and (start == 0 or kind == CLAIM.kind)):
                    return Usage("unknown", f"its name may be derived from that of {its_kind} {namespace}/{stem}")
        return None


def _selectors_in(value: Any) -> Iterator[Selector]:
    if isinstance(value, dict) and (value.get("matchLabels") or value.get("matchExpressions")):
        with suppress(InvalidInput, AttributeError, TypeError):  # A custom resource may hold anything.
            yield Selector.from_spec(value)
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _selectors_in(inner)
