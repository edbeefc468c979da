"""The safety contract as one property: making things worse never deletes more.

A case is a small world, and a way to make it worse. Deadhead looks at each of the two worlds three times, and then
`check` compares what has gone. A safeguard that is simply ignored would leave the two results equal, so each worsening
also names the objects that it must spare.
"""

from dataclasses import dataclass, replace

from hypothesis import strategies as st

from deadhead.base.times import HOUR
from deadhead.kube.objects import CLAIM, CONFIG_MAP, NAMESPACE, VOLUME, Resource

ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")
RULED_KINDS = (CONFIG_MAP, ACCOUNT, CLAIM, NAMESPACE)
KINDS = (*RULED_KINDS, VOLUME)
HOME = "home"
LOOKS = (0, 1.5 * HOUR, 3 * HOUR)
"""When Deadhead looks. A rule's clock of two hours runs out between the second look and the third."""
EVERY_LOOK = (0, 1, 2)
SECOND_LOOK = (1,)
LAST_LOOK = (2,)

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
class Thing:
    """One object. The first of a world is the Namespace that holds the others."""

    name: str
    resource: Resource
    group: str = "a"
    """The label by which rules select it."""
    parent: str | None = None
    """Its owner or, for a volume, its claim."""
    expired: bool = False
    busy_at: tuple[int, ...] = ()
    """The looks at which it does not match the rules' `when`."""
    marks: tuple[tuple[str, str, str], ...] = ()

    def state_at(self, look):
        return "busy" if look in self.busy_at else "idle"

    @property
    def changes(self):
        return self.busy_at == SECOND_LOOK


@dataclass(frozen=True)
class Rule:
    group: str
    after: str
    safeguards: tuple[str, ...] = ()
    labels_field: str = "labels"

    def selects(self, thing):
        return thing.group == self.group and thing.resource in RULED_KINDS


@dataclass(frozen=True)
class Fault:
    """Every read of one kind ends with this HTTP status or, without one, is slow."""

    resource: Resource
    status: int | None
    looks: tuple[int, ...]


@dataclass(frozen=True)
class World:
    things: tuple[Thing, ...]
    rules: tuple[Rule, ...]
    faults: tuple[Fault, ...] = ()

    def policy(self, namespace):
        def section(number, rule):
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
            "rules": [section(number, rule) for number, rule in enumerate(self.rules)],
            "protect": {"allowKinds": [NAMESPACE.kind, CLAIM.kind]},
        }

    def fault_at(self, look, plural):
        return next((fault for fault in self.faults if fault.resource.plural == plural and look in fault.looks), None)

    def with_thing(self, changed):
        return replace(self, things=tuple(changed if thing.name == changed.name else thing for thing in self.things))

    def with_rule(self, number, changed):
        return replace(self, rules=(*self.rules[:number], changed, *self.rules[number + 1 :]))

    def going_with(self, names):
        """Return these things, and all that Kubernetes' controllers delete after them."""
        gone = set(names)
        for thing in self.things:  # A parent comes before its children.
            if thing.parent in gone or (HOME in gone and thing.resource.namespaced):
                gone.add(thing.name)
        return gone


@dataclass(frozen=True)
class Case:
    world: World
    worse: World
    never_gone: frozenset[str] = frozenset()
    never_deleted: frozenset[str] = frozenset()
    """Deadhead must not delete these, though they may go with an owner or a Namespace."""


@dataclass(frozen=True)
class Losses:
    deleted: set[str]
    """What Deadhead has sent a DELETE for."""
    gone: set[str]


def check(case, losses_in):
    before, after = losses_in(case.world), losses_in(case.worse)

    assert after.gone <= before.gone, "more has gone in the worse world"
    assert not after.gone & case.never_gone, "an object has gone in spite of a keep mark"
    assert not after.deleted & case.never_deleted, "an object was deleted in spite of a safeguard"


def manifest(thing, namespace, parent):
    """`parent` is the stored object of the thing's parent, if it has one."""
    metadata = {"name": stored_name(thing, namespace), "labels": {"group": thing.group, "state": thing.state_at(0)}}
    metadata["annotations"] = {"janitor/expires": "2020-01-01"} if thing.expired else {}
    for place, key, value in thing.marks:
        metadata[place][key] = value
    obj = {"apiVersion": "v1", "kind": thing.resource.kind, "metadata": metadata}

    if thing.resource.namespaced:
        metadata["namespace"] = namespace
    if thing.resource == CLAIM:
        obj["spec"] = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    if thing.resource == VOLUME:
        obj["spec"] = {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "csi": {"driver": "absent.example.com", "volumeHandle": thing.name},
            "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": namespace, "name": thing.parent},
        }
    elif parent:
        reference = {"apiVersion": "v1", "kind": parent["kind"], "name": thing.parent, "uid": parent["metadata"]["uid"]}
        metadata["ownerReferences"] = [reference]
    return obj


def stored_name(thing, namespace):
    if thing.resource == NAMESPACE:
        return namespace
    return thing.name if thing.resource.namespaced else f"{namespace}-{thing.name}"


_groups = st.sampled_from("ab")
_seldom = st.sampled_from([False, False, False, True])


@st.composite
def _things(draw, name, resource, parent=None):
    marks = (draw(st.sampled_from([*KEEP_MARKS, FLUX_MARK])),) if draw(_seldom) else ()
    if resource == VOLUME:
        return Thing(name, resource, parent=parent, marks=marks)
    if resource == NAMESPACE and not draw(_seldom):  # A Namespace that goes hides what happens to its contents.
        return Thing(name, resource, group="none")
    busy_at = draw(st.sampled_from([(), SECOND_LOOK, EVERY_LOOK]))
    return Thing(name, resource, draw(_groups), parent, draw(_seldom), busy_at, marks)


@st.composite
def _worlds(draw):
    things = [draw(_things(HOME, NAMESPACE))]
    for number in range(draw(st.integers(1, 4))):
        owners = [thing.name for thing in things if thing.resource.namespaced]
        resource = draw(st.sampled_from([CONFIG_MAP, ACCOUNT, CLAIM]))
        things.append(draw(_things(f"thing-{number}", resource, draw(st.sampled_from([None, *owners])))))
        if resource == CLAIM and draw(st.booleans()):
            things.append(draw(_things(f"volume-{number}", VOLUME, things[-1].name)))
    rules = draw(st.lists(st.builds(Rule, _groups, st.sampled_from(["0s", "2h"])), min_size=1, max_size=3))
    return World(tuple(things), tuple(rules))


@st.composite
def _failing_reads(draw, world):
    resource = draw(st.sampled_from([thing.resource for thing in world.things]))
    status = draw(st.sampled_from([403, 500, None]))
    looks = draw(st.sampled_from([EVERY_LOOK, SECOND_LOOK, LAST_LOOK]))
    return Case(world, replace(world, faults=(Fault(resource, status, looks),)))


@st.composite
def _one_more_keep_mark(draw, world):
    thing = draw(st.sampled_from(world.things))
    marked = replace(thing, marks=(*thing.marks, draw(st.sampled_from(KEEP_MARKS))))
    return Case(world, world.with_thing(marked), never_gone=frozenset(world.going_with([thing.name])))


@st.composite
def _a_manager(draw, world):
    thing = draw(st.sampled_from(world.things))
    managed = replace(thing, marks=(*thing.marks, FLUX_MARK))
    spared = frozenset() if thing.expired else frozenset([thing.name])  # Its own TTL is its author's word.
    return Case(world, world.with_thing(managed), never_deleted=spared)


@st.composite
def _one_more_safeguard(draw, world):
    number = draw(st.integers(0, len(world.rules) - 1))
    rule = replace(world.rules[number], safeguards=(draw(st.sampled_from(sorted(SAFEGUARDS))),))
    always_matching = [thing.name for thing in world.things if rule.selects(thing) and not thing.busy_at]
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
    return _worlds().flatmap(WORSENINGS[worsening])
