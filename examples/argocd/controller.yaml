apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: nrc
  namespace: argocd
  annotations:
    # A server-side diff does not use the project's account, so the guard would refuse it.
    argocd.argoproj.io/compare-options: ServerSideDiff=false
  finalizers: [resources-finalizer.argocd.argoproj.io]
spec:
  project: platform
  destination: {server: https://kubernetes.default.svc, namespace: nrr-system}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
  source:
    repoURL: https://github.com/kubernetes-sigs/node-readiness-controller
    targetRevision: v0.5.0
    path: charts/node-readiness-controller
    helm:
      valuesObject:
        # The chart at that tag would otherwise deploy v0.4.1.
        image: {tag: v0.5.0}
