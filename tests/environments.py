"""Tanka environments for tests, and the real kubectl."""

import json
import secrets
import subprocess
from tempfile import TemporaryDirectory

import yaml

from deadhead.base.binaries import fetch_binary
from deadhead.features.tanka.request import LABEL, prepare

KINDS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "ClusterRole": "rbac.authorization.k8s.io/v1",
    "ClusterRoleBinding": "rbac.authorization.k8s.io/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
}
"""The apiVersion that `manifest` gives to each kind. Any other kind gets `v1`."""


def manifest(kind, name, namespace="shop", label="env", api=None, metadata=None, **body):
    """Return a manifest as Tanka renders it. None leaves out the namespace, or the environment's label."""
    base_metadata = {"name": name}
    if namespace:
        base_metadata["namespace"] = namespace
    if label:
        base_metadata["labels"] = {LABEL: label}
    api_version = api or KINDS.get(kind, "v1")
    return {"apiVersion": api_version, "kind": kind, "metadata": base_metadata | (metadata or {}), **body}


def workload(**container):
    """Return the spec of a Deployment or the like, whose one container has these further fields."""
    pod = {"containers": [{"name": "app", "image": "app:1", **container}]}
    return {"selector": {"matchLabels": {"app": "a"}}, "template": {"metadata": {"labels": {"app": "a"}}, "spec": pod}}


def kubectl(kubeconfig, *arguments, stdin=""):
    """Run the real kubectl with an empty cache, require its success, and return its output."""
    with TemporaryDirectory() as cache:
        command = [fetch_binary("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={cache}", *arguments]
        done = subprocess.run(command, input=stdin.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


class Env:
    """One environment with a label of its own, and the ways in which it reaches a cluster.

    Calling it, as in `env("Secret", "db")`, returns a manifest in its namespace and with its label.
    """

    def __init__(self, system, admin, namespace):
        self.system = system
        self.admin = admin
        self.namespace = namespace
        self.label = secrets.token_hex(24)

    def __call__(self, kind, name, **rest):
        return manifest(kind, name, **{"namespace": self.namespace, "label": self.label} | rest)

    def maps(self, *names):
        """Return the manifests of empty ConfigMaps."""
        return [self("ConfigMap", name) for name in names]

    def definition(self, kind):
        """Return the manifest of a CRD whose objects may hold anything. Its API group is this environment's alone."""
        group = f"{self.namespace}.example.com"
        schema = {"x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        spec = {
            "group": group,
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "scope": "Namespaced",
            "versions": [version | {"schema": {"openAPIV3Schema": {"type": "object", **schema}}}],
        }
        return self("CustomResourceDefinition", f"{kind.lower()}s.{group}", spec=spec)

    def custom(self, kind, name, **rest):
        """Return the manifest of an object whose CRD `definition` gives."""
        return self(kind, name, api=f"{self.namespace}.example.com/v1", **rest)

    def plant(self, *objects, manager="tanka"):
        """Apply server-side, as an earlier `tk apply` would have, and return the live objects."""
        query = {"fieldManager": manager, "force": "true"}
        planted = []
        for obj in objects:
            path = self.admin.resource_of(obj).path_of(obj)
            live = self.admin.transport.request("PATCH", path, query, obj, content_type="application/apply-patch+yaml")
            planted.append(live)
        return planted

    def kubectl_apply(self, objects, *flags):
        """Apply with the real kubectl, which works client-side unless `flags` say otherwise."""
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        kubectl(self.admin.kubeconfig, "apply", "--validate=false", *flags, "-f", "-", stdin=listed)

    def file(self, objects):
        """Write the objects to a new file for a command, and return its path."""
        path = self.system.folder / f"{secrets.token_hex(4)}.yaml"
        path.write_text(yaml.safe_dump_all(objects))
        return str(path)

    def send(self, verb, objects, dry_run=False, **params):
        """Send an `apply` or a `prune`, and return its event without waiting for it."""
        _, name, checked = prepare(objects)
        with self.system.ledger.manifests.reserved(checked) as digest:
            params["manifests"] = digest
            return self.system.send(f"environment.{verb}", name=name, dryRun=dry_run, params=params)

    def apply(self, objects, **params):
        return self.system.settled(self.send("apply", objects, **params))

    def prune(self, objects, **params):
        return self.system.settled(self.send("prune", objects, **params))

    def told(self, status):
        """Return "outcome: reason" by each object's name. The request's own result is under "request"."""
        lines = {}
        for result in status.results:
            name = "request" if result.name == self.label else result.name
            lines[name] = f"{result.outcome}: {result.reason}"
        return lines

    def outcomes(self, status):
        """Return the outcomes alone, under the same names as `told`."""
        return {name: line.partition(":")[0] for name, line in self.told(status).items()}
