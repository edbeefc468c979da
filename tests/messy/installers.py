"""The tools that create objects, and the marks that each leaves on them."""

import json
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Installer:
    """A tool that creates objects. A `Site` has one, and lets it mark each manifest."""

    name: str
    """The tool's field manager."""
    labels: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    notes_last_applied: bool = False
    argo_application: str | None = None
    """The Argo CD Application to name in a tracking annotation."""

    def labelling(self, labels):
        return replace(self, labels=self.labels | labels)

    def mark(self, manifest, namespace):
        metadata = manifest["metadata"]
        labels = self.labels | metadata.get("labels", {})
        annotations = self.annotations | metadata.get("annotations", {})
        if self.argo_application:
            identity = f"{group_of(manifest)}/{manifest['kind']}:{namespace}/{metadata['name']}"
            annotations["argocd.argoproj.io/tracking-id"] = f"{self.argo_application}:{identity}"
        if labels:
            metadata["labels"] = labels
        if annotations:
            metadata["annotations"] = annotations
        if self.notes_last_applied:
            applied = json.dumps(manifest, separators=(",", ":"), sort_keys=True) + "\n"
            metadata["annotations"] = annotations | {"kubectl.kubernetes.io/last-applied-configuration": applied}


KUBECTL = Installer("kubectl-client-side-apply", notes_last_applied=True)
BY_HAND = Installer("kubectl-create")
CONTROLLER_MANAGER = Installer("kube-controller-manager")
KUBELET = Installer("kubelet")

COMPANY_LABELS = {"example.com/cost-center": "cc-4410", "example.com/environment": "production"}
"""Labels that the company asks for on every object. No program selects by them."""


def helm(release, namespace):
    annotations = {"meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": namespace}
    labels = {"app.kubernetes.io/managed-by": "Helm", "app.kubernetes.io/instance": release}
    return Installer("helm", labels, annotations)


def argo_by_label(application):
    return Installer("argocd-controller", {"app.kubernetes.io/instance": application}, notes_last_applied=True)


def argo_by_annotation(application):
    return Installer("argocd-controller", notes_last_applied=True, argo_application=application)


def flux_kustomization(name):
    labels = {"kustomize.toolkit.fluxcd.io/name": name, "kustomize.toolkit.fluxcd.io/namespace": "flux-system"}
    return Installer("kustomize-controller", labels)


def flux_helm_release(name, namespace):
    labels = {"helm.toolkit.fluxcd.io/name": name, "helm.toolkit.fluxcd.io/namespace": namespace}
    return replace(helm(name, namespace).labelling(labels), name="helm-controller")


def group_of(manifest):
    return manifest["apiVersion"].rpartition("/")[0]
