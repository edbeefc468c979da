{{/*
The rules that the policy needs, each with the namespace that it is `in`. A test holds them to `deadhead policy rbac`.
*/}}
{{- define "deadhead.grants" -}}
{{- $policy := include "deadhead.policy" . | fromJson }}
{{- $cluster := .Values.rbac.cluster }}
{{- $enforcing := and (eq (dig "mode" "" $policy) "enforce") (ne (dig "clusters" $cluster "mode" "" $policy) "dry-run") }}
{{- $context := dict "policy" $policy "cluster" $cluster "enforcing" $enforcing "files" .Values.files
  "known" (.Files.Get "files/kinds.yaml" | fromYaml)
  "dependents" (dig "dependents" true .Values.rbac) "restore" (dig "restore" true .Values.rbac)
  "custom" (include "deadhead.customKinds" (list $policy .Values.rbac) | fromYamlArray) }}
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

{{/*
Takes the policy and the `rbac` values, and lists the custom kinds, if the policy can reach kinds that it does not name.
Roles name these kinds one by one, since any verb but `list` and `watch` on "*" would also reach subresources such as
pods/exec and serviceaccounts/token. `helm template` sees no cluster, and has only rbac.customKinds.
*/}}
{{- define "deadhead.customKinds" -}}
{{- $policy := first . }}
{{- $included := regexFindAll "[^, ]+" (join "," (dig "ttl" "includeResources" "all" $policy)) -1 }}
{{- $allowed := dig "protect" "allowKinds" list $policy }}
{{- if or (and (hasKey $policy "ttl") (has "all" $included)) (has "Namespace" $allowed) (has "CustomResourceDefinition" $allowed) }}
{{- range (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "").items }}
{{- $names := concat (list (lower .spec.names.kind) .spec.names.singular) (.spec.names.shortNames | default list) }}
- {{ dict "group" .spec.group "plural" .spec.names.plural "names" $names "clusterScoped" (eq .spec.scope "Cluster") | toJson }}
{{- end }}
{{- range (last .).customKinds }}
{{- $word := splitn "." 2 . }}
- {{ dict "group" $word._1 "plural" $word._0 "names" list | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the context and a kind, and is empty unless protect.ignoreUnlistable covers that kind. */}}
{{- define "deadhead.ignores" -}}
{{- $kind := last . }}
{{- $spellings := list "*" (print "*." $kind.group) }}
{{- range append $kind.names $kind.plural }}{{ $spellings = concat $spellings (list . (print . "." $kind.group)) }}{{ end }}
{{- range dig "protect" "ignoreUnlistable" list (first .).policy }}
{{- if has (lower .) $spellings }}yes{{ end }}
{{- end }}
{{- end }}

{{/* Takes the context, verbs, a kind as PLURAL.GROUP or "*", and namespaces. Grants nothing on a kind that is ignored. */}}
{{- define "deadhead.grant.evidence" -}}
{{- $context := first . }}
{{- $kind := dict "group" "*" "plural" "*" "names" list }}
{{- range concat $context.known.kinds $context.known.otherEvidence }}
{{- if eq (print .plural "." .group | trimSuffix ".") (index $ 2) }}{{ $kind = . }}{{ end }}
{{- end }}
{{- if and (eq $kind.plural "*") (ne (index . 2) "*") }}{{ fail (print "files/kinds.yaml lacks " (index . 2)) }}{{ end }}
{{- if not (include "deadhead.ignores" (list $context $kind)) }}
{{- include "deadhead.grant" (list (index . 1) $kind.group $kind.plural (index . 3)) }}
{{- end }}
{{- end }}

{{/* Takes namespaces, and grants `get` on the Namespaces themselves. A Role can do that for its own. */}}
{{- define "deadhead.grant.ownNamespace" -}}
{{- range include "deadhead.grant" (list "get" "" "namespaces" .) | fromYamlArray }}
- {{ ternary . (merge (dict "resourceNames" (list .in)) .) (empty .in) | toJson }}
{{- end }}
{{- end }}

{{/* The evidence for deleting an object of any kind. Takes the context with `in` and `clusterScoped`. */}}
{{- define "deadhead.grants.evidence" -}}
{{- if not .clusterScoped }}{{ include "deadhead.grant.ownNamespace" .in }}{{ end }}
{{- if .dependents }}
{{- include "deadhead.grant.evidence" (list . "list" "*" .in) }}
{{- range list "persistentvolumes" "volumesnapshotcontents.snapshot.storage.k8s.io" "customresourcedefinitions.apiextensions.k8s.io" "apiservices.apiregistration.k8s.io" }}
{{- include "deadhead.grant.evidence" (list $ "list" . nil) }}
{{- end }}
{{- end }}
{{- end }}

{{/* What a TTL or a rule needs on one kind. Takes the context with `group`, `plural`, `in` and `writes`. */}}
{{- define "deadhead.grants.expiring" -}}
{{- $verbs := "get list watch" }}
{{- if .writes }}
{{- $restorable := and .restore (not (has (print .plural "." .group | trimSuffix ".") .known.neverRestored)) }}
{{- $verbs = print $verbs (ternary " create" "" $restorable) " patch delete" }}
{{- end }}
{{- include "deadhead.grant" (list $verbs .group .plural .in) }}
{{- $holder := get (dict "namespaces" "Namespace" "customresourcedefinitions" "CustomResourceDefinition") .plural }}
{{- if has $holder (dig "protect" "allowKinds" list .policy) }}
{{- include "deadhead.grant.evidence" (list . "list" "*" nil) }}
{{- if and .writes .restore }}{{ include "deadhead.grants.contents" . }}{{ end }}
{{- end }}
{{- end }}

{{/* What a TTL or a rule needs whatever the kind. Takes the context with `in`, `clusterScoped` and `writes`. */}}
{{- define "deadhead.grants.besideExpiring" -}}
{{- include "deadhead.grants.evidence" . }}
{{- if .writes }}{{ include "deadhead.grant" (list "create" "" "events" .in) }}{{ end }}
{{- include "deadhead.grant" (list "list watch" "apiextensions.k8s.io" "customresourcedefinitions" nil) }}
{{- include "deadhead.grant" (list "list watch" "apiregistration.k8s.io" "apiservices" nil) }}
{{- end }}

{{/* What restores the contents of a Namespace or a CRD. Takes the context with the holder's `plural`. */}}
{{- define "deadhead.grants.contents" -}}
{{- $inNamespace := eq .plural "namespaces" }}
{{- range ternary (concat .known.kinds .custom) .custom $inNamespace }}
{{- $hasBackup := not (has (print .plural "." .group | trimSuffix ".") $.known.neverRestored) }}
{{- if and $hasBackup (not (and $inNamespace .clusterScoped)) (not (include "deadhead.ignores" (list $ .))) }}
{{- include "deadhead.grant" (list "get create patch" .group .plural nil) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "deadhead.grants.shoots" -}}
{{- with $shoots := .policy.shoots }}
{{- $writes := and $.enforcing (ne (dig "mode" "" .) "dry-run") }}
{{- if eq (.cluster | default "default") $.cluster }}
{{- include "deadhead.grant" (list (ternary "get list watch patch delete" "get list watch" $writes) "core.gardener.cloud" "shoots" .namespaces) }}
{{- include "deadhead.grant.ownNamespace" .namespaces }}
{{- if $.dependents }}
{{- range $.known.listedByProjectMembers }}{{ include "deadhead.grant.evidence" (list $ "list" . $shoots.namespaces) }}{{ end }}
{{- end }}
{{- $stages := list .warnFor .hibernateFor }}
{{- range .rules }}{{ $stages = concat $stages (list .warnFor .hibernateFor) }}{{ end }}
{{- if $writes }}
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
{{- include "deadhead.grants.evidence" (merge (dict "in" $in) $) }}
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
{{- range list "persistentvolumeclaims" "persistentvolumes" }}{{ include "deadhead.grant.evidence" (list $ "list" . nil) }}{{ end }}
{{- include "deadhead.grant" (list "get" "" "nodes" nil) }}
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
{{- if $on.environments }}{{ include "deadhead.grant" (list "list" "*" "*" nil) }}{{ end }}
{{- if or $on.environments $on.snow }}{{ include "deadhead.grants.evidence" . }}{{ end }}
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
{{- $terms := dict "in" nil "writes" (and .enforcing (ne (dig "mode" "" $ttl) "dry-run")) }}
{{- $included := regexFindAll "[^, ]+" (join "," ($ttl.includeResources | default "all")) -1 }}
{{- $excluded := regexFindAll "[^, ]+" (join "," (dig "excludeResources" "events,controllerrevisions" $ttl)) -1 }}
{{- $kinds := list }}
{{- range $plural := without $included "all" }}
{{- $kind := dict "group" "*" "plural" $plural }}
{{- range $.known.kinds }}{{ if eq .plural $plural }}{{ $kind = . }}{{ end }}{{ end }}
{{- $kinds = append $kinds $kind }}
{{- end }}
{{- if has "all" $included }}
{{- $kinds = concat $kinds .known.kinds .custom }}
{{- include "deadhead.grant" (list "list watch" "*" "*" nil) }}
{{- end }}
{{- $scopes := list }}
{{- range $kind := $kinds }}
{{- if and (not (has $kind.plural $excluded)) (or (not $kind.clusterScoped) (eq $kind.plural "namespaces")) }}
{{- include "deadhead.grants.expiring" (merge (dict) $terms $kind $) }}
{{- $scopes = append $scopes (not (empty $kind.clusterScoped)) }}
{{- end }}
{{- end }}
{{- range uniq $scopes }}{{ include "deadhead.grants.besideExpiring" (merge (dict "clusterScoped" .) $terms $) }}{{ end }}
{{- if and (has "persistentvolumeclaims" $included) (contains "_context" (get .files ($ttl.rulesFile | default "") | toString)) }}
{{- range .known.claimUsers }}
{{- $word := splitn "." 2 . }}
{{- include "deadhead.grant" (list "list watch" ($word._1 | default "") $word._0 nil) }}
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
{{- $terms := merge (dict "in" $in "writes" (and $.enforcing (ne (dig "mode" "" $rule) "dry-run"))) $kind $ }}
{{- include "deadhead.grants.expiring" $terms }}
{{- include "deadhead.grants.besideExpiring" $terms }}
{{- if $rule.unused }}
{{- range $.known.claimUsers }}{{ include "deadhead.grant.evidence" (list $ "list watch" . $in) }}{{ end }}
{{- end }}
{{- end }}
{{- if $rule.unused }}{{ include "deadhead.grant.evidence" (list $ "list" "*" nil) }}{{ end }}
{{- if $rule.empty }}{{ include "deadhead.grant.evidence" (list $ "list watch" "*" nil) }}{{ end }}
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
