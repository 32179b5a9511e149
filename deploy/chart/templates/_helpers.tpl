{{/* Leaves room for suffixes within the 63 characters of a name. */}}
{{- define "guard.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | replace "." "-" | trunc 54 | trimSuffix "-" -}}
{{- end -}}

{{- define "guard.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{- define "guard.labels" -}}
{{ include "guard.selector" . }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/component: webhook
app.kubernetes.io/part-of: {{ .Chart.Name }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The metadata of a namespaced object that has the release's name. */}}
{{- define "guard.metadata" -}}
name: {{ include "guard.name" . }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "guard.labels" . | nindent 2 }}
{{- end -}}

{{/* Each source has its own Secret, so that changing the source overwrites nothing. */}}
{{- define "guard.secret" -}}
{{- if eq .Values.tls.source "secret" -}}
{{- required "tls.source=secret needs tls.secretName" .Values.tls.secretName -}}
{{- else -}}
{{- include "guard.name" . }}-{{ eq .Values.tls.source "self" | ternary "tls" "issued" -}}
{{- end -}}
{{- end -}}

{{/* The guard's configuration, as YAML. */}}
{{- define "guard.config" -}}
{{- $config := dict -}}
{{- with .Values.owner }}{{ $_ := set $config "owner" . }}{{ end -}}
{{- with .Values.profiles }}{{ $_ := set $config "profiles" . }}{{ end -}}
{{- range $position, $entry := .Values.tenants -}}
  {{- if not (include "guard.isFleet" $) }}{{ fail "tenants needs fleet.enabled=true" }}{{ end -}}
  {{- if not (or $entry.names $entry.selector) }}{{ fail (printf "tenants[%d].names: give names or selector" $position) }}{{ end -}}
  {{- if not (or (hasKey $entry "mode") $entry.owner) }}{{ fail (printf "tenants[%d].owner: give owner or mode" $position) }}{{ end -}}
  {{- range $profile := $.Values.profiles | default (list dict) }}{{ range $key := list "name" "writers" -}}
    {{- if and $entry.owner (not (or (get $entry.owner $key) (get ($profile.owner | default $.Values.owner | default dict) $key))) -}}
      {{- fail (printf "tenants[%d].owner.%s is needed, as there is no default owner" $position $key) -}}
    {{- end -}}
  {{- end }}{{ end -}}
  {{- $_ := set $config "tenants" $.Values.tenants -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* What RBAC needs, as JSON: the profiles, their CRDs and Leases, the CRDs with a declared owner, and whether any may have `protect`. */}}
{{- define "guard.names" -}}
{{- $builtIn := dict "name" "node-readiness-controller" "crd" "nodereadinessrules.readiness.node.x-k8s.io" "lease" "ba65f13e.readiness.node.x-k8s.io" "taints" true -}}
{{- $profiles := list }}{{ $crds := list }}{{ $leases := list }}{{ $declared := list }}{{ $watched := list }}{{ $protects := false -}}
{{- range .Values.profiles | default (list $builtIn) -}}
  {{- $profiles = append $profiles .name }}{{ $crds = append $crds .crd -}}
  {{- with .lease }}{{ $leases = concat $leases (kindIs "slice" . | ternary . (list .)) }}{{ end -}}
  {{- if or .owner $.Values.owner }}{{ $declared = append $declared .crd }}{{ end -}}
  {{- if ne (toString (.owner | default $.Values.owner).protect) "false" }}{{ $protects = true }}{{ end -}}
  {{- if or .taints (and (has .crd $declared) (eq (toString .scope) "Cluster")) }}{{ $watched = append $watched .crd }}{{ end -}}
{{- end -}}
{{- toJson (dict "protects" $protects "profiles" $profiles "crds" $crds "leases" $leases "declared" $declared "watched" $watched) -}}
{{- end -}}

{{/* The kubelet would expand $(NAME) in an argument. */}}
{{- define "guard.argument" -}}
{{- replace "$" "$$" . | quote -}}
{{- end -}}

{{/* Empty unless the release guards a fleet. */}}
{{- define "guard.isFleet" -}}
{{- if (.Values.fleet).enabled }}yes{{ end -}}
{{- end -}}

{{- define "guard.url" -}}
{{- (.Values.fleet).url | default (printf "https://%s.%s.svc" (include "guard.name" .) .Release.Namespace) -}}
{{- end -}}

{{/* The flags that pick the tenants' Secrets. */}}
{{- define "guard.tenantFlags" -}}
{{- range $flag, $value := dict "selector" .selector "kubeconfig-key" .kubeconfigKey "name-suffix" .nameSuffix "tenant-namespace" (join "," .namespaces) }}
{{- with $value }}
- {{ printf "--%s=%s" $flag . | include "guard.argument" }}
{{- end }}
{{- end }}
{{- end -}}

{{/* What the guard's Pods and the uninstall's have in common. */}}
{{- define "guard.pod" -}}
enableServiceLinks: false
{{- if .Values.hostNetwork }}
hostNetwork: true
{{- if include "guard.isFleet" . }}
{{- /* A tenant's kubeconfig may name a Service, which the node's own resolver does not know. */}}
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{- end }}
nodeSelector:
  {{- merge dict (.Values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
tolerations:
  {{- range .Values.tolerations }}
  - {{ toJson . }}
  {{- end }}
  {{- range .Values.toleratedTaints }}
  - {{ toJson (dict "key" . "operator" "Exists") }}
  {{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  {{- with .Values.runAsUser }}
  runAsUser: {{ int64 . }}
  {{- end }}
  {{- with .Values.runAsGroup }}
  runAsGroup: {{ int64 . }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "guard.container" -}}
{{- with .Values.image -}}
image: {{ print .repository ":" (.tag | default $.Chart.AppVersion) (.digest | empty | ternary "" (print "@" .digest)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
resources:
  {{- and (include "guard.isFleet" .) .Values.fleet.resources | default .Values.resources | toYaml | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/*
A role and its binding, from a dict of: root, name, account, rules, and optionally namespace and annotations.
With no namespace they are the cluster's.
*/}}
{{- define "guard.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" -}}
{{- $metadata := dict "name" .name "labels" (include "guard.labels" .root | fromYaml) -}}
{{- range $key := list "namespace" "annotations" }}{{ with get $ $key }}{{ $_ := set $metadata $key . }}{{ end }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- trim .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ .account }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end -}}
