# For the `snow` section. Repeat the RoleBinding for each namespace that holds Clusters.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-snow, labels: {deadhead.io/keep: "true"}}
rules:
  - apiGroups: [anywhere.eks.amazonaws.com]
    resources: [snowdatacenterconfigs, snowmachineconfigs]
    verbs: [get, create, patch, delete]
  - {apiGroups: [anywhere.eks.amazonaws.com], resources: [snowippools], verbs: [get, create, patch]}
  - {apiGroups: [anywhere.eks.amazonaws.com], resources: [clusters], verbs: [get, list]}
  # The devices' credentials.
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, patch]}
  # What can go with a deleted object. This lets the account read Secrets wherever the role is bound.
  - {apiGroups: ["*"], resources: ["*"], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: deadhead-snow, namespace: snow, labels: {deadhead.io/keep: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-snow}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-snow-releases, labels: {deadhead.io/keep: "true"}}
rules:
  - {apiGroups: [anywhere.eks.amazonaws.com], resources: [bundles, eksareleases], verbs: [get]}
  - {apiGroups: [distro.eks.amazonaws.com], resources: [releases], verbs: [get]}
  # Cluster-scoped evidence: the storage behind claims and snapshots, and a check on discovery.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [list]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: deadhead-snow-releases, labels: {deadhead.io/keep: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-snow-releases}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
