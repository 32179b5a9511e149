{{- if not (include "guard.isFleet" .) -}}
# The guard fills in the webhooks. Deleting this object switches the guard off, and it stays deleted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "guard.name" . }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
    # Without these HyperShift would delete it, and Gardener would rewrite it.
    hypershift.openshift.io/allow-guest-webhooks: "true"
    remediation.webhook.shoot.gardener.cloud/exclude: "true"
  annotations:
    # AKS would otherwise exclude kube-system, where duplicates often go.
    admissions.enforcer/disabled: "true"
    {{- if eq .Values.tls.source "cert-manager" }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "guard.name" . }}
    {{- end }}
{{- end }}
