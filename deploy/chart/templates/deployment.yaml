{{- if and .Values.hostNetwork (has 10250 (list (int .Values.port) (int .Values.opsPort))) }}
{{- fail "hostNetwork cannot be used with port 10250, which is the kubelet's; set port to a free one, such as 10260" }}
{{- end }}
{{- if eq (int .Values.port) (int .Values.opsPort) }}
{{- fail "port and opsPort must differ" }}
{{- end }}
{{- $owners := list .Values.owner }}
{{- range .Values.tenants }}{{ $owners = append $owners .owner }}{{ end }}
{{- range compact $owners }}
{{- $placeholders := list "node-readiness-controller" }}
{{- if $.Values.profiles }}{{ $placeholders = list }}{{ end }}
{{- range $.Values.profiles }}{{ if not .owner }}{{ $placeholders = concat $placeholders (.placeholderOwners | default list) }}{{ end }}{{ end }}
{{- if has (lower (.name | default "")) (toJson $placeholders | lower | fromJsonArray) }}
{{- fail (printf "owner.name: %q is a placeholder that means \"unclaimed\"; choose another" .name) }}
{{- end }}
{{- end }}
{{- range .Values.profiles }}{{ $owners = append $owners .owner }}{{ end }}
{{- range $owner := compact $owners }}
{{- range $key := list "writers" "runsAs" }}
{{- range get $owner $key | default list }}
{{- if contains "," . }}
{{- fail (printf "owner.%s: %q has a comma, which separates the entries of the record; list one of its groups" $key .) }}
{{- end }}
{{- $identity := regexReplaceAll "^ *(user|group): *" . "${1}:" | trim }}
{{- if and (contains "*" .) (or (not (regexMatch "^(user|group):[^*]*[/:][*]$" $identity)) (eq $identity "group:system:*")) }}
{{- fail (printf "owner.%s: %q has a misplaced *; one may only end a name, after a / or a :, and may not match everyone" $key .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- $config := include "guard.config" . }}
{{- $mountsCertificate := ne .Values.tls.source "self" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
data:
  profiles.yaml: |
    {{- $config | nindent 4 }}
  {{- if eq .Values.tls.source "secret" }}
  ca.crt: {{ required "tls.source=secret needs tls.caBundle" .Values.tls.caBundle | quote }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "guard.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "guard.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/profiles" (sha256sum $config)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "guard.name" . }}
      {{- include "guard.pod" . | nindent 6 }}
      # The delay, then up to 10 s for reviews that are under way.
      terminationGracePeriodSeconds: {{ add .Values.shutdownDelaySeconds 15 }}
      {{- range $key := list "priorityClassName" "affinity" }}
      {{- if get $.Values $key }}
      {{- pick $.Values $key | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "guard.selector" . | nindent 14 }}
      containers:
        - name: guard
          {{- include "guard.container" . | nindent 10 }}
          args:
            {{- if include "guard.isFleet" . }}
            - fleet
            - serve
            - {{ print "--url=" (include "guard.url" .) | include "guard.argument" }}
            {{- include "guard.tenantFlags" .Values.fleet | trim | nindent 12 }}
            {{- else }}
            - serve
            - --register-service={{ .Release.Namespace }}/{{ include "guard.name" . }}
            {{- end }}
            - --listen=:{{ .Values.port }}
            - --ops-listen=:{{ .Values.opsPort }}
            - --mode={{ .Values.mode }}
            {{- if eq (.Values.failurePolicy | default "Fail") "Ignore" }}
            - --failure-policy=Ignore
            {{- end }}
            - --config=/etc/guard/config/profiles.yaml
            - --shutdown-delay={{ .Values.shutdownDelaySeconds }}s
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            - --registration={{ include "guard.name" . }}
            {{- range .Values.exempt.users }}
            - {{ print "--exempt-user=" . | include "guard.argument" }}
            {{- end }}
            {{- range .Values.exempt.groups }}
            - {{ print "--exempt-group=" . | include "guard.argument" }}
            {{- end }}
            {{- if $mountsCertificate }}
            - --tls-cert=/etc/guard/tls/tls.crt
            - --tls-key=/etc/guard/tls/tls.key
            {{- else }}
            - --tls-secret={{ include "guard.secret" . }}
            {{- end }}
            {{- if eq .Values.tls.source "secret" }}
            - --ca-file=/etc/guard/config/ca.crt
            {{- else if and $mountsCertificate (include "guard.isFleet" .) }}
            - --ca-file=/etc/guard/tls/ca.crt
            {{- end }}
            {{- if .Values.tls.clientCAConfigMap }}
            - --client-ca=/etc/guard/client-ca/ca.crt
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ .Values.port }}}
            - {name: ops, containerPort: {{ .Values.opsPort }}}
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 3
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: ops}
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/guard/config, readOnly: true}
            {{- if $mountsCertificate }}
            - {name: tls, mountPath: /etc/guard/tls, readOnly: true}
            {{- end }}
            {{- if .Values.tls.clientCAConfigMap }}
            - {name: client-ca, mountPath: /etc/guard/client-ca, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "guard.name" . }}}
        {{- if $mountsCertificate }}
        - name: tls
          secret: {secretName: {{ include "guard.secret" . | quote }}}
        {{- end }}
        {{- with .Values.tls.clientCAConfigMap }}
        - name: client-ca
          configMap: {name: {{ quote . }}}
        {{- end }}
