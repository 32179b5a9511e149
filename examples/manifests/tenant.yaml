# A tenant's copy, labelled as the release manifests label it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: node-readiness-controller
  namespace: default
  labels:
    app.kubernetes.io/managed-by: kustomize
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nrrcontroller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nrrcontroller}
    spec:
      containers:
        - name: manager
          image: registry.k8s.io/node-readiness-controller/node-readiness-controller:v0.5.0
