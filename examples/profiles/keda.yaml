# KEDA. A cluster has one APIService for external.metrics.k8s.io, so this protects it whoever serves it.
profiles:
  - name: keda
    crd: scaledobjects.keda.sh
    apiGroups: [keda.sh, eventing.keda.sh, external.metrics.k8s.io]
    images: [keda, keda-metrics-apiserver, keda-admission-webhooks]
    lease: operator.keda.sh
    webhooks:
      - vscaledobject.kb.io
      - vscaledjob.kb.io
      - vstriggerauthentication.kb.io
      - vsclustertriggerauthentication.kb.io
      - vcloudeventsource.kb.io
      - vclustercloudeventsource.kb.io
