# For the `pods` section.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-pods, labels: {deadhead.io/keep: "true"}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
  # Read only for a pod with an ephemeral volume, and before a forced deletion.
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: deadhead-pods, labels: {deadhead.io/keep: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-pods}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
