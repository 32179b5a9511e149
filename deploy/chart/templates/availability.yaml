apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "guard.selector" . | nindent 6 }}
{{- if .Values.priorityQuota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
spec:
  hard: {pods: "100"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
