# For the `shoots` section. Repeat the RoleBinding for each of shoots.namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-shoots, labels: {deadhead.io/keep: "true"}}
rules:
  - {apiGroups: [core.gardener.cloud], resources: [shoots], verbs: [get, list, watch, patch, delete]}
  # What can go with a shoot, as far as a project's members may see it. This lets the account read the project's Secrets.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps, resourcequotas, secrets, serviceaccounts], verbs: [list]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [list]}
  - {apiGroups: [core.gardener.cloud], resources: [namespacedcloudprofiles, quotas, secretbindings], verbs: [list]}
  - {apiGroups: [operations.gardener.cloud], resources: [bastions], verbs: [list]}
  - {apiGroups: [security.gardener.cloud], resources: [credentialsbindings, workloadidentities], verbs: [list]}
  - {apiGroups: [settings.gardener.cloud], resources: [openidconnectpresets], verbs: [list]}
  # Only in the namespace garden, whose shoots may back seeds.
  - {apiGroups: [seedmanagement.gardener.cloud], resources: [managedseeds], verbs: [list]}
  # For notify.events, and for warnings where there is no `notify` section.
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: deadhead-shoots, namespace: garden-dev, labels: {deadhead.io/keep: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-shoots}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
