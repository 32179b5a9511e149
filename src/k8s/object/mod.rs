//! Lean views of Kubernetes objects. They hold the fields that the rules need and skip the rest.

mod binding;
mod crd;
mod kind;
mod lease;
mod meta;
mod node;
mod rule;
mod secret;
pub mod selector;
pub mod syntax;
mod user;
mod workload;

use serde::{Deserialize, Deserializer, de::IgnoredAny};

pub use binding::{Binding, Reference};
pub use crd::Crd;
pub use kind::{Kind, Scope};
pub use lease::Lease;
pub use meta::{
    ARGO_CD_TRACKING, FLUX_HELM_NAMESPACE, FLUX_KUSTOMIZATION, FLUX_TRACKING, HELM_CHART, HELM_RELEASE,
    HELM_RELEASE_NAMESPACE, INSTANCE_LABEL, Labels, MIRROR_POD, Meta, ObjectRef, Release, VELERO_RESTORE,
};
pub use node::{NodeSpec, Taint};
pub use rule::{Rule, RuleTaint};
pub use secret::Secret;
pub use user::{API_SERVER, KUBELETS, SERVICE_ACCOUNTS, User, service_account};
pub use workload::{REVISION_LABELS, Workload, WorkloadWithStatus};

/// Any object, with as much of its `spec` as the reader asks for.
#[derive(Debug, Clone, Deserialize)]
pub struct Object<Spec = IgnoredAny> {
    #[serde(default, deserialize_with = "null_as_default")]
    pub metadata: Meta,
    pub spec: Option<Spec>,
}

/// Go, and so Kubernetes, reads `null` as the empty value.
pub fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
