"""A cluster on which the docs' commands have deployed Deadhead, and the demo's scenes under its service account."""

import importlib
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from deadhead.base.binaries import find_binary
from deadhead.base.processes import Process
from deadhead.schema.policy import load_policy
from producers.demo.stage import DemoStage
from tests.docs import MAKE_THE_SECRETS

ROOT = Path(__file__).parents[3]


def kubectl(plane, *arguments):
    """Run kubectl as the cluster's administrator, and return its output."""
    flags = [f"--kubeconfig={plane.admin.kubeconfig}", f"--cache-dir={plane.folder / 'kubectl'}"]
    return subprocess.check_output([find_binary("kubectl"), *flags, *arguments], text=True)


def run_as_administrator(stage, script):
    """Run shell commands in the stage's folder, with kubectl and helm. They must succeed without a warning."""
    tool_folders = [str(find_binary(tool).parent) for tool in ("kubectl", "helm")]
    path = os.pathsep.join([*tool_folders, os.environ["PATH"]])
    env = {"PATH": path, "HOME": str(stage.folder), "KUBECONFIG": str(stage.admin.kubeconfig)}
    done = subprocess.run(["sh", "-ec", script], cwd=stage.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "warn" not in done.stderr.lower(), done.stderr


@contextmanager
def deployed_as_documented(commands, folder):
    """Start a cluster, make the namespace and the Secret as the docs do, and then run `commands`.

    Yield a stage whose processes have the token of Deadhead's service account.
    """
    # The commands expect this in their working directory.
    (folder / "compose").symlink_to(ROOT / "compose")
    script = MAKE_THE_SECRETS + commands
    with ExitStack() as stack:
        stage = DemoStage(folder, stack, audit=True)
        run_as_administrator(stage, script)

        token = kubectl(stage.plane, "create", "token", "deadhead", "-n", "deadhead").strip()
        stage.env["KUBECONFIG"] = str(stage.plane.kubeconfig_for("account", credentials={"token": token}))
        yield stage


def scene_of(name):
    """Return the module of one of the demo's scenes, which has `prepare` and `play`."""
    return importlib.import_module(f"producers.demo.scenes.{name}")


def write_policy(stage, path, sections):
    """Write and return an enforcing policy with these sections, which reaches the cluster as the service account."""
    clusters = {"default": {"kubeconfig": stage.env["KUBECONFIG"]}}
    path.write_text(yaml.safe_dump({"mode": "enforce", "clusters": clusters, **sections}))
    return load_policy(path)


@contextmanager
def running(stage, name, command, policy_file):
    """Run one of Deadhead's processes under this policy until the block ends."""
    process = Process(name, command, stage.folder / f"{name}.log", stage.env | {"DEADHEAD_POLICY": str(policy_file)})
    try:
        yield process
    finally:
        process.kill()
