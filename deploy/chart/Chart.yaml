apiVersion: v2
name: node-readiness-guard
description: An admission webhook that keeps node-readiness-controller to one installation per cluster
version: 0.5.0
appVersion: 0.5.0
# For matchConditions. The -0 admits vendors' versions, such as 1.30.1-gke.1.
kubeVersion: ">=1.30.0-0"
