{{/*
Carries the teams' own rule files, and reads them for the roles.

Whatever a team has written, nothing here may fail, and Helm has no way to catch an error. So the files travel as bytes,
and only values of the right type reach the templates that work out the roles. The workers say what is wrong with a file.
*/}}

{{/* Gives the `binaryData` of the ConfigMap for `teamRules`. All files share its 1 MiB, so a huge one is left out. */}}
{{- define "deadhead.teamFiles" -}}
{{- $files := dict }}
{{- range $owner, $content := .Values.teamRules }}
  {{- $text := ternary $content (toYaml $content) (kindIs "string" $content) }}
  {{- if gt (len $text) 65536 }}{{ $text = "{rules: [], the chart takes no file of over 64 KiB: true}" }}{{ end }}
  {{- $_ := set $files (print $owner ".yaml") (b64enc $text) }}
{{- end }}
{{- toJson $files }}
{{- end }}

{{/* Names the ConfigMap that is mounted as the folder `teams`, if there is one. The chart's own changes with its content. */}}
{{- define "deadhead.teamsName" -}}
{{- if and .Values.teamRules .Values.teamRulesConfigMap }}{{ fail "teamRules: give either this or teamRulesConfigMap" }}{{ end }}
{{- if or .Values.teamRules .Values.teamRulesConfigMap }}
  {{- $owners := (include "deadhead.policy" . | fromJson).owners | default dict }}
  {{- if not (has (clean (toString $owners.rulesFolder)) (list "teams" "/etc/deadhead/teams")) }}
    {{- fail "policy.owners.rulesFolder: must be `teams`, or the teams' rules would not be read" }}
  {{- end }}
  {{- $digest := include "deadhead.teamFiles" . | sha256sum | trunc 10 }}
  {{- .Values.teamRulesConfigMap | default (printf "%s-teams-%s" (include "deadhead.fullname" .) $digest) }}
{{- end }}
{{- end }}

{{/* Takes the root and the policy. Gives the teams' rules under `rules`, as far as roles can be made for them. */}}
{{- define "deadhead.teamRules" -}}
{{- $root := first . }}
{{- $encoded := include "deadhead.teamFiles" $root | fromJson }}
{{- with $root.Values.teamRulesConfigMap }}
  {{- $existing := lookup "v1" "ConfigMap" $root.Release.Namespace . }}
  {{- $encoded = $existing.binaryData | default dict }}
  {{- range $name, $text := $existing.data }}{{ $_ := set $encoded $name (b64enc $text) }}{{ end }}
{{- end }}
{{- $rules := list }}
{{- if $encoded }}
  {{- $context := dict "known" ($root.Files.Get "files/kinds.yaml" | fromYaml) "namespaces" list
    "keys" ($root.Files.Get "files/policy-keys.json" | fromJson).rules
    "allowKinds" (dig "protect" "allowKinds" list (last .)) }}
  {{- range (lookup "v1" "Namespace" "" "").items }}
    {{- if not .metadata.deletionTimestamp }}{{ $_ := set $context "namespaces" (append $context.namespaces .metadata.name) }}{{ end }}
  {{- end }}
  {{- range $name, $bytes := $encoded }}
    {{- $file := b64dec $bytes | fromYaml }}
    {{- if and (regexMatch `(?i)^[^.].*\.(ya?ml|json)$` $name) (not (include "deadhead.teamIsBroken" (list $context $file))) }}
      {{- range $file.rules }}{{ $rules = append $rules (include "deadhead.teamRule" (list $context .) | fromJson) }}{{ end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- dict "rules" (compact $rules) | toJson }}
{{- end }}

{{/* Takes the context and a parsed file. It is empty unless the file has the wrong shape, or asks for what no team may. */}}
{{- define "deadhead.teamIsBroken" -}}
{{- $context := first . }}
{{- $file := last . }}
{{- if not (and (kindIs "slice" $file.rules) (eq (len $file) 1)) }}yes{{ else }}
  {{- range $rule := $file.rules }}
    {{- if not (kindIs "map" $rule) }}yes{{ else }}
      {{- if or $rule.managed (eq (toString $rule.hooks) "run") }}yes{{ end }}
      {{- range $key, $value := $rule }}
        {{- if not (hasKey $context.keys $key) }}yes{{ end }}
        {{- if and (has $key (list "kinds" "namespaces" "clusters" "allowKinds")) (not (kindIs "slice" $value)) }}yes
        {{- else if eq $key "allowKinds" }}{{ range $value }}{{ if not (has . $context.allowKinds) }}yes{{ end }}{{ end }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
Takes the context and one rule. Gives the rule without the kinds that cannot be resolved, and without the namespaces in
which no Role can be made. If that leaves it no namespace, it gives nothing, since no namespace would mean all.
*/}}
{{- define "deadhead.teamRule" -}}
{{- $context := first . }}
{{- $rule := last . }}
{{- range $key := list "use" "mode" }}{{ if hasKey $rule $key }}{{ $_ := set $rule $key (toString (get $rule $key)) }}{{ end }}{{ end }}
{{- if $rule.kinds }}
  {{- $kinds := list }}
  {{- range $word := toStrings $rule.kinds }}
    {{- if and (regexMatch `^[A-Za-z0-9][-.A-Za-z0-9]*$` $word) (include "deadhead.findKind" (list (lower $word) $context.known.kinds)) }}
      {{- $kinds = append $kinds $word }}
    {{- else if include "deadhead.meansReleases" $word }}
      {{- $kinds = append $kinds $word }}
    {{- end }}
  {{- end }}
  {{- $_ := set $rule "kinds" $kinds }}
{{- end }}
{{- $namespaces := list }}
{{- range $name := toStrings ($rule.namespaces | default list) }}
  {{- /* `helm template` sees no cluster, and has to take each namespace on trust. */}}
  {{- $exists := ternary (regexMatch `^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$` $name) (has $name $context.namespaces) (empty $context.namespaces) }}
  {{- if or $exists (regexMatch `[*?]` $name) }}{{ $namespaces = append $namespaces $name }}{{ end }}
{{- end }}
{{- if $namespaces }}{{ set $rule "namespaces" $namespaces | toJson }}{{ else if $rule.namespaces }}{}{{ else }}{{ toJson $rule }}{{ end }}
{{- end }}
