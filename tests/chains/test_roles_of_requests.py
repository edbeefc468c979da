"""What a prune or Snow has deleted comes back under the roles that their pages ask for."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.kube.objects import CLAIM, CONFIG_MAP, NAMESPACE, SECRET
from deadhead.operations.roles import Grant
from deadhead.sandbox.accounts import kubeconfig_with_roles
from deadhead.schema.policy import load_policy
from tests.environments import Env
from tests.harness import outcomes
from tests.samples.snow import UnusedConfigs


@pytest.fixture(scope="module")
def plane(managed_plane):
    """Use a control plane with controllers, because a Namespace or a claim goes only where its controller runs."""
    return managed_plane


def serve(system, plane, users_kinds=(), **sections):
    """Start a worker with the printed roles, and with the rights that a user grants on an environment's kinds."""
    verbs = ("get", "create", "patch", "delete")
    further = [Grant("", kind.group, kind.plural, "", verb) for kind in users_kinds for verb in verbs]
    system.policy(**sections)
    kubeconfig = kubeconfig_with_roles(plane, load_policy(system.policy_file), extra_grants=further)
    system.serve(clusters={"default": {"kubeconfig": str(kubeconfig)}}, **sections)


def restore(system, admin, obj):
    """Restore an object once it has gone, and require that nothing fails."""
    wait_for(lambda: not admin.get(obj), "the object to go", 60)
    metadata = obj["metadata"]
    place = ["-n", metadata["namespace"]] if "namespace" in metadata else []
    command = system.cli("restore", f"{obj['kind']}/{metadata['name']}", *place)
    assert command.status == 0, command.stdout + command.stderr


def test_a_pruned_secret_claim_and_namespace_come_back(system, plane, admin, namespace):
    env = Env(system, admin, namespace)
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = env("PersistentVolumeClaim", "data", spec=storage)
    secret = env("Secret", "login", data={"password": "czNjcmV0"})
    old_namespace = env("Namespace", f"{namespace}-old", namespace=None)
    env.plant(*env.maps("wanted"), secret, claim, old_namespace)
    protect = {"allowKinds": [NAMESPACE.kind, CLAIM.kind]}
    serve(system, plane, [CONFIG_MAP, SECRET, CLAIM, NAMESPACE], environments={}, protect=protect)
    pruned = env.prune(env.maps("wanted"), everywhere=True, allowMassDelete=True)
    assert outcomes(pruned) == dict.fromkeys(["login", "data", f"{namespace}-old"], "deleted"), env.told(pruned)

    for obj in (secret, claim, old_namespace):
        restore(system, admin, obj)
        assert admin.get(obj)
    assert admin.get(secret)["data"] == secret["data"]


def test_a_deleted_snow_config_comes_back(system, plane, admin, namespace):
    sample = UnusedConfigs(system, admin, namespace)
    config, *_ = sample.plant()
    serve(system, plane, **sample.sections())
    system.settled(sample.send())

    restore(system, admin, config)

    assert admin.get(config)["spec"] == config["spec"]
