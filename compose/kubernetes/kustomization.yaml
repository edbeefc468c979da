# Needs the Secret `deadhead` (see docs/deploying.md). Then: kubectl apply -k compose/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - account.yaml
  - redis.yaml
  - watcher.yaml
  - worker.yaml
  - api.yaml
  - flower.yaml
  # Add one file of rbac/ for each section of the policy.
  - rbac/base.yaml
  - rbac/pods.yaml
# Its name carries a digest, so a changed policy restarts every process that reads it.
configMapGenerator:
  - {name: deadhead-policy, namespace: deadhead, files: [deadhead.yaml], options: {labels: {deadhead.io/keep: "true"}}}
images:
  - {name: deadhead, newName: deadhead, newTag: 0.2.0}
