apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: node-readiness-guard
  namespace: argocd
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: platform
  destination: {server: https://kubernetes.default.svc, namespace: node-readiness-guard}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
  source:
    # Where you pushed the chart.
    repoURL: registry.example.com/node-readiness-guard/chart
    chart: node-readiness-guard
    targetRevision: 0.5.0
    helm:
      valuesObject:
        owner:
          name: acme-cloud
          writers: [user:system:serviceaccount:argocd:platform]
          runsAs: [user:system:serviceaccount:nrr-system:nrc-node-readiness-controller]
