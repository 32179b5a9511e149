# What a copy of the controller writes when it starts to lead.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: ba65f13e.readiness.node.x-k8s.io
  namespace: kube-system
spec:
  holderIdentity: control-plane-1
  leaseDurationSeconds: 15
