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
      - nrr-controller-manager
      - nrr-leader-election-role
      - nrr-leader-election-rolebinding
      - nrr-manager-role
      - nrr-manager-rolebinding
      - nrr-metrics-auth-role
      - nrr-metrics-auth-rolebinding
      - nrr-metrics-certs
      - nrr-metrics-reader
      - nrr-metrics-service
      - nrr-nodereadinessrule-admin-role
      - nrr-nodereadinessrule-editor-role
      - nrr-nodereadinessrule-viewer-role
      - nrr-selfsigned-issuer
      - nrr-serving-cert
      - nrr-validating-webhook-configuration
      - nrr-webhook-service
