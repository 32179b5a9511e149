# The provider's controller.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: node-readiness-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/managed-by: acme-cloud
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
