"""The snow commands that write nothing, and need no Redis."""

import re
from collections.abc import Iterable
from pathlib import Path

import typer
import yaml

from deadhead.base.errors import InvalidInput
from deadhead.base.text import counted, printable
from deadhead.features.snow import credentials
from deadhead.features.snow.bundles import given_bundles, live_bundles
from deadhead.features.snow.config import Config, load_config, read_objects
from deadhead.features.snow.facts import provider_facts
from deadhead.features.snow.live import keep_generated_keys
from deadhead.features.snow.problems import Problem
from deadhead.features.snow.render import Renderer, misfit
from deadhead.features.snow.upgrade import check_upgrade
from deadhead.features.snow.validation import check_config
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import SECRET, Obj, dig
from deadhead.schema.policy import Policy, load_policy
from deadhead.schema.policy.general import ClusterAccess
from deadhead.schema.policy.snow import Snow
from producers.cli.app import Format
from producers.cli.fleet import load_snapshot
from producers.cli.output import note, print_json, print_table

WARNING = "warning"


def validate(file: Path, output: Format, *, online: bool, probe: bool) -> None:
    config = load_config(read_objects(file))
    problems = check_config(config)
    invalid = any(not each.warning for each in problems)
    if online and invalid:
        note("The devices were not asked, since the file has errors.")
    elif online:
        from deadhead.features.snow.devices import Devices
        from deadhead.features.snow.online import check_address, check_devices

        problems += check_devices(config, Devices(credentials.read_credentials()))
        problems += check_address(config) if probe else ()
    errors, warnings = ([each for each in problems if each.warning is wanted] for wanted in (False, True))
    if output is Format.JSON:
        print_json({"valid": not errors, "errors": _as_json(errors), "warnings": _as_json(warnings)})
    else:
        rows = [(_level(each), each.object, each.field, each.message) for each in errors + warnings]
        if rows:
            print_table(("LEVEL", "OBJECT", "FIELD", "PROBLEM"), rows)
            print()
        verdict = f"has {counted(len(errors), 'error')}" if errors else "is valid"
        print(
            printable(f"{config.cluster} {verdict}{f', with {counted(len(warnings), WARNING)}' if warnings else ''}.")
        )
    raise typer.Exit(2 if invalid else 1 if errors else 0)


def valid_config(objects: list[Obj]) -> Config:
    """Notes every problem, and fails if one of them is an error."""
    config = load_config(objects)
    problems = check_config(config)
    for problem in problems:
        note(f"{_level(problem)}: {problem}")
    if errors := sum(not each.warning for each in problems):
        raise InvalidInput(f"{config.cluster} has {counted(errors, 'error')}")
    return config


class Sources:
    """What `render` and `facts` draw on: the file, the bundles, the credentials and, if there is one, the cluster."""

    def __init__(self, file: Path, bundles: Path | None, cluster: str | None, *, offline: bool) -> None:
        self._objects = read_objects(file)
        self.config = valid_config(self._objects)
        if bundles:
            self.cluster = None if offline else _cluster_if_any(cluster)
            self.bundles = given_bundles(read_objects(bundles), self.cluster)
        elif offline:
            raise InvalidInput("--offline needs --bundles")
        else:
            self.cluster = _cluster(load_policy(), cluster)
            self.bundles = live_bundles(self.cluster, self.config.spec)

    def secret_data(self) -> dict[str, str]:
        """From the Secret in the file, else from the two variables, else from the live Secret."""
        name, namespace = self.config.secret_name, self.config.namespace
        for obj in self._objects:
            if obj.get("kind") == SECRET.kind and dig(obj, "metadata", "name") == name:
                return credentials.data_of(obj)
        if credentials.credentials_are_set() or not self.cluster:
            return credentials.read_credentials().secret_data()
        if live := self.cluster.get(SECRET, namespace, name):
            return credentials.data_of(live)
        variables = f"{credentials.CREDENTIALS_VARIABLE} and {credentials.CA_VARIABLE}"
        raise InvalidInput(f"there is no Secret {namespace}/{name}: run `deadhead snow apply`, or set {variables}")


def render(sources: Sources, output: Format, *, reveal: bool) -> None:
    keep_generated_keys(sources.cluster, sources.config)
    renderer = Renderer(sources.config, sources.bundles, sources.cluster)
    if problem := misfit(sources.config, sources.bundles):
        note(f"{WARNING}: {problem}")
    # Against a cluster, a missing Secret is an error even if it would be masked. A preview can do without.
    data = sources.secret_data() if reveal or sources.cluster else {}
    objects = renderer.everything(data if reveal else dict.fromkeys(credentials.SECRET_KEYS, credentials.MASK))
    if output is Format.JSON:
        print_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        _print_yaml(*objects)


def facts(sources: Sources, output: Format, *, reveal: bool) -> None:
    found = provider_facts(sources.bundles.management, sources.secret_data() if reveal else None)
    (print_json if output is Format.JSON else _print_yaml)(found)


def diff(file: Path, bundles: Path | None, cluster_name: str | None, output: Format) -> None:
    config = valid_config(read_objects(file))
    given = given_bundles(read_objects(bundles)) if bundles else None
    cluster = _cluster(load_policy(), cluster_name)
    keep_generated_keys(cluster, config)
    upgrade = check_upgrade(cluster, config, given)
    if given and not upgrade.running:
        note(f"{config.cluster} does not exist yet, so there are no bundles to compare these with.")
    if output is Format.JSON:
        print_json(upgrade.as_json())
    else:
        if upgrade.reasons:
            rows = [(each.object, each.field, each.change + each.remark) for each in upgrade.reasons]
            print_table(("OBJECT", "FIELD", "CHANGE"), rows)
            print(f"\nAn upgrade is needed, for {counted(len(upgrade.reasons), 'reason')}.")
        else:
            print("The configs do not differ." if upgrade.unknown else "No upgrade is needed.")
            note("The Cluster's own fields, such as its version and counts, were not compared.")
        if change := upgrade.version_change:
            print(printable(f"Component {change['component']}: {change['oldVersion']} -> {change['newVersion']}"))
        for problem in upgrade.forbidden:
            note(f"{WARNING}: EKS Anywhere will refuse this: {problem}")
        if upgrade.unknown:
            note(f"deadhead: {upgrade.unknown}")
    raise typer.Exit(1 if upgrade.unknown else 0)


def _cluster(policy: Policy, name: str | None) -> Cluster:
    return load_snapshot(policy).cluster(name or (policy.snow or Snow()).cluster)


def _cluster_if_any(name: str | None) -> Cluster | None:
    """None if the policy names no kubeconfig and no usable one is found. One that does not answer is an error."""
    policy = load_policy()
    cluster = _cluster(policy, name)
    try:
        cluster.server()
    except InvalidInput as error:
        if name or policy.clusters.get(cluster.name) != ClusterAccess():
            raise
        note(f"{WARNING}: no cluster is read, so names are those of a new cluster ({error})")
        return None
    return cluster


def _level(problem: Problem) -> str:
    return WARNING if problem.warning else "error"


def _as_json(problems: Iterable[Problem]) -> list[Obj]:
    return [{"object": each.object, "field": each.field, "message": each.message} for each in problems]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Kubernetes reads more words as numbers and booleans than PyYAML does, `1e3` and `y` among them.
        ambiguous = text in ("y", "Y", "n", "N") or re.fullmatch(r"[-+.0-9][-+.0-9_a-fA-FoOxX]*", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else '"' if ambiguous else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _print_yaml(*documents: Obj) -> None:
    print(yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=1000), end="")
