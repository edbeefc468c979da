{{- define "deadhead.fullname" -}}
{{ ternary .Release.Name (printf "%s-deadhead" .Release.Name) (contains "deadhead" .Release.Name) | trunc 44 | trimSuffix "-" }}
{{- end }}

{{- define "deadhead.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "deadhead.fullname" .) }}
{{- end }}

{{/* These two take a list of the root and a component, which may be empty. */}}
{{- define "deadhead.selector" -}}
app.kubernetes.io/name: deadhead
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "deadhead.metadata" -}}
{{- $root := first . -}}
name: {{ compact (list (include "deadhead.fullname" $root) (last .)) | join "-" }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "deadhead.selector" . | nindent 2 }}
{{- end }}

{{/* Text stays as it is, since Helm's YAML reads some words otherwise than Deadhead's. */}}
{{- define "deadhead.policyFile" -}}
{{- if kindIs "string" .Values.policy -}}
{{ .Values.policy }}
{{- else -}}
{{- $fallback := dict "mode" "dry-run" "pods" dict "protect" (dict "namespaces" (list .Release.Namespace)) -}}
{{- $policy := deepCopy (.Values.policy | default $fallback) -}}
{{ set $policy "reload" (dig "reload" true $policy) | toYaml }}
{{- end }}
{{- end }}

{{- define "deadhead.policy" -}}
{{- $policy := include "deadhead.policyFile" . | fromYaml -}}
{{- with $policy.Error }}{{ fail (printf "policy: %s" .) }}{{ end -}}
{{- if not $policy }}{{ fail "policy: the text is empty" }}{{ end -}}
{{- if not (has (dig "mode" "dry-run" $policy) (list "dry-run" "enforce")) -}}
{{ fail (printf "policy.mode: is %v, not dry-run or enforce" $policy.mode) }}
{{- end -}}
{{ toJson $policy }}
{{- end }}

{{- define "deadhead.placement" -}}
enableServiceLinks: false
{{- with pick .Values "nodeSelector" "tolerations" "affinity" }}
{{ toYaml . }}
{{- end }}
imagePullSecrets:
  {{- range .Values.image.pullSecrets }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}

{{- define "deadhead.containerSecurity" -}}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "deadhead.redisPassword" -}}
{name: REDIS_PASSWORD, valueFrom: {secretKeyRef: {{ toJson .Values.redis.passwordSecret }} }}
{{- end }}
