{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "deadhead.metadata" (list . "worker") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "deadhead.fullname" . }}-worker}
  minReplicas: {{ int .Values.autoscaling.minReplicas }}
  maxReplicas: {{ int .Values.autoscaling.maxReplicas }}
  metrics:
    - type: External
      external:
        metric: {name: deadhead_backlog}
        target: {type: AverageValue, averageValue: {{ int .Values.autoscaling.backlogPerWorker | quote }}}
{{- end }}
