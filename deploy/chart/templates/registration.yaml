{{- $crds := list (list "apiextensions.k8s.io" "customresourcedefinitions") }}
{{- $apps := list (list "apps" "deployments" "daemonsets" "statefulsets") }}
{{- $core := list "" "namespaces" "serviceaccounts" "services" "pods" }}
{{- $rbac := list "rbac.authorization.k8s.io" "roles" "clusterroles" "rolebindings" "clusterrolebindings" }}
{{- $webhooks := list
  (dict "name" "ownership" "on" "CREATE UPDATE DELETE" "of" $crds "waits" true)
  (dict "name" "installations" "on" "CREATE UPDATE" "of" $apps "waits" true)
  (dict "name" "crd-updates" "on" "UPDATE" "of" $crds)
  (dict "name" "controller-updates" "on" "UPDATE" "of" $apps)
  (dict "name" "pods" "on" "CREATE UPDATE" "of" (list (list "" "pods")) "prefix" (print (include "cel.bare" .) " && "))
  (dict "name" "protected" "on" "UPDATE DELETE" "of" (list $core $rbac (first $apps)) "prefix" "object == null || request.resource.group != \"apps\" || !")
}}
{{- if ne (include "guard.leases" .) "[]" }}
  {{- $condition := print "object.metadata.name in " (include "guard.leases" .) }}
  {{- $leases := list (list "coordination.k8s.io" "leases") }}
  {{- $webhooks = append $webhooks (dict "name" "lease" "on" "CREATE UPDATE" "of" $leases "condition" $condition "timeout" 2) }}
{{- end -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "guard.name" . }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
  annotations:
    # AKS would otherwise exclude kube-system, where duplicates often go.
    admissions.enforcer/disabled: "true"
    {{- if eq .Values.tls.source "cert-manager" }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "guard.name" . }}
    {{- end }}
webhooks:
  {{- range $webhook := $webhooks }}
  {{- $waits := and (eq $.Values.mode "deny") (hasKey . "waits") }}
  - name: {{ .name }}.node-readiness-guard.internal
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        namespace: {{ quote $.Release.Namespace }}
        name: {{ include "guard.name" $ }}
        path: /validate
        port: 443
      {{- if eq $.Values.tls.source "secret" }}
      caBundle: {{ required "tls.source=secret needs tls.caBundle" $.Values.tls.caBundle | b64enc }}
      {{- end }}
    failurePolicy: {{ ternary "Fail" "Ignore" $waits }}
    timeoutSeconds: {{ .timeout | default (ternary 10 5 $waits) }}
    sideEffects: NoneOnDryRun
    rules:
      {{- range .of }}
      - apiGroups: [{{ first . | quote }}]
        apiVersions: [v1]
        operations: {{ splitList " " $webhook.on | toJson }}
        resources: {{ rest . | toJson }}
      {{- end }}
    {{- if eq .name "protected" }}
    objectSelector:
      matchExpressions:
        - key: node-readiness-guard/protect
          operator: In
          values:
            {{- range $.Values.profiles }}
            - {{ quote .name }}
            {{- end }}
    {{- end }}
    matchConditions:
      - name: guarded
        expression: |-
          {{ with .condition }}{{ . }}{{ else }}{{ .prefix }}{{ include "cel.anyProfile" (list (print "cel." .name) $.Values.profiles) }}{{ end }}
      {{- with include "cel.notExempt" $.Values.exempt }}
      - name: not-exempt
        expression: {{ quote . }}
      {{- end }}
  {{- end }}
