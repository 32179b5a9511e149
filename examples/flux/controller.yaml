apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: node-readiness-controller, namespace: flux-system}
spec:
  interval: 1h
  url: https://github.com/kubernetes-sigs/node-readiness-controller
  ref: {tag: v0.5.0}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: nrc, namespace: flux-system}
spec:
  interval: 1m
  serviceAccountName: platform
  chart:
    spec:
      chart: charts/node-readiness-controller
      sourceRef: {kind: GitRepository, name: node-readiness-controller}
  releaseName: nrc
  targetNamespace: nrr-system
  install: {createNamespace: true, crds: CreateReplace}
  upgrade: {crds: CreateReplace}
  driftDetection: {mode: enabled}
  values:
    # The chart at that tag would otherwise deploy v0.4.1.
    image: {tag: v0.5.0}
