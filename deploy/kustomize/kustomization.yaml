apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - guard.yaml
# Name where you pushed the image, here or in an overlay.
images:
  - name: localhost/node-readiness-guard
    newName: localhost/node-readiness-guard
