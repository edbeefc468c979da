{{- $account := include "deadhead.serviceAccount" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ quote .Release.Namespace }}
  labels: {deadhead.io/keep: "true"}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
{{- if .Values.rbac.create }}
{{- $rulesIn := set (deepCopy .Values.rbac.namespaceRules) "" .Values.rbac.rules }}
{{- range include "deadhead.grants" . | fromYamlArray }}
{{- $rulesIn = set $rulesIn .in (append (get $rulesIn .in | default list) (omit . "in")) }}
{{- end }}
{{- $fullname := include "deadhead.fullname" . }}
{{- $role := ternary $fullname (printf "%s-%s" .Release.Namespace $fullname) (eq .Release.Namespace $fullname) }}
{{- range $namespace, $rules := $rulesIn }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := ternary (dict "name" $role) (dict "name" $role "namespace" $namespace) (empty $namespace) }}
{{- $metadata = set $metadata "labels" (dict "deadhead.io/keep" "true") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules:
  {{- range uniq $rules }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
