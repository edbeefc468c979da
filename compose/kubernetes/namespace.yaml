apiVersion: v1
kind: Namespace
metadata:
  name: deadhead
  labels: {pod-security.kubernetes.io/enforce: restricted, pod-security.kubernetes.io/warn: restricted}
---
# For the watcher and the workers. The other pods get no token.
apiVersion: v1
kind: ServiceAccount
metadata: {name: deadhead, namespace: deadhead}
