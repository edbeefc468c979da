"""The rules that teams write for their own objects, each in one file of the folder `owners.rulesFolder`.

A team's file is less trusted than the policy. Its rules can open nothing that the policy keeps closed, and whatever is
wrong with it must not reach other teams. So reading it never fails. A broken file becomes a `Team` with a `problem`,
which blocks the expiry of that owner's objects, since the file may have held their safeguards.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainSerializer, PlainValidator, SerializationInfo, TypeAdapter, ValidationInfo

from deadhead.base.cel import Expression
from deadhead.base.documents import read_file
from deadhead.base.errors import InvalidInput
from deadhead.base.text import printable, shorten
from deadhead.base.times import HOUR, MINUTE, format_duration
from deadhead.schema.fields import File, Strict, first_blank, is_published, validate
from deadhead.schema.policy.general import Protect
from deadhead.schema.policy.rules import Rule

SUFFIXES = (".yaml", ".yml", ".json")
MAX_RULES = 100
"""The most rules in one team's file. Every worker applies them all, so one team must not be able to slow it down."""
MAX_ADDITIONS = 8
"""Each `+` can double a text. CEL turns `map` and `filter` into one each."""
_GROWING = ("replace", "join", "format")


class TeamRule(Rule):
    """A rule from a team's file, as workers apply it. `Team` makes it, with the name `OWNER:NAME`."""

    team: str

    @property
    def owner(self) -> str:
        return self.team


class _TeamFile(Strict):
    rules: Annotated[list[Rule], Field(max_length=MAX_RULES)]


class Team(Strict):
    """One owner's file of rules. `read_team` makes it, and the policy holds it."""

    owner: str
    rules: list[Rule] = Field(default=[])
    """The rules as the team has written them. There are none if the file is broken."""
    problem: str | None = None
    """What is wrong with the file. It names no folder, so that it is the same on every worker."""

    @cached_property
    def rules_in_force(self) -> list[TeamRule]:
        rules = []
        for rule in self.rules:
            fields: dict[str, Any] = {key: getattr(rule, key) for key in Rule.model_fields}
            fields["name"] = f"{self.owner}:{rule.name}"
            rules.append(TeamRule.model_construct(rule.model_fields_set, **fields, team=self.owner))
        return rules

    def checked(self, protect: Protect | None, has_cluster: Callable[[str], bool]) -> "Team":
        """Return the team as broken if a rule asks for more than the policy allows. Without `protect`, any kind is."""
        for rule in self.rules:
            if problem := _overreach(rule, protect, has_cluster):
                return Team(owner=self.owner, problem=f"rule {rule.name}: {problem}")
        return self

    def describe_problem(self) -> str:
        return (
            f"the rules of the owner {self.owner} are broken, so none of that owner's objects expires: {self.problem}"
        )


def _overreach(rule: Rule, protect: Protect | None, has_cluster: Callable[[str], bool]) -> str | None:
    for kind in rule.allow_kinds:
        if protect and kind not in protect.allow_kinds:
            return f"allowKinds: only the main policy can open {kind}, in protect.allowKinds"
    if rule.managed:
        return "managed: only the main policy can delete what Argo CD or Flux manages"
    if rule.hooks == "run":
        return "hooks: only the main policy can run hooks, as Deadhead creates them with its own account"
    shortest_recheck = HOUR if rule.unused or rule.empty or rule.dangling else MINUTE
    if rule.recheck and rule.recheck < shortest_recheck:
        return f"recheck: is at least {format_duration(shortest_recheck)} for a team, as each sweep covers all owners"
    for key, expression in rule.expressions.items():
        if _can_grow(expression):
            return f"{key}: a team's CEL may have no {', '.join(_GROWING)}, and at most {MAX_ADDITIONS} of + and map"
    for name in rule.clusters:
        if not has_cluster(name):
            return f"clusters: the fleet has no cluster {name}"
    return None


def _can_grow(expression: Expression) -> bool:
    """Tell whether an expression could build a text that fills a shared worker's memory. CEL limits only its loops."""
    calls = expression.count_calls()
    return any(calls[function] for function in _GROWING) or calls["_+_"] > MAX_ADDITIONS


def read_team(path: Path, owner: str) -> Team:
    """Read one team's file. This checks all that can be checked without the main policy."""
    try:
        documents = read_file(path)
        if len(documents) != 1:
            raise InvalidInput(f"{path}: must be one YAML document, such as `rules: []`, and holds {len(documents)}")
        if blank := first_blank(documents[0].value):
            raise InvalidInput(f"{path}: {blank}: has no value")
        rules = validate(_TeamFile, documents[0].value, str(path)).rules
        for name, count in Counter(rule.name for rule in rules).items():
            if count > 1:
                raise InvalidInput(f"{path}: two rules are named {name}")
    except InvalidInput as error:
        return Team(owner=owner, problem=shorten(printable(str(error).replace(str(path), path.name))))
    return Team(owner=owner, rules=rules)


def _read_folder(value: object, info: ValidationInfo) -> tuple[Team, ...]:
    """Read the folder at the path `value`. A policy that a worker has published has the teams in place of the path."""
    if is_published(info):
        return TypeAdapter(tuple[Team, ...]).validate_python(value, context=info.context, by_name=False)
    folder = TypeAdapter(File).validate_python(value, context=info.context)
    try:
        # A mounted ConfigMap has hidden entries of its own, and so have editors.
        paths = [path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and path.name[0] != "."]
    except OSError as error:
        raise ValueError(f"cannot read the folder {folder}: {error.strerror}") from None
    if info.context and "files" in info.context:
        # The folder itself changes when a file comes or goes.
        info.context["files"] += [folder, *paths]

    paths_by_owner = defaultdict[str, list[Path]](list)
    for path in sorted(paths):
        paths_by_owner[printable(path.stem)].append(path)
    teams = []
    for owner, (path, *others) in paths_by_owner.items():
        if others:
            teams.append(Team(owner=owner, problem=printable(f"there is both {path.name} and {others[0].name}")))
        else:
            teams.append(read_team(path, owner))
    return tuple(teams)


def _dump_teams(teams: tuple[Team, ...], info: SerializationInfo) -> Any:
    return [team.model_dump(mode="json", exclude_none=True, context=info.context) for team in teams]


# The policy holds the rules and not their path, so that its digest follows what they say.
RulesFolder = Annotated[
    tuple[Team, ...],
    PlainValidator(_read_folder, json_schema_input_type=str),
    PlainSerializer(_dump_teams),
]
