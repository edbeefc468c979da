"""Carries out `deadhead policy check`, for a whole policy or for one team's file of rules."""

from contextlib import suppress
from pathlib import Path

from deadhead.base.errors import InvalidInput
from deadhead.base.secret_files import UnreadableFile
from deadhead.base.text import counted, printable
from deadhead.operations import retention
from deadhead.safety.policy_fields import check_fields, check_fields_of_team
from deadhead.schema.policy import Policy, load_policy
from deadhead.schema.policy.teams import read_team
from producers.cli.app import Format
from producers.cli.output import note, print_json
from producers.cli.policy_warnings import warnings_about_policy, warnings_about_rules
from producers.doctor.files import file_problems


def check_file(file: Path | None, owner: str | None, output: Format, *, allow_broken_teams: bool) -> None:
    """Check the file, and print that it is valid. Raise InvalidInput if it is not."""
    if owner is not None:
        if not (file and owner.strip()):
            raise InvalidInput("--owner: takes a team's name, and the FILE with that team's rules")
        _check_team(file, owner, load_policy(), output)
    elif file and (policy := _policy_whose_folder_has(file)):
        _check_team(file, file.stem, policy, output)
    else:
        _check_policy(load_policy(file), output, allow_broken_teams)
    note("Whether a cluster serves each kind, and allows the work, is for `deadhead doctor` to check.")


def _policy_whose_folder_has(file: Path) -> Policy | None:
    """Return the policy at hand if the file is in its `owners.rulesFolder`, which is among its `files`."""
    with suppress(InvalidInput):
        policy = load_policy()
        if file.parent.resolve() in (path.resolve() for path in policy.files):
            return policy
    return None


def _check_policy(policy: Policy, output: Format, allow_broken_teams: bool) -> None:
    if not policy.files:
        raise InvalidInput("there is no policy to check: name a FILE, or set DEADHEAD_POLICY")
    remarks = check_fields(policy)
    problems = []
    for team in policy.teams.values():
        try:
            remarks += check_fields_of_team(team)
        except InvalidInput as error:
            problems.append(str(error))
    for key, problem in file_problems(policy).items():
        # A policy is often checked where its secrets are not, as in CI. `doctor` insists on them.
        if isinstance(problem, UnreadableFile):
            remarks.append(f"Warning: {key} is not checked: {problem}.")
        else:
            problems.append(f"{key}: {problem}")
    for remark in remarks:
        note(remark)
    for warning in warnings_about_policy(policy):
        note(f"Warning: {warning}.")
    for limit in retention.limits_of_long_retention(policy):
        note(f"Warning: {limit}. To be sure of it, {retention.REMEDY}.")
    if allow_broken_teams:
        for text in problems:
            note(f"Warning: {text}")
    elif problems:
        raise InvalidInput(f"{policy.files[0].name} itself is valid, but {'; '.join(problems)}")

    if output is Format.JSON:
        print_json({"digest": policy.digest, "mode": policy.mode, "rules": policy.rule_names})
    else:
        print(f"{policy.files[0].name} is valid: mode {policy.mode}, {counted(len(policy.rule_names), 'rule')}.")


def _check_team(file: Path, owner: str, policy: Policy, output: Format) -> None:
    team = read_team(file, owner)
    if policy.files:
        team = policy.check_team(team)
        for warning in warnings_about_rules(policy, team.rules_in_force):
            note(f"Warning: {warning}.")
    else:
        team = team.checked(protect=None, has_cluster=lambda _name: True)
        note("There is no main policy at hand, so `allowKinds` and `clusters` are not checked: give --policy.")
    for remark in check_fields_of_team(team):
        note(remark)

    if output is Format.JSON:
        print_json({"owner": owner, "rules": [rule.name for rule in team.rules_in_force]})
    else:
        print(printable(f"{file.name} is valid: {counted(len(team.rules), 'rule')} for the owner {owner}."))
