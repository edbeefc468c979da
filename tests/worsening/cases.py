"""The safety contract as one property: making things worse never deletes more.

A world is one Namespace with a few objects, and a policy. A worsening changes one fact about a world: a read fails,
an object gets a keep mark or a manager, or a rule gets a safeguard or a misspelt field. A case is a world and its worse
twin. Deadhead looks at each of the two worlds three times, and then `check` compares what has gone. A safeguard that is
simply ignored would leave the two results equal, so each worsening also names the objects that it must spare.

This module draws the cases. `test_in_memory.py` plays many of them on the model in `in_memory.py`, and
`tests/chains/safety/test_worsening.py` plays a few on a real API server.
"""

from dataclasses import dataclass, replace

from hypothesis import strategies as st

from deadhead.base.times import HOUR
from deadhead.kube.objects import CLAIM, CONFIG_MAP, NAMESPACE, VOLUME, Resource

ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")
RULED_KINDS = (CONFIG_MAP, ACCOUNT, CLAIM, NAMESPACE)
"""The kinds that a world's rules and TTLs cover. A volume goes only with its claim."""
KINDS = (*RULED_KINDS, VOLUME)
HOME = "home"
"""The name by which a world knows its Namespace."""
LOOKS = (0, 1.5 * HOUR, 3 * HOUR)
"""When Deadhead looks, in seconds. A rule's clock of two hours runs out between the second look and the third."""
# Elsewhere, a look is its index in LOOKS.
EVERY_LOOK = (0, 1, 2)
SECOND_LOOK = (1,)
LAST_LOOK = (2,)

# A mark is the part of the metadata that it is in, its key and its value.
KEEP_MARKS = (
    ("annotations", "deadhead.io/keep", "true"),
    ("labels", "deadhead.io/keep", "yes"),
    ("annotations", "deadhead.io/Keep", "True"),
    ("annotations", "deadhead.io/keepUntil", "2999-01-01"),
    ("annotations", "helm.sh/resource-policy", "keep"),
)
FLUX_MARK = ("labels", "kustomize.toolkit.fluxcd.io/name", "apps")
SAFEGUARDS = {
    "approval": True,
    "warnFor": "30d",
    "schedule": {"freezes": [{"from": "2000-01-01", "until": "2999-01-01"}]},
}


@dataclass(frozen=True)
class Blueprint:
    """The description of one object of a world, from which `manifest` makes the Kubernetes object."""

    name: str
    resource: Resource
    group: str = "a"
    """The label by which rules select it."""
    parent: str | None = None
    """The name of its owning object or, for a volume, of its claim."""
    expired: bool = False
    """Whether it has a `janitor/expires` that has passed."""
    busy_at: tuple[int, ...] = ()
    """The looks at which it does not match the rules' `when`."""
    marks: tuple[tuple[str, str, str], ...] = ()

    def state_at(self, look):
        return "busy" if look in self.busy_at else "idle"

    @property
    def changes(self):
        """Whether the object is written to between the looks."""
        return self.busy_at == SECOND_LOOK


@dataclass(frozen=True)
class Rule:
    """A rule that deletes the objects of one group once they have been idle for `after`."""

    group: str
    after: str
    safeguards: tuple[str, ...] = ()
    """Keys of SAFEGUARDS."""
    labels_field: str = "labels"
    """How the rule's `when` spells `labels`."""

    def selects(self, blueprint):
        return blueprint.group == self.group and blueprint.resource in RULED_KINDS


@dataclass(frozen=True)
class Fault:
    """At these looks, every read of one resource ends with this HTTP status or, without one, is slow."""

    resource: Resource
    status: int | None
    looks: tuple[int, ...]


@dataclass(frozen=True)
class World:
    """A small cluster, with the rules that apply to it and the reads that fail on it."""

    blueprints: tuple[Blueprint, ...]
    """The Namespace comes first, and a parent comes before its children."""
    rules: tuple[Rule, ...]
    faults: tuple[Fault, ...] = ()

    def policy(self, namespace):
        """Return the policy's sections, for a Namespace that is really called `namespace`."""

        def rule_entry(number, rule):
            return {
                "name": f"rule-{number}",
                "kinds": [kind.kind for kind in RULED_KINDS],
                "namespaces": [namespace],
                "selector": f"group={rule.group}",
                # With a misspelt field, this is true of every object.
                "when": f"object.metadata.?{rule.labels_field}.state.orValue('idle') == 'idle'",
                "after": rule.after,
                **{key: SAFEGUARDS[key] for key in rule.safeguards},
            }

        return {
            "ttl": {"includeNamespaces": [namespace], "includeResources": [kind.plural for kind in RULED_KINDS]},
            "rules": [rule_entry(number, rule) for number, rule in enumerate(self.rules)],
            "protect": {"allowKinds": [NAMESPACE.kind, CLAIM.kind]},
        }

    def fault_at(self, look, plural):
        """Return the fault that a read of this resource meets at that look, or None."""
        for fault in self.faults:
            if fault.resource.plural == plural and look in fault.looks:
                return fault
        return None

    def with_object(self, changed):
        """Return a copy of the world in which `changed` replaces the object of the same name."""
        blueprints = tuple(changed if blueprint.name == changed.name else blueprint for blueprint in self.blueprints)
        return replace(self, blueprints=blueprints)

    def with_rule(self, number, changed):
        return replace(self, rules=(*self.rules[:number], changed, *self.rules[number + 1 :]))

    def going_with(self, names):
        """Return these names, and those of all that Kubernetes' controllers delete after them."""
        gone = set(names)
        for blueprint in self.blueprints:  # A parent comes before its children.
            if blueprint.parent in gone or (HOME in gone and blueprint.resource.namespaced):
                gone.add(blueprint.name)
        return gone


@dataclass(frozen=True)
class Case:
    """A world, its worse twin, and the names of the objects that the worsening must spare."""

    world: World
    worse: World
    never_gone: frozenset[str] = frozenset()
    """These must not go in any way."""
    never_deleted: frozenset[str] = frozenset()
    """Deadhead must not delete these, though they may go with an owning object or a Namespace."""


@dataclass(frozen=True)
class Losses:
    """The names of what a world has lost after its last look."""

    deleted: set[str]
    """What Deadhead has sent a DELETE for."""
    gone: set[str]
    """What was deleted, and all that has gone with it."""


def check(case, losses_in):
    """Assert the property for one case. `losses_in` plays a world and returns its `Losses`."""
    before = losses_in(case.world)
    after = losses_in(case.worse)

    assert after.gone <= before.gone, "more has gone in the worse world"
    assert not after.gone & case.never_gone, "an object has gone in spite of a keep mark"
    assert not after.deleted & case.never_deleted, "an object was deleted in spite of a safeguard"


def manifest(blueprint, namespace, parent):
    """Return the Kubernetes object as it is at the first look. `parent` is its parent as stored, or None."""
    metadata = {
        "name": stored_name(blueprint, namespace),
        "labels": {"group": blueprint.group, "state": blueprint.state_at(0)},
    }
    metadata["annotations"] = {"janitor/expires": "2020-01-01"} if blueprint.expired else {}
    for place, key, value in blueprint.marks:
        metadata[place][key] = value
    obj = {"apiVersion": "v1", "kind": blueprint.resource.kind, "metadata": metadata}

    if blueprint.resource.namespaced:
        metadata["namespace"] = namespace
    if blueprint.resource == CLAIM:
        obj["spec"] = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    if blueprint.resource == VOLUME:
        obj["spec"] = {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "csi": {"driver": "absent.example.com", "volumeHandle": blueprint.name},
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": namespace, "name": blueprint.parent},
        }
    elif parent:
        reference = {
            "apiVersion": "v1",
            "kind": parent["kind"],
            "name": blueprint.parent,
            "uid": parent["metadata"]["uid"],
        }
        metadata["ownerReferences"] = [reference]
    return obj


def stored_name(blueprint, namespace):
    """Return the object's name in the cluster. Worlds share a real cluster, so a cluster-scoped name must be unique."""
    if blueprint.resource == NAMESPACE:
        return namespace
    return blueprint.name if blueprint.resource.namespaced else f"{namespace}-{blueprint.name}"


_groups = st.sampled_from("ab")
_seldom = st.sampled_from([False, False, False, True])


@st.composite
def _blueprints(draw, name, resource, parent=None):
    marks = ()
    if draw(_seldom):
        marks = (draw(st.sampled_from([*KEEP_MARKS, FLUX_MARK])),)
    if resource == VOLUME:
        return Blueprint(name, resource, parent=parent, marks=marks)
    # A Namespace that goes hides what happens to its contents, so usually no rule selects it.
    if resource == NAMESPACE and not draw(_seldom):
        return Blueprint(name, resource, group="none")
    busy_at = draw(st.sampled_from([(), SECOND_LOOK, EVERY_LOOK]))
    return Blueprint(
        name, resource, group=draw(_groups), parent=parent, expired=draw(_seldom), busy_at=busy_at, marks=marks
    )


@st.composite
def _worlds(draw):
    blueprints = [draw(_blueprints(HOME, NAMESPACE))]
    for number in range(draw(st.integers(1, 4))):
        possible_parents = [blueprint.name for blueprint in blueprints if blueprint.resource.namespaced]
        resource = draw(st.sampled_from([CONFIG_MAP, ACCOUNT, CLAIM]))
        parent = draw(st.sampled_from([None, *possible_parents]))
        name = f"object-{number}"
        blueprints.append(draw(_blueprints(name, resource, parent)))
        if resource == CLAIM and draw(st.booleans()):
            blueprints.append(draw(_blueprints(f"volume-{number}", VOLUME, parent=name)))
    rules = draw(st.lists(st.builds(Rule, _groups, st.sampled_from(["0s", "2h"])), min_size=1, max_size=3))
    return World(tuple(blueprints), tuple(rules))


@st.composite
def _failing_reads(draw, world):
    resource = draw(st.sampled_from([blueprint.resource for blueprint in world.blueprints]))
    status = draw(st.sampled_from([403, 500, None]))
    looks = draw(st.sampled_from([EVERY_LOOK, SECOND_LOOK, LAST_LOOK]))
    return Case(world, replace(world, faults=(Fault(resource, status, looks),)))


@st.composite
def _one_more_keep_mark(draw, world):
    blueprint = draw(st.sampled_from(world.blueprints))
    marked = replace(blueprint, marks=(*blueprint.marks, draw(st.sampled_from(KEEP_MARKS))))
    return Case(world, world.with_object(marked), never_gone=frozenset(world.going_with([blueprint.name])))


@st.composite
def _a_manager(draw, world):
    blueprint = draw(st.sampled_from(world.blueprints))
    managed = replace(blueprint, marks=(*blueprint.marks, FLUX_MARK))
    # A manager keeps an object from the rules, but not from a TTL that its author has written on it.
    spared = frozenset() if blueprint.expired else frozenset([blueprint.name])
    return Case(world, world.with_object(managed), never_deleted=spared)


@st.composite
def _one_more_safeguard(draw, world):
    number = draw(st.integers(0, len(world.rules) - 1))
    rule = replace(world.rules[number], safeguards=(draw(st.sampled_from(sorted(SAFEGUARDS))),))
    always_matching = [
        blueprint.name for blueprint in world.blueprints if rule.selects(blueprint) and not blueprint.busy_at
    ]
    return Case(world, world.with_rule(number, rule), never_deleted=frozenset(always_matching))


@st.composite
def _a_misspelt_field(draw, world):
    number = draw(st.integers(0, len(world.rules) - 1))
    rule = replace(world.rules[number], labels_field=draw(st.sampled_from(["labls", "label", "Labels"])))
    return Case(world, world.with_rule(number, rule))


WORSENINGS = {
    "a read fails or is slow": _failing_reads,
    "a keep mark": _one_more_keep_mark,
    "a manager": _a_manager,
    "a safeguard": _one_more_safeguard,
    "a misspelt field": _a_misspelt_field,
}


def cases(worsening):
    """Return a strategy that draws cases for one key of WORSENINGS."""
    return _worlds().flatmap(WORSENINGS[worsening])
