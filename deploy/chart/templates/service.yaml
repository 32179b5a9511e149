apiVersion: v1
kind: Service
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
    # Or HyperShift deletes a registration that points here.
    hypershift.openshift.io/allow-guest-webhooks: "true"
spec:
  selector:
    {{- include "guard.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: ops, port: 8080, targetPort: ops}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "guard.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .Values.port }}}]
      from: {{ toJson .Values.networkPolicy.webhookFrom }}
    - ports: [{port: {{ .Values.opsPort }}}]
      from: {{ toJson .Values.networkPolicy.opsFrom }}
{{- end }}
