"""The real helm, and what roles grant."""

import subprocess
from itertools import product
from pathlib import Path

import yaml

from deadhead.base.binaries import find_binary
from deadhead.operations.roles import Grant

CHART = Path(__file__).parents[3] / "compose/chart"


def helm(*arguments, values=None):
    command = [find_binary("helm"), *arguments, "--namespace=deadhead", "--values=-"]
    return subprocess.run(command, input=yaml.safe_dump(values or {}), capture_output=True, text=True, check=False)


def by_name(text):
    objects = filter(None, yaml.safe_load_all(text))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def template(values=None, *flags):
    done = helm("template", "deadhead", CHART, *flags, values=values)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def rendered(values=None, *flags):
    return by_name(template(values, *flags))


def grants_in(text):
    """Without those that another covers."""
    found = {
        Grant(role["metadata"].get("namespace", ""), *words)
        for role in filter(None, yaml.safe_load_all(text))
        for rule in role.get("rules", ())
        for words in product(rule["apiGroups"], rule["resources"], rule.get("resourceNames", [""]), rule["verbs"])
    }
    return {grant for grant in found if found.isdisjoint(grant.broader())}
