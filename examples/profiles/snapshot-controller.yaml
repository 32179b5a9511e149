# The snapshot controller of kubernetes-csi/external-snapshotter. A CSI driver's sidecar is not it.
profiles:
  - name: snapshot-controller
    crd: volumesnapshots.snapshot.storage.k8s.io
    apiGroups: [snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io]
    images: [snapshot-controller]
    lease: snapshot-controller-leader
