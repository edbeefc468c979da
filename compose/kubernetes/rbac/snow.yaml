# For the `snow` section. Repeat the RoleBinding for each namespace that holds Clusters.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-snow}
rules:
  - apiGroups: [anywhere.eks.amazonaws.com]
    resources: [snowdatacenterconfigs, snowmachineconfigs]
    verbs: [get, create, patch, delete]
  - {apiGroups: [anywhere.eks.amazonaws.com], resources: [snowippools], verbs: [get, create, patch]}
  - {apiGroups: [anywhere.eks.amazonaws.com], resources: [clusters], verbs: [get, list]}
  # The devices' credentials.
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: deadhead-snow, namespace: snow}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-snow}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-snow-releases}
rules:
  - {apiGroups: [anywhere.eks.amazonaws.com], resources: [bundles, eksareleases], verbs: [get]}
  - {apiGroups: [distro.eks.amazonaws.com], resources: [releases], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: deadhead-snow-releases}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-snow-releases}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
