# The least that a guard outside a cluster needs in it, here for the user node-readiness-guard.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: node-readiness-guard
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch, patch]
    resourceNames: [nodereadinessrules.readiness.node.x-k8s.io]
  # To know the owner's rules and their taints.
  - apiGroups: [readiness.node.x-k8s.io]
    resources: [nodereadinessrules]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, daemonsets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  # To find the controller's roles. With owner.protect set to false, leave this out.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, clusterrolebindings]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
    resourceNames: [ba65f13e.readiness.node.x-k8s.io]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [get, list, watch, create, patch, delete]
    resourceNames: [node-readiness-guard]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: node-readiness-guard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-readiness-guard}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: node-readiness-guard}]
---
# A CRD has no namespace, so its Events go to default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: node-readiness-guard
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: node-readiness-guard
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-readiness-guard}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: node-readiness-guard}]
