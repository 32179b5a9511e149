# The controller of the tenant blue, beside its control plane. The Secret holds a kubeconfig for the
# user acme-nrc. In the tenant, apply upstream's CRD and roles, and bind the roles to that user.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: blue-node-readiness-controller
spec:
  selector:
    matchLabels: &labels {app.kubernetes.io/name: node-readiness-controller, app.kubernetes.io/instance: blue}
  template:
    metadata: {labels: *labels}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: manager
          image: registry.k8s.io/node-readiness-controller/node-readiness-controller:v0.5.0
          args: [--kubeconfig=/etc/tenant/kubeconfig, --leader-elect, --leader-election-namespace=nrr-system]
          volumeMounts: [{name: tenant, mountPath: /etc/tenant, readOnly: true}]
      volumes:
        - {name: tenant, secret: {secretName: blue-nrc-kubeconfig}}
