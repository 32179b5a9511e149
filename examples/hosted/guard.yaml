# For the management cluster, beside one tenant's API server. docs/deployment.md has the other steps.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: node-readiness-guard
  labels: &labels
    app.kubernetes.io/name: node-readiness-guard
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      # The guard talks to the tenant's API server only.
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: guard
          image: localhost/node-readiness-guard:0.1.0
          # The certificate comes from files: a self-managed key would lie in the tenant's cluster.
          args:
            - serve
            - --kubeconfig=/etc/guard/kubeconfig
            - --namespace=node-readiness-guard
            - --tls-cert=/etc/guard/tls.crt
            - --tls-key=/etc/guard/tls.key
            - --log-format=json
          readinessProbe:
            httpGet: {path: /readyz, port: 8080}
          livenessProbe:
            httpGet: {path: /livez, port: 8080}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 192Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: credentials, mountPath: /etc/guard, readOnly: true}
      volumes:
        - name: credentials
          secret: {secretName: node-readiness-guard}
---
apiVersion: v1
kind: Service
metadata:
  name: node-readiness-guard
spec:
  selector:
    app.kubernetes.io/name: node-readiness-guard
  ports:
    - {port: 443, targetPort: 10250}
