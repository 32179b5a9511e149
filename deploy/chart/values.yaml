image:
  # No image is published. Build deploy/Dockerfile, push it, and name it here.
  repository: localhost/node-readiness-guard
  # Defaults to the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# deny refuses, warn admits with a warning, audit admits silently.
mode: deny

# They pass every rule, even while the guard is down.
exempt:
  users: []
  groups: []

# What is guarded. A list given here replaces this one.
profiles:
  - name: node-readiness-controller
    crd: nodereadinessrules.readiness.node.x-k8s.io
    placeholderOwners:
      - node-readiness-controller
    images:
      - node-readiness-controller
    ignoreImages:
      - node-readiness-reporter
    podLabels:
      - app.kubernetes.io/name: nrrcontroller
      - app.kubernetes.io/name: node-readiness-controller
        control-plane: controller-manager
      - component: node-readiness-controller
    lease: ba65f13e.readiness.node.x-k8s.io

tls:
  # self: the guard manages its own. cert-manager: a self-signed CA is set up there. secret: yours.
  source: self
  # For `secret`: a Secret with tls.crt and tls.key, and the PEM of its CA.
  secretName: ""
  caBundle: ""
  # A ConfigMap with ca.crt. Only clients with a certificate from that CA may then call.
  clientCAConfigMap: ""

# A private GKE cluster's control plane reaches nodes on 443 and 10250 only.
port: 10250
opsPort: 8080
# For a control plane that cannot reach Pod addresses. Needs another port: 10250 is the kubelet's.
hostNetwork: false

replicas: 2
shutdownDelaySeconds: 5
log:
  format: json
  level: info

resources:
  requests:
    cpu: 10m
    memory: 32Mi
  limits:
    memory: 192Mi

priorityClassName: system-cluster-critical
# GKE admits that class outside kube-system only if a ResourceQuota names it.
priorityQuota: false
# Every taint, so that those of the guarded controller cannot keep the guard off a node.
tolerations:
  - operator: Exists
nodeSelector: {}
affinity: {}
podAnnotations: {}
# Set these to null where the platform assigns them.
runAsUser: 65532
runAsGroup: 65532

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may call each port. Empty allows all.
  webhookFrom: []
  opsFrom: []

# Both need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
