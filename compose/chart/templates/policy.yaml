{{- $current := include "deadhead.policyName" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- set (include "deadhead.metadata" (list . "policy") | fromYaml) "name" $current | toYaml | nindent 2 }}
immutable: true
data:
  {{- include "deadhead.policyData" . | nindent 2 }}

{{- $currentTeams := include "deadhead.teamsName" . }}
{{- if .Values.teamRules }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- set (include "deadhead.metadata" (list . "policy") | fromYaml) "name" $currentTeams | toYaml | nindent 2 }}
immutable: true
binaryData: {{ include "deadhead.teamFiles" . }}
{{- end }}

{{- /*
An earlier policy stays in the release for as long as a ReplicaSet has pods that mount it. If this upgrade fails, those
pods can still be restarted or moved. A later upgrade finds it unused, and Helm then deletes it.
*/}}
{{- $inUse := list }}
{{- range (lookup "apps/v1" "ReplicaSet" .Release.Namespace "").items }}
{{- if and .spec.replicas (eq (dig "labels" "app.kubernetes.io/instance" "" .metadata) $.Release.Name) }}
{{- range .spec.template.spec.volumes }}
{{- $name := dig "configMap" "name" "" . }}
{{- if regexMatch (printf "^%s-(policy|teams-[0-9a-f]{10}$)" (include "deadhead.fullname" $)) $name }}{{ $inUse = append $inUse $name }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- range $name := without (uniq $inUse) $current $currentTeams }}
{{- with lookup "v1" "ConfigMap" $.Release.Namespace $name }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- set (include "deadhead.metadata" (list $ "policy") | fromYaml) "name" $name | toYaml | nindent 2 }}
{{ pick . "immutable" "data" "binaryData" | toYaml }}
{{- end }}
{{- end }}
