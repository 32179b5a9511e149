//! What an engine's replicas share: one Lease for each profile, with JSON in its annotations.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Host, fresh::FreshReads};
use crate::{
    client::{Api, ApiError},
    object::{Kind, Meta, ObjectRef},
    policy::Profile,
};

pub struct SharedState {
    namespace: String,
    prefix: String,
    leases: FreshReads,
}

impl SharedState {
    pub fn new(host: &Host) -> Self {
        Self {
            namespace: host.namespace.clone(),
            prefix: host.state_prefix.clone(),
            leases: FreshReads::new(host.api.clone()),
        }
    }

    pub fn lease(&self, profile: &Profile) -> ObjectRef {
        let name = format!("{}{}", self.prefix, profile.name);
        ObjectRef { kind: Kind::Lease, namespace: self.namespace.clone(), name }
    }

    pub async fn read(&self, profile: &Profile) -> Result<Option<Arc<Meta>>, ApiError> {
        self.leases.metadata(&self.lease(profile)).await
    }
}

/// What someone has mangled counts as none: it must not keep everyone out for good.
pub fn part<T: DeserializeOwned>(lease: &Meta, annotation: &str) -> Option<T> {
    serde_json::from_str(lease.annotation(annotation)?).ok()
}

/// Sets these annotations, along with `change`. False if the Lease is no longer as it was read.
pub async fn swap(
    api: &Api,
    read: &Meta,
    parts: impl IntoIterator<Item = (&str, Value)>,
    mut change: Value,
) -> Result<bool, ApiError> {
    for (annotation, part) in parts {
        change["metadata"]["annotations"][annotation] = json!(part.to_string());
    }
    api.swap(&read.to_ref(Kind::Lease), &read.resource_version, change).await
}
