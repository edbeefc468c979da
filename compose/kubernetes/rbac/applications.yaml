# For the `applications` section, which only reads. Add the kinds that your applications deploy:
# one that may not be read, such as a Secret here, is an error in its tree.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: deadhead-applications, labels: {deadhead.io/keep: "true"}}
rules:
  - {apiGroups: [core.oam.dev], resources: [applications], verbs: [get, list, watch]}
  - {apiGroups: [core.oam.dev], resources: [resourcetrackers], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps, endpoints, persistentvolumeclaims, pods, services], verbs: [get, list]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get, list]}
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [get, list]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [get, list]}
  # Only for applications that reach other clusters through the gateway.
  # - {apiGroups: [cluster.core.oam.dev], resources: [clustergateways/proxy], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: deadhead-applications, labels: {deadhead.io/keep: "true"}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deadhead-applications}
subjects:
  - {kind: ServiceAccount, name: deadhead, namespace: deadhead}
