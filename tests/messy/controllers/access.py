"""Stands in for the controllers that equip a Namespace, and for the one that aggregates ClusterRoles."""

from deadhead.kube.objects import RBAC_GROUP
from tests.messy.manifests import config_map, has_labels, service_account

_CA_DESCRIPTION = "Contains a CA bundle that can be used to verify the kube-apiserver."


def fill_namespace(site, namespace, history):
    if history.emptied:
        return
    authority = {"ca.crt": site.planter.plane.ca_file.read_text()}
    site.within(namespace["metadata"]["name"]).add(
        service_account("default"),
        config_map("kube-root-ca.crt", authority, annotations={"kubernetes.io/description": _CA_DESCRIPTION}),
    )


def aggregate_roles(planter):
    admin = planter.admin
    resource = admin.cluster.resource(f"{RBAC_GROUP}/v1", "ClusterRole")
    roles = {role["metadata"]["name"]: role for role in admin.cluster.list(resource, None)}

    def rules_of(role):
        if "aggregationRule" not in role:
            return role.get("rules") or []
        selectors = role["aggregationRule"]["clusterRoleSelectors"]
        members = [other for other in roles.values() if any(has_labels(other, one["matchLabels"]) for one in selectors)]
        return [rule for member in members for rule in rules_of(member)]

    for name, role in roles.items():
        if "aggregationRule" in role:
            target = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name}}
            admin.patch(target, {"rules": rules_of(role)})
