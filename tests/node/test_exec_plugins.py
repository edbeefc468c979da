"""A login by an exec plugin that an init container brings in. The plugin is the script `cluster-login`."""

import json

import yaml

from tests.docs import MAKE_THE_SECRETS, blocks_under
from tests.node.operator import REPOSITORY

USER = 20_002
"""An id that the image has no entry for, as on a cluster that assigns the ids."""


def test_the_documented_plugin_logs_in_under_any_user_from_an_image_named_by_its_digest(operator):
    [values] = map(yaml.safe_load, blocks_under("Exec plugins and workload identity", "yaml"))
    values["policy"]["mode"] = "enforce"
    values["podSecurityContext"] = {"runAsUser": USER, "fsGroup": USER}
    values["image"] = {"digest": name_image_by_digest(operator)}
    values["extraVolumes"] = [{"name": "identity", "secret": {"secretName": "identity"}}]
    values["extraVolumeMounts"] = [{"name": "identity", "mountPath": "/var/run/identity"}]

    # The cluster `edge-1` is this one. The chart's account has no right on it, so only the plugin's token can delete.
    kubeconfig = operator.node.inline_kubeconfig()
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "cluster-login", "interactiveMode": "Never"}
    kubeconfig["users"][0]["user"] = {"exec": plugin}
    (operator.folder / "edge-1").write_text(json.dumps(kubeconfig))
    operator.sh(MAKE_THE_SECRETS)
    operator.sh("kubectl create secret generic kubeconfigs -n deadhead --from-file=edge-1")
    token = operator.node.tokens["deadhead"]
    operator.sh(f"kubectl create secret generic identity -n deadhead --from-literal=token={token}")
    operator.install_chart(values)

    evicted = operator.evict_pod("hog")

    operator.wait(lambda: not operator.exists(evicted), "the evicted pod to go")
    may_delete = "kubectl auth can-i delete pods -n shop --as=system:serviceaccount:deadhead:deadhead"
    assert operator.attempt(*may_delete.split()).stdout == "no\n"
    operator.deadhead("doctor")
    for component in ("watcher", "worker", "api"):
        script = "cluster-login > /dev/null && id -u && cat ~/.cache/cluster-login"
        output = operator.sh(f"kubectl exec -n deadhead deploy/deadhead-{component} -- sh -c '{script}'")
        assert output.split() == [str(USER), "eu-west-1"]


def name_image_by_digest(operator):
    """Give Deadhead's image the name that a pull by its digest would, and return the digest."""
    ctr = ("ctr", "--namespace=k8s.io", "images")
    [line] = [line for line in operator.run(*ctr, "list").splitlines() if line.startswith(f"{REPOSITORY}:")]
    name, _media_type, digest, *_ = line.split()
    operator.run(*ctr, "tag", name, f"{REPOSITORY}@{digest}")
    return digest
