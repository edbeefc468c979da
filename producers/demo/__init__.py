"""`deadhead demo`: runs the whole system on a sandbox fleet, and checks what it does against the cluster.

The demo is a series of scenes, with one module in `scenes/` for each. It runs in three parts:

1. `DemoStage` starts a real API server and Redis on loopback. Each scene plants its objects and returns its part of the
   policy.
2. The parts are merged into one policy, and a real watcher and real workers start with that policy. They have only the
   roles that `deadhead policy rbac` prints.
3. Each scene plays: it changes the cluster or runs commands, narrates, and checks the outcome. A check that does not
   come true fails the demo, so the demo is also a test.

With `--keep`, Deadhead then starts again on the fleet of `lived_in`, and stays up.

Start reading with `run_demo`, and then a short scene such as `scenes/shoots.py`.
"""

import os
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

from deadhead.base.binaries import find_binary
from deadhead.base.errors import InvalidInput
from deadhead.base.processes import free_port
from deadhead.base.times import DAY
from deadhead.features import watched_clusters
from deadhead.sandbox.accounts import kubeconfig_with_roles
from deadhead.schema.fields import spelling_hint
from deadhead.schema.policy import load_policy
from producers.demo import lived_in, scenes
from producers.demo.stage import DemoStage
from producers.plugins import import_submodules
from producers.supervisor import Supervisor

WORKERS = 2
"""More than one, so that the demo also shows workers sharing the queue."""


def run_demo(scene_names: list[str], *, keep_running: bool) -> None:
    """Play the named scenes, or all if none is named. With `keep_running`, stay up afterwards until Ctrl-C."""
    chosen_scenes = _choose_scenes(scene_names)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="deadhead-demo-")))
        print("Starting etcd, kube-apiserver, the controller manager and Redis on loopback", flush=True)
        stage = DemoStage(folder, stack)
        os.environ["XDG_STATE_HOME"] = str(folder)  # The token and the password of the demo go when it ends.
        started_at = time.monotonic()

        policy: dict[str, Any] = {"mode": "enforce", "clusters": {"default": {}}}
        for scene in chosen_scenes:
            _merge_into(policy, scene.prepare(stage))
        _write_policy_with_least_roles(stage, policy)
        with _running_deadhead(stage):
            for scene in chosen_scenes:
                scene.play(stage)
            print(f"\nEvery scene matched the cluster, in {time.monotonic() - started_at:.0f} s.", flush=True)

        if keep_running:
            _stay_up(stage, policy)


def _stay_up(stage: DemoStage, policy: dict[str, Any]) -> None:
    """Start Deadhead again, with the console and a lived-in fleet, and run until Ctrl-C."""
    print("\nPlanting the objects of four teams", flush=True)
    api_port = free_port()
    _merge_into(policy, lived_in.prepare(stage, f"http://127.0.0.1:{api_port}"))
    _write_policy_with_least_roles(stage, policy)
    with _running_deadhead(stage, api_port) as supervisor, supervisor.console_link(stage.ledger) as on_calls_link:
        lived_in.play(stage)
        # This key ends with the demo's Redis.
        owners_key = stage.ledger.sessions.issue_key(lived_in.OWNER, 30 * DAY, owners=[lived_in.OWNER])
        print(f"\nConsole, as on-call:        {on_calls_link}")
        print(f"Console, as the owner {lived_in.OWNER}: {supervisor.api_url}/sign-in?key={owners_key}")
        _print_how_to_connect(stage, supervisor)
        supervisor.keep_running()


def _choose_scenes(names: list[str]) -> list[ModuleType]:
    """Return the named scenes, or all if none is named, in the order in which they are played."""
    scenes_by_name = {}
    for scene in sorted(import_submodules(scenes), key=lambda module: module.ORDER):
        name = scene.__name__.removeprefix(f"{scenes.__name__}.")
        scenes_by_name[name] = scene

    for name in names:
        if name not in scenes_by_name:
            raise InvalidInput(f"there is no scene {name} ({spelling_hint(name, list(scenes_by_name))})")
    return [scene for name, scene in scenes_by_name.items() if not names or name in names]


def _merge_into(policy: dict[str, Any], addition: dict[str, Any]) -> None:
    """Add a scene's part to the policy. Mappings are merged, lists gain new items, and other values are replaced."""
    for key, value in addition.items():
        if isinstance(value, dict):
            _merge_into(policy.setdefault(key, {}), value)
        elif isinstance(value, list):
            existing = policy.get(key, [])
            policy[key] = existing + [item for item in value if item not in existing]
        else:
            policy[key] = value


def _write_policy_with_least_roles(stage: DemoStage, policy: dict[str, Any]) -> None:
    """Write the policy file. It reaches the cluster by a service account that has only this policy's roles."""
    print("Granting a service account the roles that `deadhead policy rbac` prints", flush=True)
    # The file is written twice: the roles are worked out from it, and then it has to name their kubeconfig.
    stage.policy_file.write_text(yaml.safe_dump(policy, sort_keys=False))
    kubeconfig = kubeconfig_with_roles(stage.plane, load_policy(stage.policy_file), extra_grants=stage.grants)
    policy["clusters"]["default"]["kubeconfig"] = str(kubeconfig)
    stage.policy_file.write_text(yaml.safe_dump(policy, sort_keys=False))


@contextmanager
def _running_deadhead(stage: DemoStage, api_port: int | None = None) -> Iterator[Supervisor]:
    """Run Deadhead's processes for the length of the block, and wait until the workers are up."""
    needs_watcher = bool(watched_clusters(load_policy(stage.policy_file)))
    print(f"Starting {'a watcher, ' if needs_watcher else ''}two workers and Flower", flush=True)
    supervisor = Supervisor(
        WORKERS,
        flower_port=free_port(),
        logs=stage.folder,
        env=stage.env,
        api_port=api_port,
        watch=needs_watcher,
    )
    with supervisor:
        # Each wait also fails if its own process has exited.
        for process in supervisor.processes:
            process.wait_until(lambda: len(stage.ledger.processes.workers()) == WORKERS)
        yield supervisor


def _print_how_to_connect(stage: DemoStage, supervisor: Supervisor) -> None:
    programs = [Path(sys.executable), find_binary("kubectl"), find_binary("helm")]
    tools_path = ":".join(dict.fromkeys(str(program.parent) for program in programs))
    print(f"\nFlower: {supervisor.flower_url}\nLogs:   {stage.folder}\n")
    for line in supervisor.describe_logins():
        print(line)

    print("\nIn another terminal:")
    print(f'  export PATH={shlex.quote(tools_path)}:"$PATH"')
    for name, value in stage.env.items():
        print(f"  export {name}={shlex.quote(value)}")
    print("\nThen try `deadhead plan`, `deadhead audit` or `kubectl get shoots -A`.")
    print("`celery -A workers worker` adds a worker. Ctrl-C stops everything.", flush=True)
