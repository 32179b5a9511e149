# tenant-rights.yaml is left out, as it belongs in the tenant's cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [guard.yaml]
