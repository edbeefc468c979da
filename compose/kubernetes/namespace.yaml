apiVersion: v1
kind: Namespace
metadata:
  name: deadhead
  labels:
    deadhead.io/keep: "true"
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
