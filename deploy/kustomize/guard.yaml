# Generated from deploy/chart by `make manifests`. Do not edit.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: node-readiness-guard
  namespace: "node-readiness-guard"
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
    app.kubernetes.io/version: "0.5.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: node-readiness-guard
      app.kubernetes.io/instance: "node-readiness-guard"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node-readiness-guard
  namespace: "node-readiness-guard"
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
    app.kubernetes.io/version: "0.5.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: node-readiness-guard
  namespace: "node-readiness-guard"
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
    app.kubernetes.io/version: "0.5.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
data:
  profiles.yaml: |
    {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/instance: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/version: 0.5.0
  name: node-readiness-guard
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
    resourceNames: ["nodereadinessrules.readiness.node.x-k8s.io"]
  - apiGroups: ["readiness.node.x-k8s.io"]
    resources: ["nodereadinessrules"]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, daemonsets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, clusterrolebindings]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
    resourceNames: ["ba65f13e.readiness.node.x-k8s.io"]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    verbs: [get, list, watch, patch]
    resourceNames: [node-readiness-guard]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [get, list, watch, create, patch, delete]
    resourceNames: [node-readiness-guard]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/instance: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/version: 0.5.0
  name: node-readiness-guard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: node-readiness-guard
subjects:
  - kind: ServiceAccount
    name: node-readiness-guard
    namespace: "node-readiness-guard"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/instance: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/version: 0.5.0
  name: node-readiness-guard
  namespace: node-readiness-guard
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
    resourceNames:
      - node-readiness-guard.election
      - node-readiness-guard-node-readiness-controller
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch]
    resourceNames: ["node-readiness-guard-tls"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/instance: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/version: 0.5.0
  name: node-readiness-guard-events
  namespace: default
rules:
  - {apiGroups: [''], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/instance: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/version: 0.5.0
  name: node-readiness-guard
  namespace: node-readiness-guard
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: node-readiness-guard
subjects:
  - kind: ServiceAccount
    name: node-readiness-guard
    namespace: "node-readiness-guard"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/component: webhook
    app.kubernetes.io/instance: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/version: 0.5.0
  name: node-readiness-guard-events
  namespace: default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: node-readiness-guard-events
subjects:
  - kind: ServiceAccount
    name: node-readiness-guard
    namespace: "node-readiness-guard"
---
apiVersion: v1
kind: Service
metadata:
  name: node-readiness-guard
  namespace: "node-readiness-guard"
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
    app.kubernetes.io/version: "0.5.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
    # Or HyperShift deletes a registration that points here.
    hypershift.openshift.io/allow-guest-webhooks: "true"
spec:
  selector:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: ops, port: 8080, targetPort: ops}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: node-readiness-guard
  namespace: "node-readiness-guard"
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
    app.kubernetes.io/version: "0.5.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: node-readiness-guard
      app.kubernetes.io/instance: "node-readiness-guard"
  template:
    metadata:
      labels:
        app.kubernetes.io/component: webhook
        app.kubernetes.io/instance: node-readiness-guard
        app.kubernetes.io/managed-by: kustomize
        app.kubernetes.io/name: node-readiness-guard
        app.kubernetes.io/part-of: node-readiness-guard
        app.kubernetes.io/version: 0.5.0
      annotations:
        checksum/profiles: 44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a
    spec:
      serviceAccountName: node-readiness-guard
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {"key":"CriticalAddonsOnly","operator":"Exists"}
        - {"effect":"NoSchedule","key":"node-role.kubernetes.io/control-plane","operator":"Exists"}
        - {"effect":"NoSchedule","key":"node-role.kubernetes.io/master","operator":"Exists"}
        - {"effect":"NoSchedule","key":"node.cloudprovider.kubernetes.io/uninitialized","operator":"Exists"}
        - {"effect":"NoSchedule","key":"node.kubernetes.io/not-ready","operator":"Exists"}
        - {"effect":"NoSchedule","key":"node.kubernetes.io/network-unavailable","operator":"Exists"}
        - {"effect":"NoExecute","key":"node.kubernetes.io/not-ready","operator":"Exists","tolerationSeconds":300}
        - {"effect":"NoExecute","key":"node.kubernetes.io/unreachable","operator":"Exists","tolerationSeconds":300}
        - {"effect":"NoExecute","operator":"Exists"}
        - {"key":"readiness.k8s.io/NetworkReady","operator":"Exists"}
        - {"key":"readiness.k8s.io/network-not-ready","operator":"Exists"}
        - {"key":"readiness.k8s.io/security-agent-ready","operator":"Exists"}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      # The delay, then up to 10 s for reviews that are under way.
      terminationGracePeriodSeconds: 20
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: node-readiness-guard
              app.kubernetes.io/instance: "node-readiness-guard"
      containers:
        - name: guard
          image: "localhost/node-readiness-guard:0.5.0"
          imagePullPolicy: IfNotPresent
          resources:
            limits:
              memory: 192Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args:
            - serve
            - --register-service=node-readiness-guard/node-readiness-guard
            - --listen=:10250
            - --ops-listen=:8080
            - --mode=deny
            - --config=/etc/guard/config/profiles.yaml
            - --shutdown-delay=5s
            - --log-format=json
            - --log-level=info
            - --registration=node-readiness-guard
            - --tls-secret=node-readiness-guard-tls
          ports:
            - {name: webhook, containerPort: 10250}
            - {name: ops, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: ops}
            periodSeconds: 3
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: ops}
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/guard/config, readOnly: true}
      volumes:
        - name: config
          configMap: {name: node-readiness-guard}
---
# The guard fills in the webhooks. Deleting this object switches the guard off, and it stays deleted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: node-readiness-guard
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
    app.kubernetes.io/version: "0.5.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
    # Without these HyperShift would delete it, and Gardener would rewrite it.
    hypershift.openshift.io/allow-guest-webhooks: "true"
    remediation.webhook.shoot.gardener.cloud/exclude: "true"
  annotations:
    # AKS would otherwise exclude kube-system, where duplicates often go.
    admissions.enforcer/disabled: "true"
