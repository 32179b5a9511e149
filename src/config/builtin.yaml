profiles:
  - name: node-readiness-controller
    crd: nodereadinessrules.readiness.node.x-k8s.io
    scope: Cluster
    placeholderOwners:
      - node-readiness-controller
    images:
      - node-readiness-controller
    ignoreImages:
      - node-readiness-reporter
    podLabels:
      # Release manifests and source builds.
      - app.kubernetes.io/name: nrrcontroller
      # The Helm chart.
      - app.kubernetes.io/name: node-readiness-controller
        control-plane: controller-manager
      # The static Pod.
      - component: node-readiness-controller
    lease: ba65f13e.readiness.node.x-k8s.io
    apiGroups:
      - readiness.node.x-k8s.io
    ownsStatus: true
    taints:
      - readiness.k8s.io/
    webhooks:
      - vnodereadinessrule.readiness.node.x-k8s.io
    # From install.yaml and install-full.yaml, v0.1.0 to v0.5.0.
    objects:
      - Certificate/nrr-metrics-certs
      - Certificate/nrr-serving-cert
      - ClusterRole/nrr-manager-role
      - ClusterRole/nrr-metrics-auth-role
      - ClusterRole/nrr-metrics-reader
      - ClusterRole/nrr-nodereadinessrule-admin-role
      - ClusterRole/nrr-nodereadinessrule-editor-role
      - ClusterRole/nrr-nodereadinessrule-viewer-role
      - ClusterRoleBinding/nrr-manager-rolebinding
      - ClusterRoleBinding/nrr-metrics-auth-rolebinding
      - Deployment/nrr-controller-manager
      - Issuer/nrr-selfsigned-issuer
      - Role/nrr-leader-election-role
      - RoleBinding/nrr-leader-election-rolebinding
      - Service/nrr-metrics-service
      - Service/nrr-webhook-service
      - ServiceAccount/nrr-controller-manager
      - ValidatingWebhookConfiguration/nrr-validating-webhook-configuration
