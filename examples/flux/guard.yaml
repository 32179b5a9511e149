apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata: {name: node-readiness-guard, namespace: flux-system}
spec:
  interval: 1m
  # Where you pushed the chart.
  url: oci://registry.example.com/node-readiness-guard/chart/node-readiness-guard
  ref: {tag: 0.5.0}
  layerSelector: {mediaType: application/vnd.cncf.helm.chart.content.v1.tar+gzip, operation: copy}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: node-readiness-guard, namespace: flux-system}
spec:
  interval: 1m
  serviceAccountName: platform
  chartRef: {kind: OCIRepository, name: node-readiness-guard}
  releaseName: node-readiness-guard
  targetNamespace: node-readiness-guard
  install: {createNamespace: true}
  driftDetection: {mode: enabled}
  values:
    owner:
      name: acme-cloud
      writers: [user:system:serviceaccount:flux-system:platform]
      runsAs: [user:system:serviceaccount:nrr-system:nrc-node-readiness-controller]
