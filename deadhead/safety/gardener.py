"""Names the kinds that Gardener lets the members of a project list in its namespace.

Deadhead usually retires shoots as a project member, and only a garden's operator can grant more than that. So a
refusal to list any other kind does not block a Shoot. A refusal to list one of these does.
"""

from deadhead.kube.objects import CONFIG_MAP, ROLE, SECRET, SERVICE_ACCOUNT, SHOOT, Resource

LISTED_BY_PROJECT_MEMBERS = (
    CONFIG_MAP,
    SECRET,
    Resource("v1", "ResourceQuota", "resourcequotas"),
    SERVICE_ACCOUNT,
    ROLE,
    Resource("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings"),
    SHOOT,
    Resource(SHOOT.api_version, "NamespacedCloudProfile", "namespacedcloudprofiles"),
    Resource(SHOOT.api_version, "Quota", "quotas"),
    Resource(SHOOT.api_version, "SecretBinding", "secretbindings"),
    Resource("operations.gardener.cloud/v1alpha1", "Bastion", "bastions"),
    Resource("security.gardener.cloud/v1alpha1", "CredentialsBinding", "credentialsbindings"),
    Resource("security.gardener.cloud/v1alpha1", "WorkloadIdentity", "workloadidentities"),
    Resource("settings.gardener.cloud/v1alpha1", "OpenIDConnectPreset", "openidconnectpresets"),
)


def is_forbidden_to_project_members(resource: Resource) -> bool:
    """Tell whether Gardener lets no project member list the kind. The API version does not matter."""
    return all(str(resource) != str(listed) for listed in LISTED_BY_PROJECT_MEMBERS)
