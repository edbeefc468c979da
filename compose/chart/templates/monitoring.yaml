{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "deadhead.metadata" (list . "") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "deadhead.selector" (list . "") | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [api, watcher, worker]}
  endpoints:
    # Deadhead's label `cluster` keeps its name, even where the scrape has one.
    - {port: http, honorLabels: true}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "deadhead.metadata" (list . "") | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- /* Narrowed to this namespace, or another Deadhead's health would hide this one's trouble. */}}
  {{- $narrowed := printf "${1}{namespace=%q,${3}}" .Release.Namespace }}
  {{- regexReplaceAll `(deadhead_[a-z_]+)(\{([^}]*)\})?` (.Files.Get "files/alerts.yaml") $narrowed | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "deadhead.metadata" (list . "dashboard") | nindent 2 }}
    {{- with .Values.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  deadhead.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
