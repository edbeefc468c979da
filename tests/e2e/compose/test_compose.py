"""No container engine is assumed, so compose.yaml is checked as docker-compose reads it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from deadhead.base.binaries import fetch_binary
from deadhead.schema.policy import load_policy

COMPOSE = Path(__file__).parents[3] / "compose"


@pytest.fixture
def config(tmp_path):
    shutil.copy(COMPOSE / "compose.yaml", tmp_path)

    def config(**passwords):
        command = [fetch_binary("docker-compose"), "config", "--format=json"]
        env = {"PATH": os.defpath, "HOME": str(tmp_path), **passwords}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return config


def test_every_service_is_checked_restarted_and_kept_private(config):
    services = json.loads(config(REDIS_PASSWORD="r3", FLOWER_PASSWORD="f1").stdout)["services"]

    assert services.keys() == {"redis", "watcher", "worker", "api", "flower"}
    assert all(each["healthcheck"]["test"] and each["restart"] == "unless-stopped" for each in services.values())
    published = {name: port["host_ip"] for name, each in services.items() for port in each.get("ports", ())}
    assert published == {"api": "127.0.0.1", "flower": "127.0.0.1"}
    assert "--appendonly yes --maxmemory-policy noeviction --requirepass r3" in " ".join(services["redis"]["command"])
    assert services["flower"]["environment"]["FLOWER_BASIC_AUTH"] == "admin:f1"
    assert services["worker"]["environment"]["DEADHEAD_REDIS_URL"] == "redis://:r3@redis:6379/0"
    secrets = {name: each["source"] for name, service in services.items() for each in service.get("secrets", ())}
    assert secrets == {"watcher": "kubeconfig", "worker": "kubeconfig", "api": "api-tokens"}


@pytest.mark.parametrize("blank", ["REDIS_PASSWORD", "FLOWER_PASSWORD"])
def test_there_is_no_default_password(config, blank):
    done = config(**{"REDIS_PASSWORD": "r3", "FLOWER_PASSWORD": "f1", blank: ""})
    assert done.returncode and blank in done.stderr


@pytest.mark.parametrize("path", ["deadhead.yaml", "kubernetes/deadhead.yaml"])
def test_a_shipped_policy_is_a_dry_run(path):
    assert not load_policy(COMPOSE / path).enforcing
