"""Rules out many rules with one evaluation. Most objects match none, and each evaluation has a high fixed cost."""

from collections import defaultdict
from collections.abc import Sequence

from deadhead.base.cel import NOW, Expression, any_of
from deadhead.kube.objects import Obj
from deadhead.schema.policy.rules import Rule

_UNIQUE = ("name", "uid", "resourceVersion", "creationTimestamp")


class Prefilter:
    def __init__(self, rules: Sequence[Rule]) -> None:
        """Conditions whose result is remembered from one object to the next are kept apart from the others."""
        groups = defaultdict[bool, dict[str, Expression]](dict)
        for rule in rules:
            if rule.condition and not rule.reads_namespace:
                groups[_differs_for_each_object(rule.condition)][rule.name] = rule.condition
        self._unions = [
            (union, set(group)) for group in groups.values() if len(group) > 1 and (union := any_of([*group.values()]))
        ]

    def ruled_out(self, obj: Obj, now: float) -> set[str]:
        """The names of rules whose `when` is false. It may be false for others too."""
        data = {"object": obj}
        return set().union(*[names for union, names in self._unions if union.is_plainly_false(data, now)])


def _differs_for_each_object(condition: Expression) -> bool:
    fields = condition.paths.get("object", {})
    metadata = None if fields is None else fields.get("metadata", {})
    return condition.reads(NOW) or metadata is None or any(each in metadata for each in _UNIQUE)
