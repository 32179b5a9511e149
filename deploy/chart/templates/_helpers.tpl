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

{{/* The fenced Leases' names, as JSON. */}}
{{- define "guard.leases" -}}
{{- $names := list -}}
{{- range .Values.profiles }}{{ with .lease }}{{ $names = append $names . }}{{ end }}{{ end -}}
{{- toJson $names -}}
{{- end -}}
