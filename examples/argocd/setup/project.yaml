# Argo CD syncs this project as an account of its own. That needs, in the ConfigMap argocd-cm:
#   application.sync.impersonation.enabled: "true"
# Every other project must then name its account too.
# Argo CD also prunes as this account, so delete this file's objects only after both Applications have gone.
apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {name: platform, namespace: argocd}
spec:
  sourceRepos: ["*"]
  clusterResourceWhitelist: [{group: "*", kind: "*"}]
  destinations: [{server: https://kubernetes.default.svc, namespace: "*"}]
  destinationServiceAccounts:
    - {server: https://kubernetes.default.svc, namespace: "*", defaultServiceAccount: "argocd:platform"}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: platform, namespace: argocd}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: argocd-platform}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: platform, namespace: argocd}]
