# For the `pods` section.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-pods}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: deadhead-pods}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-pods}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
