"""Making things worse never deletes more where rules have `keepNewest`, and so depend on what other rules delete.

These worlds' objects have no owning objects and never change. Otherwise a worsening could save an object for good,
which would then rightly count as a newer one.
"""

from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from deadhead.kube.objects import CONFIG_MAP, NAMESPACE
from tests.worsening.cases import HOME, WORSENINGS, Blueprint, Rule, World, check
from tests.worsening.in_memory import losses_in

EXAMPLES = 100


@dataclass(frozen=True)
class RankingRule(Rule):
    """A rule that may have `keepNewest`. With that, it selects the objects of both groups."""

    keep_newest: int | None = None
    is_grouped: bool = False

    def selects(self, blueprint):
        """Tell whether the rule is sure to match, which one with `keepNewest` never is."""
        return not self.keep_newest and super().selects(blueprint)


class RankedWorld(World):
    """A world in which the number in an object's name says how new the object is."""

    def policy(self, namespace):
        sections = super().policy(namespace)
        for rule, entry in zip(self.rules, sections["rules"], strict=True):
            if rule.keep_newest:
                entry["kinds"] = [CONFIG_MAP.kind]
                entry["selector"] = "group"
                entry["keepNewest"] = rule.keep_newest
                entry["since"] = "'200' + object.metadata.name.find('[0-9]') + '-01-01T00:00:00Z'"
            if rule.keep_newest and rule.is_grouped:
                entry["groupBy"] = "object.metadata.labels.group"
        return sections


@st.composite
def worlds(draw):
    groups = st.sampled_from("ab")
    blueprints = [Blueprint(HOME, NAMESPACE, group="none")]
    for letter in "abcde"[: draw(st.integers(2, 5))]:
        name = f"{letter}-{draw(st.integers(0, 4))}"
        blueprints.append(Blueprint(name, CONFIG_MAP, draw(groups), expired=draw(st.integers(0, 3)) == 3))

    def rules(keep_newest):
        after = st.sampled_from(["0s", "2h"])
        return st.builds(RankingRule, groups, after, keep_newest=keep_newest, is_grouped=st.booleans())

    others = draw(st.lists(rules(st.sampled_from([None, None, 1, 2])), max_size=2))
    return RankedWorld(tuple(blueprints), (draw(rules(st.integers(1, 2))), *others))


@pytest.mark.parametrize("worsening", WORSENINGS)
def test_making_things_worse_never_deletes_more(worsening):
    @settings(max_examples=EXAMPLES)
    @given(worlds().flatmap(WORSENINGS[worsening]))
    def holds(case):
        check(case, losses_in)

    holds()
