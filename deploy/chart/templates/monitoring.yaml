{{- /* Alerts cannot fire without metrics, so they bring the ServiceMonitor unless it is turned off. */}}
{{- $scrapes := .Values.serviceMonitor.enabled }}
{{- if kindIs "bool" $scrapes | ternary $scrapes .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels | default .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "guard.selector" . | nindent 6 }}
  endpoints:
    - port: ops
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
    {{- with .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if (.Values.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "guard.name" . }}-grafana
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "guard.labels" . | fromYaml) (.Values.dashboard.labels | default (dict "grafana_dashboard" "1")) | toYaml | nindent 4 }}
data:
  node-readiness-guard.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
