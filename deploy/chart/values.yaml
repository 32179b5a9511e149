# Who owns the controller. With none, the guard goes by the label on the CRD.
owner: {}
  # name: acme-cloud
  # # Who acts for it, as user:NAME or group:NAME: its people and its GitOps tool. At least one.
  # writers: [group:acme:operators]
  # # Its controller's own identity. No one else may then lead, or do the controller's work.
  # runsAs: [user:system:serviceaccount:nrr-system:nrr-controller-manager]
  # # The rest is optional. This is shown to whoever is refused.
  # contact: help@acme.example
  # # The controller, or its Lease, may be only here.
  # namespace: nrr-system
  # # Only this Helm release is the owner's.
  # instance: nrc
  # # false leaves the controller's Namespace, roles, Helm release and so on open to everyone.
  # protect: true
  # # auto lets a lone copy through until the controller has been seen to run as runsAs. strict never does.
  # fence: auto

# In a fleet, another owner or mode for some tenants. The first entry that matches applies.
tenants: []
  # - names: [team-a/blue]
  #   owner: {name: team-a, writers: [group:team-a], runsAs: []}
  # - selector: ring=canary
  #   mode: warn

image:
  # Where you pushed the image. See docs/deployment.md.
  repository: localhost/node-readiness-guard
  # Defaults to the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# deny refuses, warn admits with a warning, audit admits silently.
mode: deny
# While the guard is down, Fail refuses a stranger's installs, attempts to lead and damage. Ignore lets them pass.
failurePolicy: Fail

# They pass every rule, even while the guard is down.
exempt:
  users: []
  groups: []

# Operators to guard in place of node-readiness-controller. See docs/configuration.md.
profiles: []

# Guard every cluster that has a kubeconfig Secret in this one, and not this one. See docs/fleet.md.
fleet:
  enabled: false
  # Where the tenants' API servers reach the guard. Defaults to its Service.
  url: ""
  selector: node-readiness-guard/tenant
  kubeconfigKey: kubeconfig
  nameSuffix: ""
  # The only namespaces whose Secrets the guard may read. Empty allows all.
  namespaces: []
  # In place of `resources`. Enough for 2,000 tenants.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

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
tolerations:
  # What a starting node has. A dead or drained node's taints are left out, or the scheduler would prefer it.
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
  # The first that matches decides on eviction. So a replica leaves a dead node, but no rule evicts it.
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
  - {operator: Exists, effect: NoExecute}
# The keys of your NodeReadinessRules' NoSchedule taints, so that a new Pod is placed while every node is gated.
toleratedTaints:
  - readiness.k8s.io/NetworkReady
  - readiness.k8s.io/network-not-ready
  - readiness.k8s.io/security-agent-ready
# kubernetes.io/os=linux is added.
nodeSelector: {}
affinity: {}
podLabels: {}
podAnnotations: {}
# Further flags for the guard, such as --max-connections=512.
extraArgs: []
# Set these to null where the platform assigns them.
runAsUser: 65532
runAsGroup: 65532

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may call each port. Empty allows all.
  webhookFrom: []
  opsFrom: []

# Both need the Prometheus Operator's CRDs. Give them the labels by which your Prometheus selects them.
alerts:
  enabled: false
  labels: {}
# It follows `alerts`, unless you set `enabled` or `labels` here.
serviceMonitor:
  labels: {}
# A ConfigMap for Grafana's sidecar. Empty labels stand for grafana_dashboard: "1".
dashboard:
  enabled: false
  labels: {}
