# For shoots.kyma.runtimesCluster. The broker and the Provisioner need nothing beyond shoots.yaml.
# A shoot that Kyma knows by its name alone is kept, unless you also grant `list` on shoots in all namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-kyma, labels: {deadhead.io/keep: "true"}}
rules:
  - {apiGroups: [infrastructuremanager.kyma-project.io], resources: [runtimes], verbs: [get, list, delete]}
  # What can go with a deleted object. This lets the account read Secrets wherever the role is bound.
  - {apiGroups: ["*"], resources: ["*"], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: deadhead-kyma, namespace: kcp-system, labels: {deadhead.io/keep: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-kyma}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-kyma-evidence, labels: {deadhead.io/keep: "true"}}
rules:
  # Cluster-scoped evidence: the storage behind claims and snapshots, and a check on discovery.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [list]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: deadhead-kyma-evidence, labels: {deadhead.io/keep: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-kyma-evidence}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
