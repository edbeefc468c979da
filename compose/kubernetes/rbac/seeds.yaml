# For the `seeds` section. The first two rules belong on the garden; the third, and pods.yaml, on each member.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-seeds, labels: {deadhead.io/keep: "true"}}
rules:
  - {apiGroups: [core.gardener.cloud], resources: [seeds], verbs: [get, list, watch]}
  - {apiGroups: [core.gardener.cloud], resources: [seeds/status], verbs: [patch]}
  - {apiGroups: [resources.gardener.cloud], resources: [managedresources], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: deadhead-seeds, labels: {deadhead.io/keep: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-seeds}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
