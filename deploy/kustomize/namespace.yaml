apiVersion: v1
kind: Namespace
metadata:
  name: node-readiness-guard
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: node-readiness-guard
    app.kubernetes.io/version: "0.5.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
    pod-security.kubernetes.io/enforce: restricted
