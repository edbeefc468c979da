"""The commands `init`, and `policy check`, `test`, `rules` and `rbac`.

None of them needs Redis. Only `rbac` may read a cluster, and only if the roles depend on which kinds that serves.
"""

from functools import cache
from pathlib import Path
from typing import Annotated

import typer

from deadhead.base.errors import InvalidInput
from producers.cli.app import ClusterOption, Format, Output, PolicyFile, app, parse_time_flag

policy_app = typer.Typer(
    help="Check a policy, try it on manifests, and print the roles that it needs.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.add_typer(policy_app, name="policy")


@app.command(epilog="Example: deadhead init")
def init(
    file: Annotated[Path, typer.Argument(metavar="[FILE]", help="Where to write the policy.")] = Path("deadhead.yaml"),
) -> None:
    """Write a commented dry-run policy to start from, and its JSON Schema for editors."""
    from producers.cli.starting_policy import write_starting_policy

    write_starting_policy(file)


@policy_app.command(epilog="Example: deadhead policy check deadhead.yaml")
def check(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The file to check. By default, the policy.")
    ] = None,
    owner: Annotated[
        str | None,
        typer.Option(help="FILE has this team's own rules. A file in the policy's owners.rulesFolder needs no flag."),
    ] = None,
    allow_broken_teams: Annotated[
        bool,
        typer.Option("--allow-broken-teams", help="Only warn of broken files of teams, secrets and CAs."),
    ] = False,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Validate a policy with its expressions and the files that it names, or one team's file of rules."""
    from producers.cli.policy_checks import check_file

    check_file(file, owner, output, allow_broken_teams=allow_broken_teams)


@policy_app.command(epilog="Example: deadhead policy test manifests/ --at 2030-01-31T18:00:00Z")
def test(
    path: Annotated[Path, typer.Argument(help="A file or folder of manifests, or - for standard input.")],
    at: Annotated[
        float | None, typer.Option(parser=parse_time_flag, metavar="TIME", help="Judge them at this time.")
    ] = None,
    cluster: ClusterOption = None,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Judge manifests as `plan` would. Without --cluster, every rule applies."""
    from deadhead.features.tanka.export import read_manifests
    from deadhead.fleet.snapshot import Snapshot
    from deadhead.operations.offline import judge_offline
    from deadhead.safety.policy_fields import check_fields
    from deadhead.schema.policy import load_policy
    from producers.cli.output import exit_with_results, note

    policy = load_policy()
    for remark in check_fields(policy):
        note(remark)
    if cluster and not policy.covers(None, cluster):
        Snapshot.of(policy).cluster(cluster)  # This raises for the unknown name, and suggests the nearest one.

    manifests = read_manifests(path)
    if not manifests:
        raise InvalidInput(f"{path} holds no manifest")
    results = judge_offline(policy, manifests, cluster, at)
    exit_with_results(results, [], output)


@policy_app.command(epilog="Example: deadhead policy rules finished-jobs")
def rules(name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Print only this rule.")] = None) -> None:
    """Print the built-in rules, or one of them, ready to be copied into a policy."""
    from deadhead.schema.fields import spelling_hint
    from deadhead.schema.policy.rules import BUILT_IN, built_in_rules

    if name and name not in built_in_rules():
        raise InvalidInput(f"there is no built-in rule {name} ({spelling_hint(name, list(built_in_rules()))})")

    # The file's own text is printed, so that its comments and layout stay. A blank line separates its rules.
    blocks = BUILT_IN.read_text().strip().split("\n\n")
    if name:
        blocks = [block for block in blocks if f"- name: {name}\n" in block]
    print("\n\n".join(blocks))


@policy_app.command(epilog="Example: deadhead policy rbac | kubectl apply -f -")
def rbac(
    cluster: ClusterOption = None,
    account: Annotated[
        str, typer.Option("--service-account", metavar="NAMESPACE/NAME", help="Whom to bind them to.")
    ] = "deadhead/deadhead",
    namespaced: Annotated[
        bool, typer.Option("--namespaced", help="Print only Roles, or say why that cannot be.")
    ] = False,
    dependents: Annotated[
        bool,
        typer.Option(
            "--dependents/--no-dependents",
            help="Grant `list` on all that can go with an object, Secrets too. Without it, deletions are blocked.",
        ),
    ] = True,
    restore: Annotated[
        bool, typer.Option("--restore/--no-restore", help="Grant what `deadhead restore` needs.")
    ] = True,
    wildcards: Annotated[
        bool,
        typer.Option(
            "--wildcards/--no-wildcards",
            help="Grant `list` on `*`. With --no-wildcards, name each kind that is served now instead.",
        ),
    ] = True,
    _policy: PolicyFile = None,
) -> None:
    """Print the least roles that the policy needs on one cluster, with their bindings."""
    import yaml

    from deadhead.operations import roles
    from deadhead.schema.policy import load_policy
    from producers.cli.fleet import load_snapshot
    from producers.cli.output import note

    policy = load_policy()
    cluster_name = roles.chosen_cluster(policy, cluster)
    options = roles.RoleOptions(namespaced=namespaced, dependents=dependents, restore=restore, wildcards=wildcards)
    # The cluster is asked only if the roles depend on the kinds that it serves, and then only once.
    discover = cache(lambda: load_snapshot(policy).cluster(cluster_name).discovery())
    needs = roles.RolePlanner(policy, cluster_name, discover, options)

    manifests = roles.manifests(needs.grants(), account)
    print(yaml.safe_dump_all(manifests, sort_keys=False, default_flow_style=None), end="")
    for remark in needs.remarks():
        note(remark)
