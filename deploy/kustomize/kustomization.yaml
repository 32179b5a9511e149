apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - guard.yaml
# No image is published. Build deploy/Dockerfile, push it, and name it here or in an overlay.
images:
  - name: localhost/node-readiness-guard
    newName: localhost/node-readiness-guard
