{{- define "guard.binding" }}
{{- $ := first . }}{{ $kind := index . 1 }}{{ $name := index . 2 }}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with last . }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "guard.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "guard.name" $ }}
    namespace: {{ quote $.Release.Namespace }}
{{- end }}
{{- $name := include "guard.name" . }}
{{- $names := include "guard.names" . | fromJson -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
    resourceNames: {{ toJson $names.crds }}
  {{- with $names.declared }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [patch]
    resourceNames: {{ toJson . }}
  {{- end }}
  - apiGroups: [apps]
    resources: [deployments, daemonsets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  {{- with $names.leases }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
    resourceNames: {{ toJson . }}
  {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    verbs: [get, list, watch, patch]
    resourceNames: [{{ $name }}]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [get, list, watch, create, patch, delete]
    resourceNames: [{{ $name }}]
---
{{- include "guard.binding" (list . "ClusterRole" $name "") }}
---
# The guard creates these by server-side apply, which resourceNames can limit.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
    resourceNames:
      - {{ $name }}.election
      {{- range $names.profiles }}
      - node-readiness-guard-{{ . }}
      {{- end }}
  {{- if eq .Values.tls.source "self" }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch]
    resourceNames: [{{ include "guard.secret" . }}]
  {{- end }}
---
{{- include "guard.binding" (list . "Role" $name .Release.Namespace) }}
---
# A CRD has no namespace, so its Events go to default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-events
  namespace: default
  labels:
    {{- include "guard.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
{{- include "guard.binding" (list . "Role" (print $name "-events") "default") }}
