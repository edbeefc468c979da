apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "deadhead.metadata" (list . "policy") | nindent 2 }}
data:
  deadhead.yaml: {{ include "deadhead.policyFile" . | toJson }}
  {{- range $name, $content := .Values.files }}
  {{ quote $name }}: {{ ternary $content (toYaml $content) (kindIs "string" $content) | toJson }}
  {{- end }}
