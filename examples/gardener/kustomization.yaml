# The hosted guard in a Gardener shoot's control plane. It follows Gardener's source, and has not been run there.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../hosted]
patches:
  # The namespace denies all traffic that these labels and that annotation do not ask for.
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: node-readiness-guard}
      spec:
        template:
          metadata:
            labels:
              networking.gardener.cloud/to-dns: allowed
              networking.resources.gardener.cloud/to-kube-apiserver-tcp-443: allowed
          spec:
            containers:
              - name: guard
                env:
                  # A cluster with a fail-closed webhook on CRDs is not hibernated.
                  - {name: NRG_FAILURE_POLICY, value: Ignore}
                  # This account deletes the CRDs when the cluster is deleted.
                  - {name: NRG_EXEMPT_USER, value: "system:serviceaccount:kube-system:gardener-internal"}
  - patch: |
      apiVersion: v1
      kind: Service
      metadata:
        name: node-readiness-guard
        annotations:
          networking.resources.gardener.cloud/from-all-webhook-targets-allowed-ports: '[{"port":10250,"protocol":"TCP"}]'
