"""The part of a rule that selects by names and labels alone."""

from deadhead.base.patterns import matches
from deadhead.kube.objects import Obj, labels, type_of
from deadhead.kube.selectors import Selector
from deadhead.schema.policy.rules import BaseRule


def why_not_selected(rule: BaseRule, obj: Obj) -> str:
    """Return why the rule's namespaces or selector leave the object out, or an empty string if they select it.

    A Namespace counts as inside itself, and any other cluster-scoped object only as inside `*`.
    """
    if rule.namespaces or rule.exclude_namespaces:
        metadata = obj["metadata"]
        namespace = metadata.get("namespace") or ""
        if not namespace and type_of(obj) == ("", "Namespace"):
            namespace = metadata["name"]
        if rule.namespaces and not matches(namespace, rule.namespaces):
            return "its `namespaces` leave it out"
        if namespace and matches(namespace, rule.exclude_namespaces):
            return "its `excludeNamespaces` leave it out"
    if rule.selector and not Selector.parse(rule.selector).matches(labels(obj)):
        return f"the labels do not match {rule.selector}"
    return ""
