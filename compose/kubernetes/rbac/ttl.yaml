# For the `ttl` section, with `includeResources: [configmaps, deployments, services]`. Keep the two in step.
# `patch` and Events are for warnings, `patch` for postponing and rejecting.
# `deadhead restore` needs `create` and `patch`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-ttl, labels: {deadhead.io/keep: "true"}}
rules:
  - {apiGroups: [""], resources: [configmaps, services], verbs: [get, list, watch, delete, patch, create]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, delete, patch, create]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # What can go with a deleted object. This lets the account read Secrets wherever the role is bound.
  - {apiGroups: ["*"], resources: ["*"], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  # To learn of new kinds.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: deadhead-ttl, labels: {deadhead.io/keep: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-ttl}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
