"""A cluster on which the docs' commands have deployed Deadhead, and the demo's scenes under its service account."""

import importlib
import os
import re
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from deadhead.base.binaries import find_binary
from deadhead.base.processes import Process
from deadhead.schema.policy import load_policy
from producers.demo.stage import Stage

ROOT = Path(__file__).parents[3]
TOKENS = "tokens: [{name: ci, token: 0123456789abcdef, actions: [pods.collect], clusters: [default]}]"


def kubectl(plane, *arguments):
    flags = [f"--kubeconfig={plane.admin.kubeconfig}", f"--cache-dir={plane.folder / 'kubectl'}"]
    return subprocess.check_output([find_binary("kubectl"), *flags, *arguments], text=True)


@contextmanager
def deployed_as_documented(heading, folder):
    """The stage's processes have the account's token."""
    (folder / "compose").symlink_to(ROOT / "compose")
    (folder / "api-tokens.yaml").write_text(TOKENS)
    page = (ROOT / "docs/deploying.md").read_text()
    script = "".join(
        re.search(rf"# {each}\n.*?```sh\n(.*?)```", page, re.DOTALL)[1] for each in ("Kubernetes", heading)
    )
    with ExitStack() as stack:
        stage = Stage(folder, stack, audit=True)
        path = os.pathsep.join([*(str(find_binary(each).parent) for each in ("kubectl", "helm")), os.environ["PATH"]])
        env = {"PATH": path, "HOME": str(folder), "KUBECONFIG": str(stage.admin.kubeconfig)}
        done = subprocess.run(["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0 and "warn" not in done.stderr.lower(), done.stderr
        token = kubectl(stage.plane, "create", "token", "deadhead", "-n", "deadhead").strip()
        stage.env["KUBECONFIG"] = str(stage.plane.kubeconfig_for("account", credentials={"token": token}))
        yield stage


def scene_of(name):
    return importlib.import_module(f"producers.demo.scenes.{name}")


def write_policy(stage, path, sections):
    clusters = {"default": {"kubeconfig": stage.env["KUBECONFIG"]}}
    path.write_text(yaml.safe_dump({"mode": "enforce", "clusters": clusters, **sections}))
    return load_policy(path)


@contextmanager
def running(stage, name, command, policy_file):
    process = Process(name, command, stage.folder / f"{name}.log", stage.env | {"DEADHEAD_POLICY": str(policy_file)})
    try:
        yield process
    finally:
        process.kill()
