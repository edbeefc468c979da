"""Installs Helm releases: with the real helm, or by writing Helm's records where a release must be old."""

import base64
import gzip
import json
import time

import yaml

from tests.messy import installers
from tests.messy.history import DAY, ago
from tests.messy.labels import Planted
from tests.messy.manifests import obj


def install(site, name, *manifests, hooks=(), driver="secret"):
    """Install a release with the real helm. `hooks` must be for a later event, because nothing would run them."""
    planter = site.planter
    contents = _label_release(site, name).by(installers.helm(name, site.namespace))
    rendered = [contents.render(manifest) for manifest in manifests]
    chart = planter.helm.chart(*rendered, *hooks, name=name)
    planter.helm("install", name, chart, "--disable-openapi-validation", namespace=site.namespace, driver=driver)

    record = obj("Secret" if driver == "secret" else "ConfigMap", _record_name(name, 1))
    for manifest in (*manifests, record):
        contents.adopt(planter.admin.get(contents.render(manifest)), manifest)


def installed_earlier(site, name, revisions, *manifests, installer=None, objects_exist=True):
    """Plant a release as helm left it. `revisions` has the age in days and the status of each, from the oldest."""
    installer = installer or installers.helm(name, site.namespace)
    contents = _label_release(site, name).by(installer)
    text = "".join(
        f"---\n# Source: {name}/templates/{manifest['kind'].lower()}.yaml\n{yaml.safe_dump(contents.render(manifest))}"
        for manifest in manifests
    )
    first_days, _ = revisions[0]
    for number, (days, status) in enumerate(revisions, start=1):
        info = {
            "first_deployed": ago(first_days),
            "last_deployed": ago(days),
            "deleted": ago(days) if status in ("uninstalling", "uninstalled") else "",
            "description": _describe(name, number, status),
            "status": status,
        }
        chart = {"metadata": {"apiVersion": "v2", "name": name, "version": f"1.{number}.0", "appVersion": "1.8.2"}}
        release = {"name": name, "namespace": site.namespace, "version": number, "info": info, "chart": chart}
        contents.by(installers.Installer("Helm")).add(_record(release | {"manifest": text}, days))
    if objects_exist:
        contents.add(*manifests)


def _label_release(site, name):
    """Label the release itself, and return the site for its records and objects."""
    site.planter.record(Planted("Release", site.namespace, name, site.label, site.why))
    return site.part_of({"kind": "Release", "metadata": {"name": name}})


def _describe(name, number, status):
    descriptions = {
        "failed": f'Release "{name}" failed: context deadline exceeded',
        "pending-install": "Initial install underway",
        "uninstalling": "Deletion in progress (or silently failed)",
        "uninstalled": "Uninstallation complete",
    }
    return descriptions.get(status, "Install complete" if number == 1 else "Upgrade complete")


def _record_name(name, number):
    return f"sh.helm.release.v1.{name}.v{number}"


def _record(release, days):
    status = release["info"]["status"]
    labels = {"owner": "helm", "name": release["name"], "version": str(release["version"]), "status": status}
    # Helm replaces `createdAt` when it first updates a record, which a pending release has not come to.
    time_label = "createdAt" if status.startswith("pending") else "modifiedAt"
    labels[time_label] = str(int(time.time() - days * DAY))
    # Helm encodes the release once, and the Secret's own encoding comes on top.
    encoded = base64.b64encode(gzip.compress(json.dumps(release).encode()))
    data = {"release": base64.b64encode(encoded).decode()}
    name = _record_name(release["name"], release["version"])
    return obj("Secret", name, labels=labels, type="helm.sh/release.v1", data=data)
