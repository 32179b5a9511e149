{{- if eq .Values.tls.source "cert-manager" }}
{{- $name := include "guard.name" . -}}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-ca
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
# A long-lived CA, so that renewing the serving certificate leaves the caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: node-readiness-guard CA
  duration: 87600h
  secretName: {{ $name }}-ca
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "guard.metadata" . | nindent 2 }}
spec:
  {{- $host := (include "guard.url" . | urlParse).hostname }}
  {{- $isAddress := regexMatch "^[0-9.]+$|:" $host }}
  dnsNames: {{ list (printf "%s.%s.svc" $name .Release.Namespace) ($isAddress | ternary "" $host) | compact | uniq | toJson }}
  {{- if $isAddress }}
  ipAddresses: [{{ quote $host }}]
  {{- end }}
  secretName: {{ include "guard.secret" . }}
  privateKey: {algorithm: ECDSA}
  issuerRef: {name: {{ $name }}}
{{- end }}
