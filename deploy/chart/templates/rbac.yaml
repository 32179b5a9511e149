{{- define "guard.rules.cluster" }}
{{- $name := include "guard.name" . }}
{{- $names := include "guard.names" . | fromJson }}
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
{{- /* Whoever may write a rule can evict every Pod, so the guard only reads them. */}}
{{- range $names.watched }}
- apiGroups: {{ splitList "." . | rest | join "." | list | toJson }}
  resources: {{ splitList "." . | first | list | toJson }}
  verbs: [list, watch]
{{- end }}
- apiGroups: [apps]
  resources: [deployments, daemonsets, statefulsets]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
{{- if $names.protects }}
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings, clusterrolebindings]
  verbs: [list, watch]
{{- end }}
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
{{- end }}

{{- /* The guard creates these by server-side apply, which resourceNames can limit. */}}
{{- define "guard.rules.state" }}
{{- $secrets := list }}
{{- if eq .Values.tls.source "self" }}{{ $secrets = list (include "guard.secret" .) }}{{ end }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  {{- if include "guard.isFleet" . }}
  {{- $secrets = append $secrets (print (include "guard.name" .) "-paths") }}
  verbs: [get, list, create, patch, delete]
  {{- else }}
  verbs: [get, create, patch]
  resourceNames:
    - {{ include "guard.name" . }}.election
    {{- range (include "guard.names" . | fromJson).profiles }}
    - node-readiness-guard-{{ . }}
    {{- end }}
  {{- end }}
{{- with $secrets }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, patch]
  resourceNames: {{ toJson . }}
{{- end }}
{{- end }}

{{- $name := include "guard.name" . }}
{{- $grant := dict "root" . "account" $name -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
{{- include "guard.grant" (merge (dict "name" $name "namespace" .Release.Namespace "rules" (include "guard.rules.state" .)) $grant) }}
{{- if include "guard.isFleet" . }}
{{- $rules := "- {apiGroups: [''], resources: [secrets], verbs: [list, watch]}" }}
{{- range .Values.fleet.namespaces | default (list "") | uniq }}
{{- include "guard.grant" (merge (dict "name" (print $name "-tenants") "namespace" . "rules" $rules) $grant) }}
{{- end }}
{{- else }}
{{- include "guard.grant" (merge (dict "name" $name "rules" (include "guard.rules.cluster" .)) $grant) }}
{{- /* A CRD has no namespace, so its Events go to default. */}}
{{- $rules := "- {apiGroups: [''], resources: [events], verbs: [create]}" }}
{{- include "guard.grant" (merge (dict "name" (print $name "-events") "namespace" "default" "rules" $rules) $grant) }}
{{- end }}
