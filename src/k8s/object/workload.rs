//! Deployments, DaemonSets, StatefulSets and Pods, all reduced to the containers that they run.

use serde::Deserialize;

use super::{Kind, Labels, MIRROR_POD, Meta, Object, ObjectRef, meta::labels, null_as_default};

/// Labels that mark a Pod as some workload's, and that survive a restore which drops ownerReferences.
pub const REVISION_LABELS: [&str; 2] = ["pod-template-hash", "controller-revision-hash"];

#[derive(Debug, Clone)]
pub struct Workload {
    pub kind: Kind,
    pub meta: Meta,
    pub pod_labels: Labels,
    pub images: Vec<String>,
    pub init_images: Vec<String>,
    pub service_account: String,
    /// Set only by a watch, and zero otherwise.
    pub ready_replicas: u32,
}

impl Workload {
    pub fn new(kind: Kind, object: Object<WorkloadSpec>) -> Self {
        let spec = object.spec.unwrap_or_default();
        let (pod_labels, pod) = match spec.template {
            Some(template) => (template.metadata.labels, template.spec),
            None if kind == Kind::Pod => (object.metadata.labels.clone(), spec),
            None => (Labels::new(), spec),
        };
        let images = |containers: Vec<Container>| containers.into_iter().map(|each| each.image).collect();
        Self {
            kind,
            meta: object.metadata,
            pod_labels,
            images: images(pod.containers),
            init_images: images(pod.init_containers),
            service_account: pod
                .service_account_name
                .filter(|name| !name.is_empty())
                .unwrap_or_else(|| "default".to_owned()),
            ready_replicas: 0,
        }
    }

    pub fn to_ref(&self) -> ObjectRef {
        self.meta.to_ref(self.kind)
    }

    pub fn is_mirror_pod(&self) -> bool {
        self.kind == Kind::Pod && self.meta.annotations.contains_key(MIRROR_POD)
    }

    /// True for a Pod that belongs to a workload, or mirrors a static Pod. Any other Pod is a bare Pod.
    pub fn is_managed_pod(&self) -> bool {
        self.kind == Kind::Pod
            && (!self.meta.owner_references.is_empty()
                || self.is_mirror_pod()
                || REVISION_LABELS.iter().any(|label| self.meta.labels.contains_key(*label)))
    }
}

#[derive(Deserialize)]
pub struct WorkloadWithStatus {
    #[serde(default, deserialize_with = "null_as_default")]
    pub metadata: Meta,
    spec: Option<WorkloadSpec>,
    status: Option<WorkloadStatus>,
}

#[derive(Deserialize)]
struct WorkloadStatus {
    #[serde(rename = "readyReplicas", alias = "numberReady")]
    ready: Option<u32>,
}

impl WorkloadWithStatus {
    pub fn into_workload(self, kind: Kind) -> Workload {
        let ready_replicas = self.status.and_then(|status| status.ready).unwrap_or_default();
        Workload {
            ready_replicas,
            ..Workload::new(kind, Object { metadata: self.metadata, spec: self.spec })
        }
    }
}

/// A Pod's spec, or the spec of a workload that holds one in its template.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadSpec {
    template: Option<Box<Template>>,
    service_account_name: Option<String>,
    #[serde(deserialize_with = "null_as_default")]
    containers: Vec<Container>,
    #[serde(deserialize_with = "null_as_default")]
    init_containers: Vec<Container>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Template {
    #[serde(deserialize_with = "null_as_default")]
    metadata: TemplateMeta,
    #[serde(deserialize_with = "null_as_default")]
    spec: WorkloadSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct TemplateMeta {
    #[serde(deserialize_with = "labels")]
    labels: Labels,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    #[serde(deserialize_with = "null_as_default")]
    image: String,
}
