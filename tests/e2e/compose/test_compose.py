"""compose.yaml is safe by default. No container engine is assumed, so it is checked as docker-compose reads it."""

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
    """A function that runs `docker-compose config` with these variables, on a copy that has no .env beside it."""
    shutil.copy(COMPOSE / "compose.yaml", tmp_path)

    def config(**passwords):
        command = [fetch_binary("docker-compose"), "config", "--format=json"]
        env = {"PATH": os.defpath, "HOME": str(tmp_path), **passwords}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return config


@pytest.fixture
def services(config):
    return json.loads(config(REDIS_PASSWORD="r3", FLOWER_PASSWORD="f1").stdout)["services"]


def test_every_service_has_a_health_check_and_is_restarted(services):
    assert services.keys() == {"redis", "watcher", "worker", "api", "flower"}
    for name, service in services.items():
        assert service["healthcheck"]["test"], name
        assert service["restart"] == "unless-stopped", name


def test_only_the_api_and_flower_are_published_and_only_on_loopback(services):
    published = {name: port["host_ip"] for name, service in services.items() for port in service.get("ports", ())}

    assert published == {"api": "127.0.0.1", "flower": "127.0.0.1"}


def test_redis_keeps_its_data_and_the_passwords_reach_their_services(services):
    assert "--appendonly yes --maxmemory-policy noeviction --requirepass r3" in " ".join(services["redis"]["command"])
    assert services["flower"]["environment"]["FLOWER_BASIC_AUTH"] == "admin:f1"
    assert services["worker"]["environment"]["DEADHEAD_REDIS_URL"] == "redis://:r3@redis:6379/0"


def test_a_service_gets_only_the_secret_that_it_needs(services):
    secrets = {name: secret["source"] for name, service in services.items() for secret in service.get("secrets", ())}

    assert secrets == {"watcher": "kubeconfig", "worker": "kubeconfig", "api": "api-tokens"}


def test_only_the_workers_get_the_backup_key(config):
    services = json.loads(config(REDIS_PASSWORD="r3", FLOWER_PASSWORD="f1", BACKUP_KEY="new,old").stdout)["services"]

    assert [name for name, service in services.items() if "new,old" in str(service)] == ["worker"]
    assert services["worker"]["environment"] == services["watcher"]["environment"] | {"DEADHEAD_BACKUP_KEY": "new,old"}


def test_an_env_file_without_a_backup_key_still_serves(config):
    done = config(REDIS_PASSWORD="r3", FLOWER_PASSWORD="f1")

    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["services"]["worker"]["environment"]["DEADHEAD_BACKUP_KEY"] == ""


@pytest.mark.parametrize("blank", ["REDIS_PASSWORD", "FLOWER_PASSWORD"])
def test_there_is_no_default_password(config, blank):
    done = config(**{"REDIS_PASSWORD": "r3", "FLOWER_PASSWORD": "f1", blank: ""})
    assert done.returncode != 0
    assert blank in done.stderr


@pytest.mark.parametrize("path", ["deadhead.yaml", "kubernetes/deadhead.yaml"])
def test_a_shipped_policy_is_a_dry_run(path):
    assert not load_policy(COMPOSE / path).enforcing
