# One guard beside one tenant's API server, in the management cluster. It needs only a Secret there,
# named node-readiness-guard, with a `kubeconfig` for the tenant.
apiVersion: v1
kind: ConfigMap
metadata:
  name: node-readiness-guard
data:
  config.yaml: |
    owner:
      name: acme-cloud
      writers: [group:acme:operators]
      contact: help@acme.example
      runsAs: [user:acme-nrc]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-readiness-guard
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-readiness-guard
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch]
    resourceNames: [node-readiness-guard-tls]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-readiness-guard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-readiness-guard}
subjects: [{kind: ServiceAccount, name: node-readiness-guard}]
---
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
      serviceAccountName: node-readiness-guard
      securityContext:
        # The image has a user of its own, and OpenShift refuses a Pod that names one.
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: guard
          image: localhost/node-readiness-guard:0.5.0
          args:
            - serve
            - --kubeconfig=/etc/guard/kubeconfig
            - --config=/etc/guard/config.yaml
            - --register-url=https://node-readiness-guard.$(NAMESPACE).svc
            # In the tenant's cluster, for the guard's Leases.
            - --namespace=kube-system
            # The private keys stay here, where the tenant's admins cannot read them.
            - --tls-secret-local
            - --log-format=json
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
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
            - {name: settings, mountPath: /etc/guard, readOnly: true}
      volumes:
        - name: settings
          projected:
            sources: [{secret: {name: node-readiness-guard}}, {configMap: {name: node-readiness-guard}}]
---
apiVersion: v1
kind: Service
metadata:
  name: node-readiness-guard
  labels:
    hypershift.openshift.io/allow-guest-webhooks: "true"
spec:
  selector:
    app.kubernetes.io/name: node-readiness-guard
  ports:
    - {port: 443, targetPort: 10250}
