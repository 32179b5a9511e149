# The chart's values for a Kamaji management cluster. Every TenantControlPlane becomes a tenant.
fleet:
  enabled: true
  selector: kamaji.clastix.io/component=admin-kubeconfig
  kubeconfigKey: admin.svc
owner:
  name: acme-cloud
  # Tenants are usually given Kamaji's admin kubeconfig, so kubernetes-admin must be in neither list.
  writers: [group:acme:operators]
  runsAs: [user:acme-nrc]
