"""The demo: real processes on a sandbox fleet, one scene for each chain, each checked against the cluster."""

import os
import shlex
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from deadhead.base.binaries import find_binary
from deadhead.base.errors import InvalidInput
from deadhead.base.processes import free_port
from deadhead.features import watched_clusters
from deadhead.sandbox.accounts import kubeconfig_with_roles
from deadhead.schema.fields import nearest
from deadhead.schema.policy import load_policy
from producers.demo import scenes
from producers.demo.stage import Stage
from producers.plugins import modules_of
from producers.supervisor import Supervisor


def play(keep: bool, only: list[str]) -> None:
    by_name = {each.__name__.rpartition(".")[2]: each for each in sorted(modules_of(scenes), key=lambda m: m.ORDER)}
    for name in set(only) - by_name.keys():
        raise InvalidInput(f"there is no scene {name} ({nearest(name, list(by_name))})")
    chosen = [scene for name, scene in by_name.items() if name in only or not only]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="deadhead-demo-")))
        print("Starting etcd, kube-apiserver, the controller manager and Redis on loopback", flush=True)
        stage = Stage(folder, stack)
        os.environ["XDG_STATE_HOME"] = str(folder)  # The token and the password of the demo go when it ends.
        began = time.monotonic()
        policy: dict[str, Any] = {"mode": "enforce", "clusters": {"default": {}}}
        for scene in chosen:
            _merge(policy, scene.prepare(stage))
        _write_with_default_roles(stage, policy)
        watch = bool(watched_clusters(load_policy(stage.policy_file)))
        print(f"Starting {'a watcher, ' if watch else ''}two workers and Flower", flush=True)
        supervisor = stack.enter_context(
            Supervisor(2, free_port(), folder, stage.env, api_port=free_port() if keep else None, watch=watch)
        )
        for process in supervisor.processes:
            process.wait_until(lambda: len(stage.ledger.processes.workers()) == 2)
        for scene in chosen:
            scene.play(stage)
        print(f"\nEvery scene matched the cluster, in {time.monotonic() - began:.0f} s.")
        if keep:
            _invite(stage, supervisor, stack.enter_context(supervisor.console_link(stage.ledger)))
            supervisor.keep_running()


def _write_with_default_roles(stage: Stage, policy: dict[str, Any]) -> None:
    """Write the policy file. It reaches the cluster by a service account that has only this policy's roles."""
    print("Granting a service account the roles that `deadhead policy rbac` prints", flush=True)
    stage.policy_file.write_text(yaml.safe_dump(policy, sort_keys=False))
    kubeconfig = kubeconfig_with_roles(stage.plane, load_policy(stage.policy_file), also=stage.grants)
    policy["clusters"]["default"]["kubeconfig"] = str(kubeconfig)
    stage.policy_file.write_text(yaml.safe_dump(policy, sort_keys=False))


def _invite(stage: Stage, supervisor: Supervisor, console_link: str) -> None:
    tools = f"{Path(sys.executable).parent}:{find_binary('kubectl').parent}"
    print(f"\nConsole: {console_link}\nFlower:  {supervisor.flower_url}\nLogs:    {stage.folder}\n")
    for line in supervisor.describe_logins():
        print(line)
    print("\nIn another terminal:")
    print(f'  export PATH={shlex.quote(tools)}:"$PATH"')
    for name, value in stage.env.items():
        print(f"  export {name}={shlex.quote(value)}")
    print("\nThen try `deadhead plan`, `deadhead audit` or `kubectl get shoots -A`.")
    print("`celery -A workers worker` adds a worker. Ctrl-C stops everything.", flush=True)


def _merge(policy: dict[str, Any], addition: dict[str, Any]) -> None:
    for name, value in addition.items():
        if isinstance(value, dict):
            _merge(policy.setdefault(name, {}), value)
        elif isinstance(value, list):
            policy[name] = [*policy.get(name, ()), *(each for each in value if each not in policy.get(name, ()))]
        else:
            policy[name] = value
