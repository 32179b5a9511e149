{{- if include "guard.isFleet" . }}
{{- $name := print (include "guard.name" .) "-leave" }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
# After the guard has gone, as it would put the registrations back. So this has an account of its own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
  annotations: {{ toJson $hook }}
{{- $rules := "- {apiGroups: [''], resources: [secrets], verbs: [list]}" }}
{{- range .Values.fleet.namespaces | default (list "") | uniq }}
{{- include "guard.grant" (dict "root" $ "name" $name "account" $name "namespace" . "rules" $rules "annotations" $hook) }}
{{- end }}
{{- /* The enrolments show which Secrets were never used. */}}
{{- $rules = "- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}" }}
{{- include "guard.grant" (dict "root" . "name" (print $name "-state") "account" $name "namespace" .Release.Namespace "rules" $rules "annotations" $hook) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{ .Values.podLabels | default dict | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "guard.pod" . | nindent 6 }}
      containers:
        - name: unregister
          {{- include "guard.container" . | nindent 10 }}
          args:
            - fleet
            - unregister
            - --registration={{ include "guard.name" . }}
            {{- include "guard.tenantFlags" .Values.fleet | trim | nindent 12 }}
{{- end }}
