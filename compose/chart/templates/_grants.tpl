{{/*
The rules that the policy needs, each with the namespace that it is `in`. A test holds them to `deadhead policy rbac`.
*/}}
{{- define "deadhead.grants" -}}
{{- $policy := include "deadhead.policy" . | fromJson }}
{{- $cluster := .Values.rbac.cluster }}
{{- $enforcing := and (eq (dig "mode" "" $policy) "enforce") (ne (dig "clusters" $cluster "mode" "" $policy) "dry-run") }}
{{- $context := dict "policy" $policy "cluster" $cluster "enforcing" $enforcing "rbac" .Values.rbac "files" .Values.files
  "known" (.Files.Get "files/kinds.yaml" | fromYaml) }}
{{- range list "shoots" "seeds" "pods" "requests" "ttl" "rules" "sources" }}
{{- include (print "deadhead.grants." .) $context }}
{{- end }}
{{- end }}

{{/* Takes verbs, an API group, a resource and namespaces. With a pattern among those, or none, it is for everywhere. */}}
{{- define "deadhead.grant" -}}
{{- $namespaces := index . 3 | default list }}
{{- range ternary (list "") $namespaces (regexMatch "^$|[*?]" (join "" $namespaces)) }}
- {{ dict "in" (toString .) "apiGroups" (list (index $ 1)) "resources" (list (index $ 2)) "verbs" (splitList " " (first $)) | toJson }}
{{- end }}
{{- end }}

{{/* Takes a name and a list of patterns, and is empty unless one fits. */}}
{{- define "deadhead.matches" -}}
{{- range last . }}
{{- if regexMatch (printf "^%s$" (toString . | replace "." "\\." | replace "*" ".*" | replace "?" ".")) (first $) }}yes{{ end }}
{{- end }}
{{- end }}

{{/* Takes a list of durations, and is empty unless one is above zero. */}}
{{- define "deadhead.lasts" -}}
{{ regexFind "[1-9]" (compact . | join "") }}
{{- end }}

{{/* What goes with deleting one kind. Takes the context with `group`, `plural`, `in` and `writes`. */}}
{{- define "deadhead.grants.deleting" -}}
{{- include "deadhead.grant" (list (ternary "get list watch delete" "get list watch" .writes) .group .plural .in) }}
{{- if and .writes (hasKey .policy "owners") }}{{ include "deadhead.grant" (list "patch" .group .plural .in) }}{{ end }}
{{- if dig "owners" "from" list .policy }}{{ include "deadhead.grant" (list "get" "" "namespaces" nil) }}{{ end }}
{{- if and .rbac.dependents (ne .plural "pods") }}{{ include "deadhead.grant" (list "list" "*" "*" .in) }}{{ end }}
{{- end }}

{{/* The same, for a TTL or a rule. It also takes `warns`. */}}
{{- define "deadhead.grants.expiring" -}}
{{- include "deadhead.grants.deleting" . }}
{{- if .writes }}
{{- include "deadhead.grant" (list "create" "" "events" .in) }}
{{- if .warns }}{{ include "deadhead.grant" (list "patch" .group .plural .in) }}{{ end }}
{{- if .rbac.restore }}{{ include "deadhead.grant" (list "create patch" .group .plural .in) }}{{ end }}
{{- end }}
{{- $holder := get (dict "namespaces" "Namespace" "customresourcedefinitions" "CustomResourceDefinition") .plural }}
{{- if has $holder (dig "protect" "allowKinds" list .policy) }}{{ include "deadhead.grant" (list "list" "*" "*" nil) }}{{ end }}
{{- include "deadhead.grant" (list "list watch" "apiextensions.k8s.io" "customresourcedefinitions" nil) }}
{{- include "deadhead.grant" (list "list watch" "apiregistration.k8s.io" "apiservices" nil) }}
{{- end }}

{{- define "deadhead.grants.shoots" -}}
{{- with $shoots := .policy.shoots }}
{{- $writes := and $.enforcing (ne (dig "mode" "" .) "dry-run") }}
{{- if eq (.cluster | default "default") $.cluster }}
{{- include "deadhead.grants.deleting" (merge (dict "group" "core.gardener.cloud" "plural" "shoots" "in" .namespaces "writes" $writes) $) }}
{{- $stages := list .warnFor .hibernateFor }}
{{- range .rules }}
{{- $stages = concat $stages (list .warnFor .hibernateFor) }}
{{- if contains "namespaceObject" (.when | default "") }}{{ include "deadhead.grant" (list "get" "" "namespaces" nil) }}{{ end }}
{{- end }}
{{- if $writes }}
{{- include "deadhead.grant" (list "patch" "core.gardener.cloud" "shoots" .namespaces) }}
{{- if ternary (dig "notify" "events" true $.policy) (include "deadhead.lasts" $stages) (hasKey $.policy "notify") }}
{{- include "deadhead.grant" (list "create" "" "events" .namespaces) }}
{{- end }}
{{- end }}
{{- if include "deadhead.matches" (list "garden" .namespaces) }}
{{- include "deadhead.grant" (list "list" "seedmanagement.gardener.cloud" "managedseeds" (list "garden")) }}
{{- end }}
{{- end }}
{{- if eq (dig "kyma" "runtimesCluster" "" .) $.cluster }}
{{- $in := list (.kyma.runtimesNamespace | default "kcp-system") }}
{{- include "deadhead.grant" (list (ternary "get list delete" "get list" $writes) "infrastructuremanager.kyma-project.io" "runtimes" $in) }}
{{- if $.rbac.dependents }}{{ include "deadhead.grant" (list "list" "*" "*" $in) }}{{ end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "deadhead.grants.seeds" -}}
{{- with .policy.seeds }}
{{- if eq (.cluster | default "default") $.cluster }}
{{- include "deadhead.grant" (list "get list watch" "core.gardener.cloud" "seeds" nil) }}
{{- if and $.enforcing (ne (dig "mode" "" .) "dry-run") }}
{{- include "deadhead.grant" (list "patch" "core.gardener.cloud" "seeds/status" nil) }}
{{- end }}
{{- end }}
{{- if has $.cluster (values .members) }}
{{- include "deadhead.grant" (list "list watch" "resources.gardener.cloud" "managedresources" (.namespaces | default (list "garden" "istio-system"))) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Seed care collects pods on its members, with or without the `pods` section. */}}
{{- define "deadhead.grants.pods" -}}
{{- $modes := list }}
{{- if and (hasKey .policy "pods") (include "deadhead.matches" (list .cluster (dig "pods" "clusters" (list "default") .policy))) }}
{{- $modes = append $modes (dig "pods" "mode" "" .policy) }}
{{- end }}
{{- if has .cluster (values (dig "seeds" "members" dict .policy)) }}
{{- $modes = append $modes (dig "seeds" "mode" "" .policy) }}
{{- end }}
{{- if $modes }}
{{- include "deadhead.grant" (list (ternary "get list watch delete" "get list watch" (and .enforcing (not (has "dry-run" $modes)))) "" "pods" nil) }}
{{- end }}
{{- end }}

{{/* Applications, environments and Snow also need what only their requests tell: see rbac.rules. */}}
{{- define "deadhead.grants.requests" -}}
{{- $on := dict }}
{{- range $section, $settings := pick .policy "applications" "environments" "snow" }}
{{- $on = set $on $section (include "deadhead.matches" (list $.cluster ($settings.clusters | default (list ($settings.cluster | default "default"))))) }}
{{- end }}
{{- if $on.applications }}
{{- include "deadhead.grant" (list "get list watch" "core.oam.dev" "applications" nil) }}
{{- include "deadhead.grant" (list "list watch" "core.oam.dev" "resourcetrackers" nil) }}
{{- end }}
{{- if or $on.environments (and $on.snow .rbac.dependents) }}{{ include "deadhead.grant" (list "list" "*" "*" nil) }}{{ end }}
{{- if $on.snow }}
{{- $group := "anywhere.eks.amazonaws.com" }}
{{- range list "snowdatacenterconfigs" "snowmachineconfigs" }}{{ include "deadhead.grant" (list "get create patch delete" $group . nil) }}{{ end }}
{{- include "deadhead.grant" (list "get create patch" $group "snowippools" nil) }}
{{- include "deadhead.grant" (list "get list" $group "clusters" nil) }}
{{- range list "bundles" "eksareleases" }}{{ include "deadhead.grant" (list "get" $group . (list "eksa-system")) }}{{ end }}
{{- include "deadhead.grant" (list "get" "distro.eks.amazonaws.com" "releases" (list "eksa-system")) }}
{{- end }}
{{- end }}

{{- define "deadhead.grants.ttl" -}}
{{- $ttl := .policy.ttl | default dict }}
{{- if and (hasKey .policy "ttl") (include "deadhead.matches" (list .cluster ($ttl.clusters | default (list "default")))) }}
{{- $terms := dict "in" nil "writes" (and .enforcing (ne (dig "mode" "" $ttl) "dry-run"))
  "warns" (include "deadhead.lasts" (list $ttl.warnFor $ttl.deleteNotification)) }}
{{- $included := regexFindAll "[^, ]+" (join "," ($ttl.includeResources | default "all")) -1 }}
{{- $excluded := regexFindAll "[^, ]+" (join "," (dig "excludeResources" "events,controllerrevisions" $ttl)) -1 }}
{{- range $plural := $included }}
{{- $kind := dict "group" "*" "plural" (ternary "*" $plural (eq $plural "all")) }}
{{- range $.known.kinds }}{{ if eq .plural $plural }}{{ $kind = . }}{{ end }}{{ end }}
{{- if and (not (has $plural $excluded)) (or (not $kind.clusterScoped) (eq $plural "namespaces")) }}
{{- include "deadhead.grants.expiring" (merge (dict) $terms $kind $) }}
{{- end }}
{{- end }}
{{- if and (has "persistentvolumeclaims" $included) (contains "_context" (get .files ($ttl.rulesFile | default "") | toString)) }}
{{- range $plural, $group := dict "pods" "" "deployments" "apps" "statefulsets" "apps" "daemonsets" "apps" "jobs" "batch" "cronjobs" "batch" }}
{{- include "deadhead.grant" (list "list watch" $group $plural nil) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "deadhead.grants.rules" -}}
{{- range .policy.rules }}
{{- $rule := mergeOverwrite (deepCopy (get $.known.builtInRules (.use | default "") | default dict)) . }}
{{- if include "deadhead.matches" (list $.cluster ($rule.clusters | default (list "default"))) }}
{{- range $rule.kinds }}
{{- $kind := include "deadhead.kind" (list (lower .) $.known.kinds) | fromJson }}
{{- $in := ternary nil $rule.namespaces (hasKey $kind "clusterScoped") }}
{{- $terms := dict "in" $in "writes" (and $.enforcing (ne (dig "mode" "" $rule) "dry-run")) "warns" (include "deadhead.lasts" (list $rule.warnFor)) }}
{{- include "deadhead.grants.expiring" (merge $terms $kind $) }}
{{- if $rule.unused }}{{ include "deadhead.grant" (list "list watch" "" "pods" $in) }}{{ end }}
{{- end }}
{{- if or $rule.unused $rule.empty }}{{ include "deadhead.grant" (list "list" "*" "*" nil) }}{{ end }}
{{- if or $rule.namespaceSelector (contains "namespaceObject" (print $rule.when $rule.since)) }}
{{- include "deadhead.grant" (list "get list watch" "" "namespaces" nil) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes a word and the known kinds. No cluster is asked, so any other kind must be spelt as PLURAL.GROUP. */}}
{{- define "deadhead.kind" -}}
{{- $word := splitn "." 2 (first .) }}
{{- $group := regexReplaceAll `^v\d+\w*(\.|$)` ($word._1 | default "") "" }}
{{- $found := dict }}
{{- range last . }}
{{- if and (has $word._0 (append .names .plural)) (or (not $group) (hasPrefix (print $group ".") (print .group "."))) }}{{ $found = . }}{{ end }}
{{- end }}
{{- if not (or $found (and (contains "." $group) (hasSuffix "s" $word._0))) }}
{{- fail (printf "policy.rules: to give it a role, spell the kind %s as PLURAL.GROUP; or set rbac.create=false, and apply what `deadhead policy rbac` prints" (first .)) }}
{{- end }}
{{- $found | default (dict "group" $group "plural" $word._0) | toJson }}
{{- end }}

{{- define "deadhead.grants.sources" -}}
{{- range $source := .policy.discover }}
{{- with .secrets }}{{ if eq (.cluster | default "default") $.cluster }}
{{- include "deadhead.grant" (list "list watch" "" "secrets" (list .namespace)) }}
{{- end }}{{ end }}
{{- with .gardener }}{{ if eq (.cluster | default "default") $.cluster }}
{{- $role := ternary "admin" "viewer" (eq (print $.policy.mode $source.mode) "enforceenforce") }}
{{- include "deadhead.grant" (list "list watch" "core.gardener.cloud" "shoots" .namespaces) }}
{{- include "deadhead.grant" (list "create" "core.gardener.cloud" (printf "shoots/%skubeconfig" $role) .namespaces) }}
{{- end }}{{ end }}
{{- end }}
{{- end }}
