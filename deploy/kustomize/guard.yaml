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
    app.kubernetes.io/version: "0.1.0"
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
    app.kubernetes.io/version: "0.1.0"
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
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
data:
  profiles.yaml: |
    profiles:
    - crd: nodereadinessrules.readiness.node.x-k8s.io
      ignoreImages:
      - node-readiness-reporter
      images:
      - node-readiness-controller
      lease: ba65f13e.readiness.node.x-k8s.io
      name: node-readiness-controller
      placeholderOwners:
      - node-readiness-controller
      podLabels:
      - app.kubernetes.io/name: nrrcontroller
      - app.kubernetes.io/name: node-readiness-controller
        control-plane: controller-manager
      - component: node-readiness-controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-readiness-guard
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
    resourceNames:
      - nodereadinessrules.readiness.node.x-k8s.io
  - apiGroups: [apps]
    resources: [deployments, daemonsets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
    resourceNames: ["ba65f13e.readiness.node.x-k8s.io"]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    verbs: [get, list, watch, patch]
    resourceNames: [node-readiness-guard]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-readiness-guard
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: node-readiness-guard
subjects:
  - kind: ServiceAccount
    name: node-readiness-guard
    namespace: "node-readiness-guard"
---
# The guard creates these by server-side apply, which resourceNames can limit.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-readiness-guard
  namespace: "node-readiness-guard"
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
    resourceNames:
      - node-readiness-guard-node-readiness-controller
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch]
    resourceNames: [node-readiness-guard-tls]
---
# A CRD has no namespace, so its Events go to default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-readiness-guard-events
  namespace: default
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-readiness-guard
  namespace: "node-readiness-guard"
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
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
  name: node-readiness-guard-events
  namespace: "default"
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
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
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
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
    app.kubernetes.io/version: "0.1.0"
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
        app.kubernetes.io/name: node-readiness-guard
        app.kubernetes.io/instance: "node-readiness-guard"
        app.kubernetes.io/version: "0.1.0"
        app.kubernetes.io/component: webhook
        app.kubernetes.io/part-of: node-readiness-guard
        app.kubernetes.io/managed-by: kustomize
      annotations:
        checksum/profiles: a3816aae0198764dbe3dfc24234ffd77bdd3f8885bc4dd24afa8954af9cbb528
    spec:
      serviceAccountName: node-readiness-guard
      enableServiceLinks: false
      # The delay, then up to 10 s for reviews that are under way.
      terminationGracePeriodSeconds: 20
      priorityClassName: system-cluster-critical
      tolerations:
      - operator: Exists
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: node-readiness-guard
              app.kubernetes.io/instance: "node-readiness-guard"
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: guard
          image: "localhost/node-readiness-guard:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --listen=:10250
            - --ops-listen=:8080
            - --mode=deny
            - --config=/etc/guard/config/profiles.yaml
            - --shutdown-delay=5s
            - --log-format=json
            - --log-level=info
            - --tls-secret=node-readiness-guard-tls
            - --registration=node-readiness-guard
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
          volumeMounts:
            - {name: config, mountPath: /etc/guard/config, readOnly: true}
      volumes:
        - name: config
          configMap: {name: node-readiness-guard}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: node-readiness-guard
  labels:
    app.kubernetes.io/name: node-readiness-guard
    app.kubernetes.io/instance: "node-readiness-guard"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: webhook
    app.kubernetes.io/part-of: node-readiness-guard
    app.kubernetes.io/managed-by: kustomize
  annotations:
    # AKS would otherwise exclude kube-system, where duplicates often go.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: ownership.node-readiness-guard.internal
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        namespace: "node-readiness-guard"
        name: node-readiness-guard
        path: /validate
        port: 443
    failurePolicy: Fail
    timeoutSeconds: 10
    sideEffects: NoneOnDryRun
    rules:
      - apiGroups: ["apiextensions.k8s.io"]
        apiVersions: [v1]
        operations: ["CREATE","UPDATE","DELETE"]
        resources: ["customresourcedefinitions"]
    matchConditions:
      - name: guarded
        expression: |-
          ((object != null ? object : oldObject).metadata.name == "nodereadinessrules.readiness.node.x-k8s.io" && (request.operation != "UPDATE" || (object.metadata.?labels[?"app.kubernetes.io/managed-by"].orValue("") != oldObject.metadata.?labels[?"app.kubernetes.io/managed-by"].orValue("") || object.metadata.?annotations[?"node-readiness-guard/namespace"].orValue("") != oldObject.metadata.?annotations[?"node-readiness-guard/namespace"].orValue("") || object.metadata.?annotations[?"node-readiness-guard/instance"].orValue("") != oldObject.metadata.?annotations[?"node-readiness-guard/instance"].orValue("") || object.metadata.?annotations[?"node-readiness-guard/writers"].orValue("") != oldObject.metadata.?annotations[?"node-readiness-guard/writers"].orValue("") || object.metadata.?annotations[?"node-readiness-guard/contact"].orValue("") != oldObject.metadata.?annotations[?"node-readiness-guard/contact"].orValue(""))))
  - name: installations.node-readiness-guard.internal
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        namespace: "node-readiness-guard"
        name: node-readiness-guard
        path: /validate
        port: 443
    failurePolicy: Fail
    timeoutSeconds: 10
    sideEffects: NoneOnDryRun
    rules:
      - apiGroups: ["apps"]
        apiVersions: [v1]
        operations: ["CREATE","UPDATE"]
        resources: ["deployments","daemonsets","statefulsets"]
    matchConditions:
      - name: guarded
        expression: |-
          ((oldObject != null && ((oldObject.spec.template.spec.containers + oldObject.spec.template.spec.?initContainers.orValue([])).exists(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-controller)(:[^/@]*)?(@.*)?$")) || ((oldObject.spec.template.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "nrrcontroller") || (oldObject.spec.template.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "node-readiness-controller" && oldObject.spec.template.?metadata.?labels[?"control-plane"].orValue("-") == "controller-manager") || (oldObject.spec.template.?metadata.?labels[?"component"].orValue("-") == "node-readiness-controller")) && !oldObject.spec.template.spec.containers.all(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-reporter)(:[^/@]*)?(@.*)?$"))) ? (object.metadata.?labels[?"app.kubernetes.io/managed-by"].orValue("") != oldObject.metadata.?labels[?"app.kubernetes.io/managed-by"].orValue("") || object.metadata.?labels[?"app.kubernetes.io/instance"].orValue("") != oldObject.metadata.?labels[?"app.kubernetes.io/instance"].orValue("") || object.metadata.?annotations[?"meta.helm.sh/release-name"].orValue("") != oldObject.metadata.?annotations[?"meta.helm.sh/release-name"].orValue("")) : ((object.spec.template.spec.containers + object.spec.template.spec.?initContainers.orValue([])).exists(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-controller)(:[^/@]*)?(@.*)?$")) || ((object.spec.template.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "nrrcontroller") || (object.spec.template.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "node-readiness-controller" && object.spec.template.?metadata.?labels[?"control-plane"].orValue("-") == "controller-manager") || (object.spec.template.?metadata.?labels[?"component"].orValue("-") == "node-readiness-controller")) && !object.spec.template.spec.containers.all(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-reporter)(:[^/@]*)?(@.*)?$")))))
  - name: crd-updates.node-readiness-guard.internal
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        namespace: "node-readiness-guard"
        name: node-readiness-guard
        path: /validate
        port: 443
    failurePolicy: Ignore
    timeoutSeconds: 5
    sideEffects: NoneOnDryRun
    rules:
      - apiGroups: ["apiextensions.k8s.io"]
        apiVersions: [v1]
        operations: ["UPDATE"]
        resources: ["customresourcedefinitions"]
    matchConditions:
      - name: guarded
        expression: |-
          (object.metadata.name == "nodereadinessrules.readiness.node.x-k8s.io" && !(object.metadata.?labels[?"app.kubernetes.io/managed-by"].orValue("") != oldObject.metadata.?labels[?"app.kubernetes.io/managed-by"].orValue("") || object.metadata.?annotations[?"node-readiness-guard/namespace"].orValue("") != oldObject.metadata.?annotations[?"node-readiness-guard/namespace"].orValue("") || object.metadata.?annotations[?"node-readiness-guard/instance"].orValue("") != oldObject.metadata.?annotations[?"node-readiness-guard/instance"].orValue("") || object.metadata.?annotations[?"node-readiness-guard/writers"].orValue("") != oldObject.metadata.?annotations[?"node-readiness-guard/writers"].orValue("") || object.metadata.?annotations[?"node-readiness-guard/contact"].orValue("") != oldObject.metadata.?annotations[?"node-readiness-guard/contact"].orValue("")))
  - name: controller-updates.node-readiness-guard.internal
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        namespace: "node-readiness-guard"
        name: node-readiness-guard
        path: /validate
        port: 443
    failurePolicy: Ignore
    timeoutSeconds: 5
    sideEffects: NoneOnDryRun
    rules:
      - apiGroups: ["apps"]
        apiVersions: [v1]
        operations: ["UPDATE"]
        resources: ["deployments","daemonsets","statefulsets"]
    matchConditions:
      - name: guarded
        expression: |-
          (((oldObject.spec.template.spec.containers + oldObject.spec.template.spec.?initContainers.orValue([])).exists(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-controller)(:[^/@]*)?(@.*)?$")) || ((oldObject.spec.template.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "nrrcontroller") || (oldObject.spec.template.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "node-readiness-controller" && oldObject.spec.template.?metadata.?labels[?"control-plane"].orValue("-") == "controller-manager") || (oldObject.spec.template.?metadata.?labels[?"component"].orValue("-") == "node-readiness-controller")) && !oldObject.spec.template.spec.containers.all(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-reporter)(:[^/@]*)?(@.*)?$"))) && !(object.metadata.?labels[?"app.kubernetes.io/managed-by"].orValue("") != oldObject.metadata.?labels[?"app.kubernetes.io/managed-by"].orValue("") || object.metadata.?labels[?"app.kubernetes.io/instance"].orValue("") != oldObject.metadata.?labels[?"app.kubernetes.io/instance"].orValue("") || object.metadata.?annotations[?"meta.helm.sh/release-name"].orValue("") != oldObject.metadata.?annotations[?"meta.helm.sh/release-name"].orValue("")))
  - name: pods.node-readiness-guard.internal
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        namespace: "node-readiness-guard"
        name: node-readiness-guard
        path: /validate
        port: 443
    failurePolicy: Ignore
    timeoutSeconds: 5
    sideEffects: NoneOnDryRun
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: ["CREATE","UPDATE"]
        resources: ["pods"]
    matchConditions:
      - name: guarded
        expression: |-
          size(object.metadata.?ownerReferences.orValue([])) == 0 && !object.metadata.?labels[?"pod-template-hash"].hasValue() && !object.metadata.?labels[?"controller-revision-hash"].hasValue() && !object.metadata.?annotations[?"kubernetes.io/config.mirror"].hasValue() && (((object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-controller)(:[^/@]*)?(@.*)?$")) || ((object.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "nrrcontroller") || (object.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "node-readiness-controller" && object.?metadata.?labels[?"control-plane"].orValue("-") == "controller-manager") || (object.?metadata.?labels[?"component"].orValue("-") == "node-readiness-controller")) && !object.spec.containers.all(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-reporter)(:[^/@]*)?(@.*)?$"))) || oldObject != null && ((oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).exists(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-controller)(:[^/@]*)?(@.*)?$")) || ((oldObject.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "nrrcontroller") || (oldObject.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "node-readiness-controller" && oldObject.?metadata.?labels[?"control-plane"].orValue("-") == "controller-manager") || (oldObject.?metadata.?labels[?"component"].orValue("-") == "node-readiness-controller")) && !oldObject.spec.containers.all(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-reporter)(:[^/@]*)?(@.*)?$"))))
  - name: protected.node-readiness-guard.internal
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        namespace: "node-readiness-guard"
        name: node-readiness-guard
        path: /validate
        port: 443
    failurePolicy: Ignore
    timeoutSeconds: 5
    sideEffects: NoneOnDryRun
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: ["UPDATE","DELETE"]
        resources: ["namespaces","serviceaccounts","services","pods"]
      - apiGroups: ["rbac.authorization.k8s.io"]
        apiVersions: [v1]
        operations: ["UPDATE","DELETE"]
        resources: ["roles","clusterroles","rolebindings","clusterrolebindings"]
      - apiGroups: ["apps"]
        apiVersions: [v1]
        operations: ["UPDATE","DELETE"]
        resources: ["deployments","daemonsets","statefulsets"]
    objectSelector:
      matchExpressions:
        - key: node-readiness-guard/protect
          operator: In
          values:
            - "node-readiness-controller"
    matchConditions:
      - name: guarded
        expression: |-
          object == null || request.resource.group != "apps" || !(((oldObject.spec.template.spec.containers + oldObject.spec.template.spec.?initContainers.orValue([])).exists(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-controller)(:[^/@]*)?(@.*)?$")) || ((oldObject.spec.template.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "nrrcontroller") || (oldObject.spec.template.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "node-readiness-controller" && oldObject.spec.template.?metadata.?labels[?"control-plane"].orValue("-") == "controller-manager") || (oldObject.spec.template.?metadata.?labels[?"component"].orValue("-") == "node-readiness-controller")) && !oldObject.spec.template.spec.containers.all(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-reporter)(:[^/@]*)?(@.*)?$"))) || ((object.spec.template.spec.containers + object.spec.template.spec.?initContainers.orValue([])).exists(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-controller)(:[^/@]*)?(@.*)?$")) || ((object.spec.template.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "nrrcontroller") || (object.spec.template.?metadata.?labels[?"app.kubernetes.io/name"].orValue("-") == "node-readiness-controller" && object.spec.template.?metadata.?labels[?"control-plane"].orValue("-") == "controller-manager") || (object.spec.template.?metadata.?labels[?"component"].orValue("-") == "node-readiness-controller")) && !object.spec.template.spec.containers.all(c, size(c.image) <= 1024 && c.image.matches("(?s)^([^@]*/)?([^/:@]*-)?(node-readiness-reporter)(:[^/@]*)?(@.*)?$"))))
  - name: lease.node-readiness-guard.internal
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        namespace: "node-readiness-guard"
        name: node-readiness-guard
        path: /validate
        port: 443
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: NoneOnDryRun
    rules:
      - apiGroups: ["coordination.k8s.io"]
        apiVersions: [v1]
        operations: ["CREATE","UPDATE"]
        resources: ["leases"]
    matchConditions:
      - name: guarded
        expression: |-
          object.metadata.name in ["ba65f13e.readiness.node.x-k8s.io"]
