# The Vertical Pod Autoscaler of kubernetes/autoscaler.
profiles:
  - name: vertical-pod-autoscaler
    crd: verticalpodautoscalers.autoscaling.k8s.io
    apiGroups: [autoscaling.k8s.io]
    images: [vpa-recommender, vpa-updater, vpa-admission-controller]
    # The updater's own default is vpa-updater, and its chart passes vpa-updater-lease.
    lease: [vpa-recommender-lease, vpa-updater, vpa-updater-lease]
    webhooks: [vpa.k8s.io]
