{{- if and .Values.hostNetwork (has 10250 (list (int .Values.port) (int .Values.opsPort))) }}
{{- fail "hostNetwork cannot be used with port 10250, which is the kubelet's; set port to a free one, such as 10260" }}
{{- end }}
{{- if eq (int .Values.port) (int .Values.opsPort) }}
{{- fail "port and opsPort must differ" }}
{{- end }}
{{- $config := dict "profiles" .Values.profiles | toYaml }}
{{- $mountsCertificate := ne .Values.tls.source "self" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
data:
  profiles.yaml: |
    {{- $config | nindent 4 }}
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
        {{- include "guard.labels" . | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/profiles" (sha256sum $config)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "guard.name" . }}
      enableServiceLinks: false
      # The delay, then up to 10 s for reviews that are under way.
      terminationGracePeriodSeconds: {{ add .Values.shutdownDelaySeconds 15 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- range $key := list "priorityClassName" "imagePullSecrets" "tolerations" "nodeSelector" "affinity" }}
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
      securityContext:
        runAsNonRoot: true
        {{- with .Values.runAsUser }}
        runAsUser: {{ int64 . }}
        {{- end }}
        {{- with .Values.runAsGroup }}
        runAsGroup: {{ int64 . }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: guard
          {{- with .Values.image }}
          image: {{ print .repository ":" (.tag | default $.Chart.AppVersion) (.digest | empty | ternary "" (print "@" .digest)) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - serve
            - --listen=:{{ .Values.port }}
            - --ops-listen=:{{ .Values.opsPort }}
            - --mode={{ .Values.mode }}
            - --config=/etc/guard/config/profiles.yaml
            - --shutdown-delay={{ .Values.shutdownDelaySeconds }}s
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- /* The kubelet would expand $(NAME) in an argument. */}}
            {{- range .Values.exempt.users }}
            - {{ print "--exempt-user=" . | replace "$" "$$" | quote }}
            {{- end }}
            {{- range .Values.exempt.groups }}
            - {{ print "--exempt-group=" . | replace "$" "$$" | quote }}
            {{- end }}
            {{- if $mountsCertificate }}
            - --tls-cert=/etc/guard/tls/tls.crt
            - --tls-key=/etc/guard/tls/tls.key
            {{- else }}
            - --tls-secret={{ include "guard.secret" . }}
            - --registration={{ include "guard.name" . }}
            {{- end }}
            {{- if .Values.tls.clientCAConfigMap }}
            - --client-ca=/etc/guard/client-ca/ca.crt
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
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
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
