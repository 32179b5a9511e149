# Flux applies the owner's objects as this account, which tenants' objects cannot name from their namespaces.
# Flux also uninstalls as this account, so delete it only after both HelmReleases have gone.
apiVersion: v1
kind: ServiceAccount
metadata: {name: platform, namespace: flux-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: flux-platform}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: platform, namespace: flux-system}]
