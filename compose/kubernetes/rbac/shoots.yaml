# For the `shoots` section. Repeat the RoleBinding for each of shoots.namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-shoots}
rules:
  - {apiGroups: [core.gardener.cloud], resources: [shoots], verbs: [get, list, watch, patch, delete]}
  # Only in the namespace garden, whose shoots may back seeds.
  - {apiGroups: [seedmanagement.gardener.cloud], resources: [managedseeds], verbs: [list]}
  # For notify.events, and for warnings where there is no `notify` section.
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: deadhead-shoots, namespace: garden-dev}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-shoots}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
