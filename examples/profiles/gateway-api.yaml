# Gateway API has no controller of its own, so this only protects the CRDs. Charts that bundle them still install.
profiles:
  - name: gateway-api
    crd: gatewayclasses.gateway.networking.k8s.io
    apiGroups: [gateway.networking.k8s.io, gateway.networking.x-k8s.io]
