# An example: one worker for every 50 waiting jobs. Add it to kustomization.yaml once an adapter serves the metric.
# For prometheus-adapter, that is this entry of `externalRules`:
#
#   - seriesQuery: deadhead_backlog
#     metricsQuery: max(deadhead_backlog)
#     resources: {namespaced: false}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: worker, namespace: deadhead, labels: {deadhead.io/keep: "true"}}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: worker}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: External
      external:
        metric: {name: deadhead_backlog}
        target: {type: AverageValue, averageValue: "50"}
