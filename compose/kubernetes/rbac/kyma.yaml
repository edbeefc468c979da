# For shoots.kyma.runtimesCluster. The broker and the Provisioner need nothing beyond shoots.yaml.
# A shoot that Kyma knows by its name alone is kept, unless you also grant `list` on shoots in all namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-kyma}
rules:
  - {apiGroups: [infrastructuremanager.kyma-project.io], resources: [runtimes], verbs: [get, list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: deadhead-kyma, namespace: kcp-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-kyma}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
