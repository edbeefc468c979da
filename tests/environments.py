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


def manifest(kind, name, namespace="shop", label="env", api=None, metadata=None, **body):
    own = {"name": name, **({"namespace": namespace} if namespace else {})}
    own |= {"labels": {LABEL: label}} if label else {}
    return {"apiVersion": api or KINDS.get(kind, "v1"), "kind": kind, "metadata": own | (metadata or {}), **body}


def workload(**container):
    pod = {"containers": [{"name": "app", "image": "app:1", **container}]}
    return {"selector": {"matchLabels": {"app": "a"}}, "template": {"metadata": {"labels": {"app": "a"}}, "spec": pod}}


def kubectl(kubeconfig, *arguments, stdin=""):
    with TemporaryDirectory() as cache:
        command = [fetch_binary("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={cache}", *arguments]
        done = subprocess.run(command, input=stdin.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


class Env:
    """One environment with a label of its own, and the ways in which it reaches a cluster."""

    def __init__(self, system, admin, namespace):
        self.system, self.admin, self.namespace, self.label = system, admin, namespace, secrets.token_hex(24)

    def __call__(self, kind, name, **rest):
        return manifest(kind, name, **{"namespace": self.namespace, "label": self.label} | rest)

    def maps(self, *names):
        return [self("ConfigMap", name) for name in names]

    def definition(self, kind):
        group, schema = f"{self.namespace}.example.com", {"x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        spec = {
            "group": group,
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "scope": "Namespaced",
            "versions": [version | {"schema": {"openAPIV3Schema": {"type": "object", **schema}}}],
        }
        return self("CustomResourceDefinition", f"{kind.lower()}s.{group}", spec=spec)

    def custom(self, kind, name, **rest):
        return self(kind, name, api=f"{self.namespace}.example.com/v1", **rest)

    def plant(self, *objects, manager="tanka"):
        """Applies server-side, as `tk apply` has done before."""
        transport, kind = self.admin.transport, "application/apply-patch+yaml"
        query = {"fieldManager": manager, "force": "true"}
        return [
            transport.request("PATCH", self.admin.resource_of(each).path_of(each), query, each, content_type=kind)
            for each in objects
        ]

    def kubectl_apply(self, objects, *flags):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        kubectl(self.admin.kubeconfig, "apply", "--validate=false", *flags, "-f", "-", stdin=listed)

    def file(self, objects):
        path = self.system.folder / f"{secrets.token_hex(4)}.yaml"
        path.write_text(yaml.safe_dump_all(objects))
        return str(path)

    def send(self, verb, objects, dry_run=False, **params):
        _, name, checked = prepare(objects)
        with self.system.ledger.blobs.manifests.reserved(checked) as digest:
            params["manifests"] = digest
            return self.system.send(f"environment.{verb}", name=name, dryRun=dry_run, params=params)

    def apply(self, objects, **params):
        return self.system.settled(self.send("apply", objects, **params))

    def prune(self, objects, **params):
        return self.system.settled(self.send("prune", objects, **params))

    def told(self, status):
        """Outcome and reason by name; the request's own result is under "request"."""
        return {"request" if r.name == self.label else r.name: f"{r.outcome}: {r.reason}" for r in status.results}

    def outcomes(self, status):
        return {name: told.partition(":")[0] for name, told in self.told(status).items()}
