"""The bodies of `deadhead snow validate`, `render`, `facts` and `diff`, which write nothing and need no Redis.

Each reads a cluster file, which holds one EKS Anywhere Cluster with its Snow configs. A `cluster` in this module is
the management cluster on which those objects live, and `config.cluster` is the Cluster object in the file.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import typer
import yaml

from deadhead.base.errors import InvalidInput
from deadhead.base.text import counted, printable
from deadhead.features.snow import credentials
from deadhead.features.snow.bundles import given_bundles, live_bundles
from deadhead.features.snow.config import ClusterConfig, load_config, read_objects
from deadhead.features.snow.facts import provider_facts
from deadhead.features.snow.live import keep_generated_keys
from deadhead.features.snow.problems import Problem
from deadhead.features.snow.render import Renderer, newer_release_warning
from deadhead.features.snow.upgrade import Upgrade, check_upgrade
from deadhead.features.snow.validation import check_config
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import SECRET, Obj, dig
from deadhead.schema.policy import Policy, load_policy
from deadhead.schema.policy.general import ClusterAccess
from deadhead.schema.policy.snow import Snow
from producers.cli.app import Format
from producers.cli.fleet import load_snapshot
from producers.cli.output import note, print_json, print_table


def validate(file: Path, output: Format, *, online: bool, probe_endpoint: bool) -> None:
    """Print every problem of a cluster file.

    Exit with status 2 if the file itself has an error, and with 1 if only the online checks have found one.
    """
    config = load_config(read_objects(file))
    problems = check_config(config)
    file_is_invalid = any(not problem.warning for problem in problems)
    if online and file_is_invalid:
        note("The devices were not asked, since the file has errors.")
    elif online:
        problems += _check_online(config, probe_endpoint=probe_endpoint)

    errors = [problem for problem in problems if not problem.warning]
    warnings = [problem for problem in problems if problem.warning]
    if output is Format.JSON:
        print_json({"valid": not errors, "errors": _as_json(errors), "warnings": _as_json(warnings)})
    else:
        _print_problems(config, errors, warnings)

    if file_is_invalid:
        raise typer.Exit(2)
    raise typer.Exit(1 if errors else 0)


def _check_online(config: ClusterConfig, *, probe_endpoint: bool) -> list[Problem]:
    # Only `--online` needs the devices' client, so the other commands do not wait for its import.
    from deadhead.features.snow.devices import Devices
    from deadhead.features.snow.online import check_address, check_devices

    problems = list(check_devices(config, Devices(credentials.read_credentials())))
    if probe_endpoint:
        problems += check_address(config)
    return problems


def _print_problems(config: ClusterConfig, errors: list[Problem], warnings: list[Problem]) -> None:
    rows = [(_level(problem), problem.object, problem.field, problem.message) for problem in errors + warnings]
    if rows:
        print_table(("LEVEL", "OBJECT", "FIELD", "PROBLEM"), rows)
        print()

    summary = f"has {counted(len(errors), 'error')}" if errors else "is valid"
    if warnings:
        summary += f", with {counted(len(warnings), 'warning')}"
    print(printable(f"{config.cluster} {summary}."))


def _level(problem: Problem) -> str:
    return "warning" if problem.warning else "error"


def _as_json(problems: Iterable[Problem]) -> list[Obj]:
    return [{"object": problem.object, "field": problem.field, "message": problem.message} for problem in problems]


def load_valid_config(objects: list[Obj]) -> ClusterConfig:
    """Load the objects of a cluster file. Print every problem as a note, and fail if one of them is an error."""
    config = load_config(objects)
    problems = check_config(config)
    for problem in problems:
        note(f"{_level(problem)}: {problem}")

    error_count = sum(not problem.warning for problem in problems)
    if error_count:
        raise InvalidInput(f"{config.cluster} has {counted(error_count, 'error')}")
    return config


class RenderInputs:
    """What `render` and `facts` draw on: the file, the bundles, the credentials and, if there is one, the cluster."""

    def __init__(self, file: Path, bundles_file: Path | None, cluster_name: str | None, *, offline: bool) -> None:
        """Read the inputs. The bundles come from `bundles_file` or else from the cluster, which is then required."""
        self._objects = read_objects(file)
        self.config = load_valid_config(self._objects)
        if bundles_file:
            self.cluster = None if offline else _optional_management_cluster(cluster_name)
            self.bundles = given_bundles(read_objects(bundles_file), self.cluster)
        elif offline:
            raise InvalidInput("--offline needs --bundles")
        else:
            self.cluster = _management_cluster(load_policy(), cluster_name)
            self.bundles = live_bundles(self.cluster, self.config.spec)

    def secret_data(self) -> dict[str, str]:
        """Return the data of the credentials Secret.

        Take it from the Secret in the file, else from the two environment variables, else from the cluster's Secret.
        """
        name = self.config.secret_name
        namespace = self.config.namespace
        for obj in self._objects:
            if obj.get("kind") == SECRET.kind and dig(obj, "metadata", "name") == name:
                return credentials.secret_data_of(obj)

        if credentials.credentials_are_set() or not self.cluster:
            return credentials.read_credentials().secret_data()

        if live_secret := self.cluster.get(SECRET, namespace, name):
            return credentials.secret_data_of(live_secret)

        variables = f"{credentials.CREDENTIALS_VARIABLE} and {credentials.CA_VARIABLE}"
        raise InvalidInput(f"there is no Secret {namespace}/{name}: run `deadhead snow apply`, or set {variables}")


def render(inputs: RenderInputs, output: Format, *, show_secrets: bool) -> None:
    """Print the Cluster API objects for a cluster file. The credentials are masked, unless `show_secrets` is set."""
    keep_generated_keys(inputs.cluster, inputs.config)
    renderer = Renderer(inputs.config, inputs.bundles, inputs.cluster)
    if version_warning := newer_release_warning(inputs.config, inputs.bundles):
        note(f"warning: {version_warning}")

    if show_secrets:
        secret_data = inputs.secret_data()
    else:
        if inputs.cluster:
            # Against a cluster, a missing Secret is an error even though it is masked. A preview can do without one.
            inputs.secret_data()
        secret_data = dict.fromkeys(credentials.SECRET_KEYS, credentials.MASK)

    objects = renderer.all_objects(secret_data)
    if output is Format.JSON:
        print_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        _print_yaml(*objects)


def facts(inputs: RenderInputs, output: Format, *, show_secrets: bool) -> None:
    """Print the facts about the Snow provider. The credentials are read only if `show_secrets` is set."""
    secret_data = inputs.secret_data() if show_secrets else None
    document = provider_facts(inputs.bundles.management, secret_data)
    if output is Format.JSON:
        print_json(document)
    else:
        _print_yaml(document)


def diff(file: Path, bundles_file: Path | None, cluster_name: str | None, output: Format) -> None:
    """Print whether a cluster file calls for an upgrade. Exit with status 1 if the bundles could not be compared."""
    config = load_valid_config(read_objects(file))
    new_bundles = given_bundles(read_objects(bundles_file)) if bundles_file else None
    cluster = _management_cluster(load_policy(), cluster_name)
    keep_generated_keys(cluster, config)

    upgrade = check_upgrade(cluster, config, new_bundles)
    if new_bundles and not upgrade.cluster_exists:
        note(f"{config.cluster} does not exist yet, so there are no bundles to compare these with.")
    if output is Format.JSON:
        print_json(upgrade.as_json())
    else:
        _print_upgrade(upgrade)
    raise typer.Exit(1 if upgrade.bundles_error else 0)


def _print_upgrade(upgrade: Upgrade) -> None:
    if upgrade.reasons:
        rows = [(reason.object, reason.field, reason.change + reason.remark) for reason in upgrade.reasons]
        print_table(("OBJECT", "FIELD", "CHANGE"), rows)
        print(f"\nAn upgrade is needed, for {counted(len(upgrade.reasons), 'reason')}.")
    else:
        # Bundles that could not be compared might still call for an upgrade.
        print("The configs do not differ." if upgrade.bundles_error else "No upgrade is needed.")
        note("The Cluster's own fields, such as its version and counts, were not compared.")

    if change := upgrade.version_change:
        print(printable(f"Component {change['component']}: {change['oldVersion']} -> {change['newVersion']}"))
    for problem in upgrade.forbidden:
        note(f"warning: EKS Anywhere will refuse this: {problem}")
    if upgrade.bundles_error:
        note(f"deadhead: {upgrade.bundles_error}")


def _management_cluster(policy: Policy, name: str | None) -> Cluster:
    """Return the cluster that `--cluster` names, or else the one in the policy's `snow` section or its default."""
    section = policy.snow or Snow()
    return load_snapshot(policy).cluster(name or section.cluster)


def _optional_management_cluster(name: str | None) -> Cluster | None:
    """Return the management cluster, or None if the user has asked for none and has no usable kubeconfig.

    A cluster that has a kubeconfig is returned whether or not it answers, so that its failure is an error later on.
    """
    policy = load_policy()
    cluster = _management_cluster(policy, name)
    try:
        cluster.server()  # This reads the kubeconfig and logs in, but sends no request to the cluster.
    except InvalidInput as error:
        is_configured = policy.clusters.get(cluster.name) != ClusterAccess()
        if name or is_configured:
            raise
        note(f"warning: no cluster is read, so names are those of a new cluster ({error})")
        return None
    return cluster


class _KubernetesDumper(yaml.SafeDumper):
    """Writes YAML without anchors, whose strings are still strings when Kubernetes reads them."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Kubernetes reads more words as numbers and booleans than PyYAML does, `1e3` and `y` among them.
        could_be_boolean = text in ("y", "Y", "n", "N")
        could_be_number = re.fullmatch(r"[-+.0-9][-+.0-9_a-fA-FoOxX]*", text)

        style = None
        if "\n" in text:
            style = "|"
        elif could_be_boolean or could_be_number:
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_KubernetesDumper.add_representer(str, _KubernetesDumper.represent_text)


def _print_yaml(*documents: Obj) -> None:
    print(yaml.dump_all(documents, Dumper=_KubernetesDumper, sort_keys=False, width=1000), end="")
